"""Programs from conda-forge, installed once in the user's cache."""

import fcntl
import subprocess
import sys

import platformdirs

# For `python -c INSTALL PREFIX SPEC`, here or in an image.
INSTALL = """
import asyncio, os, sys, rattler

async def install(prefix, spec):
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=False)

asyncio.run(install(*sys.argv[1:]))
os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.
"""


def conda_prefix(name, version):
    folder = platformdirs.user_cache_path("callgate", ensure_exists=True)
    prefix = folder / f"{name}-{version}"
    with (folder / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            command = [sys.executable, "-c", INSTALL, prefix, f"{name} {version}.*"]
            subprocess.run(command, check=True)
            (prefix / "installed").touch()
    return prefix
