import sys

import httpx
import pytest

from gateway.cli import copy_meter
from gateway.cli.remote import Remote
from tests.support.gateway import eventually

COPY = {"files": 1200, "total_files": 5000, "bytes": 2_000_000, "total_bytes": 9_000_000}


@pytest.fixture
def meter(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(copy_meter, "_FIRST_LOOK_S", 0.01)
    monkeypatch.setattr(copy_meter, "_COPYING_S", 0.01)
    views = [None, COPY, None]
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json={"copy": views.pop(0)}))
    with httpx.Client(base_url="http://gateway.test", transport=transport) as http:
        yield copy_meter.CopyMeter(Remote(http), "ses_1"), views


def test_a_terminal_sees_the_copy_and_then_a_clean_line(meter, capsys, monkeypatch):
    meter, views = meter
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with meter:
        eventually(lambda: not views)
    line = "Copying the workspace: 1,200 of 5,000 files, 2.0 MB of 9.0 MB"
    assert capsys.readouterr().err == f"\r{line}\x1b[K\r\x1b[K"
