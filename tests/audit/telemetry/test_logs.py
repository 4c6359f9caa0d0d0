"""Logging is process-wide, so each test runs a process of its own."""

import json
import os
import subprocess
import sys

import pytest

from gateway.audit.telemetry.logs import MAX_BACKLOG_BYTES, LogStream

PROGRAM = """
import asyncio, logging, pathlib, sys, structlog
from gateway.audit.telemetry.logs import configure_logging
from gateway.audit.redaction import Redactor
from gateway.core.events import Event
import pytest
from tests.support.record import Record

async def main(state_dir, count):
    redactor = Redactor()
    redactor.add("hunter-two")
    configure_logging(redactor)
    logging.getLogger("uvicorn").warning("bad %s", 'x\\n{"event":"forged"}\\x1b[2J hunter-two')
    structlog.get_logger().error("call.crashed", exc_info=ValueError("hunter-two"))
    record = Record(state_dir)
    async with record.writer() as database:
        for _ in range(count):
            await database.record(Event("call.received", "default", details={"text": "x" * 4000}))
    record.audit_log.log_head()

asyncio.run(main(pathlib.Path(sys.argv[1]), int(sys.argv[2])))
"""


def run(record, count, stdout):
    command = [sys.executable, "-c", PROGRAM, record.state_dir, str(count)]
    return subprocess.run(command, stdout=stdout, check=True, timeout=60, text=True).stdout


def test_the_log_holds_signed_events_heads_and_library_messages_as_safe_lines(record):
    output = run(record, 3, subprocess.PIPE)
    library, crash, *rest = map(json.loads, output.splitlines())
    assert library["message"] == 'bad x\n{"event":"forged"}\x1b[2J [redacted]'
    assert crash["exception"] == "ValueError: [redacted]"
    assert "\x1b" not in output
    assert [line for line in output.splitlines(True) if '"mac"' in line] == record.export()[:-1]
    assert [rest[-1]["head"]] == record.verify().heads


@pytest.mark.slow
def test_a_reader_that_has_stalled_or_gone_stops_nothing(record):
    reader, writer = os.pipe()
    run(record, 50, writer)
    os.close(reader)
    run(record, 50, writer)
    os.close(writer)
    assert record.verify().events == 100


def test_lines_past_the_backlog_are_dropped_and_counted():
    reader, writer = os.pipe()
    stream, sent = LogStream(writer), 2 * MAX_BACKLOG_BYTES // 4096
    for _ in range(sent):
        stream.msg("x" * 4096)
    kept = lost = 0
    with open(reader) as lines:
        while kept + lost < sent:
            line = lines.readline()
            kept += line.startswith("x")
            lost += json.loads(line)["lines"] if line.startswith("{") else 0
    os.close(writer)
    assert lost == stream.dropped == sent // 2
