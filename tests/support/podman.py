"""conda-forge's Podman, run by an ordinary user who exists only in its mount namespace.

It needs root. It has its own process namespace too, so everything that it started ends with it.
"""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.conda import conda_prefix
from tests.support.remote_engine import serving

PODMAN_USER = 4321
_CONFIG = """
[network]
network_backend = "netavark"
network_config_dir = "{folder}/networks"

[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
conmon_path = ["{prefix}/bin/conmon"]
helper_binaries_dir = ["{prefix}/lib/podman", "{prefix}/bin"]
runtime = "runc"
runtimes.runc = ["{prefix}/bin/runc"]
"""
# Podman's programs know their prefix, which is in root's home. The shell stays, to reap orphans.
_START = f"""
for name in passwd subuid subgid; do mount --bind "$0/$name" "/etc/$name"; done
mount --bind "$1" "$0/prefix"
mount -t tmpfs -o mode=755 tmpfs "$2"
mkdir -p "$1"
mount --bind "$0/prefix" "$1"
mount -t tmpfs tmpfs /dev/shm
setpriv --reuid={PODMAN_USER} --regid={PODMAN_USER} --clear-groups \
    env HOME="$0" XDG_RUNTIME_DIR="$0/run" PATH="$1/bin:/usr/bin:/bin" \
    podman system service --time=0 "unix://$0/docker.sock" &
wait
"""


@contextmanager
def running_podman():
    """Gives a `RemoteEngine`. Its `shared` folder is the user's."""
    prefix = conda_prefix("podman", "5")
    if not shutil.which("newuidmap"):  # It must be setuid, so it cannot come from conda-forge.
        subprocess.run(["apt-get", "update", "-qq"], check=False)
        subprocess.run(["apt-get", "install", "-qq", "--yes", "uidmap"], check=True)
    folder = Path(tempfile.mkdtemp(prefix="callgate-podman-", dir="/var/lib"))
    config = folder / ".config/containers"
    for made in (config, *(folder / name for name in ("run", "prefix", "shared"))):
        made.mkdir(parents=True)
    (config / "containers.conf").write_text(_CONFIG.format(folder=folder, prefix=prefix))
    shutil.copy(prefix / "etc/containers/policy.json", config)
    account = f"podman:x:{PODMAN_USER}:{PODMAN_USER}::{folder}:/bin/sh\n"
    (folder / "passwd").write_text(Path("/etc/passwd").read_text() + account)
    for name in ("subuid", "subgid"):
        (folder / name).write_text("podman:200000:65536\n")
    for path in (folder, *folder.rglob("*")):
        os.chown(path, PODMAN_USER, PODMAN_USER)
    folder.chmod(0o755)
    with serving(folder, _START, prefix, Path.home()) as engine:
        yield engine
