"""What each file of a git folder is, by its name there. No I/O."""

import os
import re
import sys
from typing import Literal

from dulwich.index import validate_path_element_hfs, validate_path_element_ntfs
from dulwich.refs import Ref, check_ref_format

from gateway.core.bounded import MB, memoized

# `inward` files enter the copy and never leave it. `made` ones are written by the gateway.
Kind = Literal["ref", "packed", "reflog", "state", "index", "config", "inward", "made"]

STASH_LOG = "logs/refs/stash"
# While one of these exists, even empty, git takes it that a command is unfinished.
PROGRESS_FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")
# The folders that hold files of some kind.
FOLDERS = ("refs", "logs", "info", "hooks", *PROGRESS_FOLDERS)
# Many commands overwrite these in passing, so the last one wins and nothing conflicts.
INCIDENTAL = ("FETCH_HEAD", "ORIG_HEAD", "AUTO_MERGE")
# Git never makes this file, so a git folder in the copy that lacks it was deleted and made anew.
MARKER = "callgate-copy"

_KINDS: dict[str, Kind] = {
    "HEAD": "ref",
    "packed-refs": "packed",
    "logs/HEAD": "reflog",
    "index": "index",
    "config": "config",
    **dict.fromkeys((STASH_LOG, "shallow", "locked", "info/exclude", *INCIDENTAL), "state"),
    **dict.fromkeys(("hooks", "config.worktree", "info/attributes"), "inward"),
    "info/sparse-checkout": "inward",
    **dict.fromkeys(("gitdir", "commondir", MARKER), "made"),
}
_STATE = re.compile(
    r"MERGE_(?:HEAD|MSG|MODE|AUTOSTASH)|SQUASH_MSG|(?:CHERRY_PICK|REVERT|REBASE)_HEAD"
    r"|BISECT_(?:START|LOG|TERMS|NAMES|HEAD|EXPECTED_REV|ANCESTORS_OK|FIRST_PARENT)"
    rf"|(?:{'|'.join(PROGRESS_FOLDERS)})/[\w-][\w.-]*"
)
_SHARED = re.compile(
    r"(?:logs/)?refs(?!/(?:bisect|worktree|rewritten)(?:/|\Z))(?:/.*)?|info(?!/sparse-checkout).*"
    r"|(?:objects|lfs|hooks|worktrees)(?:/.*)?|config|packed-refs|shallow",
    re.DOTALL,
)
_HOLDS_TEXT = re.compile(r".*(?:MSG|/message[^/]*|/patch|/msg|/\d+)|info/.*|shallow")
_SUSPECT = re.compile(rb"(?i)(?:\A|/)\.{0,2}(?:/|\Z)|\.git|git~|[\\\x80-\xff]")


@memoized(8 * MB, lambda kind, name: sys.getsizeof(name))
def kind_of(name: str) -> Kind | None:
    """None for a file that stays on its own side."""
    if name in _KINDS:
        return _KINDS[name]
    if name.endswith(".lock"):
        return None
    if name.startswith("hooks/"):
        return None if name.endswith(".sample") else "inward"
    if is_ref_name(name.removeprefix("logs/")):
        return "reflog" if name.startswith("logs/") else "ref"
    return "state" if _STATE.fullmatch(name) else None


def is_shared(name: str) -> bool:
    """Whether all worktrees of a repository have it in common."""
    return bool(_SHARED.fullmatch(name))


def holds_text(name: str) -> bool:
    """For a `state` file: whether it needs none of the objects that it happens to mention."""
    return bool(_HOLDS_TEXT.fullmatch(name))


def is_ref_name(name: str) -> bool:
    raw = os.fsencode(name)
    short = len(raw) <= 1024 and max(map(len, raw.split(b"/"))) <= 250
    return name.startswith("refs/") and short and check_ref_format(Ref(raw))


def is_safe_path(path: bytes) -> bool:
    """Whether checking it out stays in the working tree and out of `.git`, on any file system."""
    if not _SUSPECT.search(path):
        return True
    return all(
        part not in (b"", b".", b"..")
        and validate_path_element_ntfs(part)
        and validate_path_element_hfs(part.decode(errors="replace").encode())
        for part in path.split(b"/")
    )
