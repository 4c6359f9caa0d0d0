"""Chooses a Dockerfile or a devcontainer, by what the operator has trusted. It blocks.

Trust keeps a copy of the recipe, and only that copy is ever built. So nothing that changes in a
workspace afterwards can reach an image.
"""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from gateway.core.errors import ConfigError, Unavailable
from gateway.core.operator_files import OperatorFiles
from gateway.core.text import visible
from gateway.host.names import real_path
from gateway.sandboxes.toolchain.recipes import DEVCONTAINERS, Recipe, read_recipe
from gateway.store.trust import TrustStore, places_of


@dataclass(frozen=True, slots=True)
class Choice:
    # None for the default image.
    recipe: Recipe | None = None
    warning: str | None = None


def from_dockerfile(file: Path, files: OperatorFiles) -> Choice:
    """Raises Unavailable: the operator asked for this image, so no other will do."""
    places = places_of(file)
    # Its folder is the build context, so a workspace inside that folder counts too.
    exposed = any(
        place.is_relative_to(workspace) or workspace.is_relative_to(place.parent)
        for place in places
        for workspace in (*files.workspaces, *map(real_path, files.writable_sources))
    )
    if exposed or (files.trust_dir and TrustStore(files.trust_dir).was_exposed(file)):
        choice = _as_trusted(file, files)
        if choice.recipe is None:
            raise Unavailable(f"sandbox.dockerfile: {choice.warning}")
        return choice
    try:
        return Choice(read_recipe(file.resolve()))
    except ConfigError as error:
        raise Unavailable(f"sandbox.dockerfile: {error.detail}") from None


def from_devcontainer(workspace: Path, files: OperatorFiles) -> Choice:
    found = [workspace / name for name in DEVCONTAINERS if os.path.lexists(workspace / name)]
    if found and not found[0].parent.resolve().is_relative_to(workspace.resolve()):
        # Or it would get the image, and the files, that another project was trusted with.
        return Choice(None, f"{visible(str(found[0]))} is not used: it leads out of the workspace.")
    return _as_trusted(found[0], files) if found else Choice()


def _as_trusted(file: Path, files: OperatorFiles) -> Choice:
    stored = TrustStore(files.trust_dir).recipe(file) if files.trust_dir else None
    trusted = Recipe.model_validate_json(stored) if stored else None
    shown = visible(str(file))
    advice = f"Read it, then run: callgate trust {shlex.quote(shown)}"
    if trusted is None:
        return Choice(None, f"{shown} is not used, since it is not trusted. {advice}")
    try:
        current = read_recipe(file.parent.resolve() / file.name, only=trusted.files)
    except ConfigError as error:
        current, advice = None, error.detail
    if current is None or current.image_name != trusted.image_name:
        changed = f"{shown} or a file that it uses has changed, so the trusted version is used."
        return Choice(trusted, f"{changed} {advice}")
    return Choice(trusted)
