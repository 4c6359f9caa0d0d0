"""One real OPA for each test process, for every test that has no Rego of its own.

Gateways reach it as a remote OPA. They all load the same revision, and the documents that hold
their settings are named by content, so no test can see another's rules.
"""

import functools
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support.opa import REMOTE_TOKEN, remote_server
from tests.support.ports import free_port

_running = ExitStack()


@functools.cache
def shared_opa():
    """The `[opa]` section of a config. The first use starts the server."""
    folder = _running.enter_context(tempfile.TemporaryDirectory(prefix="callgate-opa-"))
    port = free_port()
    _running.enter_context(remote_server(Path(folder), port))
    return {"url": f"http://127.0.0.1:{port}", "token": REMOTE_TOKEN}


def stop_shared_opa():
    _running.close()
