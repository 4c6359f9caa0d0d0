"""Makes and removes a session's stages. It blocks, and raises OSError."""

import errno
import os
import secrets
from collections.abc import Sequence
from pathlib import Path

from gateway.host.system import flush_file_system, flush_path
from gateway.sandboxes.disk.walking import remove_tree
from gateway.sandboxes.git.folders import Spot
from gateway.sandboxes.stages.cloning import Cloner, Treatment
from gateway.sandboxes.stages.git_pointers import anchor_alternates, redirect_git_files
from gateway.sandboxes.sync.base_tree import Base

_DRAFT = "draft-"


def make_stages(bases: Sequence[Base], treatment: Treatment, scratch_bytes: int) -> None:
    """Clones those that are missing. Each takes its name by one rename, once it is on disk."""
    home = bases[0].folder.parent
    home.mkdir(0o700, exist_ok=True)
    for abandoned in home.glob(f"{_DRAFT}*"):
        remove_stage(abandoned)
    origins = {base.top: base.host_folder for base in bases}
    missing = [base for base in bases if not base.folder.exists()]
    drafts = {base: home / f"{_DRAFT}{secrets.token_hex(8)}" for base in missing}
    cloner = Cloner(bases[0].user, treatment, scratch_bytes)
    try:
        for base, draft in drafts.items():
            cloner.clone(Spot(str(base.host_folder)), Spot(str(draft)), base.top)
            redirect_git_files(cloner, origins, base.top, Spot(str(draft)))
        cloner.finish()
        anchor_alternates(cloner)
        cloner.seal()
        with Spot(str(home)).entered() as fd:
            flush_file_system(fd)
        for base, draft in drafts.items():
            draft.rename(base.folder)
        flush_path(home)
    finally:
        for draft in drafts.values():
            remove_stage(draft)


def remove_stage(folder: Path) -> None:
    if not remove_tree(str(folder)):
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), str(folder))
