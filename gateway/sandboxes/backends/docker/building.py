"""Builds a project's image from a recipe, and from no file on disk. It blocks."""

import io
import sys
import tarfile
from collections import deque

import docker

from gateway.core.errors import Unavailable
from gateway.core.text import shorten, visible
from gateway.sandboxes.backends.docker.image import failure_in, has_image
from gateway.sandboxes.toolchain.recipes import ContextFile, Recipe

_DOCKERFILE = ".callgate.Dockerfile"


def ensure_built(api: docker.APIClient, recipe: Recipe) -> None:
    if has_image(api, recipe.image_name):
        return
    steps = api.build(
        fileobj=_context(recipe),
        custom_context=True,
        dockerfile=_DOCKERFILE,
        tag=recipe.image_name,
        buildargs=dict(recipe.arguments),
        target=recipe.target,
        forcerm=True,
        rm=True,
        decode=True,
    )
    last = deque[str](maxlen=4)
    for step in steps:
        if failure := failure_in(step):
            said = shorten(visible(" | ".join((failure, *last))), 1000)
            raise Unavailable(f"The sandbox's Dockerfile did not build: {said}")
        if line := step.get("stream", "").strip():
            print(visible(line, keep="\n"), file=sys.stderr, flush=True)
            last.extend([] if line.startswith("--->") else [line])


def _context(recipe: Recipe) -> io.BytesIO:
    files = {
        **recipe.files,
        _DOCKERFILE: ContextFile(content=recipe.dockerfile, executable=False),
        # The recipe has already left out what the project's own ignores.
        ".dockerignore": ContextFile(content=_DOCKERFILE.encode(), executable=False),
    }
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name, file in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(file.content), 0o755 if file.executable else 0o644
            tar.addfile(entry, io.BytesIO(file.content))
    archive.seek(0)
    return archive
