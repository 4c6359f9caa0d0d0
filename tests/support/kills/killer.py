"""Kills a gateway with SIGKILL at seeded instants, and counts the steps that were under way."""

import os
import random
import select
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.gateway import PATIENCE_S
from tests.support.kills import traced

# If a start takes longer than this, the machine is slow, and lives are stretched to match.
_USUAL_START_S = 1.2
_LONGEST_LIFE_S = 1.0
# Longer than a job must be quiet before its changes land.
_WAIT_FOR_A_STEP_S = 2
_POLL_S = 0.005


class Killer:
    """A tenth of the kills come while the gateway starts, and four tenths at any time after it.

    Most steps are too short for those to hit, so the rest come at a random instant inside one.
    """

    def __init__(self, gateway, line, seed, only_in=None):
        self.kills = 0
        # By step: how many kills came while it was under way.
        self.hits = Counter(dict.fromkeys(traced.STEPS, 0))
        self._gateway, self._line, self._only_in = gateway, line, only_in
        self._random = random.Random(seed)
        self._under_way, self._took_s, self._unread = Counter(), {}, b""
        self._launched_at = self._start_s = 0.0
        os.mkfifo(gateway.folder / traced.PIPE)
        # Also for writing, or it would be at its end whenever no gateway is alive.
        self._pipe = os.open(gateway.folder / traced.PIPE, os.O_RDWR)

    def close(self):
        os.close(self._pipe)

    def kill_and_restart(self):
        """Starts with a gateway that has just been launched."""
        kind, share = self._random.random(), self._random.random()
        steps = self._random.sample(list(traced.STEPS), k=len(traced.STEPS))
        if self._only_in:
            self._wait_inside({self._only_in}, share)
        elif kind < 0.1:
            self.follow(share * self._start_s)
        elif kind < 0.5:
            self._until_up()
            self.follow(share * _LONGEST_LIFE_S * self._slowness)
        else:
            self._wait_inside(self._aim(steps), share)
        self.kill()
        self._read_all()
        self.kills += 1
        self.hits.update(list(+self._under_way))
        self._under_way.clear()
        self.launch()

    def launch(self):
        self._gateway.launch()
        self._launched_at = time.monotonic()

    def kill(self):
        self._line.went_down()
        self._gateway.kill()

    @contextmanager
    def following(self):
        """Keeps the pipe empty, since a full one would stop the gateway."""
        ended = threading.Event()

        def drain():
            while not ended.wait(_POLL_S):
                self._read_all()

        with ThreadPoolExecutor(1) as threads:
            threads.submit(drain)
            try:
                yield
            finally:
                ended.set()

    def follow(self, seconds, until=()):
        """Reads the gateway's steps for that long, or until one of `until` begins."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if not self._line.is_up and self._gateway.listening():
                self._start_s = time.monotonic() - self._launched_at
                self._line.came_up()
            ready = select.select([self._pipe], [], [], min(left, _POLL_S))[0]
            if ready and (begun := self._read().intersection(until)):
                return min(begun)
        assert self._gateway.process.poll() is None, self._gateway.stderr
        return None

    @property
    def _slowness(self):
        return max(1, self._start_s / _USUAL_START_S)

    def _aim(self, steps):
        """One step at random, and those that kills have hit least, since they are rare."""
        rare = sorted(steps, key=self.hits.get)[:3]
        return {steps[0], *rare}

    def _wait_inside(self, steps, share):
        if steps.isdisjoint(traced.RECOVERY_STEPS):
            self._until_up()
        if step := self.follow(_WAIT_FOR_A_STEP_S * self._slowness, until=steps):
            self.follow(share * min(self._took_s.get(step, 0), _LONGEST_LIFE_S))

    def _until_up(self):
        deadline = time.monotonic() + PATIENCE_S
        while not self._line.is_up:
            assert time.monotonic() < deadline, "the gateway did not start"
            self.follow(_POLL_S)

    def _read_all(self):
        while select.select([self._pipe], [], [], 0)[0]:
            self._read()

    def _read(self):
        """The steps that have begun since the last read."""
        *lines, self._unread = (self._unread + os.read(self._pipe, 2**16)).split(b"\n")
        begun = set()
        for step, took_s in (line.decode().split("\t") for line in lines):
            self._under_way[step] += -1 if took_s else 1
            if took_s:
                self._took_s[step] = float(took_s)
            else:
                begun.add(step)
        return begun
