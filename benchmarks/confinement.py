"""A cap on a gateway's memory, and a small disk for it. Both need root."""

import os
import re
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import MB
from tests.support.gateway import eventually

_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class MemoryCap:
    group: Path
    # The file that counts the processes that the kernel has killed there.
    events: str

    def around(self, program):
        """The command that runs `program` in the cgroup, and so all that it starts."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', self.group / "cgroup.procs", *program]

    @property
    def kills(self):
        return int(re.search(r"oom_kill (\d+)", (self.group / self.events).read_text())[1])


@contextmanager
def memory_cap(mb):
    """A cgroup with no swap."""
    name = f"callgate-benchmark-{os.getpid()}"
    if (_CGROUPS / "cgroup.controllers").exists():
        cap = MemoryCap(_CGROUPS / name, "memory.events")
        limit, swap = "memory.max", ("memory.swap.max", 0)
    else:
        own = re.search(r"\bmemory[^:]*:/(.*)", Path("/proc/self/cgroup").read_text())[1]
        cap = MemoryCap(_CGROUPS / "memory" / own / name, "memory.oom_control")
        limit, swap = "memory.limit_in_bytes", ("memory.swappiness", 0)
    cap.group.mkdir()
    try:
        (cap.group / limit).write_text(str(mb * MB))
        with suppress(PermissionError):  # The file is missing if the kernel has no swap.
            (cap.group / swap[0]).write_text(str(swap[1]))
        yield cap
    finally:
        eventually(lambda: not (cap.group / "cgroup.procs").read_text())
        cap.group.rmdir()


@contextmanager
def small_disk(folder, mb):
    """Mounts a new ext4 file system at `folder`. It keeps no blocks in reserve for root."""
    image = folder.with_suffix(".ext4")
    with image.open("wb") as file:
        file.truncate(mb * MB)
    folder.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-m0", image], check=True)
    subprocess.run(["mount", "-o", "loop", image, folder], check=True)
    try:
        folder.chmod(0o700)
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
        image.unlink()
