"""Writes the base's version of some paths into the copy. It blocks."""

import errno
import os
import stat
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from gateway.sandboxes.backends.base import User
from gateway.sandboxes.sync.agreement import Agreement
from gateway.sandboxes.sync.base_tree import may, opened
from gateway.sandboxes.sync.base_view import BaseView, read_link
from gateway.sandboxes.sync.remote_copy import RemoteCopy, Write
from gateway.sandboxes.sync.visibility import Visibility
from gateway.sandboxes.trees.descent import Descent
from gateway.sandboxes.trees.stamps import (
    LISTED,
    SCRATCH,
    folder_state,
    is_file,
    is_folder,
    is_link,
    stamp_of,
    status_of,
)

# It changed again since it was listed, so the next listing has it.
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO, None)


@dataclass(frozen=True, slots=True)
class Inbound:
    view: BaseView
    remote: RemoteCopy
    agreement: Agreement
    visibility: Visibility
    # The copy's scratch folders.
    scratch: set[str]
    # Told of each file's size as it is sent.
    sent: Callable[[int], None]

    def enters(self, path: str, stamp: bytes) -> bool:
        copied = is_file(stamp) or is_link(stamp) or folder_state(stamp) == LISTED
        return copied and not self.visibility.hides(path)

    def along_with(self, paths: Collection[str]) -> list[str]:
        """The other paths that must be sent for these to enter."""
        return [*self._missing_folders(paths), *self._in_the_way(paths)]

    def _missing_folders(self, paths: Collection[str]) -> set[str]:
        agreement, missing = self.agreement, set[str]()
        for folder in {path.rpartition("/")[0] for path in paths if self._enters(path)}:
            for each in self.view.folders_above(f"{folder}/"):
                if each in missing or each in agreement.ahead or is_folder(agreement.of(each)[1]):
                    break
                missing.add(each)
        return missing

    def _in_the_way(self, paths: Collection[str]) -> list[str]:
        """What stayed in a folder of the copy goes, if a file or link is to take its place."""
        agreement = self.agreement
        replaced = tuple(
            f"{path}/"
            for path in paths
            if is_folder(agreement.of(path)[1]) and self._enters_as_file(path)
        )
        inside = [p for p in agreement.paths() if p.startswith(replaced)] if replaced else []
        for path in filter(self._enters_as_file, self.scratch.intersection(paths)):
            agreement.reject(path, b"")  # `_writes` removes it whole.
        inside = [path for path in inside if path not in agreement.ahead]
        for path in inside:
            agreement.stale.put(path, True)
        return inside

    def send(self, paths: Collection[str]) -> None:
        """A path that the sandbox has changed meanwhile is left as it is, and stays unsettled."""
        stamps = deque[bytes | None]()
        for path, written in self.remote.write(self._writes(paths, stamps)):
            base = stamps.popleft()
            if base is None:
                self.scratch.discard(path)
            elif written is not None:
                self.agreement.agree(path, base, written)
            elif not base and is_folder(kept := self.agreement.of(path)[1]):
                self.agreement.agree(path, b"", kept)  # It holds files that only the sandbox has.
            elif path not in self.agreement.stale:
                self.agreement.moved.add(path)

    def _writes(self, paths: Collection[str], stamps: deque[bytes | None]) -> Iterator[Write]:
        """Appends to `stamps` the base's stamp for each write, or None for a scratch folder."""
        in_order = sorted(paths)
        leaving = [
            path
            for path in in_order
            if (copy := self.agreement.of(path)[1])
            and not (is_folder(copy) and is_folder(self.view.stamp(path)) and self._enters(path))
            and (is_folder(copy) or not self._enters(path))
        ]
        emptied = set(filter(self._gives_way, leaving))
        for path in list(self.scratch):
            if path.rpartition("/")[0] in emptied or (path in paths and self._enters_as_file(path)):
                stamps.append(None)
                yield Write("remove_tree", path, None)
        for path in reversed(leaving):
            if path in emptied and not self._enters(path):
                stamps.append(b"")
                # What has become hidden goes even if the sandbox has changed it.
                forced = self.visibility.hides(path) and path not in self.agreement.stale
                yield Write("remove", path, None if forced else self.agreement.of(path)[1])
        with self.view.descents() as descent_to:
            for path in in_order:
                if self._enters(path):
                    yield from self._entry(descent_to(path), path, stamps)
                elif path not in emptied:
                    self.agreement.agree(path, b"", self.agreement.of(path)[1])

    def _enters(self, path: str) -> bool:
        return self.enters(path, self.view.stamp(path))

    def _enters_as_file(self, path: str) -> bool:
        return self._enters(path) and not is_folder(self.view.stamp(path))

    def _gives_way(self, path: str) -> bool:
        """Whether the copy's version goes. The sandbox's own stays, beside a hidden one."""
        agreement = self.agreement
        if folder_state(self.view.stamp(path)) == SCRATCH and is_folder(agreement.of(path)[1]):
            return False
        return bool(agreement.of(path)[0]) or path in agreement.stale

    def _entry(self, descent: Descent, path: str, stamps: deque[bytes | None]) -> Iterator[Write]:
        listed, (base, expected) = self.view.stamp(path), self.agreement.of(path)
        if is_folder(listed):
            stamps.append(listed)
            yield Write("folder", path, expected, status_of(listed).mode & 0o777 | 0o700)
            return
        user = self.view.tree_of(path).base.user
        try:
            for status, write in entry_of(descent, path, expected, is_link(listed), user):
                if not self.visibility.was_judged(path, listed, status):
                    return  # The next listing has it.
                stamps.append(stamp_of(status))
                self.sent(status.st_size)
                yield write
        except PermissionError:
            self.visibility.unreadable.add(path)
            if base and expected:
                stamps.append(b"")
                yield Write("remove", path, None)
            else:
                self.agreement.agree(path, b"", expected)
        except OSError as error:
            if error.errno not in GONE:
                raise


def entry_of(
    descent: Descent, path: str, expected: bytes | None, link: bool, user: User
) -> Iterator[tuple[os.stat_result, Write]]:
    """Yields once, and keeps the file open until it is resumed. Raises OSError."""
    if link:
        status, target = read_link(descent, path)
        yield status, Write("link", path, expected, 0o777, _mtime(status), target)
        return
    with opened(descent, path) as (status, pieces):
        if not may(user, status, os.R_OK):
            raise PermissionError(path)
        mode = stat.S_IMODE(status.st_mode) & 0o777 | 0o400
        yield status, Write("file", path, expected, mode, _mtime(status), pieces)


def _mtime(status: os.stat_result) -> int:
    return min(max(status.st_mtime_ns, 0), 2**63 - 1)
