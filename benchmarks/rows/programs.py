"""Benchmarks that are programs of their own. Each prints its figures, and fails past its target."""

import os
import subprocess
import sys


def flood(bench, result):
    """What 1 GB of a command's output adds to the gateway's memory. It has no quick form."""
    _run(bench, "benchmarks.flood")


def record(bench, result):
    """Writing, querying, verifying and exporting a million events."""
    _run(bench, "benchmarks.record", str(bench.size(1_000_000, 4_000)))


def _run(bench, *arguments):
    environment = os.environ | {"TMPDIR": str(bench.folder)}
    subprocess.run([sys.executable, "-m", *arguments], env=environment, check=True)
