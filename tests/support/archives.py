"""Tar archives made by hand, and a view of a folder that shows any change to it."""

import io
import os
import tarfile


def member(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def link(name, target):
    return member(name, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return member(name, type=tarfile.LNKTYPE, linkname=target)


def folder(name):
    return member(name, type=tarfile.DIRTYPE, mode=0o755)


def tar(*members):
    """A plain name stands for a file that holds its own name."""
    pairs = [member(each, each.encode()) if isinstance(each, str) else each for each in members]
    blocks = (info.tobuf() + content + bytes(-len(content) % 512) for info, content in pairs)
    return b"".join(blocks) + bytes(1024)


def contents(archive):
    """Each file's bytes, each link's target, and None for each folder."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as opened:
        return {
            each.name: opened.extractfile(each).read() if each.isreg() else each.linkname or None
            for each in opened
        }


def snapshot(root):
    """A folder in the form of `contents`."""
    return {
        str(path.relative_to(root)): (
            os.readlink(path)
            if path.is_symlink()
            else path.read_bytes()
            if path.is_file()
            else None
        )
        for path in root.rglob("*")
    }


# Each follows a harmless file, which must not be written either.
HOSTILE = {
    "parent": ["../escaped"],
    "parent within": ["a/../../escaped"],
    "absolute": ["/workspace/absolute"],
    "absolute link": [link("out", "/etc")],
    "climbing link": [link("a/out", "../..")],
    "link through a link": [link("here", "."), link("out", "here/..")],
    "file below a link": [link("in", "."), "in/file"],
    "link over a folder": ["in/file", link("in", ".")],
    "file below a file": ["a", "a/b"],
    "file for the root": ["."],
    "hard link outside": [hard_link("passwd", "/etc/passwd")],
    "hard link to a link": [link("a/up", ".."), hard_link("up", "a/up")],
    "device": [member("null", type=tarfile.CHRTYPE, devmajor=1, devminor=3)],
    "pipe": [member("pipe", type=tarfile.FIFOTYPE)],
    "name that is not UTF-8": [member("caf\udce9")],
    "long name": ["x" * 256],
    "deep name": ["a/" * 200 + "b"],
    "negative size": [member("a", pax_headers={"size": "-512"})],
    "sparse": [member("a", pax_headers={"GNU.sparse.map": "0,0", "GNU.sparse.size": "1"})],
    "size past the end": [member("a", size=100_000)],
}
