"""Prometheus metrics, counted from committed events so that they agree with the audit log."""

from collections.abc import Callable, Mapping
from functools import cache

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from gateway.core.events import Event
from gateway.core.values import JsonObject

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
# Caps the `tool` label's cardinality. It is the only unbounded one: MCP servers name their tools.
MAX_TOOLS = 50

_STAGE_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1, 5, 60)
_CALL_BUCKETS_S = (0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600)


class Metrics:
    """No label holds a tenant, a principal or anything that a caller typed."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._tools: set[str] = set()
        self._sessions = Gauge("callgate_open_sessions", "Open sessions.", registry=self._registry)
        self._unsettled = Gauge(
            "callgate_unsettled_calls",
            "Open or uncertain calls.",
            ["status"],
            registry=self._registry,
        )
        self._events = self._counter("events", "Events recorded.", "event")
        self._calls = self._counter("calls", "Calls that ended.", "tool", "status")
        self._decisions = self._counter("decisions", "Verdicts.", "tool", "verdict", "stage")
        self._approvals = self._counter("approvals", "Approvals that were settled.", "outcome")
        self._connections = self._counter("connections", "Connections judged.", "verdict")
        self._change_sets = self._counter("change_sets", "Change sets that ended.", "state", "kind")
        self._disk_stops = self._counter("disk_stops", "Sessions stopped for disk use.", "cause")
        self._stage_s = self._histogram("stage", "Time in a stage.", _STAGE_BUCKETS_S, "stage")
        self._run_s = self._histogram("run", "Time that a tool ran.", _CALL_BUCKETS_S, "tool")
        self._call_s = self._histogram(
            "call", "From receipt to end, with any wait for a person.", _CALL_BUCKETS_S, "tool"
        )

    def render(self, open_sessions: int, unsettled_calls: Mapping[str, int]) -> bytes:
        """Gauges are passed in at each scrape, since event counts do not survive a restart."""
        self._sessions.set(open_sessions)
        self._unsettled.clear()
        for status, count in unsettled_calls.items():
            self._unsettled.labels(status).set(count)
        return generate_latest(self._registry)

    def observe(self, event: Event) -> None:
        self._events(event.name).inc()
        details = event.details
        match event.name:
            case "call.decided":
                self._decided(details)
            case "call.ended":
                self._ended(details)
            case "approval.decided":
                self._approvals("approved" if details["verdict"] == "allow" else "denied").inc()
            case "approval.expired" | "approval.cancelled":
                self._approvals(event.name.removeprefix("approval.")).inc()
            case "changes.applied" | "changes.discarded" if details.get("part", 1) == 1:
                kind = "undo" if "undoes" in details else "call"
                self._change_sets(event.name.removeprefix("changes."), kind).inc()
            case "session.disk_stopped":
                self._disk_stops(details["cause"]).inc()
            case "network.connection" | "network.refusals":
                self._connections(details["verdict"]).inc(details.get("count", 1))

    def _decided(self, details: JsonObject) -> None:
        self._decisions(self._tool(details), details["verdict"], details["stage"]).inc()
        for stage, ms in details["stage_ms"].items():
            self._stage_s(stage).observe(ms / 1000)

    def _ended(self, details: JsonObject) -> None:
        tool = self._tool(details)
        self._calls(tool, details["status"]).inc()
        self._call_s(tool).observe(details["duration_ms"] / 1000)
        if details["run_ms"] is not None:
            self._run_s(tool).observe(details["run_ms"] / 1000)

    def _tool(self, details: JsonObject) -> str:
        tool: str = details["tool"]
        if len(self._tools) < MAX_TOOLS:
            self._tools.add(tool)
        return tool if tool in self._tools else "other"

    def _counter(self, name: str, description: str, *labels: str) -> Callable[..., Counter]:
        return cache(
            Counter(f"callgate_{name}", description, labels, registry=self._registry).labels
        )

    def _histogram(
        self, name: str, description: str, buckets: tuple[float, ...], label: str
    ) -> Callable[..., Histogram]:
        name = f"callgate_{name}_duration_seconds"
        histogram = Histogram(name, description, [label], buckets=buckets, registry=self._registry)
        return cache(histogram.labels)
