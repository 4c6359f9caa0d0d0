"""Kills the real gateway at random instants, while seven sessions are in the middle of things.

KILLS and KILL_SEED set the size and the seed. The seed fixes each agent's steps and each kill's
delay, but not how the two interleave.
"""

import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.support.gateway import Gateway, eventually
from tests.support.images import ensure_image
from tests.support.kills import traced
from tests.support.kills.agents import AGENTS, POLICY, Committer, Editor, Uploader
from tests.support.kills.killer import Killer
from tests.support.kills.line import Line
from tests.support.reports import REPORTS_CONFIG, REPORTS_SETTINGS, receiving_reports

pytestmark = [pytest.mark.docker, pytest.mark.extended]
KILLS = int(os.environ.get("KILLS", 20))
SEED = int(os.environ.get("KILL_SEED", 1))
_SETTLING_S = 180


def survive(folder, kills, kinds=AGENTS, main=traced.sound, only_in=None):
    """Returns the killer and the agents."""
    ensure_image()
    with ExitStack() as stack:
        reports = stack.enter_context(receiving_reports())
        gateway = stack.enter_context(closing(_gateway(folder, kinds, main)))
        line = stack.enter_context(closing(Line(gateway)))
        killer = stack.enter_context(closing(Killer(gateway, line, SEED, only_in)))
        agents = [kind(line, _folder_of(kind, gateway), reports, SEED) for kind in kinds]
        for agent in agents:
            agent.prepare()
        killer.launch()
        _kill_while_they_work(killer, kills, agents, line)
        with killer.following():
            _require_nothing_lost_or_left(gateway, line, agents)
        assert max(reports.counts.values(), default=0) <= 1, "a duplicate report"
    return killer, agents


def _gateway(folder, kinds, main):
    bound = (kind.__name__.lower() for kind in kinds if kind is not Uploader)
    config = "".join(f'[workspaces.{name}]\npath = "bases/{name}"\n' for name in bound)
    gateway = Gateway(
        folder,
        settings={"sandbox": REPORTS_SETTINGS["sandbox"]},
        config=config + REPORTS_CONFIG,
        policies={"policy.rego": POLICY},
        bind=False,
    )
    gateway.main = f"{main.__module__}:{main.__name__}"
    return gateway


def _folder_of(kind, gateway):
    bound = gateway.folder / "bases" / kind.__name__.lower()
    return gateway.state_dir if kind is Uploader else bound


def _kill_while_they_work(killer, kills, agents, line):
    finished = threading.Event()
    with ThreadPoolExecutor(len(agents)) as threads:
        working = [threads.submit(agent.work, finished) for agent in agents]

        def follow_until(condition):
            deadline = time.monotonic() + _SETTLING_S
            while not (_have_ended(working) or condition()):
                stuck = [a.name for a, w in zip(agents, working, strict=True) if not w.done()]
                assert time.monotonic() < deadline, f"no progress in {stuck}"
                killer.follow(0.05)

        try:
            # Or a short run would only ever kill sandboxes that are starting.
            follow_until(lambda: all(agent.done for agent in agents))
            while killer.kills < kills and not _have_ended(working):
                killer.kill_and_restart()
            finished.set()
            follow_until(lambda: False)
        except BaseException:
            line.abandoned = True
            killer.kill()
            raise


def _have_ended(working):
    """Raises what any of them raised."""
    return len([each.result() for each in working if each.done()]) == len(working)


def _require_nothing_lost_or_left(gateway, line, agents):
    log = list(_audit_log(line))
    ends = Counter(each["call_id"] for each in log if each["event"] == "call.ended")
    for agent in agents:
        for key, call in agent.acknowledged.items():
            [stored] = line.get("/v1/calls", key=key, status="completed")["items"]
            assert (stored["id"], ends[call["id"]]) == (call["id"], 1), f"a duplicate of {key}"
            assert stored["result"] == call["result"], f"a lost result: {key}"
    applies = (each for each in log if each["event"] == "changes.applied")
    applied = Counter(each["details"]["change_set"] for each in applies)
    assert set(applied.values()) == {1}, "a change set was applied twice"
    assert line.get("/v1/calls", status=["queued", "pending_approval", "running"])["items"] == []
    eventually(lambda: not gateway.containers())
    assert gateway.stop() == 0
    assert gateway.cli("audit", "verify").returncode == 0
    assert [each for each in gateway.events() if each.get("level") == "error"] == []


def _audit_log(line):
    page = line.get("/v1/audit", limit=1000)
    yield from page["items"]
    while page["next"]:
        page = line.get("/v1/audit", limit=1000, after=page["next"])
        yield from page["items"]


@pytest.mark.timeout(300 + 10 * KILLS)
def test_random_kills_repeat_nothing_lose_nothing_and_half_apply_nothing(tmp_path):
    killer, agents = survive(tmp_path, KILLS)
    print(f"\nSeed {SEED}: {killer.kills} kills. Those that came during each step:")
    print(dict(killer.hits.most_common()))
    print("Steps that the agents finished:", dict(Counter(s for a in agents for s in a.done)))
    assert killer.kills == KILLS and killer.hits["run"]


@pytest.mark.parametrize(
    ("broken", "kind", "step", "kills", "complaint"),
    [
        (traced.forgetting_keys, Committer, "run", 4, "duplicate|repeated"),
        (traced.losing_results, Editor, "run", 1, "lost result"),
        (traced.leaving_changes_half_applied, Committer, "a swap", 20, "half-applied"),
    ],
    ids=["duplicate", "lost-result", "half-applied"],
)
def test_the_checks_catch_a_gateway_that_is_broken(tmp_path, broken, kind, step, kills, complaint):
    with pytest.raises(AssertionError, match=complaint):
        survive(tmp_path, kills, [kind], broken, only_in=step)
