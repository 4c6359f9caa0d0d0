"""Traces an ended call as an `execute_tool` span, without its input, output or reasons."""

import threading
from collections.abc import Mapping

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway.core.calls import Call, CallStatus
from gateway.core.decisions import Stage
from gateway.core.values import now
from gateway.store.tables import microseconds

# A collector that is down must not hold up a shutdown.
_CLOSE_TIMEOUT_S = 3


class SpanTracer:
    def __init__(self) -> None:
        resource = Resource.create({"service.name": "callgate"})
        self._provider = TracerProvider(
            resource=resource.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("callgate")
        self._propagator = TraceContextTextMapPropagator()

    def call_ended(
        self, call: Call, timings: Mapping[Stage, tuple[int, int]], traceparent: str | None
    ) -> None:
        times = [
            microseconds(moment) * 1000 for moment in (call.created_at, call.ended_at or now())
        ]
        times += [time for timing in timings.values() for time in timing]
        span = self._tracer.start_span(
            f"execute_tool {call.tool}",
            self._propagator.extract({"traceparent": traceparent or ""}),
            attributes=_attributes(call),
            start_time=min(times),
        )
        verdicts = (
            {step.stage: step.verdict for step in call.decision.trace} if call.decision else {}
        )
        reached = min(times)
        for stage in Stage:
            if stage in timings or stage in verdicts:
                # An untimed stage becomes a zero-length span at the end of the previous one.
                began, reached = timings.get(stage, (reached, reached))
                child = self._tracer.start_span(
                    stage.value, set_span_in_context(span), start_time=began
                )
                child.set_attribute("callgate.verdict", verdicts.get(stage, "skipped"))
                child.end(reached)
        if error := _error_type(call):
            span.set_attribute("error.type", error)
            span.set_status(StatusCode.ERROR)
        span.end(max(times))

    def close(self) -> None:
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(_CLOSE_TIMEOUT_S)


def _attributes(call: Call) -> dict[str, str]:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.tool,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
        "callgate.session.id": call.session_id,
        "callgate.tenant": call.tenant,
        "callgate.principal": call.principal,
        "callgate.status": call.status.value,
    }
    if call.decision is not None:
        attributes["callgate.verdict"] = call.decision.verdict
        attributes["callgate.stage"] = call.decision.stage.value
        attributes["callgate.policy_revision"] = call.decision.policy_revision
    return attributes


def _error_type(call: Call) -> str | None:
    if call.status is not CallStatus.COMPLETED:
        return call.status.value
    return "tool_error" if call.result is not None and call.result.is_error else None
