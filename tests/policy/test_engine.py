"""Layers, live changes, the boundary and the operator's Rego. No call here names a symlink."""

import asyncio
import json
from dataclasses import replace

import jsonschema
import pytest
import pytest_asyncio

from gateway.core.bundled import POLICIES_DIR
from gateway.core.errors import ConfigError, Forbidden, InvalidInput, Unavailable
from gateway.core.network import Destination
from gateway.core.sessions import Mode
from gateway.policy.input import operator_input
from gateway.policy.request import PolicyRequest
from tests.support.policy import (
    bash,
    fetch,
    open_checker,
    operator_files,
    policy_of,
    read,
    save,
    session_in,
    tool,
    write,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")

CUSTOM = """package callgate.custom

deny contains "publish from CI" if {
	some command in input.commands
	command.program == "npm"
	"publish" in command.argv
}

deny contains "no writes to the registry" if {
	input.tool == "Network"
	input.host == "pkgs.test"
	input.method != "GET"
}

deny contains "not that host" if {
	input.tool == "Network"
	input.host == "bad.test"
}

deny contains "never reached" if to_number(input.args.description) > 1

ask contains "migrations need a look" if {
	some path in input.writes
	startswith(path, "/workspace/migrations/")
}

allow contains "git is fine" if {
	some command in input.commands
	command.program == "git"
}

allow contains "output is fine" if {
	count(input.writes) > 0
	every path in input.writes {
		startswith(path, "/workspace/out/")
	}
}
"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def layered(tmp_path_factory):
    root = tmp_path_factory.mktemp("layers")
    workspace = root / "workspace"
    team = {
        "permissions": {"defaultMode": "acceptEdits", "deny": ["Read(*.env)"]},
        "sandbox": {"network": {"allowedDomains": ["pkgs.test", "a.ads.test"]}},
        "env": {"A": "1", "B": "1"},
    }
    mine = {"allowedTools": ["Bash(make:*)"], "env": {"B": 2}}
    mine["permissions"] = {"deny": ["WebFetch(domain:*.ads.test)"]}
    own = {"permissions": {"allow": ["Bash"], "ask": ["Bash(make docs)"], "defaultMode": "plan"}}
    strict = {"permissions": {"defaultMode": "dontAsk", "disableBypassPermissionsMode": "disable"}}
    save(workspace / ".claude" / "settings.local.json", own | {"env": {"A": "theirs"}})
    files = operator_files(
        root,
        settings=(save(root / "team.json", team), save(root / "mine.json", mine)),
        profile_settings={"strict": (save(root / "strict.json", strict),)},
        workspaces=(workspace,),
        policies=save(root / "rego" / "custom.rego", CUSTOM).parent,
    )
    async with policy_of(files) as policy:
        yield policy, workspace


@pytest.fixture
def policy(layered):
    return layered[0]


async def verdict(policy, call, session=None):
    return (await policy.replay(session or session_in(), call, {})).verdict


async def until(condition):
    for _ in range(1000):
        if await condition():
            return
        await asyncio.sleep(0.02)
    raise AssertionError(f"{condition.__name__} never came true")


async def test_lists_are_joined_and_a_scalar_survives_a_later_layer(policy):
    session = session_in()
    assert await policy.default_mode(session.workspace, None, None) is Mode.ACCEPT_EDITS
    decision = await policy.replay(session, bash("make"), {})
    assert decision.reason == "allowed by Bash(make:*) in mine.json"
    assert await verdict(policy, read("a.env")) == "deny"
    assert (await policy.boundary_rules(session)).env == {"A": "1", "B": "2"}


async def test_a_profile_lies_above_the_settings(policy):
    strict = replace(session_in(), profile="strict")
    assert await policy.default_mode(strict.workspace, None, "strict") is Mode.DONT_ASK
    assert not await policy.permits_mode(strict, Mode.BYPASS_PERMISSIONS)
    assert await policy.permits_mode(session_in(), Mode.BYPASS_PERMISSIONS)
    with pytest.raises(InvalidInput, match="no profile"):
        await policy.boundary_rules(replace(strict, profile="gone"))


async def test_a_workspaces_own_file_only_restricts_and_only_there(layered):
    policy, workspace = layered
    there = session_in(workspace)
    decision = await policy.replay(there, bash("make docs"), {})
    assert (decision.verdict, decision.parts[0].source) == ("ask", ".claude/settings.local.json")
    assert await verdict(policy, bash("make docs")) == "allow"
    assert await verdict(policy, bash("tox"), there) == "ask"
    assert await policy.default_mode(there.workspace, None, None) is Mode.PLAN
    assert (await policy.boundary_rules(there)).env["A"] == "1"


@pytest.mark.parametrize(
    "layer",
    [
        {"permissions": {"allow": ["Bash"]}},
        {"permissions": {"deny": ["Bash(rm:*)"], "defaultMode": "bypassPermissions"}},
        {"permissions": {"additionalDirectories": ["/srv"]}},
        {"allowedTools": ["Bash"]},
        {"env": {"PATH": "/tmp"}},
        {"hooks": {"PreToolUse": []}},
        {"sandbox": {"autoAllowBashIfSandboxed": True}},
        {"sandbox": {"network": {"allowedDomains": ["*"]}}},
    ],
)
async def test_an_agents_layer_can_only_restrict(policy, layer):
    with pytest.raises(Forbidden):
        policy.check_layer(layer, trusted=False)


async def opened_with(policy, **permissions):
    await policy.default_mode(session_in().workspace, {"permissions": permissions}, None)


async def test_a_broken_session_layer_names_its_field(policy):
    with pytest.raises(InvalidInput) as error:
        await opened_with(policy, deny=["Read", "Bash(tox"])
    assert error.value.field == "settings.permissions.deny[1]"
    with pytest.raises(InvalidInput, match="host path"):
        await opened_with(policy, additionalDirectories=["/srv"])


async def test_an_agents_carving_reopens_nothing_of_the_operators(policy):
    session = session_in(deny=["Read(*.env)", "Read(!a.env)"])
    policy.check_layer(session.settings, trusted=False)
    assert await verdict(policy, read("a.env"), session) == "deny"
    assert (await policy.boundary_rules(session)).read_denied[0].exceptions == ()


async def test_offers_every_tool_that_is_not_wholly_denied(policy):
    session = session_in(deny=["Bash", "Edit", "WebFetch(domain:a.test)", "mcp__db"], ask=["Read"])
    denied = ["Bash", "BashOutput", "KillShell", "Write", "Edit", "mcp__db__query"]
    kept = ["Read", "Glob", "Grep", "WebFetch", "ExitPlanMode", "RequestNetwork", "mcp__web__get"]
    assert await policy.offered_tools(session, [*denied, *kept]) == kept


async def test_the_boundary_follows_the_rules_and_the_mode(policy):
    session = session_in(deny=["Write(/uv.lock)", "Read"])
    rules = await policy.boundary_rules(session)
    assert rules is await policy.boundary_rules(replace(session, mode=Mode.ACCEPT_EDITS))
    assert [pattern.root for pattern in rules.edit_denied] == ["/workspace/uv.lock"]
    assert (rules.allowed_hosts, rules.workspace_read_only) == (("pkgs.test",), False)
    assert [text.split()[0] for text in rules.unenforced] == ["Read:"]
    assert rules.rego_judges
    assert (await policy.boundary_rules(session_in(mode="plan"))).workspace_read_only
    assert (await policy.boundary_rules(session_in(deny=["Edit"]))).workspace_read_only


async def test_warns_of_an_allowed_host_that_a_denial_hides(policy):
    messages = [finding.message for finding in await policy.findings()]
    assert sum("allowedDomains a.ads.test can never apply" in text for text in messages) == 1
    assert not any("pkgs.test" in text for text in messages)


@pytest.mark.parametrize(
    ("call", "expected", "words"),
    [
        (bash("sudo npm publish"), "deny", "publish from CI"),
        (write("migrations/1.sql"), "ask", "migrations need a look"),
        (bash("git commit -m x"), "allow", "git is fine"),
        (bash("git commit > out/log"), "allow", "output is fine"),
        (bash("git status; rm x"), "ask", "`rm x`"),
        (bash("git log > src/app.py"), "ask", "src/app.py"),
        (bash("git log; $x"), "ask", "certainty"),
        (bash("LD_PRELOAD=./x.so git commit"), "ask", "no rule"),
        (bash("rm out/a $x"), "ask", "no rule"),
        (tool("RequestNetwork", host="bad.test", reason=""), "deny", "not that host"),
    ],
)
async def test_the_operators_rego_is_part_of_the_settings_stage(policy, call, expected, words):
    decision = await policy.replay(session_in(), call, {})
    assert (decision.verdict, words in decision.reason) == (expected, True), decision.reason


async def test_rego_sees_the_method_of_a_connection(policy):
    async def connect(*request):
        destination = Destination("pkgs.test", 443, *request)
        return (await policy.judge_connection(session_in(), destination)).verdict

    assert [await connect(), await connect("GET", "/"), await connect("PUT", "/")] == [
        *("allow", "allow", "deny")
    ]


async def test_an_error_in_the_operators_rego_allows_nothing(policy):
    with pytest.raises(Unavailable, match="to_number"):
        await policy.replay(session_in(), bash("ls", description="not a number"), {})


@pytest.mark.parametrize(
    "call",
    [
        bash("cat a | sudo tee b; $x"),
        write("a"),
        fetch("https://a.test/"),
        tool("RequestNetwork", host="a.test", reason=""),
        tool("Network", host="a.test", port=443, method="GET", path="/"),
    ],
)
async def test_the_operators_input_fits_its_published_schema(call):
    request = PolicyRequest.from_evidence(session_in(), call, {})
    schema = json.loads((POLICIES_DIR / "schemas" / "input.json").read_bytes())
    jsonschema.validate(
        operator_input(request.analyses[0], request.resolved_paths, request.session), schema
    )


async def test_a_saved_edit_applies_and_a_broken_one_keeps_the_last_good(tmp_path):
    team = save(tmp_path / "team.json", {"permissions": {"deny": ["Bash(make)"]}})
    workspace = tmp_path / "workspace"
    files = operator_files(tmp_path, settings=(team,), workspaces=(workspace,))
    async with policy_of(files) as policy:
        first, changes = policy.revision, asyncio.Queue()
        policy.on_change(lambda: changes.put(policy.revision))

        async def refused():
            return any("team.json: line 1" in each.message for each in await policy.findings())

        save(team, "")
        await until(refused)
        assert (await verdict(policy, bash("make")), policy.revision) == ("deny", first)

        save(workspace / ".claude" / "settings.json", {"permissions": {"deny": ["Bash(ls)"]}})
        second = await asyncio.wait_for(changes.get(), 20)
        assert await verdict(policy, bash("ls"), session_in(workspace)) == "deny"

        save(team, {"permissions": {"allow": ["Bash(make)"]}})
        third = await asyncio.wait_for(changes.get(), 20)
        decision = await policy.replay(session_in(), bash("make"), {})
        assert (decision.verdict, policy.revision) == ("allow", third)
        assert len({first, second, third}) == 3
        assert not await refused()


async def test_a_broken_file_stops_the_start(tmp_path):
    team = save(tmp_path / "team.json", {"permissions": {"deny": ["Bash(tox"]}})
    with pytest.raises(ConfigError, match=r"team\.json: permissions\.deny\[0\]"):
        async with policy_of(operator_files(tmp_path, settings=(team,))):
            pass


async def test_the_operators_data_adds_read_only_commands(tmp_path):
    save(tmp_path / "policies/callgate/custom/data.yaml", "read_only_commands:\n  tokei: {}\n")
    async with policy_of(operator_files(tmp_path, policies=tmp_path / "policies")) as policy:
        assert [await verdict(policy, bash(each)) for each in ("tokei", "cloc")] == ["allow", "ask"]


async def test_a_read_only_command_keeps_the_network_only_if_the_operator_listed_it(tmp_path):
    save(
        tmp_path / "policies/callgate/custom/data.yaml", "read_only_commands:\n  kubectl get: {}\n"
    )
    async with open_checker(tmp_path, policies=tmp_path / "policies") as checker:
        calls = [await checker.authorize(bash(each)) for each in ("ls | wc", "kubectl get po | wc")]

    assert [(each.confine_to_reading, each.offline) for each in calls] == [
        (True, True),
        (True, False),
    ]
