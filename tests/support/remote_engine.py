"""A second dockerd, which cannot see the tests' files. It needs root.

It has its own mount, network and process namespaces, so it leaves this machine's engine alone, and
everything that it started ends with it.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import docker
from docker.errors import DockerException

from tests.support.gateway import PATIENCE_S, eventually
from tests.support.images import ensure_image

# Both sides have `shared`, and only the tests have `unseen`. The engine has `relayed` through
# another file system, as a VM has the folders that it shares with its host.
_START = """
mount -t overlay overlay -o "lowerdir=$0/relayed,upperdir=$0/upper,workdir=$0/work" "$0/relayed"
for hidden in /run "$0/unseen" "$@"; do mount -t tmpfs tmpfs "$hidden"; done
ip link set lo up 2>/dev/null || true
exec dockerd --config-file="$0/daemon.json" --data-root="$0/data" --host="unix://$0/docker.sock" \
    --bridge=none --iptables=false --cgroup-parent="/$(basename "$0")" {flags}
"""


@dataclass
class RemoteEngine:
    folder: Path
    client: docker.DockerClient

    @property
    def host(self):
        return f"unix://{self.folder}/docker.sock"

    @property
    def env(self):
        """For a gateway that is to use it."""
        return {"DOCKER_HOST": self.host}

    def volumes(self):
        return {volume.name: volume.attrs["Labels"] for volume in self.client.volumes.list()}

    def on_its_host(self, path, script):
        """Runs the script as root, in the folder that the engine's machine has at `path`."""
        options = {"volumes": [f"{path}:/there"], "working_dir": "/there", "network_mode": "none"}
        printed = self.client.containers.run(
            ensure_image(), ["sh", "-ec", script], remove=True, **options
        )
        return printed.decode()


@contextmanager
def running_remote_engine(*flags):
    """`flags` are more of dockerd's."""
    folder = Path(tempfile.mkdtemp(prefix="callgate-engine-", dir="/var/lib"))
    folder.chmod(0o755)
    for name in ("shared", "unseen", "relayed", "upper", "work"):
        (folder / name).mkdir()
    (folder / "daemon.json").write_text("{}")
    script = _START.format(flags=shlex.join(map(str, flags)))
    with serving(folder, script, tempfile.gettempdir(), Path.home()) as engine:
        yield engine


@contextmanager
def serving(folder, script, *arguments):
    """Runs a script that serves an engine at `folder`/docker.sock, and deletes the folder after."""
    image = ensure_image()
    unshare = ["unshare", "--mount", "--net", "--pid", "--mount-proc", "--kill-child"]
    command = [*unshare, "sh", "-ec", script, folder, *arguments]
    env = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    with (folder / "log").open("w") as log:
        daemon = subprocess.Popen(command, cwd="/", env=env, stdout=log, stderr=log)
    try:
        with closing(eventually(lambda: _connect(folder, daemon))) as client:
            with closing(docker.from_env(timeout=600)) as local:
                list(client.api.load_image(local.api.get_image(image)))
            yield RemoteEngine(folder, client)
            for container in client.containers.list(all=True, sparse=True):
                with suppress(DockerException):  # It may be removing itself.
                    container.remove(force=True)
    finally:
        daemon.kill()
        daemon.wait(PATIENCE_S)
        eventually(lambda: _is_removed(folder))


def _connect(folder, daemon):
    assert daemon.poll() is None, (folder / "log").read_text()
    with suppress(DockerException):
        return docker.DockerClient(f"unix://{folder}/docker.sock", version="auto", timeout=600)
    return None


def _is_removed(folder):
    """The engine's processes take a moment to go."""
    shutil.rmtree(folder, ignore_errors=True)
    cgroups = Path("/sys/fs/cgroup")
    for top in (*cgroups.glob(folder.name), *cgroups.glob(f"*/{folder.name}")):
        for cgroup, _, _ in os.walk(top, topdown=False):
            with suppress(OSError):
                os.rmdir(cgroup)
    return not folder.exists()
