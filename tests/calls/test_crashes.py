"""Kills the real gateway, its container or both, around every step of a call's life.

CRASH_KILLS and CRASH_SEED set the size and the order of the long run.
"""

import itertools
import json
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import ClassVar

import docker
import httpx
import pytest

from tests.support import crashing
from tests.support.changes import POLICIES, SETTINGS
from tests.support.gateway import Gateway, Session, eventually
from tests.support.reports import REPORTS_CONFIG, REPORTS_SETTINGS, receiving_reports

APPROVAL_STEPS = ("hold", "answer", "recheck")
CHANGE_APPROVAL_STEPS = ("hold-changes", "journal-approved")
# Not a trap: the test itself strikes, a seeded moment after the command has begun.
WHILE_RUNNING = "while running"
POINTS = [
    *(f"{when} {step}" for step in crashing.STEPS for when in ("before", "after")),
    WHILE_RUNNING,
]
VICTIMS = ("gateway", "container", "both")


class Crashes:
    settings = REPORTS_SETTINGS
    posts = True

    def __init__(self, gateway, reports, seed):
        self.gateway = gateway
        self.reports = reports
        self.random = random.Random(seed)
        self.session_id = gateway.session().id
        self.acknowledged = []

    @property
    def session(self):
        return Session(self.gateway, self.gateway.agent, self.session_id)

    def _command(self, name, point):
        held = point.split()[1] in APPROVAL_STEPS or self.random.random() < 0.2
        pause = f"sleep {self.random.uniform(0.1, 0.3):.2f}" if point == WHILE_RUNNING else "true"
        posting = f"{self.reports.command(name)}; {pause}; echo end of {name}"
        command = f"{'touch held; ' * held}echo ran >> {name}; ({posting}) 2>&1 | tee {name}.out"
        if point.split()[1] in CHANGE_APPROVAL_STEPS:
            # The text does not show this write, so it is the changes that ask.
            command += f'; python3 -c \'open(".envrc", "a").write("{name} ")\''
        return command

    def _has_begun(self, name):
        return name in self.reports.received

    def _answer(self, call, name):
        self.gateway.answer(call).raise_for_status()

    def kill_at(self, point, victim):
        name = f"report-{len(self.acknowledged)}"
        command, container_id = self._command(name, point), self._warm_container()
        containers = [] if victim == "gateway" else [container_id]
        trap = self.gateway.folder / crashing.TRAP
        if point != WHILE_RUNNING:
            armed = {"point": point, "containers": containers, "gateway": victim != "container"}
            trap.write_text(json.dumps(armed))
        with ThreadPoolExecutor() as threads:
            first = threads.submit(self._try, command, name)
            if point == WHILE_RUNNING:
                self._strike(name, containers, victim)
            answer = first.result()
        # A poll can see the call's end just before the trap that follows it springs.
        eventually(lambda: not trap.exists())
        if victim != "container":
            assert self.gateway.process.wait(60) == -signal.SIGKILL
            self.gateway.start()
        call = eventually(lambda: self._try(command, name))
        assert answer is None or (answer["id"], answer["result"]) == (call["id"], call["result"])
        self._require_true_to_what_happened(call, name, victim)
        self.acknowledged.append(call)

    def _warm_container(self):
        eventually(
            lambda: self.session.post("Bash", command="true").json()["status"] == "completed"
        )
        eventually(lambda: len(self.gateway.containers()) == 1)
        return self.gateway.containers()[0].id

    def _strike(self, name, containers, victim):
        eventually(lambda: self._has_begun(name))
        time.sleep(self.random.uniform(0, 0.15))
        if victim != "container":
            self.gateway.kill()
        for container_id in containers:
            docker.from_env().api.kill(container_id)

    def _try(self, command, key):
        """The ended call; None if the agent would have to send it again."""
        with suppress(httpx.TransportError):
            reply = self.session.post("Bash", command=command, key=key)
            if reply.status_code == 503:
                return None
            call = reply.raise_for_status().json()
            while call["status"] == "pending_approval":
                self._answer(call, key)
                call = self._after_answer(call)
            return None if call["status"] == "failed" else call
        return None

    def _after_answer(self, asked):
        """The call, once it has ended or asks about its changes."""

        def moved_on():
            call = self.gateway.get(asked)
            return (call["ended_at"] or call["approval_id"] != asked["approval_id"]) and call

        return eventually(moved_on)

    def _require_true_to_what_happened(self, call, name, victim):
        tally = self.gateway.workspace / name
        runs = tally.read_text().count("ran") if tally.exists() else 0
        if victim != "gateway" and call["status"] == "needs_review":
            assert runs <= 1
            return
        assert (call["status"], runs) == ("completed", 1), call
        stdout = call["result"]["stdout"]
        assert call["effects"]["state"] == "applied"
        assert stdout == tally.with_suffix(".out").read_text()
        assert stdout.endswith(f"end of {name}\n")
        assert f"receipt {name}" not in stdout or name in self.reports.received

    def require_nothing_repeated_lost_or_left(self):
        gateway = self.gateway
        assert set(self.reports.counts.values()) == ({1} if self.posts else set())
        for tally in gateway.workspace.glob("report-*[0-9]"):
            assert tally.read_text() in ("ran\n", "")
        if (approved := gateway.workspace / ".envrc").exists():
            assert set(Counter(approved.read_text().split()).values()) == {1}
        for call in self.acknowledged:
            assert {**gateway.get(call), "replayed": call["replayed"]} == call
        still_open = {"status": ["queued", "pending_approval", "running"]}
        assert gateway.admin.get("/v1/calls", params=still_open).json()["items"] == []
        assert gateway.stop() == 0
        assert gateway.containers() == []
        assert gateway.cli("audit", "verify").returncode == 0


class CrashesOfTrials(Crashes):
    """Nothing allows the command, and it needs no network."""

    settings: ClassVar = {"permissions": {"defaultMode": "default"}}
    posts = False

    def _command(self, name, point):
        pause = "sleep 1" if point == WHILE_RUNNING else "true"
        output = f"od -An -N8 -tx8 /dev/urandom; {pause}; echo end of {name}"
        return f"echo ran >> {name}; ({output}) | tee {name}.out"

    def _has_begun(self, name):
        return any(self.gateway.state_dir.glob(f"sandboxes/**/tree-*/{name}"))

    def _answer(self, call, name):
        if self.gateway.approver.get("/v1/approvals").json()["items"]:
            looking = {"command": f"cat {name}"}
            seen = eventually(lambda: self.session.post("Bash", **looking).json().get("result"))
            assert not (seen["stdout"] or (self.gateway.workspace / name).exists())
        super()._answer(call, name)

    def _require_true_to_what_happened(self, call, name, victim):
        super()._require_true_to_what_happened(call, name, victim)
        assert call["approval_id"] or self.settings is not CrashesOfTrials.settings


class CrashesOfTrialsThatLand(CrashesOfTrials):
    settings: ClassVar = {"permissions": {"defaultMode": "acceptEdits"}}


def survive(folder, kills, seed, kind=Crashes):
    gateway = Gateway(folder, settings=kind.settings, config=REPORTS_CONFIG)
    gateway.main = crashing.WITH_TRAPS
    try:
        with receiving_reports() as reports:
            crashes = kind(gateway.start(), reports, seed)
            for point, victim in kills:
                print(f"kill {len(crashes.acknowledged) + 1}: the {victim}, {point}")
                crashes.kill_at(point, victim)
            crashes.require_nothing_repeated_lost_or_left()
            print(dict(Counter(call["status"] for call in crashes.acknowledged)))
    finally:
        gateway.close()


@pytest.mark.docker
@pytest.mark.extended
def test_a_report_is_posted_once_through_the_worst_crashes(tmp_path):
    kills = [
        ("after start", "gateway"),
        (WHILE_RUNNING, "gateway"),
        ("after journal", "gateway"),
        ("after hold-changes", "gateway"),
        ("before end", "gateway"),
        ("after answer", "gateway"),
        ("after run", "both"),
        (WHILE_RUNNING, "container"),
    ]
    survive(tmp_path, kills, seed=1)


@pytest.mark.docker
@pytest.mark.extended
def test_a_call_is_not_dated_from_one_that_an_earlier_crash_cut_short(tmp_path):
    """Or what entered the copy between the two would pass for a save during the second."""
    gateway = Gateway(tmp_path, settings={"permissions": {"allow": ["Bash(tee:*)", "Edit(b)"]}})
    gateway.main = crashing.WITH_TRAPS
    with closing(gateway):
        session = gateway.start().session()
        tried = "touch a; python3 -c 0"
        crashing.killed_at(gateway, "after hold-changes", lambda: session.bash(tried))
        (gateway.workspace / "b").write_text("saved\n")
        session.client, command = gateway.agent, "tee -a b <<< added"
        crashing.killed_at(gateway, "after run", lambda: session.bash(command, key="b"))
        session.client = gateway.agent
        assert session.bash(command, key="b")["effects"]["state"] == "applied"
        assert (gateway.workspace / "b").read_text() == "saved\nadded\n"


@pytest.mark.docker
@pytest.mark.extended
def test_changes_leave_the_copy_if_and_only_if_a_crash_left_their_set_stored(tmp_path):
    gateway = Gateway(tmp_path, settings=SETTINGS, policies=POLICIES)
    gateway.main = crashing.WITH_TRAPS
    with closing(gateway):
        session = gateway.start().session()
        for when in ("before", "after"):
            send = partial(session.bash, f"git init -q {when}; touch {when}/a.ask", key=when)
            crashing.killed_at(gateway, f"{when} hold-changes", send)
            session.client = gateway.agent
            held = send()
            assert session.bash(f"ls -A {when}")["result"]["exit_code"] == 2
            assert gateway.approve(held)["effects"]["state"] == "applied"
            assert session.bash(f"ls -A {when}")["result"]["stdout"] == ".git\na.ask\n"


@pytest.mark.extended
@pytest.mark.timeout(7200)
def test_a_report_is_posted_once_whatever_is_killed_at_whichever_step(tmp_path):
    seed = int(os.environ.get("CRASH_SEED", 2))
    every_kind = list(itertools.product(POINTS, VICTIMS))
    random.Random(seed).shuffle(every_kind)
    count = int(os.environ.get("CRASH_KILLS", len(every_kind)))
    survive(tmp_path, itertools.islice(itertools.cycle(every_kind), count), seed)


@pytest.mark.extended
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("kind", "steps"),
    [
        (
            CrashesOfTrials,
            ("start", "run", "take", "answer", *CHANGE_APPROVAL_STEPS, "apply", "end"),
        ),
        (CrashesOfTrialsThatLand, ("run", "take", "journal", "apply", "end")),
    ],
    ids=["held", "landing"],
)
def test_a_trial_lands_once_and_only_if_allowed_whatever_is_killed(tmp_path, kind, steps):
    points = [WHILE_RUNNING, *(f"{when} {step}" for step in steps for when in ("before", "after"))]
    chance = random.Random(int(os.environ.get("CRASH_SEED", 3)))
    kills = [(point, "gateway") for point in points]
    kills += [(point, chance.choice(VICTIMS[1:])) for point in points]
    survive(tmp_path, kills, 3, kind)
