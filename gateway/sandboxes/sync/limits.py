"""Holds the bases to `sandbox.max_files` and `sandbox.max_copy_mb`, whichever side adds to them."""

from collections.abc import Iterable, Mapping

from gateway.core.bounded import MB
from gateway.sandboxes.sync.base_tree import too_large
from gateway.sandboxes.sync.base_view import BaseView
from gateway.sandboxes.trees.stamps import is_file, status_of


class Limits:
    """Methods raise Unavailable, naming the largest folders."""

    def __init__(self, view: BaseView, max_bytes: int) -> None:
        self._view = view
        self._max_bytes = max_bytes
        self._limit = f"more than {max_bytes // MB:,} MB (sandbox.max_copy_mb)"
        # Adding up a whole base costs more than a small change does, so changes use this up first.
        self._allowance = 0

    def check_entering(self, paths: Iterable[str]) -> None:
        if self._is_allowed(sum(map(_size, map(self._view.stamp, paths)))):
            return
        for tree in self._view.trees:
            if sum(size for _, size in tree.sizes()) > self._max_bytes:
                sizes = ((folder, size / MB) for folder, size in tree.sizes())
                raise too_large(tree.base.top, self._limit, sizes, "{:,.0f} MB")
        self._allowance = self._max_bytes // 100

    def check_leaving(self, stamps: Mapping[str, bytes]) -> None:
        view = self._view
        allowed = self._is_allowed(sum(map(_size, stamps.values())))
        for tree in view.trees:
            top = tree.base.top
            own = [path for path in stamps if path.startswith(f"{top}/")]
            added = sum(bool(stamps[path]) - bool(view.stamp(path)) for path in own)
            if added > 0 and tree.watch.count + added > tree.base.max_files:
                counts = ((_folder(path), 1) for path in own if not view.stamp(path))
                limit = f"more than {tree.base.max_files:,} files (sandbox.max_files)"
                raise too_large(top, limit, counts, "{:,} new files")
            if allowed:
                continue
            replaced = sum(_size(stamp) for path in own if is_file(stamp := view.stamp(path)))
            growth = sum(_size(stamps[path]) for path in own) - replaced
            if growth > 0 and sum(size for _, size in tree.sizes()) + growth > self._max_bytes:
                amounts = ((_folder(path), _size(stamps[path]) / MB) for path in own)
                raise too_large(top, self._limit, amounts, "{:,.0f} MB changed")
        if not allowed:
            self._allowance = self._max_bytes // 100

    def _is_allowed(self, size: int) -> bool:
        self._allowance -= size
        return self._allowance > 0


def _size(stamp: bytes) -> int:
    return status_of(stamp).size if stamp else 0


def _folder(path: str) -> str:
    return path.rpartition("/")[0]
