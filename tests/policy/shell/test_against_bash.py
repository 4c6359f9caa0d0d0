"""What real bash runs was reported, with its arguments and directory, or the text was opaque."""

import json
import os
import random
import subprocess
import uuid

import pytest

from gateway.core.sessions import SANDBOX_HOME, ShellState
from gateway.policy.shell import read_script
from tests.policy.shell.scripts import PROGRAMS, generate
from tests.support.images import ensure_image

SEED = int(os.environ.get("SHELL_TEST_SEED", "1"))
COUNT = int(os.environ.get("SHELL_TEST_SCRIPTS", "600"))
START = "/tmp/w/d"

# Runs in the container. The only programs on PATH are the recorders and a few wrappers.
DRIVER = r"""
import glob, json, os, shutil, subprocess, sys
programs, home, start, scripts = json.load(sys.stdin)
os.makedirs(start + "/d/d")
os.mkdir("/tmp/bin")
for name in programs:
    with open("/tmp/bin/" + name, "w") as file:
        file.write('#!/bin/sh\nprintf "%s\\0" "$PWD" "${0##*/}" "$@" > "$RECORDS.$$"\n')
    os.chmod(file.name, 0o755)
for name in "bash sh env timeout nice xargs find cat echo".split():
    os.symlink(shutil.which(name), "/tmp/bin/" + name)
for number, script in enumerate(scripts):
    env = {"PATH": "/tmp/bin", "HOME": home, "RECORDS": f"/tmp/record{number}"}
    subprocess.run(
        ["/usr/bin/timeout", "-s", "KILL", "2", "bash", "-c", "--", script],
        env=env, cwd=start, input=b"", stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )
    paths = glob.glob(env["RECORDS"] + ".*")
    records = [open(path, newline="", errors="replace").read() for path in paths]
    print(json.dumps([record.split("\0")[:-1] for record in records if record]))
"""


def run_in_bash(scripts):
    name = f"callgate-test-{uuid.uuid4().hex}"
    limits = ["--network=none", "--read-only", "--cap-drop=ALL", "--user=4321", "--pids-limit=256"]
    options = ["--rm", "-i", "--init", f"--name={name}", "--tmpfs=/tmp:exec,size=128m", *limits]
    try:
        done = subprocess.run(
            ["docker", "run", *options, ensure_image(), "python3", "-c", DRIVER],
            input=json.dumps([[*PROGRAMS, "touch"], SANDBOX_HOME, START, scripts]),
            capture_output=True,
            text=True,
            timeout=280,
        )
    finally:
        subprocess.run(["docker", "rm", "-f", name], capture_output=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def accounts_for(command, directory, argv):
    if command.program != argv[0]:
        return False
    if unknown := [i for i, argument in enumerate(command.arguments) if not argument.known]:
        head = [*command.argv[1 : unknown[0]], command.arguments[unknown[0]].head]
        return " ".join(argv[1:]).startswith(" ".join(head).rstrip())
    if argv == ["touch", "t"] and not command.unknown_write:
        return os.path.join(directory, "t") in [target.path for target in command.writes]
    return list(command.argv[1:]) == argv[1:]


@pytest.fixture(scope="module")
def trials(sandbox_image):
    generator = random.Random(SEED)
    texts = [generate(generator) for _ in range(COUNT)]
    scripts = {text: read_script(text, ShellState(cwd=START)) for text in texts}
    clear = {text: script for text, script in scripts.items() if not script.opaque}
    return list(zip(clear, clear.values(), run_in_bash(list(clear)), strict=True))


@pytest.mark.extended
def test_everything_that_bash_runs_is_reported(trials):
    missed = [
        (text, directory, argv)
        for text, script, records in trials
        for directory, *argv in records
        if not any(accounts_for(command, directory, argv) for command in script.commands)
    ]
    assert not missed, "\n".join(map(repr, sorted(missed, key=lambda miss: len(miss[0]))[:15]))


def test_the_comparison_is_not_won_by_calling_everything_opaque(trials):
    assert len(trials) > COUNT / 3
    assert sum(len(records) for _, _, records in trials) > COUNT / 2
