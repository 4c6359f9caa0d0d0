"""The private copy of a large workspace, or of a large file, beside the release's bind mount."""

import os
import subprocess
from collections import defaultdict
from contextlib import closing
from functools import partial

from benchmarks import projects
from benchmarks.bench import MB, own_processes, peak_mb, reset_peak, resident_mb
from benchmarks.client import Agent, expect
from benchmarks.sides import OURS, RELEASE, Sides
from benchmarks.timing import Contender, Timing, in_turns, timed

_FIRST, _NEXT, _CP = f"{OURS}, first session", f"{OURS}, next session", "cp -a"
# As for a download or a flood of output.
_FLAT_MB = 50


def unchanged(bench, result):
    """A call that changes nothing in a workspace of 100,000 files, beside the release."""
    sides = Sides(bench)
    base, checksum = _large_tree(bench)
    agents = {name: sides.side(name, base).agent for name in (OURS, RELEASE)}
    for agent in agents.values():
        expect(agent.bash(projects.TREE_CHECKSUM), checksum)
    os.sync()
    contenders = [Contender(name, each.echo, bench.size(50, 10)) for name, each in agents.items()]
    result.timings = in_turns(contenders, bench.size(20, 2))
    added_ms = result.timings[OURS].p50_ms - result.timings[RELEASE].p50_ms
    result.hold(f"{OURS} - {RELEASE}, ms", added_ms, "at most", 1)


def copy(bench, result):
    """The first session in a workspace of 100,000 files, and the next, beside `cp -a`."""
    sides, samples = Sides(bench), defaultdict(list)
    base, checksum = _large_tree(bench)

    def measure(name, act):
        os.sync()  # So that nobody pays for writing out the files of the turn before.
        elapsed_ms, value = timed(act)
        samples[name].append(elapsed_ms)
        return value

    def sessions(side, *names):
        """In a new gateway, which has no copy yet and has never seen the base."""
        with closing(sides.gateway(side, base)) as gateway:
            for name in names:
                agent = measure(name, partial(bench.agent, gateway))
                expect(agent.bash(projects.TREE_CHECKSUM), checksum)
                gateway.agent.delete(f"/v1/sessions/{agent.id}").raise_for_status()

    def plain_copy():
        target = bench.folder / f"copied-{len(samples[_CP])}"
        measure(_CP, partial(subprocess.run, ["cp", "-a", base, target], check=True))
        expect(projects.checksum(target), checksum)

    # Nothing is deleted before the end: some file systems are slow to reuse inodes.
    turns = [
        partial(sessions, OURS, _FIRST, _NEXT),
        plain_copy,
        partial(sessions, RELEASE, f"{RELEASE}, first session"),
    ]
    for first in range(bench.size(3, 1)):
        for turn in turns[first:] + turns[:first]:
            turn()
    result.timings = {name: Timing.of(times) for name, times in samples.items()}
    result.hold_ratio(_FIRST, _CP, "at most", 2)
    result.hold_ratio(_NEXT, _FIRST, "under", 0.1)


def memory(bench, result):
    """The memory of the gateway and OPA with a session in 100,000 files, beside the release."""
    sides, held = Sides(bench), {}
    base, checksum = _large_tree(bench)
    for name in (OURS, RELEASE):
        gateway = sides.gateway(name, base)
        result.figures[f"{name}, before any session, MB"] = resident_mb(own_processes(gateway))
        expect(Agent(bench.connect(gateway)).bash(projects.TREE_CHECKSUM), checksum)
        held[name] = resident_mb(processes := own_processes(gateway))
        result.figures[f"{name}, with the session, MB"] = held[name]
        result.figures[f"{name}, at the peak, MB"] = peak_mb(processes)
    result.hold(f"{OURS} - {RELEASE}, MB", held[OURS] - held[RELEASE], "under", 100)


def large(bench, result):
    """What a 1 GB file that moves in and out adds to the gateway's memory, beside the release."""
    size_mb = bench.size(1024, 64)
    for side in Sides(bench).each_with(lambda _: None):
        before_mb = resident_mb(processes := own_processes(side.gateway))
        reset_peak(processes)
        in_ms, out_ms = _move_in_and_out(side, size_mb)
        added_mb = peak_mb(processes) - before_mb
        result.figures[f"{side.name}: the call that reads it, s"] = in_ms / 1000
        result.figures[f"{side.name}: the call that writes another, s"] = out_ms / 1000
        name = f"{side.name}: added at the peak, MB"
        if side.name == OURS:
            result.hold(name, added_mb, "under", _FLAT_MB)
        else:
            result.figures[name] = added_mb


def _move_in_and_out(side, size_mb):
    """Returns each way's milliseconds."""
    block = os.urandom(MB)
    with (side.base / "in.bin").open("wb") as file:
        file.writelines(b"%08d%b" % (number, block[8:]) for number in range(size_mb))
    in_ms, read = timed(partial(side.agent.bash, "cksum in.bin"))
    # With other bytes, so that nothing already stored can stand in for them.
    writing = "echo out | cat - in.bin > out.bin && cksum out.bin"
    out_ms, written = timed(partial(side.agent.bash, writing))
    in_base = subprocess.check_output(["cksum", "in.bin", "out.bin"], cwd=side.base, text=True)
    expect(read + written, in_base)
    expect((side.base / "out.bin").stat().st_size, size_mb * MB + len("out\n"))
    return in_ms, out_ms


def _large_tree(bench):
    """No call changes it, so both sides share it. Returns it with its checksum."""
    (base := bench.folder / "base").mkdir()
    projects.source_tree(base, bench.size(100_000, 2_000))
    return base, projects.checksum(base)
