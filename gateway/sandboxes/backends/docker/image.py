"""Builds the default image, from a registry's Debian or else straight from Debian's packages.

Everything here blocks.
"""

import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import docker
import platformdirs
from docker.errors import APIError, ImageNotFound

from gateway.core.bundled import SANDBOX_DIR
from gateway.core.errors import Unavailable
from gateway.core.text import visible
from gateway.host.system import IS_LINUX

_SUITE = "bookworm"
_BASE = f"debian:{_SUITE}-slim"
_RECIPE = ("Dockerfile", "packages.txt")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_DEBIAN_NAMES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64el", "armv7l": "armhf"}
_FIRST_FIX = "run `sudo apt-get install mmdebstrap`" if IS_LINUX else "check the engine's network"
_HOW_TO_FIX = f"{_FIRST_FIX}, or name an image with --image."
# Read after the host's own config. The hooks that it clears would refresh the host's caches.
_PRIVATE_APT = """\
#clear APT::Update;
Dir::State::lists "{folder}/lists";
Dir::Cache "{folder}";
Dir::Cache::pkgcache "";
Dir::Cache::srcpkgcache "";
"""


def default_image_name() -> str:
    """The tag is a hash of the recipe, so the image is built again only if the recipe changes."""
    recipe = b"\0".join((SANDBOX_DIR / name).read_bytes() for name in _RECIPE)
    return f"callgate-sandbox:{hashlib.sha256(recipe).hexdigest()[:12]}"


def has_image(api: docker.APIClient, name: str) -> bool:
    try:
        api.inspect_image(name)  # type: ignore[no-untyped-call]
    except ImageNotFound:
        return False
    return True


def ensure_default_image(api: docker.APIClient, *, use_registry: bool = True) -> str:
    name = default_image_name()
    if has_image(api, name):
        return name
    lock_path = platformdirs.user_cache_path("callgate", ensure_exists=True) / "image.lock"
    with lock_path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not has_image(api, name):
            _show(f"Building the sandbox image {name}. This happens once.")
            if use_registry and _has_base(api):
                _build(api, name)
            else:
                _bootstrap(api, name)
            _show(f"Built {name}.")
    return name


def ensure_pulled(api: docker.APIClient, name: str) -> None:
    if has_image(api, name):
        return
    _show(f"Pulling {name} ...")
    with suppress(APIError):
        api.pull(name)
    if not has_image(api, name):
        raise Unavailable(
            f"The image {name} is not on this machine and cannot be pulled: "
            "build or load it, or correct sandbox.image."
        )


def _has_base(api: docker.APIClient) -> bool:
    try:
        ensure_pulled(api, _BASE)
    except Unavailable:
        _show("No container registry answers, so the image is made from Debian's packages.")
        return False
    return True


def failure_in(step: Mapping[str, Any]) -> str | None:
    """Engines are dropping `error` for `errorDetail`."""
    if "errorDetail" not in step and "error" not in step:
        return None
    said = (step.get("errorDetail") or {}).get("message") or step.get("error") or "a step failed"
    return str(said).strip()


def _build(api: docker.APIClient, name: str) -> None:
    for step in api.build(path=str(SANDBOX_DIR), tag=name, forcerm=True, rm=True, decode=True):
        if failure := failure_in(step):
            raise Unavailable(f"The sandbox image did not build: {failure}")
        if line := step.get("stream", "").strip():
            _show(line)


def _bootstrap(api: docker.APIClient, name: str) -> None:
    packages = (SANDBOX_DIR / "packages.txt").read_text().split()
    machine = api.info()["Architecture"]
    with (
        mmdebstrap_environment() as env,
        tempfile.TemporaryDirectory(prefix="callgate-image-") as folder,
    ):
        archive = Path(folder, "rootfs.tar")
        _run(
            "mmdebstrap",
            "--variant=essential",
            # For another processor than this machine's, mmdebstrap says what it needs of QEMU.
            f"--architectures={_DEBIAN_NAMES.get(machine, machine)}",
            f"--include={','.join(packages)}",
            *(f"--dpkgopt=path-exclude=/usr/share/{part}/*" for part in ("doc", "locale", "man")),
            '--customize-hook=mkdir -p "$1/workspace" "$1/home/agent" "$1/run/callgate"',
            '--customize-hook=ln -s /run/callgate/profile "$1/etc/profile.d/callgate.sh"',
            _SUITE,
            str(archive),
            env=env,
        )
        repository, tag = name.split(":")
        api.import_image_from_file(str(archive), repository, tag, changes=[f"ENV PATH={_PATH}"])
    if not has_image(api, name):
        raise Unavailable("Docker did not import the sandbox image: check its free disk space.")


@contextmanager
def mmdebstrap_environment() -> Iterator[Mapping[str, str]]:
    """The variables under which `mmdebstrap` runs. Nothing is installed on the host."""
    if shutil.which("mmdebstrap"):
        yield {}
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise Unavailable(f"No container registry answers and mmdebstrap is missing: {_HOW_TO_FIX}")
    _show("Fetching mmdebstrap into a temporary folder ...")
    with tempfile.TemporaryDirectory(prefix="callgate-mmdebstrap-") as name:
        folder = Path(name)
        for package in _download_mmdebstrap(folder):
            _run("dpkg-deb", "--extract", str(package), str(folder / "root"))
        if not (folder / "root/usr/bin/mmdebstrap").exists():
            raise Unavailable(
                f"No container registry answers and apt could not fetch mmdebstrap: {_HOW_TO_FIX}"
            )
        yield _unpacked_environment(folder)


def _download_mmdebstrap(folder: Path) -> list[Path]:
    """Downloads the packages from the host's apt sources. Returns none if that fails."""
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "apt.conf").write_text(_PRIVATE_APT.format(folder=folder))
    options = ("--config-file", str(folder / "apt.conf"), "-qq")
    folder.chmod(0o755)  # apt downloads as a user of its own.
    with suppress(Unavailable):  # One dead source must not stop the rest.
        _run("apt-get", *options, "update")
    try:
        _run("apt-get", *options, "download", "mmdebstrap", *_perl_library(options), cwd=folder)
    except Unavailable:
        return []
    return list(folder.glob("*.deb"))


def _perl_library(options: Sequence[str]) -> list[str]:
    """The packages of Perl's library, if it is missing. Minimal Debian has only the interpreter."""
    if subprocess.run(["perl", "-MTime::HiRes", "-e1"], capture_output=True).returncode == 0:
        return []
    listed = subprocess.run(["apt-cache", *options, "depends", "perl"], capture_output=True)
    return re.findall(r"(?:libperl|perl-modules-)5[\w.]+", listed.stdout.decode())


def _unpacked_environment(folder: Path) -> dict[str, str]:
    """The variables that let the host's Perl and this Python run the unpacked programs."""
    root, programs = folder / "root", folder / "bin"
    programs.mkdir()
    (programs / "mmdebstrap").symlink_to(root / "usr/bin/mmdebstrap")
    tar_filter = shlex.join([sys.executable, str(root / "usr/bin/mmtarfilter")])
    (programs / "mmtarfilter").write_text(f'#!/bin/sh\nexec {tar_filter} "$@"\n')
    (programs / "mmtarfilter").chmod(0o755)
    modules = [*root.glob("usr/lib/*/perl/5.*"), *root.glob("usr/share/perl/5.*")]
    return {
        "PATH": f"{programs}:{os.environ.get('PATH', _PATH)}",
        "PERL5LIB": ":".join(map(str, modules)),
    }


def _run(*argv: str, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> None:
    with subprocess.Popen(
        argv,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env={**os.environ, "DEBIAN_FRONTEND": "noninteractive", **(env or {})},
    ) as process:
        for line in process.stdout or ():
            _show(line.rstrip())
    if process.returncode:
        raise Unavailable(
            f"The sandbox image did not build, because {argv[0]} exited with "
            f"{process.returncode}: see its output, or name an image with --image."
        )


def _show(line: str) -> None:
    print(visible(line, keep="\n"), file=sys.stderr, flush=True)
