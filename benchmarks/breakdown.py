"""Where a call's time goes, according to the audit log and to each process's CPU time."""

from collections import defaultdict
from statistics import median

import psutil

from benchmarks.bench import cpu_seconds, own_processes, sandbox_processes
from benchmarks.client import expect
from benchmarks.timing import timed


def breakdown(bench, gateway, count):
    agent = bench.agent(gateway)
    serving, *helpers = own_processes(gateway)
    groups = {
        "gateway": [serving],
        "OPA": helpers,
        "sandbox": sandbox_processes(bench.sandbox(agent))[:1],
        "this client": [psutil.Process()],
    }
    before = {name: cpu_seconds(group) for name, group in groups.items()}
    calls = [timed(agent.echo) for _ in range(count)]
    cpu = {
        f"CPU a call: {name}, ms": (cpu_seconds(group) - before[name]) * 1000 / count
        for name, group in groups.items()
    }
    recorded = _details_by_call(gateway, agent.id)
    expect(len(recorded), count + 1)
    parts = [_parts(total_ms, recorded[call_id]) for total_ms, call_id in calls]
    return {f"p50 of {name}, ms": median(each[name] for each in parts) for name in parts[0]} | cpu


def _parts(total_ms, details):
    judging = sum(details["stage_ms"].values())
    return {
        "judging": judging,
        "running, with the channel": details["run_ms"],
        "commits before the run, and the rest": details["duration_ms"]
        - details["run_ms"]
        - judging,
        "HTTP and the last commit": total_ms - details["duration_ms"],
    }


def _details_by_call(gateway, session_id):
    calls, query = defaultdict(dict), {"session_id": session_id, "event": "call.*", "limit": 1000}
    while True:
        page = gateway.admin.get("/v1/audit", params=query).raise_for_status().json()
        for event in page["items"]:
            calls[event["call_id"]] |= event["details"]
        if not page["next"]:
            return calls
        query["after"] = page["next"]
