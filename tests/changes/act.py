"""Runs in a sandbox, from the workspace: makes some edits, and prints what the copy then holds."""

import json
import os
import sys
import time
from contextlib import suppress

from edits import perform, read_tree


def has_entered(path, text):
    with suppress(OSError), open(path) as file:
        return text in file.read()
    return False


def tree():
    while True:
        with suppress(OSError):  # Another call, or the sync, changed it meanwhile.
            return read_tree(".")


if __name__ == "__main__":
    plan = json.loads(bytes.fromhex(sys.argv[1]))
    os.umask(0o022)
    while plan.get("after") and not has_entered(*plan["after"]):
        time.sleep(0.02)
    for edit in plan["edits"]:
        perform(".", edit)
        time.sleep(plan.get("pause_s", 0))
    print(json.dumps(tree()))
