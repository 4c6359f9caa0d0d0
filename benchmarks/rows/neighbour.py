"""One tenant's calls while another does its worst, and how the cost of that grows."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from statistics import median

from benchmarks import pressures
from benchmarks.bench import MB, TEN_RULES, own_processes, peak_mb, reset_peak, resident_mb
from benchmarks.bystander import Bystander
from benchmarks.confinement import memory_cap, small_disk
from benchmarks.timing import Timing, timed

_CAP_MB = 1024
_DISK_MB = 1024
_SLOWDOWN = 3
# A smaller rise in memory is the allocator's noise, and counts as this much.
_LEAST_MB = 5
# So that what a turn of pressure left running does not slow the usual calls.
_REST_S = 0.5
_RULES = TEN_RULES | {"allow": ["Bash", "Edit"]}
_WITHOUT_ROOT = (
    "Without root, memory was not capped, so only its peak is judged. The disk was not small: "
    f"sandbox.min_free_mb left {_DISK_MB // 2} MB of it to fill."
)


@dataclass(frozen=True)
class Pressure:
    name: str
    prepare: Callable
    size: int | None = None
    # Whether its cost is also compared with that of a tenth of the size.
    grows: bool = True


PRESSURES = (
    Pressure("240-character names", pressures.long_names, 240),
    Pressure("600 Read rules", pressures.many_rules, 600),
    Pressure("1,000 commands in a call", pressures.long_command, 1000),
    Pressure("a 30 MB body of {},", pressures.wide_body, 30_000_000),
    Pressure("sessions of 10,000 rules", pressures.ended_sessions, 10_000),
    Pressure("10 MB Writes, listed", pressures.large_writes, 10_000_000),
    Pressure("40 senders at once", pressures.many_senders, 40, grows=False),
    Pressure("filling $HOME", pressures.full_home, grows=False),
)


def neighbour(bench, result):
    """One tenant's calls while another presses on a gateway that is capped at 1 GB."""
    result.notes += [_WITHOUT_ROOT] if os.geteuid() else []
    errors = []
    for pressure in PRESSURES:
        try:
            with ExitStack() as stack:
                _measure(bench, result, pressure, stack)
        except Exception as error:  # The other pressures still have something to show.
            errors.append(f"{pressure.name}: {type(error).__name__}: {error}")
    result.error = "\n".join(errors) or None


def _measure(bench, result, pressure, stack):
    gateway, cap = _confined_gateway(bench, pressure, stack)
    agent, tenant = bench.agent(gateway), pressures.Tenant(gateway)
    if pressure.grows:
        act, peak = _hold_growth(bench, result, pressure, tenant)
    else:
        act, peak = pressure.prepare(tenant, pressure.size), 0
    bystander = Bystander(gateway.port, gateway.token("agent"), agent.id)
    stack.enter_context(closing(bystander))
    usual, pressed, rounds = _in_turns(bench, bystander, act)
    name, processes = pressure.name, own_processes(gateway)
    result.timings |= {f"{name}: usual": usual, f"{name}: under pressure": pressed}
    result.figures[f"{name}: rounds of it"] = rounds
    result.figures[f"{name}: resident afterwards, MB"] = resident_mb(processes)
    result.hold(f"{name}: p50 / usual", pressed.p50_ms / usual.p50_ms, "at most", _SLOWDOWN)
    result.hold(f"{name}: peak, MB", max(peak, peak_mb(processes)), "under", _CAP_MB)
    if bystander.failures:
        raise RuntimeError(f"{len(bystander.failures)} calls failed: {bystander.failures[0]}")
    if cap and cap.kills:
        raise RuntimeError(f"the kernel killed {cap.kills} processes at the cap")


def _confined_gateway(bench, pressure, stack):
    cap = None if os.geteuid() else stack.enter_context(memory_cap(_CAP_MB))
    config = f"[calls]\nmax_open_per_session = {pressures.MAX_OPEN_CALLS}\n"
    fills = pressure.prepare is pressures.full_home
    if fills and not cap:
        floor_mb = shutil.disk_usage(bench.folder).free // MB - _DISK_MB // 2
        config += f"[sandbox]\nmin_free_mb = {floor_mb}\n"
    gateway = bench.prepare(rules=_RULES, config=config)
    stack.callback(shutil.rmtree, gateway.state_dir, ignore_errors=True)
    if fills and cap:
        stack.enter_context(small_disk(gateway.state_dir, _DISK_MB))
    if cap:
        gateway.program = cap.around(gateway.program)
    return stack.enter_context(closing(gateway)).start(), cap


def _hold_growth(bench, result, pressure, tenant):
    """With no neighbour, since the work is slowed down beside one.

    Returns a round at the full size, and the peak of memory so far.
    """
    costs = []
    before_mb = resident_mb(own_processes(tenant.gateway))
    for size in (pressure.size // 10, pressure.size):
        reset_peak(own_processes(tenant.gateway))
        act = pressure.prepare(tenant, size)
        times_ms = []
        while len(times_ms) < bench.size(3, 1) or sum(times_ms) < bench.size(1000, 0):
            times_ms.append(timed(act)[0])
        peak = peak_mb(own_processes(tenant.gateway))
        costs.append((median(times_ms), max(_LEAST_MB, peak - before_mb)))
    (small_ms, small_mb), (full_ms, full_mb) = costs
    name = pressure.name
    result.figures |= {f"{name}: a round, ms": full_ms, f"{name}: memory added, MB": full_mb}
    result.hold(f"{name}: time / that of a tenth", full_ms / small_ms, "at most", 10)
    result.hold(f"{name}: memory / that of a tenth", full_mb / small_mb, "at most", 10)
    return act, peak


def _in_turns(bench, bystander, act):
    usual, pressed, rounds = [], [], 0
    for _ in range(bench.size(3, 1)):
        time.sleep(_REST_S)
        with bystander.calling(usual):
            time.sleep(bench.size(1.5, 0.5))
        with bystander.calling(pressed):
            deadline = time.monotonic() + bench.size(4, 0.5)
            while time.monotonic() < deadline:
                act()
                rounds += 1
    return Timing.of(usual), Timing.of(pressed), rounds
