"""PID 1 of a pod's `channel` container: relays bytes between the runner and one gateway.

Kubernetes logs a container's own output but not an exec's, so a gateway connects by exec. The exec
runs door.py, which passes its stdin and stdout to this process over the Unix socket DOOR. Only this
container has that socket's file.

The runner connects once, before any command exists, and its listener is then closed. Bytes are
counted in both directions, so that a gateway whose exec broke can resume where it stopped.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import sys
from contextlib import suppress

RUNNER_ADDRESS = "\0callgate-runner"
DOOR = "/channel/door"
# An exec's exit codes: another gateway took over, the bytes to resume from are gone, or the stream
# broke. The gateway reads them in gateway/sandboxes/backends/kubernetes/channel.py.
SUPERSEDED, GAP, BROKEN = 10, 11, 12
CHUNK = 256 * 1024
REPLAY_BYTES = 1024 * 1024
RUNNER_CONNECT_TIMEOUT_S = 600


class Gateway:
    def __init__(self, door: socket.socket, stdin: int, stdout: int) -> None:
        self.door, self.stdin, self.stdout = door, stdin, stdout
        os.set_blocking(stdin, False)
        os.set_blocking(stdout, False)

    def dismiss(self, code: int) -> None:
        os.close(self.stdin)
        os.close(self.stdout)
        with self.door, suppress(OSError):
            self.door.send(bytes([code]))


class Relay:
    def __init__(self, runner: socket.socket, door: socket.socket) -> None:
        self._runner, self._door = runner, door
        self._gateway: Gateway | None = None
        self._epoch, self._token = -1, b""
        self._to_runner = bytearray()
        self._received = 0
        # The runner's output: first `_sent` bytes kept for replay, then those not yet sent.
        # `_forgotten` counts the earlier bytes that have been dropped from the front.
        self._to_gateway = bytearray()
        self._sent = 0
        self._forgotten = 0

    def run(self) -> None:
        while True:
            gateway, unsent = self._gateway, len(self._to_gateway) - self._sent
            readers = [self._door.fileno()]
            writers = [self._runner.fileno()] if self._to_runner else []
            if unsent < CHUNK:
                readers.append(self._runner.fileno())
            if gateway and len(self._to_runner) < CHUNK:
                readers.append(gateway.stdin)
            if gateway and unsent:
                writers.append(gateway.stdout)
            # While the buffer is full the runner is not read, so poll to notice if it has exited.
            readable, _, _ = select.select(readers, writers, [], None if unsent < CHUNK else 30)
            if not self._move_runners_bytes(self._runner.fileno() in readable):
                return
            if gateway:
                self._move_gateways_bytes(gateway, gateway.stdin in readable)
            if self._door.fileno() in readable:
                self._admit(self._door.accept()[0])

    def _move_runners_bytes(self, readable: bool) -> bool:
        """False once the runner has ended."""
        try:
            if readable:
                if not (data := self._runner.recv(CHUNK)):
                    return False
                self._to_gateway += data
            del self._to_runner[: self._runner.send(self._to_runner)]
        except BlockingIOError:
            pass
        except OSError:
            return False
        return True

    def _move_gateways_bytes(self, gateway: Gateway, readable: bool) -> None:
        try:
            if readable:
                if not (data := os.read(gateway.stdin, CHUNK)):
                    raise BrokenPipeError
                self._to_runner += data
                self._received += len(data)
            if self._sent < len(self._to_gateway):
                self._sent += os.write(gateway.stdout, self._to_gateway[self._sent :])
                self._forget(max(0, self._sent - REPLAY_BYTES))
        except BlockingIOError:
            pass
        except OSError:
            self._dismiss(BROKEN)

    def _forget(self, size: int) -> None:
        del self._to_gateway[:size]
        self._sent -= size
        self._forgotten += size

    def _admit(self, door: socket.socket) -> None:
        """Accepts an exec: a new gateway whose epoch is not stale, or the current one resuming.

        The reply is the number of bytes received from that gateway, so that it can resend the rest.
        """
        hello, descriptors, _, _ = socket.recv_fds(door, 200, 2)
        if len(descriptors) != 2:
            door.close()
            return
        newcomer = Gateway(door, *descriptors)
        epoch, token, resume_at = hello.split()
        if resume_at == b"new" and int(epoch) >= self._epoch:
            self._dismiss(SUPERSEDED)
            self._epoch, self._token = int(epoch), token
            self._to_gateway.clear()
            self._received = self._sent = self._forgotten = 0
        elif token != self._token:
            newcomer.dismiss(SUPERSEDED)
            return
        elif int(resume_at) < self._forgotten:
            newcomer.dismiss(GAP)
            return
        else:
            self._dismiss(BROKEN)
            self._sent = int(resume_at) - self._forgotten
        self._gateway = newcomer
        try:
            os.write(newcomer.stdout, b"%020d" % self._received)
        except OSError:
            self._dismiss(BROKEN)

    def _dismiss(self, code: int) -> None:
        if self._gateway:
            self._gateway.dismiss(code)
            self._gateway = None


def listen(address: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen()
    return listener


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    door = listen(DOOR)
    with listen(RUNNER_ADDRESS) as once:
        once.settimeout(RUNNER_CONNECT_TIMEOUT_S)
        runner = once.accept()[0]
    runner.setblocking(False)
    Relay(runner, door).run()
