import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from gateway.audit.telemetry.tracing import open_tracer
from gateway.core.calls import Call
from gateway.core.decisions import Decision, Stage, StageResult
from gateway.core.values import now
from gateway.store.tables import microseconds

TRACE, PARENT = "ab" * 16, "cd" * 8


@pytest.fixture
def exported(monkeypatch):
    requests = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            requests.extend(ExportTraceServiceRequest.FromString(body).resource_spans)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield requests
        server.shutdown()


def trace_denied_call(traceparent):
    verdicts = zip(Stage, ["pass", "deny", "skipped", "skipped"], strict=True)
    trace = [StageResult(stage=stage, verdict=verdict) for stage, verdict in verdicts]
    decision = Decision(
        verdict="deny", stage="settings", reason="private", policy_revision="r", trace=trace
    )
    who = {"id": "call_1", "session_id": "ses_1", "tenant": "default", "principal": "agent"}
    what = {"tool": "Bash", "input": {"command": "private"}, "decision": decision}
    call = Call(**who, **what, status="denied", created_at=now(), ended_at=now())
    began = microseconds(call.created_at) * 1000
    with open_tracer() as tracer:
        tracer.call_ended(call, {Stage.SETTINGS: (began + 100, began + 700)}, traceparent)


def spans_by_name(exported):
    return {span.name: span for batch in exported for span in batch.scope_spans[0].spans}


def attributes(holder):
    return {pair.key: pair.value.string_value for pair in holder.attributes}


def test_a_call_continues_the_callers_trace_with_a_child_for_each_stage(exported):
    trace_denied_call(f"00-{TRACE}-{PARENT}-01")
    spans = spans_by_name(exported)
    root = spans.pop("execute_tool Bash")
    assert (root.trace_id.hex(), root.parent_span_id.hex()) == (TRACE, PARENT)
    assert attributes(root)["gen_ai.operation.name"] == "execute_tool"
    assert attributes(root)["error.type"] == "denied"
    assert {name: span.parent_span_id for name, span in spans.items()} == dict.fromkeys(
        Stage, root.span_id
    )
    assert spans["settings"].end_time_unix_nano - spans["settings"].start_time_unix_nano == 600
    assert attributes(spans["settings"]) == {"callgate.verdict": "deny"}
    assert attributes(exported[0].resource)["service.name"] == "callgate"
    assert "private" not in str(exported)


@pytest.mark.parametrize("traceparent", [None, "nonsense", f"00-{'0' * 32}-{PARENT}-01"])
def test_without_a_valid_traceparent_a_new_trace_begins(exported, monkeypatch, traceparent):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "mine")
    trace_denied_call(traceparent)
    assert spans_by_name(exported)["execute_tool Bash"].parent_span_id == b""
    assert attributes(exported[0].resource)["service.name"] == "mine"


@pytest.mark.parametrize(
    "setting",
    ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"],
)
def test_the_standard_switches_turn_tracing_off(exported, monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    trace_denied_call(None)
    assert exported == []


def test_a_trace_that_the_caller_does_not_sample_is_not_sent(exported):
    trace_denied_call(f"00-{TRACE}-{PARENT}-00")
    assert exported == []
