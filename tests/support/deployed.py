"""A gateway that something else started, as its agents and approvers see it."""

from contextlib import suppress

import httpx

from tests.support.gateway import Gateway, eventually


class DeployedGateway(Gateway):
    """Only the methods that speak HTTP apply."""

    def __init__(self, url, tokens):
        self.url = url
        self._clients = []
        self.process = None
        self.agent, self.approver, self.admin = (
            self.client(tokens[role]) for role in ("agent", "approver", "admin")
        )

    def wait_until_ready(self):
        def is_ready():
            with suppress(httpx.TransportError):
                return self.admin.get("/readyz").is_success

        eventually(is_ready)
