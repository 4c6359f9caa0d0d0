"""Tar headers and padding, for a writer that streams the files' contents between them."""

import tarfile

from gateway.core.workspaces import LeftOut, Listed, Transferred
from gateway.sandboxes.archives.entries import Entry, folders_above

END = bytes(2 * tarfile.BLOCKSIZE)
_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}
_MAX_NAMED = 1000
# Keeps the list of left-out paths below the largest header that `Archive` will read.
_MAX_NAMED_BYTES = 200_000


def header(entry: Entry | Listed) -> bytes:
    member = tarfile.TarInfo(entry.path)
    member.type, member.linkname = _TYPES[entry.kind], entry.link
    member.size, member.mode, member.mtime = entry.size, entry.mode, entry.mtime
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8")


def padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def comment(text: str) -> bytes:
    """A pax global header holding `text`, which tar ignores without a warning."""
    return tarfile.TarInfo.create_pax_global_header({"comment": text})


class Tally:
    """Counts what an upload or download includes, and notes what it leaves out."""

    def __init__(self) -> None:
        self.files = self.bytes = 0
        self._reasons: dict[str, str] = {}
        self._needed_folders: set[str] = set()

    def keep(self, entry: Entry | Listed) -> None:
        self.files += entry.kind != "folder"
        self.bytes += entry.size
        self._needed_folders.update(folders_above(entry.path))

    def leave_out(self, path: str, reason: str) -> None:
        self._reasons[path] = reason

    def summary(self) -> Transferred:
        """A left-out folder is listed without its contents, and only if nothing in it was kept."""
        missing = self._reasons.keys() - self._needed_folders
        tops = sorted(path for path in missing if missing.isdisjoint(folders_above(path)))
        named, size = [], 0
        for path in tops[:_MAX_NAMED]:
            item = LeftOut(path=path.encode(errors="replace").decode(), reason=self._reasons[path])
            size += len(item.model_dump_json().encode())
            if size <= _MAX_NAMED_BYTES:
                named.append(item)
        return Transferred(
            files=self.files, bytes=self.bytes, left_out=tuple(named), left_out_count=len(tops)
        )
