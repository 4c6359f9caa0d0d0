"""The console as a browser with no script sees it."""

import httpx
from bs4 import BeautifulSoup

from tests.support.gateway import NO_TLS, PATIENCE_S


def parsed(reply):
    return BeautifulSoup(reply.text, "html.parser")


def words(element):
    return " ".join(element.get_text(" ").split())


def new_token(gateway, name, role, tenant="default"):
    body = {"name": name, "role": role, "tenant": tenant}
    return gateway.admin.post("/v1/tokens", json=body).raise_for_status().json()


class Visitor(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=PATIENCE_S, trust_env=False, verify=NO_TLS)

    def sign_in(self, token, **fields):
        return self.post("/console/sign-in", data={"token": token, **fields})

    def page(self, path, **query):
        reply = self.get(f"/console{path}", params=query or None)
        assert reply.status_code == 200, reply.text
        return parsed(reply)

    @property
    def csrf(self):
        return self.page("/sessions").select_one("[name=csrf]")["value"]

    def submit(self, path, headers=None, **fields):
        return self.post(f"/console{path}", data={"csrf": self.csrf, **fields}, headers=headers)
