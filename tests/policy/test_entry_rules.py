"""What may enter a private copy, and what an approval lets in."""

import asyncio
import random
from dataclasses import replace

import pytest
import pytest_asyncio

from gateway.core.copies import Approved
from gateway.core.decisions import Authorization
from gateway.core.errors import Unavailable
from gateway.core.sessions import Mode
from gateway.policy.change_authorizer import approved_by
from gateway.policy.opa import OpaRuntime
from gateway.policy.secret_files import secret_patterns
from tests.support.policy import (
    bash,
    open_checker,
    operator_files,
    policy_of,
    read,
    save,
    session_in,
    write,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")

CUSTOM = """package callgate.custom

import data.helpers

deny contains sprintf("%s is private", [path]) if {
	some path in input.reads
	regex.match(`^/workspace/private/.*$`, path)
}

ask contains "a diary" if {
	input.tool == "Read"
	endswith(input.args.file_path, ".diary")
}

ask contains message if {
	helpers.is_careful(input)
	message := sprintf("%s asks about everything", [input.session.tenant])
}

deny contains reason if some reason in helpers.problems

deny contains "guests read only the docs" if {
	input.principal == "guest"
	not _in_docs
}

_in_docs if startswith(input.reads[_], "/workspace/docs/")

deny contains "never reached" if {
	some path in input.reads
	endswith(path, "broken")
	to_number(path) > 1
}
"""
HELPERS = """package helpers

is_careful(call) if call.session.tenant == "careful"

problems contains "no Read for this tenant" if {
	input.session.tenant == "blind"
	input.tool == "Read"
}

problems contains "not the ledger" if "/workspace/ledger" in input.reads
"""


def denying(prefix, condition="true"):
    body = f'some path in input.reads; startswith(path, "/workspace/{prefix}"); {condition}'
    return f'package callgate.custom\ndeny contains "no" if {{ {body} }}\n'


async def hidden(policy, session, files, folders=()):
    rules = await policy.entry_rules(session)
    found = await rules.hidden(*([f"/workspace/{p}" for p in each] for each in (files, folders)))
    return {path.removeprefix("/workspace/"): why for path, why in found.items()}


@pytest.fixture
def queries(monkeypatch):
    asked, query = [], OpaRuntime.query

    async def counting(self, rule, *rest, **options):
        asked.append(rule)
        return await query(self, rule, *rest, **options)

    monkeypatch.setattr(OpaRuntime, "query", counting)
    return asked


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def checker(tmp_path_factory):
    root = tmp_path_factory.mktemp("plain")
    async with open_checker(root, state_dir=root / "workspace" / "state") as checker:
        yield checker


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def custom(tmp_path_factory):
    root = tmp_path_factory.mktemp("custom")
    save(root / "rego" / "custom.rego", CUSTOM)
    save(root / "rego" / "helpers.rego", HELPERS)
    async with open_checker(root, policies=root / "rego") as checker:
        yield checker


@pytest.mark.parametrize(
    ("rules", "out", "let_in"),
    [
        ("Read(vault/**)", "vault/a a/vault/b vault/a.example vault/.venv/a", "vaults/a"),
        ("Read(**/*.crt)", "a.crt \udcff\n.crt d.crt/.venv/a", ".venv/a.crt a/node_modules/a.crt"),
        ("Read(**/node_modules/*.crt)", "node_modules/a.crt", "a.crt"),
        ("Read(/.venv/**/*.crt)", ".venv/lib/a.crt", ".venv/site-packages/a.crt"),
        ("Read(token)", "token .venv/token", "tokens"),
        ("Read(conf*)", "conf.yml conf/a.example", "conf.example"),
        ("Read(*.log) Read(!keep.log)", "a.log d.log/keep.log", "keep.log"),
        ("Read Grep(a) Edit(a)", "", "a"),
    ],
)
@pytest.mark.parametrize("effect", ["deny", "ask"])
async def test_a_read_rule_keeps_out_what_it_names(checker, effect, rules, out, let_in):
    out = out.split(" ") if out else []
    session = checker.session(**{effect: rules.split()})
    found = await hidden(checker.policy, session, [*out, *let_in.split()])
    assert found == dict.fromkeys(out, effect)


async def test_a_folder_stays_out_only_if_it_is_denied_whole(checker):
    session = checker.session(deny=["Read(vault/**)", "Read(logs/*.log)"], ask=["Read(hr/**)"])
    found = await hidden(checker.policy, session, [], ["vault", "logs", "hr", ".env", "state"])
    assert found == {"vault": "deny", "state": "deny"}


async def test_a_secret_that_a_rule_also_names_is_denied(checker):
    session = checker.session(deny=["Read(/a/**)"], ask=["Read(/b/**)"])
    found = await hidden(checker.policy, session, [".env", ".env.example", "a/.env", "b/.env"])
    assert found == {".env": "secret", "a/.env": "deny", "b/.env": "deny"}


async def test_the_prefilter_misses_no_secret(checker):
    chance = random.Random(3)
    names = ".ENV a.env.local .aws Config x.PEM .ssh id_rsa.pub a.tfstate.1 gcloud .npmrc a venv"
    names += " serviceAccountKey.json a.\u212aey b-firebase-adminsdk-c.json credentials.db"
    paths = ["/".join(chance.choices(names.split(), k=chance.randint(1, 3))) for _ in range(2000)]
    [secrets] = secret_patterns(["/workspace"], [])
    expected = {path: "secret" for path in paths if secrets.matches(f"/workspace/{path}")}
    assert await hidden(checker.policy, checker.session(), paths) == expected


async def test_the_rules_change_only_with_what_they_depend_on(checker):
    session = checker.session(deny=["Read(a)"])
    rules = await checker.policy.entry_rules(session)
    same = [
        replace(session, id="ses_2", mode=Mode.PLAN),
        session.as_seen_by("another"),
        checker.session(deny=["Read(a)", "Bash(curl:*)"]),
    ]
    for each in same:
        assert await checker.policy.entry_rules(each) is rules
    others = [replace(session, tenant="x"), replace(session, principal="x"), checker.session()]
    for each in others:
        assert (await checker.policy.entry_rules(each)).key != rules.key


async def test_it_guards_protected_paths_and_denied_edits(checker):
    rules = await checker.policy.entry_rules(checker.session(deny=["Edit(a)"], ask=["Edit(b)"]))
    names = ["a/x", "x/.Claude/y", "state/db", "b", ".envrc"]
    assert [name for name in names if rules.guards(f"/workspace/{name}")] == names[:3]


@pytest.mark.parametrize("tenant", ["acme", "careful", "blind"])
async def test_rego_keeps_out_the_paths_it_names_and_no_others(custom, tenant):
    out = {"private/a": "deny", "private/\udcff\n": "deny", "private/.env": "deny"}
    out |= {"ledger": "deny", "a.diary": "ask", ".env.diary": "deny", ".env": "secret"}
    session = replace(custom.session(), tenant=tenant)
    assert await hidden(custom.policy, session, [*out, "src/a.py"]) == out


async def test_rego_that_lists_the_readable_paths_keeps_out_the_rest(custom):
    session = replace(custom.session(), principal="guest", tenant="careful")
    assert await hidden(custom.policy, session, ["docs/a", "src/a"]) == {"src/a": "deny"}


async def test_a_rule_that_fails_lets_nothing_in(custom):
    with pytest.raises(Unavailable):
        await hidden(custom.policy, custom.session(), ["broken"])


@pytest.mark.slow
async def test_opa_is_asked_only_once_an_edit_adds_a_rule_about_reading(tmp_path, queries):
    about_writing = denying("").replace("reads", "writes")
    module = save(tmp_path / "rego" / "a.rego", about_writing)
    paths, session = [f"{number}/a" for number in range(500)], session_in()
    async with policy_of(operator_files(tmp_path, policies=module.parent)) as policy:
        before = await policy.entry_rules(session)
        assert (await hidden(policy, session, paths), queries) == ({}, [])
        changed = asyncio.Event()
        policy.on_change(lambda: asyncio.sleep(0, changed.set()))
        save(module, denying("321/", 'input.session.mode == "default"'))
        await asyncio.wait_for(changed.wait(), 30)
        assert (await policy.entry_rules(session)).key != before.key
        assert await hidden(policy, session, paths) == {"321/a": "deny"}
        queries.clear()
        next_session = replace(session, id="ses_2", principal="another")
        assert (await hidden(policy, next_session, paths), queries) == ({"321/a": "deny"}, [])
        assert await hidden(policy, replace(session, mode=Mode.PLAN), paths) == {}


@pytest.mark.slow
async def test_a_workspaces_own_rego_keeps_files_out(tmp_path):
    save(tmp_path / "workspace/.callgate/policies/a.rego", denying("private"))
    async with open_checker(tmp_path) as checker:
        found = await hidden(checker.policy, checker.session(), ["private", "public"])
        assert found == {"private": "deny"}


def after_approval(asking):
    assert (asking.decision.verdict, approved_by(asking)) == ("ask", Approved())
    answered = asking.model_copy(update={"decision": asking.decision.confirmed("allow", "yes")})
    approved = approved_by(Authorization.model_validate_json(answered.model_dump_json()))
    return tuple(
        [path.removeprefix("/workspace/") for path in paths if "*" not in path]
        for paths in (approved.reads, approved.writes)
    )


@pytest.mark.parametrize(
    ("call", "reads", "writes"),
    [
        (read("hr/a"), ["hr/a"], []),
        (write("hr/a"), ["hr/a"], ["hr/a"]),
        (bash("cat hr/a src/b > out"), ["hr/a"], ["out"]),
        (bash("grep -r x hr/"), ["hr"], []),
        (bash("grep -r x . && make hr"), [], []),
        (bash("cat hr/*"), ["hr/a"], []),
        (bash("cat */pay*"), ["data/pay.csv"], []),
    ],
)
async def test_an_approval_covers_the_paths_that_the_call_names(checker, call, reads, writes):
    rules = ["Read(hr/**)", "Read(*.csv)"]
    held = await checker.policy.entry_rules(checker.session(ask=rules))
    withheld = ["hr/a", "hr/.b", "data/pay.csv", "data/old/pay.csv"]
    await held.hidden([f"/workspace/{path}" for path in withheld], [])
    assert after_approval(await checker.authorize(call, ask=rules)) == (reads, writes)


async def test_an_approval_admits_what_rego_asks_about_by_its_path(custom):
    session = replace(custom.session(), tenant="careful")
    context = await custom.authorizer.context(session, bash("cat a.diary b"), "call_1")
    assert after_approval(await custom.authorizer.authorize(context)) == (["a.diary"], [])


async def test_a_standing_approval_or_a_mode_covers_no_path(checker):
    granted = checker.granting((await checker.authorize(write(".mcp.json"))).exact_grant)
    for allowed in (
        await granted.authorize(write(".mcp.json")),
        await checker.authorize(write(".mcp.json"), "acceptEdits"),
    ):
        assert (allowed.decision.verdict, approved_by(allowed)) == ("allow", Approved())
        assert "named_writes" not in allowed.model_dump()
