"""Writes every audit event and log record, from any library, as one line of JSON."""

import atexit
import logging
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import structlog
from structlog.typing import EventDict, WrappedLogger

from gateway.audit.chain import timestamp, to_json
from gateway.audit.redaction import MAX_TEXT, Redactor
from gateway.core.values import now

MAX_BACKLOG_BYTES = 8 << 20
# Lines are batched for this long, so that the writer thread does not wake for each one.
_GATHER_S = 0.02
# At INFO these describe every request or step that they make.
_CHATTY = ("alembic", "httpx", "httpx2", "httpcore", "mcp")


class LogStream:
    """A non-blocking structlog logger. If its backlog fills, it drops lines and logs how many."""

    def __init__(self, descriptor: int | None) -> None:
        self.dropped = 0
        self._reported = 0
        self._descriptor = descriptor
        self._lines: deque[str] = deque()
        self._backlog = 0
        self._changed = threading.Condition()
        self._output_lock = threading.Lock()
        threading.Thread(target=self._serve, name="log-writer", daemon=True).start()

    def msg(self, line: str) -> None:
        with self._changed:
            if self._backlog + len(line) > MAX_BACKLOG_BYTES:
                self.dropped += 1
                return
            if not self._backlog:
                self._changed.notify_all()
            self._lines.append(line)
            self._backlog += len(line)

    debug = info = warning = error = critical = exception = msg

    def flush(self, timeout_s: float = 2) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, timeout_s)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Holds lines in the backlog while something else uses the terminal. Entering blocks."""
        self.flush()
        with self._output_lock:
            yield

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
            time.sleep(_GATHER_S)
            with self._changed:
                lines, self._lines = self._lines, deque()
                dropped = self.dropped
            with self._output_lock:
                written = self._write("\n".join([*lines, *self._loss_notice(dropped), ""]))
            with self._changed:
                if written:
                    self._reported = dropped
                else:
                    self.dropped += len(lines)
                self._backlog -= sum(map(len, lines))
                self._changed.notify_all()

    def _loss_notice(self, dropped: int) -> list[str]:
        if dropped == self._reported:
            return []
        notice = {"event": "log.dropped", "timestamp": timestamp(now()), "level": "warning"}
        return [to_json({**notice, "lines": dropped - self._reported})]

    def _write(self, text: str) -> bool:
        # Not through sys.stdout: a thread stuck inside its lock would abort the interpreter's exit.
        if self._descriptor is None:
            return False
        rest = memoryview(text.encode())
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:
                return False
        return True


class SignedLine(str):
    """A committed audit event. It is logged byte for byte, so the logged copy verifies too."""


class _Renderer:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor

    def __call__(self, logger: WrappedLogger, level: str, fields: EventDict) -> str:
        event = fields.pop("event", None)
        if isinstance(event, SignedLine):
            return event
        fields = structlog.processors.format_exc_info(logger, level, fields)
        if trace := fields.get("exception"):
            # Keep the end of the traceback, which is the most informative part.
            fields["exception"] = self._redactor.text(str(trace))[-MAX_TEXT:]
        first = {"event": event, "timestamp": timestamp(now()), "level": level}
        return to_json(self._redactor.fields({**first, **fields, **first}))


class _ToStructlog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            # A library's message may quote user input, so it is never used as the event name.
            structlog.get_logger().log(
                min(max(record.levelno // 10 * 10, logging.DEBUG), logging.CRITICAL),
                "log",
                logger=record.name,
                message=record.getMessage(),
                exc_info=record.exc_info,
            )
        except Exception:
            self.handleError(record)


def configure_logging(redactor: Redactor, stream: IO[Any] | None = sys.stdout) -> LogStream:
    """`stream` is a real file or pipe. Give uvicorn `log_config=None`, so that it logs here."""
    lines = LogStream(None if stream is None or stream.closed else stream.fileno())
    atexit.register(lines.flush)
    structlog.configure(
        processors=[_Renderer(redactor)],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: lines,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_ToStructlog()], level=logging.INFO, force=True)
    logging.captureWarnings(True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.WARNING)
    return lines
