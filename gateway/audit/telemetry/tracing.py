"""OpenTelemetry spans, if the standard `OTEL_*` variables ask for them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

import structlog

from gateway.core.calls import Call
from gateway.core.decisions import Stage

Timings = Mapping[Stage, tuple[int, int]]


class Tracer(Protocol):
    def call_ended(self, call: Call, timings: Timings, traceparent: str | None) -> None:
        """Never blocks: spans are queued, and sent from a thread."""


class _NoTracer:
    def call_ended(self, call: Call, timings: Timings, traceparent: str | None) -> None:
        pass


@contextmanager
def open_tracer() -> Iterator[Tracer]:
    """Flushes the queued spans on exit."""
    if not _wanted():
        yield _NoTracer()
        return
    # The SDK is slow to import, and most gateways never need it.
    from gateway.audit.telemetry.spans import SpanTracer

    tracer = SpanTracer()
    try:
        yield tracer
    finally:
        tracer.close()


def _wanted() -> bool:
    exporters = {name.strip() for name in _setting("OTEL_TRACES_EXPORTER").split(",") if name}
    asked = "otlp" in exporters if exporters else bool(_otlp_setting("ENDPOINT"))
    if not asked or _setting("OTEL_SDK_DISABLED") == "true":
        return False
    if (protocol := _otlp_setting("PROTOCOL")) not in ("", "http/protobuf"):
        reason = f"only the OTLP protocol http/protobuf is supported, not {protocol}"
        structlog.get_logger().warning("tracing.disabled", reason=reason)
        return False
    return True


def _otlp_setting(name: str) -> str:
    return _setting(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _setting(f"OTEL_EXPORTER_OTLP_{name}")


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
