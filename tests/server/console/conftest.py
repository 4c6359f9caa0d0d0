from contextlib import ExitStack

import pytest

from tests.server.console.visitor import Visitor

SETTINGS = {
    "permissions": {"allow": ["Bash(sleep:*)", "Bash(curl:*)"], "deny": ["Bash(sudo:*)"]},
    "sandbox": {"network": {"allowedDomains": ["pkgs.test"]}},
}
CONFIG = """
public_url = "https://gate.example.test"
allowed_hosts = ["Inner.example.test"]
egress.hosts = {"pkgs.test" = "127.0.0.1"}
"""


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    with serve(folder, settings=SETTINGS, config=CONFIG) as running:
        yield running


@pytest.fixture
def session(gateway):
    opened = gateway.session()
    yield opened
    opened.client.delete(opened.path)


@pytest.fixture
def visit(gateway):
    """Makes a visitor, who is signed in if given a token."""
    with ExitStack() as stack:

        def visit(token=None):
            visitor = stack.enter_context(Visitor(gateway.url))
            assert token is None or visitor.sign_in(token).status_code == 303
            return visitor

        yield visit


@pytest.fixture
def approver(gateway, visit):
    return visit(gateway.token("approver"))
