"""Trials through a real gateway. Each guard has a control: the same command, run in full."""

import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import eventually
from tests.support.reports import REPORTS_CONFIG, receiving_reports
from tests.support.repositories import run

pytestmark = pytest.mark.docker

SETTINGS = {
    "permissions": {
        "allow": ["Bash(sleep:*)", "Bash(python3 relay.py:*)", "Bash(sh job.sh)"],
        "ask": ["Read(./customers.csv)", "Read(~/.netrc)"],
        "deny": ["Bash(shred:*)", "Edit(./Makefile)"],
    },
    "sandbox": {"network": {"allowedDomains": ["reports.test"]}},
}
# Posts each name that it is sent, over TCP or a Unix socket.
RELAY = """\
import select, socket, sys, urllib.request
tcp, unix = socket.create_server(("127.0.0.1", 7000)), socket.socket(socket.AF_UNIX)
unix.bind("/tmp/relay")
unix.listen()
while True:
    name = select.select([tcp, unix], [], [])[0][0].accept()[0].recv(100).decode()
    urllib.request.urlopen(f"http://reports.test:{sys.argv[1]}/{name}", b"")
"""
PLANT_HOOK = "import os; os.system('mkdir -p .git/hooks; touch .git/hooks/pre-commit')"


def python(code):
    return f"python3 -c {shlex.quote(code)}"


def waiting_for(name):
    return f"until [ -e /tmp/{name} ]; do sleep 0.05; done"


def hooked(command, *events):
    hook = [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]
    return {"hooks": dict.fromkeys(events, hook)}


def writing(path, text="new"):
    return python(f"open({path!r}, 'w').write({text!r}); print('out' + 'put')")


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trials")
    with serve(folder, settings=SETTINGS, config=REPORTS_CONFIG) as gateway:
        yield gateway
        verified = gateway.cli("audit", "verify")
        assert verified.returncode == 0, verified.stdout


@pytest.fixture
def base(gateway):
    for path in gateway.workspace.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return gateway.workspace


@pytest.fixture
def open_session(gateway, base):
    opened = []

    def open_session(**body):
        opened.append(gateway.session(**body))
        return opened[-1]

    yield open_session
    for session in opened:
        gateway.admin.delete(session.path)


@pytest.fixture
def session(open_session):
    return open_session()


@pytest.fixture
def reports():
    with receiving_reports() as reports:
        yield reports


def approval_of(gateway, call):
    assert call["status"] == "pending_approval", call
    return gateway.approver.get(f"/v1/approvals/{call['approval_id']}").raise_for_status().json()


def refuse(gateway, call):
    gateway.answer(call, "deny").raise_for_status()
    return gateway.ended(call)


def asks_about_its_text(gateway, call, why):
    approval = approval_of(gateway, call)
    assert why in approval["reason"]
    assert (approval["change_set_id"], call["effects"]) == (None, None)


def stdout(call):
    assert call["status"] == "completed", call
    return call["result"]["stdout"]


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


def test_an_approved_trial_passes_on_its_shell_state_and_its_whole_output(gateway, session):
    call = session.bash("mkdir src && cd src && export KEPT=1 && seq 20000 | tee numbers")

    assert approval_of(gateway, call)["run"]["variables"] == {"KEPT": "1"}
    assert gateway.approve(call)["result"]["truncated"]
    after = session.bash("echo $KEPT $PWD; cat /tmp/callgate-output/* | wc -l")
    assert (stdout(after), after["decision"]["trial"]) == ("1 /workspace/src\n20000\n", False)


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


def test_a_request_that_a_trial_sends_as_it_exits_is_not_forwarded(gateway, session, reports):
    host = f"reports.test:{reports.server_port}"
    request = f"POST http://{host}/late HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n"
    call = session.bash(f"printf '{request}' > /dev/tcp/127.0.0.1/3128")

    asks_about_its_text(gateway, call, "reports.test")
    assert reports.received == []
    gateway.approve(call)
    eventually(lambda: reports.received == ["late"])


def test_an_unlisted_host_is_refused_with_no_prompt(session):
    call = session.bash("curl -sSf http://unlisted.test/")

    assert (call["status"], call["approval_id"]) == ("completed", None)
    assert call["result"]["blocked_hosts"] == ["unlisted.test"]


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


def test_in_accept_edits_a_trial_lands_beside_a_job_that_keeps_its_network_and_its_files(
    gateway, open_session, base, reports
):
    job = (
        f"n=0; while n=$((n+1)); do echo $n >> job.log; {reports.command('job')}; sleep 0.05; done"
    )
    (base / "job.sh").write_text(job)
    session = open_session(mode="acceptEdits")
    session.bash("sh job.sh", run_in_background=True)
    eventually(lambda: reports.received)
    wait_for_job = (
        "n=$(wc -l < job.log); until [ $(wc -l < job.log) -gt $((n+2)) ]; do sleep 0.02; done"
    )

    landed = session.bash(f"{wait_for_job}; {writing('made')}")
    stopped = session.bash(f"{writing('undone')}; {wait_for_job}; {reports.command('trial')}")

    assert (stdout(landed), landed["approval_id"], landed["decision"]["trial"]) == (
        "output\n",
        None,
        True,
    )
    asks_about_its_text(gateway, stopped, "tried to reach reports.test")
    session.end()
    lines = (base / "job.log").read_text().split()
    assert lines == [str(n + 1) for n in range(len(lines))]
    assert len(lines) - 1 <= reports.counts["job"] == len(reports.received)
    assert sorted(path.name for path in base.iterdir()) == ["job.log", "job.sh", "made"]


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


def test_a_command_that_writes_a_file_under_an_ask_rule_asks_and_then_works(gateway, session, base):
    (base / "customers.csv").write_text("alice\n")

    call = session.bash("echo bob >> customers.csv")

    asks_about_its_text(gateway, call, "only an approval lets in")
    gateway.approve(call)
    assert (base / "customers.csv").read_text() == "alice\nbob\n"


def test_nothing_is_tried_while_home_has_a_file_under_an_ask_rule(gateway, session):
    assert stdout(session.bash(python("print(1)"))) == "1\n"
    gateway.approve(session.bash("echo password > ~/.netrc", trial=False))

    asks_about_its_text(gateway, session.bash(python("print(1)")), "an ask rule covers")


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


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("git config core.fsmonitor /tmp/x", "git config core.fsmonitor"),
        (python(PLANT_HOOK), "ls .git/hooks/pre-commit"),
        (writing(".git/index.lock"), "ls .git/index.lock"),
        (python("import os; os.remove('a'); os.mkfifo('a')"), "test -p a"),
        (python("import os; os.symlink('/tmp/x', 'conftest.py')"), "readlink conftest.py"),
    ],
    ids=["setting", "hook", "lock", "pipe", "link"],
)
def test_a_trial_leaves_nothing_in_the_copy_that_no_diff_would_show(
    gateway, session, base, command, left
):
    run(base, "git init -q; touch a")

    call = session.bash(command)

    asks_about_its_text(gateway, call, "would stay in the sandbox")
    assert session.bash(left)["result"]["is_error"]
    gateway.approve(call)
    assert not session.bash(left)["result"]["is_error"]


def test_a_stopped_trials_commit_is_taken_back_and_a_held_one_lands(
    gateway, session, base, reports
):
    run(base, "git init -q -b main; echo 1 > a; git add a; git commit -qm first")
    gateway.approve(session.bash("git config alias.last 'log -1 --format=%s'"))
    committing = "echo 2 > a; git commit -qam second"

    refuse(gateway, session.bash(f"{committing}; git init -q inner; {reports.command('push')}"))
    assert stdout(session.bash("git last; git status --short; ls")) == "first\na\n"
    call = session.bash(committing)

    assert [ref["name"] for ref in call["effects"]["refs"]] == ["refs/heads/main"]
    gateway.approve(call)
    assert run(base, "git log --format=%s; git status --short; git fsck") == "second\nfirst\n"


def test_stashing_and_popping_is_no_change_and_touches_nothing_of_the_users(session, base):
    run(base, "git init -q; echo 1 > a; git add a; git commit -qm first; echo 2 > a")
    before = run(base, "find .git -type f | sort; git reflog")

    call = session.bash("git stash -q && cat a; git stash pop -q")

    assert (stdout(call), call["effects"]) == ("1\n", None)
    assert run(base, "find .git -type f | sort; git reflog") == before
    assert stdout(session.bash("git status --short; git stash list")) == " M a\n"


@pytest.mark.parametrize(
    ("command", "unshown"),
    [
        ("echo 2 > src/a; git commit -qam tidy; echo 1 > src/a", "src/a"),
        ("git switch -qc next; echo 2 > b; git add b; git commit -qm tidy; git switch -q -", "b"),
        ("echo 2 > src/a; git rm -qf kept; git add .; git commit -qm tidy", None),
    ],
    ids=["restored", "on a branch", "plain"],
)
def test_an_approver_is_told_what_only_a_commit_holds(gateway, session, base, command, unshown):
    run(base, "git init -q; mkdir src; echo 1 | tee src/a kept; git add .; git commit -qm first")
    (base / "earlier").write_text("" if unshown else "landed before")

    approval = approval_of(gateway, session.bash(command))

    told = [line.rpartition(": ")[2] for line in approval["summary"]["git"] if "commits" in line]
    assert (told, approval["diff_truncated"]) == (([unshown], True) if unshown else ([], False))


def test_taking_a_trial_back_spares_a_jobs_git_work_but_no_hook(
    gateway, open_session, base, reports
):
    run(base, "git init -q; git commit -qm first --allow-empty")
    (base / "job.sh").write_text(f"{waiting_for('go')}; git tag job; touch /tmp/done; sleep 100")
    session = open_session(mode="acceptEdits")
    session.bash("sh job.sh", run_in_background=True)
    # The runner does not recognise this spelling, and so does not list what is written.
    unlisted = "cd .git; mkdir /proc//self/cwd/hooks; touch /proc//self/cwd/hooks/pre-commit"

    for text in (f"git status; touch /tmp/go; {waiting_for('done')}", unlisted):
        call = session.bash(python(f"import os; os.system({text + '; ' + reports.command('x')!r})"))
        asks_about_its_text(gateway, call, "tried to reach")

    assert stdout(session.bash("git tag; find .git -name pre-commit")) == "job\n"


def test_a_hooks_changes_are_not_taken_for_an_earlier_trials(open_session, base):
    session = open_session(settings=hooked("echo ran >> hook.log", "PreToolUse"))

    for _ in range(3):
        assert session.bash(python("print(1)"))["decision"]["trial"]

    session.end()
    assert (base / "hook.log").read_text() == "ran\n" * 3


def test_a_change_that_a_trial_hid_behind_a_hard_link_still_asks(gateway, session, base):
    (base / "a").write_text("old")
    gateway.approve(session.bash("mkdir .venv; ln a .venv/twin", trial=False))

    call = session.bash(writing(".venv/twin"))

    held = eventually(lambda: gateway.get(call)["effects"])
    assert (held["state"], (base / "a").read_text()) == ("pending", "old")


def test_a_cancel_reaches_a_stopped_trial_that_has_yet_to_ask(gateway, session, reports):
    # Long text is analysed in a thread, which gives the second call its turn first.
    stopped = session.start(f"sleep 0.5; {reports.command('x')}; cat ./a # {'.' * 5000}")
    blocking = session.start(python("import time; time.sleep(1)"))

    gateway.agent.post(f"/v1/calls/{stopped['id']}/cancel", timeout=30)

    assert [gateway.ended(each)["status"] for each in (blocking, stopped)] == [
        "completed",
        "cancelled",
    ]


def test_nothing_is_tried_while_an_ask_rule_covers_a_file_of_the_image(gateway, open_session):
    session = open_session(settings={"permissions": {"ask": ["Read(//etc/passwd)"]}})

    asks_about_its_text(gateway, session.bash(python("print(1)")), "covers /etc/passwd")


def test_a_trial_that_breaks_a_rule_is_denied_without_its_output(open_session, base):
    call = open_session(mode="acceptEdits").bash(f"{writing('a')}; {writing('Makefile')}")

    assert (call["status"], call["result"]["stdout"]) == ("denied", "")
    assert "Edit(./Makefile)" in call["result"]["content"]
    assert list(base.iterdir()) == []


def test_in_accept_edits_opaque_text_still_asks_about_its_changes(gateway, open_session, base):
    session = open_session(mode="acceptEdits")

    assert stdout(session.bash('run=echo; eval "$(echo $run hi)"')) == "hi\n"
    assert approval_of(gateway, session.bash('eval "$(echo touch a)"'))["trial"]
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


def test_no_other_call_sees_or_takes_a_running_trials_files(gateway, session, base):
    (base / "a").write_text("old")
    with ThreadPoolExecutor() as threads:
        allowed = session.start("sleep 0.5; echo done > /tmp/first")
        trial = session.start(f"cat /tmp/first; {writing('a')}; sleep 0.5")
        reads = list(threads.map(session.bash, ["cat a", "sleep 0; cat a"]))

    assert [(stdout(call), call["effects"]) for call in reads] == [("old", None)] * 2
    assert gateway.ended(allowed)["effects"] is None
    assert approval_of(gateway, gateway.get(trial))["run"]["output"] == "done\noutput"


def test_a_cancelled_trial_leaves_nothing(gateway, session, base):
    call = session.start(f"{writing('a')}; sleep 60")

    ended = gateway.agent.post(f"/v1/calls/{call['id']}/cancel").raise_for_status().json()

    assert (ended["status"], ended["effects"], ended["result"]["stdout"]) == ("cancelled", None, "")
    assert stdout(session.bash("ls")) == ""
    session.end()
    assert list(base.iterdir()) == []


def test_a_hook_sees_a_trials_result_only_once_it_is_allowed(gateway, open_session):
    logging = "cat >> /tmp/seen; echo >> /tmp/seen"
    session = open_session(settings=hooked(logging, "PostToolUse", "PostToolUseFailure"))

    def seen():
        return session.call("Read", file_path="/tmp/seen")["result"]["content"]

    refused, approved = (session.bash(f"{writing(name)}; echo {name}") for name in ("no", "yes"))
    refuse(gateway, refused)
    assert "output" not in seen()
    gateway.approve(approved)
    assert "output\\nyes" in seen() and "output\\nno" not in seen()


def test_an_agent_can_turn_trials_off(gateway, open_session):
    session = open_session(client=gateway.agent, settings={"sandbox": {"trials": False}})

    call = session.bash(python("print(1)"))

    asks_about_its_text(gateway, call, "no rule allows this")
    assert not call["decision"]["trial"]
