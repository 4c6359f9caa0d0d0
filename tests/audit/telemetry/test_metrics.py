from gateway.audit.telemetry.metrics import MAX_TOOLS, Metrics
from gateway.core.events import Event


def test_tools_past_the_limit_share_one_label():
    metrics = Metrics()
    for number in range(MAX_TOOLS + 7):
        details = {"tool": f"t{number}", "status": "denied", "duration_ms": 1, "run_ms": None}
        metrics.observe(Event("call.ended", "default", details=details))
    text = metrics.render(0, {}).decode()
    assert text.count("callgate_calls_total{") == MAX_TOOLS + 1
    assert 'callgate_calls_total{status="denied",tool="other"} 7.0' in text


def test_refusals_that_were_folded_into_one_event_all_count():
    metrics = Metrics()
    metrics.observe(Event("network.connection", "default", details={"verdict": "deny"}))
    metrics.observe(Event("network.refusals", "default", details={"verdict": "deny", "count": 9}))
    assert b'callgate_connections_total{verdict="deny"} 10.0' in metrics.render(0, {})
