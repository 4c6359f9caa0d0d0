"""Trials among jobs, hooks, other calls and cancels."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import eventually
from tests.support.repositories import run
from tests.support.trials import (
    approval_of,
    asks_about_its_text,
    hooked,
    python,
    refuse,
    stdout,
    waiting_for,
    writing,
)

pytestmark = [pytest.mark.docker, pytest.mark.extended]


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


def test_a_cancel_reaches_a_stopped_trial_that_has_yet_to_ask(gateway, session, reports):
    # Long text is analysed in a thread, which gives the second call its turn first.
    stopped = session.start(f"sleep 0.5; {reports.command('x')}; cat ./a # {'.' * 5000}")
    blocking = session.start(python("import time; time.sleep(1)"))

    gateway.agent.post(f"/v1/calls/{stopped['id']}/cancel", timeout=30)

    assert [gateway.ended(each)["status"] for each in (blocking, stopped)] == [
        "completed",
        "cancelled",
    ]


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
