"""A client's way to a gateway that keeps dying."""

import threading
import time

import httpx

from tests.support.gateway import NO_TLS, PATIENCE_S

_PAUSE_S = 0.05


class Abandoned(Exception):
    """The run has failed somewhere else."""


class Line:
    def __init__(self, gateway):
        self.abandoned = False
        self._gateway = gateway
        self._up = threading.Event()
        self._url, self._tokens = None, {}
        self._http = httpx.Client(timeout=PATIENCE_S + 10, trust_env=False, verify=NO_TLS)

    @property
    def is_up(self):
        return self._up.is_set()

    def came_up(self):
        """Each gateway takes a new port: another program may have the last one by now."""
        self._url = (self._gateway.state_dir / "url").read_text()
        self._tokens = {role: self._gateway.token(role) for role in ("agent", "approver", "admin")}
        self._up.set()

    def went_down(self):
        self._up.clear()

    def close(self):
        self._http.close()

    def send_once(self, role, method, path, *, key=None, **options):
        """The reply, or None if it was lost."""
        while not (self._up.wait(_PAUSE_S) or self.abandoned):
            pass
        if self.abandoned:
            raise Abandoned
        headers = {"Authorization": f"Bearer {self._tokens[role]}"}
        headers |= {"Idempotency-Key": key} if key else {}
        try:
            reply = self._http.request(method, self._url + path, headers=headers, **options)
        except httpx.TransportError:
            reply = None
        if reply is None or reply.status_code == 503:
            time.sleep(_PAUSE_S)
            return None
        return reply

    def send(self, role, method, path, *, also=(), **options):
        """Sends it until there is a reply, which must be a success or have a status in `also`."""
        while (reply := self.send_once(role, method, path, **options)) is None:
            pass
        assert reply.is_success or reply.status_code in also, f"{method} {path}: {reply.text}"
        return reply

    def get(self, path, **params):
        return self.send("admin", "GET", path, params=params).json()
