"""Finds `opa` and `regal`, and downloads the pinned conda-forge builds if necessary."""

import asyncio
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import structlog

from gateway.core.errors import Unavailable

PINNED = {"opa": "1.17.0", "regal": "0.39.0"}

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class OpaOutput:
    exit_code: int
    stdout: str
    stderr: str


async def find_opa() -> Path:
    on_path = await asyncio.to_thread(shutil.which, "opa")
    return Path.cwd() / on_path if on_path else await pinned_program("opa")


async def pinned_program(name: str) -> Path:
    program = platformdirs.user_cache_path("callgate") / "programs" / f"{name}-{PINNED[name]}"
    if not await asyncio.to_thread(program.exists):
        log.info("program.downloading", program=name, version=PINNED[name])
        try:
            await asyncio.to_thread(_download, name, program)
        # py-rattler's errors share no base class.
        except Exception as error:
            raise Unavailable(
                f"cannot download {name} {PINNED[name]} from conda-forge ({error}); "
                f"install {name} on PATH, or try again once the network is back"
            ) from error
    return program


def _download(name: str, program: Path) -> None:
    """Uses a temporary folder and a final rename, so two processes can safely do this at once."""
    import rattler  # It is slow to import, and is needed only once on each machine.

    async def install(scratch: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{name}=={PINNED[name]}"],
            gateway=rattler.Gateway(cache_dir=scratch / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, scratch / "prefix", cache_dir=scratch / "packages", show_progress=False
        )

    program.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
        asyncio.run(install(Path(scratch)))
        Path(scratch, "prefix", "bin", name).resolve().replace(program)


def opa_environment() -> dict[str, str]:
    """A minimal environment: OPA reads flags from `OPA_*`, and needs none of our secrets."""
    kept = ("PATH", "HOME", "SSL_CERT_FILE", "SSL_CERT_DIR")
    return {
        name: value
        for name, value in os.environ.items()
        if name in kept or name.upper().endswith("_PROXY")
    }


async def run_opa(opa: Path, *arguments: str, cwd: Path | None = None) -> OpaOutput:
    try:
        process = await asyncio.create_subprocess_exec(
            opa,
            *arguments,
            cwd=cwd,
            env=opa_environment(),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise Unavailable(f"cannot run {opa}: {error.strerror}") from error
    try:
        stdout, stderr = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
        code = await process.wait()
    return OpaOutput(code, stdout.decode(errors="replace"), stderr.decode(errors="replace"))
