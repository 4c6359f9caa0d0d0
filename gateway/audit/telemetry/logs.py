"""One JSON line for each event and each log record, whichever library made it."""

import atexit
import logging
import sys
from typing import IO, Any

import structlog
from structlog.typing import EventDict, WrappedLogger

from gateway.audit.chain import timestamp, to_json
from gateway.audit.redaction import MAX_TEXT, Redactor
from gateway.audit.telemetry.log_stream import LogStream
from gateway.core.values import now

# At INFO these describe every request or step that they make.
_CHATTY = ("alembic", "httpx", "httpx2", "httpcore", "mcp", "watchfiles")


class SignedLine(str):
    """A committed event. It goes out byte for byte, so the log's copy can be verified too."""


class _Renderer:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor

    def __call__(self, logger: WrappedLogger, level: str, fields: EventDict) -> str:
        event = fields.pop("event", None)
        if isinstance(event, SignedLine):
            return event
        fields = structlog.processors.format_exc_info(logger, level, fields)
        if trace := fields.get("exception"):
            # The end of a traceback says the most.
            fields["exception"] = self._redactor.text(str(trace))[-MAX_TEXT:]
        first = {"event": event, "timestamp": timestamp(now()), "level": level}
        return to_json(self._redactor.fields({**first, **fields, **first}))


class _ToStructlog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            # A library's message may quote a user, so it never gets to name the event.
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
