"""Measures Callgate beside its peers. docs/performance.md gives the method."""

import argparse
import json
import os
import platform
import re
import signal
import sys
import time
import traceback
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import docker
import psutil

from benchmarks.bench import Bench
from benchmarks.chart import chart
from benchmarks.results import Result
from benchmarks.rows import (
    clients,
    everyday,
    friction,
    growth,
    histories,
    latency,
    load,
    neighbour,
    network,
    programs,
    replicas,
    scale,
    shadow,
    toolchain,
    trials,
)
from gateway.core.values import now
from tests.support.images import ensure_image
from tests.upgrade.recordings import CHECKOUT
from tests.upgrade.source import MissingCommit

_PRIVATE_COPY = [
    *(scale.unchanged, everyday.edit, everyday.status, everyday.suite, everyday.build),
    *(everyday.checkout, everyday.install, scale.copy, scale.memory, scale.large),
]
_USUAL = [
    *(latency.call, latency.files, growth.rules, growth.workspace, latency.start),
    *(load.concurrency, load.idle, load.soak, network.download, growth.history),
    histories.remembering,
    *(replicas.replicas, trials.trial, friction.friction, toolchain.toolchain, clients.run),
    *(shadow.shadow, neighbour.neighbour),
    *_PRIVATE_COPY,
]
ROWS = {row.__name__: row for row in (*_USUAL, programs.flood, programs.record)}
_GROUPS = {"all": list(ROWS), "private-copy": [row.__name__ for row in _PRIVATE_COPY]}
_CHARTED = ("call", "start")
_PACKAGES = ("callgate", "docker", "llm-sandbox", "swe-rex")


def parse_arguments():
    listed = "\n".join(f"  {name:13}{row.__doc__}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        "scripts/benchmark",
        description=__doc__,
        epilog=f"rows:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    groups = "or `all`, or `private-copy` for those beside the release"
    add("rows", nargs="*", metavar="ROW", help=f"{groups}; by default, all but flood and record")
    add("--quick", action="store_true", help="small counts: checks results, but not targets")
    add("--out", type=Path, default=Path("benchmarks/results"), help="default: %(default)s")
    # /tmp is often in memory, where a commit would cost nothing.
    add("--scratch", type=Path, default=Path("/var/tmp"), help="on a disk; default: %(default)s")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - {*ROWS, *_GROUPS}:
        parser.error(f"no row is named {', '.join(sorted(unknown))}. Rows: {', '.join(ROWS)}")
    if not arguments.scratch.is_dir():
        parser.error(f"--scratch: {arguments.scratch} is not a directory")
    named = [row for name in arguments.rows for row in _GROUPS.get(name, [name])]
    arguments.rows = named or [row.__name__ for row in _USUAL]
    return arguments


def describe_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    with closing(docker.from_env()) as client:
        engine = client.version()["Version"]
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "busy_percent_before": psutil.cpu_percent(interval=1),
        "kernel": platform.release(),
        "docker_engine": engine,
        "python": platform.python_version(),
        "packages": {name: version(name) for name in _PACKAGES},
    }


def measure(name, arguments):
    print(f"\n{name}: {ROWS[name].__doc__}", flush=True)
    result, began = Result(), time.monotonic()
    try:
        with Bench(arguments.scratch.resolve(), quick=arguments.quick) as bench:
            ROWS[name](bench, result)
    except MissingCommit as error:
        result.error = str(error)
    except Exception as error:
        traceback.print_exc()
        result.error = f"{type(error).__name__}: {error}"
    for line in (*result.lines(), f"took {time.monotonic() - began:.0f} s"):
        print(f"  {line}", flush=True)
    return result


def write(results, machine, arguments):
    arguments.out.mkdir(parents=True, exist_ok=True)
    rows = {name: result.as_json() for name, result in results.items()}
    document = {"at": now().isoformat(), "quick": arguments.quick, "machine": machine, "rows": rows}
    (arguments.out / "results.json").write_text(json.dumps(document, indent=2) + "\n")
    timed = [name for name, result in results.items() if result.timings]
    shown = [name for name in timed if name in _CHARTED] or timed
    caption = f"Bars are medians; shorter is better. {machine['cores']} cores of {machine['cpu']}."
    caption += " A quick run: not to be quoted." if arguments.quick else ""
    panels = {ROWS[name].__doc__.replace("`", ""): results[name].timings for name in shown}
    (arguments.out / "chart.svg").write_text(chart(panels, caption))
    print(f"\nWrote results.json and chart.svg in {arguments.out}.")


def main():
    arguments = parse_arguments()
    # So that containers and servers are stopped as they are after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # So that gateways run this checkout's code, even if the venv was made from another.
    os.environ["PYTHONPATH"] = str(CHECKOUT)
    ensure_image()
    machine = describe_machine()
    if (busy := machine["busy_percent_before"]) > 10:
        print(f"This machine is already {busy:.0f}% busy, so the figures will mean little.")
    results = {name: measure(name, arguments) for name in dict.fromkeys(arguments.rows)}
    write(results, machine, arguments)
    failing = [
        name
        for name, each in results.items()
        if each.error or (each.missed and not arguments.quick)
    ]
    sys.exit(f"Failed, or missed a target: {', '.join(failing)}" if failing else 0)


if __name__ == "__main__":
    main()
