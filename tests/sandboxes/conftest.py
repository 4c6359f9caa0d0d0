"""One gateway for the tests of bound workspaces, with a profile for each sandbox option."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import docker
import pytest

from tests.support.copies import hand_over
from tests.support.gateway import running_gateway
from tests.support.sandboxes import open_session, output

_WORKSPACES = 100
_MOUNTS = 40
_PROFILES = """
[workspaces.own]
path = "."

[profiles.small.sandbox]
memory_mb = 96
processes = 40
scratch_mb = 8
cpus = 0.5

[profiles.sleepy.sandbox]
idle_timeout_s = 1

[profiles.known_runtime.sandbox]
runtime = "io.containerd.runc.v2"

[profiles.unknown_runtime.sandbox]
runtime = "no-such-runtime"

[profiles.mounted.sandbox]
mounts = [
    {{ source = "{outside}/reference", target = "/mnt/reference" }},
    {{ source = "{outside}/cache", target = "/mnt/cache", read_only = false }},
]

[profiles.nested.sandbox]
mounts = [{{ source = "{outside}/cache/inner", target = "/mnt/inner" }}]

[workspaces.bare]
path = "{outside}/bare"

[workspaces.inner]
path = "{outside}/inner"

[profiles.inner]
settings = ["{outside}/inner.json"]

[profiles.inner.sandbox]
mounts = [{{ source = "{outside}/inner/data", target = "/workspace/data", read_only = false }}]

[profiles.additional]
settings = ["{outside}/additional.json"]
"""
_MOUNT = """
[profiles.{name}.sandbox]
mounts = [{{ source = "{folder}", target = "/mnt/data", read_only = false }}]

[profiles.{name}_patient.sandbox]
mounts = [{{ source = "{folder}", target = "/mnt/data", read_only = false }}]
mask_grace_s = 600
"""


@dataclass
class Project:
    """A bound workspace, as the person on the host sees it."""

    site: "Site"
    name: str
    path: Path
    top = "/workspace"

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    def save(self, name, text):
        """As editors do: a new file takes the name."""
        self.write({f"{name}~": text})
        (self.path / f"{name}~").replace(self.path / name)

    def git(self, *arguments):
        identity = ["-c", "user.name=Host", "-c", "user.email=host@example.test"]
        env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
        env["SUDO_UID"] = str(self.path.stat().st_uid)  # Or root's git distrusts a mount.
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=self.path, env=env, text=True)

    def commit(self, *paths):
        self.git("init", "-q")
        self.git("add", "--", *paths)
        self.git("commit", "-qm", "First")

    def listing(self):
        return sorted(str(path.relative_to(self.path)) for path in self.path.rglob("*"))

    def open(self, *deny, **body):
        return self.site.open(*deny, workspace=self.name, **body)


class Mounted(Project):
    """A folder under `sandbox.mounts`. Its sessions start there, and their rules apply there."""

    top = "/mnt/data"

    def write(self, files):
        super().write(files)
        hand_over(self.path)

    def open(self, *deny, patient=False, **body):
        def moved(rule):
            tool, anchored, glob = re.fullmatch(r"(\w+)\((/)?(?:\*\*/)?(.*)\)", rule).groups()
            return f"{tool}(/{self.top}/{'' if anchored else '**/'}{glob})"

        hand_over(self.path)
        profile = f"{self.name}_patient" if patient else self.name
        session = self.site.open(*map(moved, deny), profile=profile, workspace="bare", **body)
        output(session, f"cd {self.top}")
        return session


class Site:
    def __init__(self, gateway, folders, mounts, outside):
        self.gateway = gateway
        self.outside = outside
        # With its profile, this one's `data` is mounted in place of being copied.
        self.inner = Project(self, "inner", outside / "inner")
        self.sessions = []
        self._folders = iter(folders)
        self._mounts = iter(mounts)
        self._engine = docker.from_env(version="auto")

    def project(self, files=None):
        folder = next(self._folders)
        project = Project(self, folder.parent.name, folder)
        project.write(files or {})
        return project

    def mounted(self, files=None):
        folder = next(self._mounts)
        mounted = Mounted(self, folder.parent.name, folder)
        mounted.write(files or {})
        return mounted

    def open(self, *deny, **body):
        self.sessions.append(open_session(self.gateway, *deny, **body))
        return self.sessions[-1]

    def containers(self, session):
        label = {"label": f"callgate.session={session.id}"}
        return self._engine.containers.list(all=True, filters=label, ignore_removed=True)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    top, outside = tmp_path_factory.mktemp("projects"), tmp_path_factory.mktemp("outside")
    folders = [top / f"p{number}" / "work" for number in range(_WORKSPACES)]
    config = _PROFILES.format(outside=outside)
    for folder in folders:
        folder.mkdir(parents=True)
        config += f'[workspaces.{folder.parent.name}]\npath = "{folder}"\n'
    mounts = [top / f"m{number}" / "data" for number in range(_MOUNTS)]
    for folder in mounts:
        folder.mkdir(parents=True)
        config += _MOUNT.format(name=folder.parent.name, folder=folder)
    for name in ("reference", "cache/inner", "library/docs", "inner/data", "bare"):
        (outside / name).mkdir(parents=True)
    for name in ("inner", "bare"):
        hand_over(outside / name)
    (outside / "cache").chmod(0o777)
    (outside / "additional.json").write_text(
        f'{{"permissions": {{"additionalDirectories": '
        f'["{outside}/library", "{outside}/library/docs", "{outside}/absent"]}}}}'
    )
    (outside / "inner.json").write_text('{"sandbox": {"hideSecrets": true}}')
    options = {"config": config, "bind": False, "env": {"ONLY_THE_GATEWAYS": "hunter2"}}
    # Each test's own rules decide what is masked, so that a session without them is a control.
    options["settings"] = {"sandbox": {"hideSecrets": False}}
    with running_gateway(tmp_path_factory.mktemp("gateway"), **options) as gateway:
        yield Site(gateway, folders, mounts, outside)


@pytest.fixture(scope="module", params=["project", "mounted"])
def either(site, request):
    """Makes a bound workspace, which is copied, or else a mount, which has masks."""
    return getattr(site, request.param)
