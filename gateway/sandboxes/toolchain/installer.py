"""Installs one tool, as a program of its own: `installer.py JOB`, where JOB is JSON.

py-rattler's threads can crash an interpreter that is exiting, and cannot be cancelled, so they are
kept out of the gateway. It prints progress to stdout, and a failure to stderr. It ends when
its stdin closes.
"""

import asyncio
import fcntl
import json
import os
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

import rattler
from rattler.exceptions import GatewayError, SolverError

from gateway.host.system import flush_file_system

_REPORT_EVERY_S = 0.25
_STALLED_S = 120
_MB = 1_000_000


class Progress(rattler.InstallerReporter):
    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self.moved_at = time.monotonic()
        self._names: dict[int, str] = {}
        self._fetched: dict[int, int] = {}
        self._linked = 0

    def __str__(self) -> str:
        if not self.sizes:
            return "choosing packages"
        fetched, total = sum(list(self._fetched.values())), sum(self.sizes.values())
        packages = f"{self._linked} of {len(self.sizes)} packages"
        return f"{packages}, {fetched // _MB} of {total // _MB} MB"

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        self._names[operation] = package_name
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._fetched[download_idx], self.moved_at = progress, time.monotonic()

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        self.on_download_progress(cache_entry, self.sizes.get(self._names[cache_entry], 0), None)

    def on_link_complete(self, index: int) -> None:
        self._linked, self.moved_at = self._linked + 1, time.monotonic()


async def install(job: dict[str, Any], draft: Path, progress: Progress) -> None:
    records = await rattler.solve(
        [job["channel"]],
        job["specs"],
        platforms=[job["platform"], "noarch"],
        gateway=rattler.Gateway(cache_dir=Path(job["downloads"], "index")),
        virtual_packages=[
            # The sandbox's C library is the image's, which may be older than this machine's.
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in (("__unix", "0"), ("__linux", "5.10"), ("__glibc", "2.28"))
        ],
    )
    progress.sizes = {each.name.normalized: each.size or 0 for each in records}
    await rattler.install(
        records,
        draft,
        cache_dir=Path(job["downloads"], "packages"),
        platform=rattler.Platform(job["platform"]),
        execute_link_scripts=False,
        reporter=progress,
        alternative_target_prefix=job["target"],
    )


def link_programs(job: dict[str, Any], draft: Path) -> None:
    """Fills the folder that goes on the PATH, so that a dependency's `python` shadows nothing."""
    (programs := draft / job["programs"]).mkdir()
    for file in (draft / "conda-meta").glob("*.json"):
        record = json.loads(file.read_bytes())
        if job["exposed"] is None or record["name"] in job["exposed"]:
            for path in map(Path, record["files"]):
                if path.parent == Path("bin") and not (programs / path.name).is_symlink():
                    (programs / path.name).symlink_to(".." / path)


def install_once(job: dict[str, Any], lock: int) -> None:
    """The folder appears whole or not at all. The caller holds the lock."""
    folder, draft = Path(job["folder"]), Path(job["draft"])
    progress = Progress()  # type: ignore[abstract]  # The other callbacks do nothing by default.
    if folder.exists():
        return
    shutil.rmtree(draft, ignore_errors=True)

    def report() -> None:
        while time.monotonic() - progress.moved_at < _STALLED_S:
            print(line := str(progress), flush=True)
            os.pwrite(lock, line.ljust(100).encode(), 0)
            time.sleep(_REPORT_EVERY_S)
        leave(f"nothing arrived for {_STALLED_S} s")

    threading.Thread(target=report, daemon=True).start()
    asyncio.run(install(job, draft, progress))
    progress.moved_at = float("inf")
    link_programs(job, draft)
    # Or a power cut could leave a folder that looks installed, with empty files.
    flush_file_system(lock)
    draft.rename(folder)


def wait_for(lock: int) -> None:
    """Meanwhile it repeats the progress of the gateway that has the lock."""
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(os.pread(lock, 100, 0).decode().strip(), flush=True)
            time.sleep(_REPORT_EVERY_S)


def explain(error: Exception) -> str:
    """py-rattler gives a chain of causes, of which the first and the last say something."""
    first, *causes = (str(error) or type(error).__name__).split("\nCaused by: ")
    if isinstance(error, GatewayError):
        cause = (causes or [first])[-1]
        return f"conda-forge cannot be read: {cause}. Check the network, or sandbox.package_channel"
    if isinstance(error, SolverError):
        return f"conda-forge has no packages that fit. {first}"
    return ": ".join((first, *causes[-1:]))


def leave(failure: str | None) -> NoReturn:
    if failure:
        os.write(2, f"\n{' '.join(failure.split())}\n".encode(errors="replace"))
    os._exit(1 if failure else 0)


def end_with_gateway() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    job = json.loads(sys.argv[1])
    threading.Thread(target=end_with_gateway, daemon=True).start()
    os.umask(0o022)  # A sandbox may run as another user.
    try:
        lock = os.open(job["lock"], os.O_RDWR | os.O_CREAT, 0o600)
        wait_for(lock)
        install_once(job, lock)
    except Exception as error:  # py-rattler's errors share no base class.
        leave(explain(error))
    leave(None)


if __name__ == "__main__":
    main()
