"""What must hold of a base and its copies, whichever way they are driven."""

import os
import re

from gateway.core.changes import STAGING_PREFIX
from tests.changes.edits import MARKER_NAME, SCRATCH_NAME, is_secret, is_within

SECRET_TEXT = re.compile(rb"<secret \d+>")


def in_scratch(path, *trees):
    names = path.split("/")
    folders = ("/".join(names[: end + 1]) for end in range(len(names)))
    marked = any(f"{folder}/{MARKER_NAME}" in tree for folder in folders for tree in trees)
    return marked or SCRATCH_NAME in names


def as_copied(entry):
    """No set-id bit crosses, and in a copy the owner may read any file and write in any folder."""
    if entry is None:
        return None
    kind, mode, text = entry
    return kind, mode & 0o777 | (0o700 if kind == "folder" else 0o400), text


def may_stay(path, copy, base, hides):
    """Whether the design lets the copy's version of a path differ from the base's."""
    if hides(path) or in_scratch(path, copy, base):
        return True
    kind = copy.get(path, [None])[0]
    if "pipe" in (kind, base.get(path, [None])[0]):
        return True
    if kind == "link" and _may_escape(path, copy, base):
        return True
    above = path.rpartition("/")[0]
    if above and copy.get(above, ["folder"])[0] != "folder":
        return may_stay(above, copy, base, hides)
    # A folder outlives its removal on the other side for the sake of what stays in it.
    holder = copy if path in copy else base
    inside = [each for each in holder if each.rpartition("/")[0] == path]
    lone = (path in copy) != (path in base) and holder[path][0] == "folder"
    return lone and all(may_stay(each, copy, base, hides) for each in inside)


def _may_escape(path, copy, base):
    """It leads up, or there is another link for it to lead through."""
    links = {each for tree in (copy, base) for each in tree if tree[each][0] == "link"}
    first = os.path.normpath(os.path.join(os.path.dirname(path), copy[path][2]))
    return first.startswith("..") or any(is_within(first, each) for each in links)


def hiding(folder, base, named):
    """A path is also hidden if a hard or symbolic link gives it a name that is."""
    links = {path: os.path.realpath(folder / path) for path in base if base[path][0] == "link"}
    links = {path: os.path.relpath(real, folder) for path, real in links.items()}

    def by_name(path):
        reached = (link + path[len(to) :] for link, to in links.items() if is_within(path, to))
        return named(path) or any(map(named, reached))

    inodes = {path: (folder / path).lstat().st_ino for path in base if base[path][0] == "file"}
    hidden = {inode for path, inode in inodes.items() if by_name(path)}
    return lambda path: by_name(path) or inodes.get(path) in hidden


def require_converged(base, copy, hides, stayed=()):
    """`stayed` may differ if the base has nothing there."""

    def is_exempt(path):
        return hides(path) or (path in stayed and path not in base)

    apart = {
        path: {"base": base.get(path), "copy": copy.get(path)}
        for path in {*base, *copy}
        if as_copied(base.get(path)) != as_copied(copy.get(path))
        and not may_stay(path, copy, base, is_exempt)
    }
    assert not apart, f"the copy and the base differ: {apart}"


def require_tidy(tree):
    left = [path for path in tree if STAGING_PREFIX in path]
    assert not left, f"temporary files remain: {left}"


def secrets_in(base):
    """The secret texts that still have a hidden name."""
    texts = "".join(text for path, (_, _, text) in base.items() if is_secret(path))
    return set(SECRET_TEXT.findall(texts.encode()))


def without_set_id(tree):
    """No change set has such bits, so neither has an undo."""
    return {path: (kind, mode & 0o777, text) for path, (kind, mode, text) in tree.items()}
