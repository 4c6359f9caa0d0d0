"""`policy replay` and `policy suggest`, over calls that a real gateway judged."""

import json
import socket

import pytest

from tests.support.gateway import running_gateway

pytestmark = pytest.mark.extended

LIVE = {"allow": ["Bash(mkdir:*)"], "deny": ["Bash(wipe:*)"]}
NO_FOLDERS = """package callgate.custom

deny contains "no folders" if {
\tsome command in input.commands
\tcommand.program == "mkdir"
}
"""
APPROVED = [
    *["make lint"] * 3,
    *["make docs && ./publish-docs"] * 2,
    *(f"cargo test case_{n}" for n in range(3)),
    *("git push origin topic-1", "git push origin topic-2"),
    *["./deploy staging", "./clean '*'", "./login --token abcdefgh12345678"] * 2,
    "./once",
]
REFUSED = ["git push origin main", "ls && ./deploy staging", "$unreadable text"]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    with running_gateway(folder, settings={"permissions": LIVE}) as gateway:
        session = gateway.session()
        session.bash("mkdir one")
        session.bash("wipe cg_0123456789abcdefghijklmnop")
        for command in APPROVED:
            gateway.approve(session.bash(command, trial=False))
        for command in REFUSED:
            gateway.answer(call := session.bash(command, trial=False), "deny")
            gateway.ended(call)
        # Neither a grant nor a later mode may look like a change of policy.
        gateway.approve(session.bash("touch granted", trial=False), scope="session")
        assert session.bash("touch granted")["status"] == "completed"
        gateway.admin.patch(session.path, json={"mode": "plan"}).raise_for_status()
        yield gateway


def run(gateway, *arguments, **options):
    done = gateway.cli("policy", *arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def candidate(tmp_path, **permissions):
    file = tmp_path / "candidate.json"
    file.write_text(json.dumps({"permissions": permissions}))
    return file


def moves(report):
    return [(each["input"]["command"], each["was"], each["now"]) for each in report["items"]]


def test_the_live_policy_changes_nothing_and_its_outside_opa_is_left_alone(gateway):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        outside.setblocking(False)
        url = f"http://127.0.0.1:{outside.getsockname()[1]}"
        env = {**gateway.env, "CALLGATE_OPA__URL": url}
        report = run(gateway, "replay", "--state-dir", gateway.state_dir, env=env)
        with pytest.raises(BlockingIOError):
            outside.accept()
    assert (report["calls"], report["items"]) == (len(APPROVED + REFUSED) + 4, [])


def test_candidate_settings_replace_the_live_ones(gateway, tmp_path):
    file = candidate(tmp_path, allow=["Bash(./once)"], deny=["Bash(other)"])
    assert moves(run(gateway, "replay", "--since", "7d", "--settings", file)) == [
        ("mkdir one", "allow", "ask"),
        ("wipe [redacted]", "deny", "ask"),
        ("./once", "ask", "allow"),
    ]


def test_candidate_rego_is_tried_beside_the_live_settings(gateway, tmp_path):
    (tmp_path / "folders.rego").write_text(NO_FOLDERS)
    done = gateway.cli("policy", "replay", "--policies", tmp_path)
    (row,) = done.stdout.splitlines()[1:]
    assert row.split()[1:6] == ["allow", "deny", "Bash", "mkdir", "one"]
    assert "no folders" in row


def test_a_broken_candidate_is_named(gateway, tmp_path):
    done = gateway.cli("policy", "replay", "--settings", candidate(tmp_path, deny=["Bash(tox"]))
    assert done.returncode == 1
    assert "candidate.json" in done.stderr.splitlines()[-1]


def test_suggestions_are_narrow_save_what_they_claim_and_reach_no_refusal(gateway, tmp_path):
    found = run(gateway, "suggest")
    assert [(each["rule"], each["prompts_saved"], each["wider"]) for each in found["items"]] == [
        ("Bash(cargo test:*)", 3, True),
        ("Bash(make lint)", 3, False),
        ("Bash(./publish-docs)", 2, False),
        ("Bash(make docs)", 2, False),
    ]
    assert found["withheld"] == ["Bash(./deploy staging)", "Bash(git push:*)"]
    allow = [*LIVE["allow"], *(each["rule"] for each in found["items"])]
    adopted = candidate(tmp_path, allow=allow, deny=LIVE["deny"])
    assert run(gateway, "replay", "--settings", adopted)["changes"] == {"ask -> allow": 8}
    assert found["prompts_saved"] == 8
    assert run(gateway, "suggest", "--settings", adopted)["items"] == []
