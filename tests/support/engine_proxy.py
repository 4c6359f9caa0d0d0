"""A way to the tests' engine that can be cut or taken away, open streams and all."""

import math
import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress

from gateway.host.docker_endpoint import find_endpoint

_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class EngineProxy:
    def __init__(self, listener, engine, tls):
        # Every connection is cut once this many more bytes have passed, in either direction.
        self.cut_after = math.inf
        self.cuts = self.connections = 0
        self.refusing = False
        self._listener = listener
        self._engine = engine
        self._tls = tls
        self._open = set()

    def cut(self):
        self.cut_after, self.cuts = math.inf, self.cuts + 1
        for each in tuple(self._open):
            with suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)

    def accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.socket(socket.AF_UNIX) as engine:
            if self.refusing:
                return
            engine.connect(self._engine)
            with self._tls.wrap_socket(client, server_side=True) if self._tls else client as near:
                self.connections += 1
                self._open |= {near, engine}
                try:
                    self._relay({near: engine, engine: near})
                finally:
                    self._open -= {near, engine}

    def _relay(self, peers):
        """One thread serves both directions, since a TLS socket cannot be shared."""
        unsent = dict.fromkeys(peers, b"")
        for each in peers:
            each.setblocking(False)
        while True:
            reading = [each for each, peer in peers.items() if not unsent[peer]]
            readable, writable, _ = select.select(reading, [x for x in peers if unsent[x]], [])
            for each in writable:
                with suppress(*_NOT_YET):
                    unsent[each] = unsent[each][each.send(unsent[each]) :]
            for each in readable:
                with suppress(*_NOT_YET):
                    if not (data := each.recv(65536)):
                        return
                    unsent[peers[each]] = data
                    self.cut_after -= len(data)
            if self.cut_after < 0:
                self.cut()


@contextmanager
def engine_proxy(address, *, engine=None, tls=None):
    """`address` is a Unix socket's path, or a host and a port. `tls` is a server's context."""
    is_path = not isinstance(address, tuple)
    family = socket.AF_UNIX if is_path else socket.AF_INET
    with socket.create_server(str(address) if is_path else address, family=family) as listener:
        proxy = EngineProxy(listener, str(find_endpoint(engine).socket), tls)
        proxy.url = (
            f"unix://{address}" if is_path else f"tcp://localhost:{listener.getsockname()[1]}"
        )
        threading.Thread(target=proxy.accept, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.refusing = True
            if is_path:
                address.unlink()
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            proxy.cut()
