"""Everyday work in a repository's private copy, beside the release's bind mount."""

import itertools
import uuid
from functools import partial

from benchmarks import projects
from benchmarks.client import expect
from benchmarks.projects import git
from benchmarks.sides import OURS, RELEASE, Sides, take_turns

# How many times as long as the release's a call may take, if it changes little.
_LIGHT_WORK = 1.2


def edit(bench, result):
    """An Edit that is durable in the base, beside the release."""
    filler = "".join(f"setting_{number} = {number}\n" for number in range(50))

    def fill(base):
        (base / "edited.py").write_text(f"{filler}version = 0\n")
        _repository(bench, base)

    def work(side):
        versions = itertools.count(1)

        def act():
            version = next(versions)
            old, new = f"version = {version - 1}\n", f"version = {version}\n"
            side.agent.call(
                "Edit", file_path="/workspace/edited.py", old_string=old, new_string=new
            )
            return new

        return act, lambda new: expect((side.base / "edited.py").read_text(), filler + new)

    _compare(bench, result, fill, work, 2, per_turn=bench.size(50, 10), rounds=10)


def status(bench, result):
    """`git status` in a repository of 10,000 files, beside the release."""

    def fill(base):
        projects.repository(base, bench.size(10_000, 200))
        with (base / ".gitignore").open("a") as file:
            file.write("*.log\n")
        (base / "notes.txt").write_text("untracked")

    def work(side):
        act = partial(side.agent.bash, "git status --short --untracked-files=all")

        def check(printed):
            expect(printed, " M .gitignore\n?? notes.txt\n")

        return act, check

    _compare(bench, result, fill, work, _LIGHT_WORK, per_turn=bench.size(10, 3), rounds=10)


def suite(bench, result):
    """A Python suite of 1,000 tests, beside the release."""
    modules, tests_each = bench.size(100, 5), 10

    def fill(base):
        projects.python_suite(base, modules, tests_each)
        _repository(bench, base)

    def work(side):
        act = partial(side.agent.bash, "python3 -m unittest discover --quiet -s tests 2>&1")
        ran = f"Ran {modules * tests_each} tests"
        return act, lambda printed: expect((ran in printed, printed.split()[-1]), (True, "OK"))

    _compare(bench, result, fill, work, _LIGHT_WORK, per_turn=1, rounds=9)


def build(bench, result):
    """A compile of 40 C files whose output lands in the base, beside the release."""
    units = bench.size(40, 3)

    def fill(base):
        projects.c_program(base, units)
        _repository(bench, base)

    def work(side):
        def act():
            stamp = uuid.uuid4().hex
            expect(side.agent.bash(f"make --silent STAMP={stamp} && ./program"), f"{stamp}\n")
            return stamp

        def check(stamp):
            expect(stamp.encode() in (side.base / "program").read_bytes(), True)
            expect(len(list(side.base.glob("native/*.o"))), units)
            side.agent.bash("make --silent clean")
            expect(list(side.base.glob("native/*.o")), [])

        return act, check

    _compare(bench, result, fill, work, _LIGHT_WORK, per_turn=1, rounds=5)


def checkout(bench, result):
    """`git checkout` of a branch that differs in 2,000 files, beside the release."""
    count = bench.size(2_000, 100)

    def fill(base):
        paths = projects.repository(base, 2 * count)
        git(base, "checkout", "--quiet", "-b", "other")
        for path in paths[::2]:
            path.write_bytes(path.read_bytes() + b"\n# On the other branch.\n")
        projects.commit(base)
        expect(len(git(base, "diff", "--name-only", "main").splitlines()), count)

    def work(side):
        branches = itertools.cycle(("main", "other"))

        def act():
            side.agent.bash(f"git checkout --quiet {(branch := next(branches))}")
            return branch

        def check(branch):
            # It must not refresh the index, which would be a change for the next call to take in.
            options = ("--short", "--branch", "--untracked-files=no")
            expect(git(side.base, "--no-optional-locks", "status", *options), f"## {branch}\n")

        return act, check

    _compare(bench, result, fill, work, 2.5, per_turn=1, rounds=9)


def install(bench, result):
    """`pip install` of 2,000 modules from local wheels into `.venv`, beside the release."""
    packages, modules_each = bench.size(10, 2), bench.size(200, 20)
    pip = "PIP_NO_INDEX=1 PIP_DISABLE_PIP_VERSION_CHECK=1 .venv/bin/pip --quiet"

    def fill(base):
        projects.wheels(base, packages, modules_each)
        _repository(bench, base)

    def work(side):
        names = " ".join(wheel.name.partition("-")[0] for wheel in side.base.glob("wheels/*"))
        count = "find .venv -path '*/generated*' -name 'module*.py' | wc -l"
        side.agent.bash("python3 -m venv .venv")

        def check(_):
            expect(int(side.agent.bash(count)), packages * modules_each)
            # A scratch folder stays in the copy.
            expect((side.base / ".venv").exists(), side.name == RELEASE)
            expect(int(side.agent.bash(f"{pip} uninstall --yes {names} && {count}")), 0)

        return partial(side.agent.bash, f"{pip} install --find-links wheels {names}"), check

    _compare(bench, result, fill, work, 1.5, per_turn=1, rounds=3)


def _repository(bench, base):
    projects.repository(base, bench.size(2_000, 100))


def _compare(bench, result, fill, work, limit, *, per_turn, rounds):
    sides = Sides(bench).each_with(fill)
    result.timings = take_turns(sides, work, per_turn, bench.size(rounds, 1))
    result.hold_ratio(OURS, RELEASE, "at most", limit)
