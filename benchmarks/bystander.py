"""A tenant that sends calls at a steady rate, from a process of its own."""

import multiprocessing
import time
from contextlib import contextmanager

from benchmarks.client import Agent, Http, WrongResult

_EVERY_S = 0.05


class Bystander:
    """A call is timed from when it was due. Timed from when it was sent, a freeze of many seconds
    would be one slow call, and leave the median where it was.
    """

    def __init__(self, port, token, session_id):
        processes = multiprocessing.get_context("spawn")
        self._pipe, theirs = processes.Pipe()
        self._process = processes.Process(target=_serve, args=(theirs, port, token, session_id))
        self._process.start()
        theirs.close()
        self._pipe.recv()
        self.failures = []

    @contextmanager
    def calling(self, samples_ms):
        self._pipe.send("begin")
        yield
        self._pipe.send(time.monotonic())
        times, failures = self._pipe.recv()
        samples_ms += times
        self.failures += failures

    def close(self):
        self._process.kill()
        self._process.join()


def _serve(pipe, port, token, session_id):
    def connect():
        return Agent(Http(port, {"Authorization": f"Bearer {token}"}), session_id)

    agent = None
    pipe.send("ready")
    while pipe.recv():
        times, failures, due, end = [], [], time.monotonic(), None
        while end is None or due < end:
            if end is None and pipe.poll(max(0, due - time.monotonic())):
                end = pipe.recv()
                continue
            try:
                agent = agent or connect()
                agent.echo()
            except (WrongResult, OSError) as error:
                failures.append(str(error)[:300])
                agent = None
            times.append((time.monotonic() - due) * 1000)
            due += _EVERY_S
        pipe.send((times, failures))
