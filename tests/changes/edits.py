"""Edits of a folder, as data, for the user and the sandbox alike. A sandbox runs this file too.

Each text that is written is unique and names its author, so that it can be traced wherever it goes.
"""

import os
import shutil
import stat
import zlib
from contextlib import suppress

# No program may read these.
SECRET_NAMES = (".env", "vault")
SCRATCH_NAME, MARKER_NAME = "node_modules", "CACHEDIR.TAG"
ORDINARY_NAMES = ("a", "a", "a", "b", "b", "a.b", "\udcff \n-é")
_PADDING = b"." * ((1 << 20) + 99)


def is_secret(path):
    return any(name in SECRET_NAMES for name in path.split("/"))


def is_within(path, folder):
    return f"{path}/".startswith(f"{folder}/")


def read_tree(top, prefix=""):
    """For each path: its kind, its mode, and its text or target. `.git` and this are left out."""
    tree = {}
    for entry in os.scandir(top):
        if entry.name in (".git", "act.py", "edits.py"):
            continue
        path, mode = prefix + entry.name, entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            tree[path] = ("folder", stat.S_IMODE(mode), "")
            tree.update(read_tree(entry.path, f"{path}/"))
        elif stat.S_ISLNK(mode):
            tree[path] = ("link", 0o777, os.readlink(entry.path))
        elif stat.S_ISREG(mode):
            with open(entry.path, "rb") as file:
                tree[path] = ("file", stat.S_IMODE(mode), text_of(file.read()))
        else:
            tree[path] = ("pipe", stat.S_IMODE(mode), "")
    return tree


def text_of(content):
    if len(content) < 4000:
        return content.decode(errors="replace")
    return content.replace(_PADDING, b"")[:4000].decode() + f"[{zlib.crc32(content)}]"


def differences(before, after):
    paths = sorted({*before, *after})
    return {p: (before.get(p), after.get(p)) for p in paths if before.get(p) != after.get(p)}


def random_edit(chance, tree, text, *, names=(), may_touch=lambda path: True):
    """An edit that is likely to do something to `tree`. `names` are used now and then."""
    present = sorted(filter(may_touch, tree))
    folders = ["", *(f"{p}/" for p in present if tree[p][0] == "folder" and p.count("/") < 2)]

    def old(*kinds):
        found = [path for path in present if tree[path][0] in (kinds or tree[path])]
        return chance.choice(found) if found else new()

    def new():
        pool = names if names and chance.random() < 0.25 else ORDINARY_NAMES
        path = chance.choice(folders) + chance.choice(pool)
        if chance.random() < 0.2:
            path += f"/{chance.choice(ORDINARY_NAMES)}"
        return path if may_touch(path) else new()

    action = chance.choices(list(_ODDS), list(_ODDS.values()))[0]
    if action in ("write", "save", "append", "fill"):
        return action, old("file") if chance.random() < 0.5 else new(), text
    if action in ("move", "hard_link"):
        return action, new(), old() if action == "move" else old("file")
    if action == "link":
        return action, new(), chance.choice(["a", "b", "../a", "a/b", "missing", "../../../.."])
    if action == "chmod":
        return action, old("file", "folder"), chance.choice([0o644, 0o755, 0o700, 0o555, 0o4755])
    return action, old() if action in ("remove", "touch") else new(), None


_ODDS = {
    "write": 20,
    "save": 15,
    "append": 8,
    "fill": 0.5,
    "touch": 2,
    "remove": 10,
    "folder": 6,
    "move": 8,
    "link": 4,
    "hard_link": 2,
    "chmod": 5,
    "pipe": 0.5,
}


def perform(top, edit):
    """Whatever is in the way is replaced, and no link is followed. It may do nothing."""
    action, path, detail = edit
    place = os.path.join(top, path)
    with suppress(OSError):
        if action in ("move", "hard_link"):
            source = os.path.join(top, detail)
            related = is_within(path, detail) or is_within(detail, path)
            if related or not _is_plainly_there(top, detail):
                return
        if action in ("remove", "touch", "chmod"):
            if not _is_plainly_there(top, path):
                return
        else:
            _make_folders(top, os.path.dirname(path))
        if action in ("write", "append", "fill", "save"):
            _write(action, place, detail.encode())
        elif action == "touch":
            os.utime(place, follow_symlinks=False)
        elif action == "chmod":
            if _kind(place) in (stat.S_IFREG, stat.S_IFDIR):
                os.chmod(place, detail | 0o500 if _kind(place) == stat.S_IFDIR else detail)
        elif action == "folder":
            _make_folders(top, path)
        elif action != "hard_link" or _kind(source) == stat.S_IFREG:
            _clear(place)
            if action == "move":
                os.rename(source, place)
            elif action == "hard_link":
                os.link(source, place)
            elif action == "link":
                os.symlink(detail, place)
            elif action == "pipe":
                os.mkfifo(place)


def _write(action, place, content):
    if _kind(place) != stat.S_IFREG:
        _clear(place)
    written = f"{place}~" if action == "save" else place
    with open(written, "ab" if action == "append" else "wb") as file:
        file.write(content + _PADDING if action == "fill" else content)
    os.rename(written, place)


def _kind(place):
    with suppress(OSError):
        return stat.S_IFMT(os.lstat(place).st_mode)
    return None


def _is_plainly_there(top, path):
    folder = os.path.dirname(os.path.join(os.path.realpath(top), path))
    return os.path.realpath(folder) == folder and _kind(os.path.join(top, path)) is not None


def _clear(place):
    if _kind(place) == stat.S_IFDIR:
        shutil.rmtree(place)
    elif _kind(place):
        os.unlink(place)


def _make_folders(place, path):
    for name in filter(None, path.split("/")):
        place = os.path.join(place, name)
        if _kind(place) != stat.S_IFDIR:
            _clear(place)
            os.mkdir(place)
