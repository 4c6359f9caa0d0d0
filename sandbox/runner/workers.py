"""Runs file tools in worker processes, so that none can hang the runner or use up its memory."""

from __future__ import annotations

import gc
import marshal
import os
import signal
import socket
from contextlib import suppress

from runner import Json, kernel
from runner.commands import Machine
from runner.jobs import Job, failure
from runner.pipes import PipeWriter

_MAX_WORKERS = 4
_SIZE_BYTES = 4


class Workers:
    def __init__(self, machine: Machine, idle_s: float = 60) -> None:
        self.idle_s = idle_s
        self._machine = machine
        self._waiting: list[tuple[Job, Json]] = []
        self._workers: list[Worker] = []

    def submit(self, job: Job, request: Json) -> None:
        self._waiting.append((job, request))
        self.advance()

    def close(self) -> None:
        for worker in self._workers:
            worker.kill({"end": "interrupted"})

    def advance(self) -> None:
        while True:
            self._workers = [worker for worker in self._workers if worker.alive]
            self._waiting = [entry for entry in self._waiting if not entry[0].done]
            busy = [worker for worker in self._workers if worker.tool]
            # One edit at a time, or parallel edits of one file would undo each other.
            editing = any(worker.edits for worker in busy)
            ready = [entry for entry in self._waiting if not (editing and entry[1].get("edits"))]
            if not ready or len(busy) >= _MAX_WORKERS:
                return
            job, request = ready[0]
            self._waiting.remove(ready[0])
            try:
                self._free_worker().begin(job, request)
            except OSError as error:
                job.finish(failure(f"The tool could not start: {error.strerror}."))

    def _free_worker(self) -> Worker:
        for worker in self._workers:
            if not worker.tool and self._machine.processes.is_running(worker.pid):
                return worker
        try:
            self._workers.append(Worker(self._machine, self))
        except BlockingIOError:
            self._machine.make_room()
            self._workers.append(Worker(self._machine, self))
        return self._workers[-1]


class Worker:
    def __init__(self, machine: Machine, pool: Workers) -> None:
        # A socket, because unlike a pipe it cannot be reopened by another process through /proc.
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.pid = os.fork()
            if not self.pid:
                _work(theirs.fileno())
            self._fd = ours.detach()
        self.alive = True
        self.tool: str | None = None
        self.edits = False
        self._machine = machine
        self._pool = pool
        self._job: Job | None = None
        self._unsent: list[bytes] = []
        self._received = bytearray()
        self._reply_if_killed: Json | None = None
        self._mark = machine.processes.adopt(self.pid, self._exited)
        machine.processes.idle.add(self._mark)
        self._writer = PipeWriter(machine.loop, self._fd, self._next_bytes, lambda: None)
        machine.loop.watch(self._fd, self._read)

    def begin(self, job: Job, request: Json) -> None:
        self._job, self.tool = job, request["tool"]
        self.edits = request.get("edits", False)
        job.interrupt = lambda: self.kill({"end": "interrupted"})
        os.kill(self.pid, signal.SIGCONT)  # A command may have stopped every process.
        self._unsent.append(_pack(request))
        self._writer.flush()
        self._machine.loop.after(request["timeout_s"], self._expire)

    def _next_bytes(self) -> bytes:
        return self._unsent.pop() if self._unsent else b""

    def _read(self) -> None:
        try:
            data = os.read(self._fd, 256 * 1024)
        except ConnectionError:
            data = b""
        if not data:
            self._machine.loop.unwatch(self._fd)
            return
        self._received += data
        size = int.from_bytes(self._received[:_SIZE_BYTES], "big")
        if len(self._received) >= _SIZE_BYTES + size:
            reply = marshal.loads(self._received[_SIZE_BYTES:])
            self._received = bytearray()
            self._machine.loop.after(self._pool.idle_s, self._expire)
            self._finish(reply)

    def _finish(self, reply: Json) -> None:
        job, self._job, self.tool = self._job, None, None
        if job:
            job.finish(reply)
        self._pool.advance()

    def _expire(self) -> None:
        if self.edits:
            self.kill({"end": "timed_out"})
        else:
            self.kill(
                failure("That took too long and was stopped. Narrow the path or the pattern.")
            )

    def kill(self, reply: Json) -> None:
        self._reply_if_killed = reply
        self.alive = self.tool is not None
        self._machine.processes.kill(self._mark, self.pid)

    def _exited(self, code: int) -> None:
        self.alive = False
        self._machine.processes.idle.discard(self._mark)
        self._machine.loop.cancel(self._expire)
        self._machine.loop.unwatch(self._fd)
        self._writer.stop()
        os.close(self._fd)
        killed = failure(
            "The tool was killed before it answered, by a command or for lack of memory. "
            "Check the file, then try again."
        )
        self._finish(self._reply_if_killed or killed)


def _pack(message: Json) -> bytes:
    data = marshal.dumps(message)
    return len(data).to_bytes(_SIZE_BYTES, "big") + data


def _work(fd: int) -> None:
    try:
        _detach_from_runner(fd)
        from runner.files import perform

        with open(fd, "rb") as requests, open(fd, "wb", closefd=False) as replies:
            while size := int.from_bytes(requests.read(_SIZE_BYTES), "big"):
                replies.write(_pack(perform(marshal.loads(requests.read(size)))))
                replies.flush()
    finally:
        os._exit(1)


def _detach_from_runner(keep: int) -> None:
    gc.freeze()  # The runner's objects must not close descriptors whose numbers are reused here.
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2 and fd != keep:
            with suppress(OSError):
                os.close(fd)
    # Only a dumpable process may write its oom_score_adj. That is safe for a moment, now that the
    # channel's descriptors are closed.
    kernel.set_dumpable(True)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    kernel.set_dumpable(False)
