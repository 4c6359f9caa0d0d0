"""Builds the default image, from a registry's Debian or else straight from Debian's packages.

Everything here blocks.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import docker
import platformdirs
from docker.errors import APIError, ImageNotFound

from gateway.bundled import SANDBOX_DIR
from gateway.core.errors import Unavailable
from gateway.core.text import visible

_SUITE = "bookworm"
_BASE = f"debian:{_SUITE}-slim"
_RECIPE = ("Dockerfile", "packages.txt")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def default_image_name() -> str:
    """Tagged by its recipe, so that a changed recipe is built and an unchanged one never again."""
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


def _build(api: docker.APIClient, name: str) -> None:
    for step in api.build(path=str(SANDBOX_DIR), tag=name, forcerm=True, rm=True, decode=True):
        if "error" in step:
            raise Unavailable(f"The sandbox image did not build: {step['error'].strip()}")
        if line := step.get("stream", "").strip():
            _show(line)


def _bootstrap(api: docker.APIClient, name: str) -> None:
    _ensure_mmdebstrap()
    packages = (SANDBOX_DIR / "packages.txt").read_text().split()
    with tempfile.TemporaryDirectory(prefix="callgate-image-") as folder:
        archive = Path(folder, "rootfs.tar")
        _run(
            "mmdebstrap",
            "--variant=essential",
            f"--include={','.join(packages)}",
            *(f"--dpkgopt=path-exclude=/usr/share/{part}/*" for part in ("doc", "locale", "man")),
            '--customize-hook=mkdir -p "$1/workspace" "$1/home/agent" "$1/run/callgate"',
            _SUITE,
            str(archive),
        )
        repository, tag = name.split(":")
        api.import_image_from_file(str(archive), repository, tag, changes=[f"ENV PATH={_PATH}"])
    if not has_image(api, name):
        raise Unavailable("Docker did not import the sandbox image: check its free disk space.")


def _ensure_mmdebstrap() -> None:
    if shutil.which("mmdebstrap"):
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise Unavailable(
            "No container registry answers and mmdebstrap is missing: "
            "run `sudo apt-get install mmdebstrap`, or name an image with --image."
        )
    _show("Installing mmdebstrap ...")
    _run("apt-get", "update", "-qq", check=False)  # One dead source must not stop the rest.
    _run("apt-get", "install", "-qq", "--yes", "--no-install-recommends", "mmdebstrap")


def _run(*argv: str, check: bool = True) -> None:
    with subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"},
    ) as process:
        for line in process.stdout or ():
            _show(line.rstrip())
    if check and process.returncode:
        raise Unavailable(
            f"The sandbox image did not build, because {argv[0]} exited with "
            f"{process.returncode}: see its output, or name an image with --image."
        )


def _show(line: str) -> None:
    print(visible(line, keep="\n"), file=sys.stderr, flush=True)
