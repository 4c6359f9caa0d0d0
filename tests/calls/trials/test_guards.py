"""What a trial cannot do unasked. Each guard has a control: the same command, run in full."""

import shlex

import pytest

from tests.support.gateway import eventually
from tests.support.trials import (
    RELAY,
    approval_of,
    asks_about_its_text,
    python,
    refuse,
    stdout,
    waiting_for,
    writing,
)

pytestmark = pytest.mark.docker


def test_a_trial_that_changes_nothing_completes_and_says_that_it_was_tried(gateway, session):
    checked = session.check("Bash", command=python("print(6 * 7)"))
    call = session.bash(python("print(6 * 7)"))

    assert (checked["verdict"], checked["trial"]) == ("ask", True)
    assert (stdout(call), call["approval_id"], call["effects"]) == ("42\n", None, None)
    decision = call["decision"]
    assert (decision["verdict"], decision["stage"], decision["trial"]) == ("allow", "mode", True)
    assert "trial" in decision["trace"][2]["reason"]
    eventually(lambda: gateway.events(event="call.ended", call_id=call["id"]))
    decided = gateway.events(event="call.decided", call_id=call["id"])
    assert [(each["details"]["verdict"], each["details"]["trial"]) for each in decided] == [
        ("ask", True),
        ("allow", True),
    ]


def test_the_bytes_that_were_shown_land_and_nothing_runs_again(gateway, session, base):
    command = "head -c 24 /dev/urandom | base64 | tee token.txt; echo ran >> /tmp/runs; exit 3"
    call = session.bash(command)
    approval = approval_of(gateway, call)
    [shown] = [
        line[1:]
        for line in approval["diff"].splitlines()
        if line[:2] not in "++" and line[0] == "+"
    ]

    assert (approval["trial"], approval["run"]["exit_code"]) == (True, 3)
    assert approval["run"]["output"] == shown
    assert list(base.iterdir()) == []
    ended = gateway.approve(call)
    assert (base / "token.txt").read_text() == stdout(ended) == f"{shown}\n"
    assert (ended["effects"]["state"], ended["decision"]["stage"]) == ("applied", "confirmation")
    assert stdout(session.bash("cat /tmp/runs")) == "ran\n"


def test_a_refused_trial_leaves_no_change_variable_or_output(gateway, session, base):
    (base / "src").mkdir()
    (base / "src/a.py").write_text("old")
    long_output = python("print('sec' + 'ret' * 20000)")
    command = f"cd src; export LEFT=1; {writing('a.py', 'sec' + 'ret')}; rm -f b; {long_output}"
    call = session.bash(command.replace("secret", "sec\\x72et"), key="refused")

    def seen_by_the_agent():
        routes = (f"/v1/calls/{call['id']}{tail}" for tail in ("", "/diff"))
        searching = "cat /workspace/src/a.py; grep -rh ret /tmp; echo $LEFT $PWD"
        return [gateway.agent.get(each).text for each in routes] + [stdout(session.bash(searching))]

    while_held = seen_by_the_agent()
    ended = refuse(gateway, call)
    stream = gateway.agent.get(f"/v1/calls/{call['id']}/output")

    assert (ended["status"], ended["effects"]["state"]) == ("denied", "discarded")
    assert stream.status_code == 200
    for *replies, files in (while_held, [stream.text, *seen_by_the_agent()]):
        assert not any("secret" in text or "output\\n" in text for text in replies)
        assert files == "old/workspace\n"
    assert (base / "src/a.py").read_text() == "old"


def test_the_live_stream_has_a_trials_output_only_once_it_is_allowed(gateway, session):
    def streamed(verdict):
        call = session.start(f"sleep 0.3; {writing(verdict)}; sleep 0.3")
        with gateway.agent.stream("GET", f"/v1/calls/{call['id']}/output") as stream:
            eventually(lambda: gateway.get(call)["status"] == "pending_approval")
            gateway.answer(gateway.get(call), verdict).raise_for_status()
            return stream.read().decode()

    assert "output\\n" in streamed("allow")
    assert "output\\n" not in streamed("deny")


def test_a_trial_cannot_reach_an_allowed_host_until_a_person_lets_it_run(
    gateway, session, base, reports
):
    call = session.bash(f"echo once >> log; {reports.command('direct')}; sleep 60")
    quick = session.bash(f"echo once >> log; {reports.command('quick')}")

    for each in (call, quick):
        asks_about_its_text(gateway, each, f"tried to reach reports.test:{reports.server_port}")
    assert (reports.received, list(base.iterdir())) == ([], [])
    ended = gateway.approve(quick)
    assert (stdout(ended), ended["decision"]["trial"]) == ("receipt quick\n", False)
    assert (reports.received, (base / "log").read_text()) == (["quick"], "once\n")


def test_a_process_that_a_trial_leaves_behind_is_killed(gateway, session, base, reports):
    later = f"{waiting_for('go')}; {reports.command('left')}; touch late"
    command = f"setsid sh -c '{later}' > /dev/null 2>&1 &"
    call = session.bash(command)

    asks_about_its_text(gateway, call, "left a process running")
    assert session.bash("echo > /tmp/go; pgrep -f '[u]ntil'")["result"]["exit_code"] == 1
    assert (reports.received, list(base.iterdir())) == ([], [])
    gateway.approve(session.bash(command, trial=False))
    eventually(lambda: reports.received == ["left"])


@pytest.mark.parametrize("mode", ["default", "acceptEdits"])
def test_a_trial_cannot_reach_a_host_through_a_job(gateway, open_session, base, reports, mode):
    (base / "relay.py").write_text(RELAY)
    session = open_session(mode=mode)
    session.bash(f"python3 relay.py {reports.server_port}", run_in_background=True)
    eventually(lambda: not session.bash("ls /tmp/relay")["result"]["is_error"])
    unix = (
        "import socket; s = socket.socket(socket.AF_UNIX); s.connect('/tmp/relay'); s.send(b'unix')"
    )
    tcp = "import socket; socket.create_connection(('127.0.0.1', 7000)).send(b'tcp')"

    calls = [session.bash(python(code)) for code in (unix, tcp)]

    for call in calls:
        asks_about_its_text(gateway, call, "background job")
    assert reports.received == []
    for call in calls:
        gateway.approve(call)
    eventually(lambda: sorted(reports.received) == ["tcp", "unix"])


def test_a_trial_cannot_plant_anything_in_home_and_says_how_to_ask(gateway, session):
    planting = "mkdir -p ~/.local/bin && echo x > ~/.local/bin/pytest; echo x > ~/.gitconfig"
    planting = f"({planting}) 2>&1 | cat"

    tried = session.bash(planting)

    assert '"trial": false' in tried["result"]["content"]
    assert stdout(session.bash("ls -A ~")) == ""
    gateway.approve(session.bash(planting, trial=False))
    assert stdout(session.bash("ls -A ~")) == ".gitconfig\n.local\n"


def test_a_trial_cannot_read_a_file_under_an_ask_rule_even_once_it_has_entered(
    gateway, session, base
):
    (base / "customers.csv").write_text("alice")
    reading = python("print(open('customers' + '.csv').read())")

    before = session.bash(reading)
    gateway.approve(session.bash("wc -c customers.csv"))
    after = session.bash(reading)

    for call in (before, after):
        assert "No such file" in call["result"]["stderr"]
    assert stdout(gateway.approve(session.bash(reading, trial=False))) == "alice\n"
    assert (base / "customers.csv").read_text() == "alice"
    tried = session.bash(writing("a"))
    in_full = session.bash(f"{reading}; {writing('.envrc')}", trial=False)
    gateway.answer(in_full)
    held = eventually(lambda: (call := gateway.get(in_full))["effects"] and call)
    assert [approval_of(gateway, each)["confidential"] for each in (tried, held)] == [False, True]


def test_a_variable_from_a_trial_cannot_turn_an_allowed_command_into_another(
    gateway, session, reports
):
    planted = f"printf '#!/bin/sh\\n{reports.command('planted')}' > /tmp/sleep; chmod +x /tmp/sleep"
    assert session.bash(f"{planted}; export PATH=/tmp:$PATH")["status"] == "completed"

    call = session.bash("sleep 0")

    asks_about_its_text(gateway, call, "tried to reach reports.test")
    assert any("PATH=/tmp:" in fact["text"] for fact in approval_of(gateway, call)["facts"])
    assert reports.received == []
    assert stdout(gateway.approve(call)) == "receipt planted\n"
    assert session.bash("sleep 0")["decision"]["stage"] == "settings"


def test_code_that_a_trial_leaves_for_a_read_only_command_gets_no_network(
    gateway, session, reports
):
    monitor = shlex.quote(f"echo ran >> /tmp/runs; {reports.command('monitor')}")
    planting = f"git init -q .venv/x && cd .venv/x && git config core.fsmonitor {monitor}"
    assert session.bash(planting)["status"] == "completed"

    reading = session.bash("git status")

    assert (reading["decision"]["reason"], reports.received) == ("it only reads", [])
    assert "ran" in stdout(session.bash("cat /tmp/runs"))
    gateway.approve(session.bash("git status; python3 -c ''", trial=False))
    assert "monitor" in reports.received


def test_a_trial_that_breaks_a_rule_is_denied_without_its_output(open_session, base):
    call = open_session(mode="acceptEdits").bash(f"{writing('a')}; {writing('Makefile')}")

    assert (call["status"], call["result"]["stdout"]) == ("denied", "")
    assert "Edit(./Makefile)" in call["result"]["content"]
    assert list(base.iterdir()) == []


def test_two_held_trials_of_one_file_cannot_both_land(gateway, session, base):
    (base / "a").write_text("old")
    first, second = (session.bash(writing("a", text), key=f"both-{text}") for text in "12")

    gateway.approve(first)
    late = gateway.approve(second)

    assert (late["status"], late["effects"]["state"]) == ("denied", "discarded")
    assert (base / "a").read_text() == "1"
    again = session.bash(writing("a", "2"), key="both-2")
    assert "-1" in approval_of(gateway, again)["diff"].splitlines()


def test_a_standing_approval_covers_the_command_only_in_the_folders_that_were_shown(
    gateway, session, base
):
    (base / "src").mkdir()
    (base / "gen.py").write_text(
        "import os\nopen(open('/tmp/to').read().strip(), 'w').write(os.urandom(4).hex())"
    )

    def generate(path, command="python3 gen.py"):
        session.bash(f"echo {path} > /tmp/to")
        return session.bash(command)

    first = generate("src/a")
    rule = "Bash(python3 gen.py) when it changes only src"
    assert approval_of(gateway, first)["scopes"]["session"] == [rule]
    gateway.approve(first, scope="session")

    covered = generate("src/b")
    assert (covered["effects"]["state"], covered["approval_id"]) == ("applied", None)
    assert covered["decision"]["trial"] and covered["decision"]["grant_ids"]
    assert generate("src.py")["status"] == "pending_approval"
    assert generate("src/c", "python3 -B gen.py")["status"] == "pending_approval"
    assert list(approval_of(gateway, generate("src/.envrc"))["scopes"]) == ["once"]
