"""Getting mmdebstrap where the host has none, with the real apt."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from gateway.core.errors import Unavailable
from gateway.sandboxes.backends.docker.image import mmdebstrap_environment


@pytest.fixture(autouse=True)
def no_mmdebstrap(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "mmdebstrap" else which(name))


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Stands for the host's apt: its state, its hooks and its one source, a local folder."""
    for folder in ("source", "state/lists/partial", "cache", "empty"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "source/Packages").touch()
    (tmp_path / "sources.list").write_text(f"deb [trusted=yes] copy:{tmp_path}/source ./\n")
    (tmp_path / "apt.conf").write_text(f"""
        Dir::Etc::sourcelist "{tmp_path}/sources.list";
        Dir::Etc::sourceparts "{tmp_path}/empty";
        Dir::Etc::parts "{tmp_path}/empty";
        Dir::State "{tmp_path}/state";
        Dir::State::status "/dev/null";
        Dir::Cache "{tmp_path}/cache";
        APT::Update::Post-Invoke {{ "touch {tmp_path}/hook-ran"; }};
    """)
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    return tmp_path


def publish_mmdebstrap(host):
    control = "Package: mmdebstrap\nVersion: 1\nArchitecture: all\nMaintainer: x\nDescription: x\n"
    files = {
        "DEBIAN/control": control,
        "usr/bin/mmdebstrap": "#!/bin/sh\nmmtarfilter filtered\n",
        "usr/bin/mmtarfilter": "import sys; print(sys.argv[1])\n",
    }
    for name, text in files.items():
        (host / "package" / name).parent.mkdir(parents=True, exist_ok=True)
        (host / "package" / name).write_text(text)
        (host / "package" / name).chmod(0o755)
    package = host / "source/mmdebstrap.deb"
    subprocess.run(["dpkg-deb", "--build", host / "package", package], check=True)
    place = f"Filename: {package.name}\nSize: {package.stat().st_size}\n"
    digest = hashlib.sha256(package.read_bytes()).hexdigest()
    (host / "source/Packages").write_text(f"{control}{place}SHA256: {digest}\n")


@pytest.mark.extended
def test_mmdebstrap_runs_from_a_temporary_folder_and_the_host_is_left_alone(host):
    publish_mmdebstrap(host)
    before = set(host.rglob("*")), Path("/var/lib/dpkg/status").read_bytes()
    with mmdebstrap_environment() as env:
        assert subprocess.check_output(["mmdebstrap"], env=env) == b"filtered\n"
    assert not Path(env["PATH"].split(":")[0]).exists()
    assert (set(host.rglob("*")), Path("/var/lib/dpkg/status").read_bytes()) == before


@pytest.mark.extended
def test_sources_without_it_give_the_fix(host):
    with pytest.raises(Unavailable, match=r"could not fetch.*--image"), mmdebstrap_environment():
        pass


def test_another_user_is_given_the_fix(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(Unavailable, match="apt-get install mmdebstrap"), mmdebstrap_environment():
        pass
