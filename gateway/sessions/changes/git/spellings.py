"""Finds refs that a disk which ignores case would confuse. It blocks.

There, a new `Main` would be read in place of a packed `main`, which no rule was asked about.
"""

from collections.abc import Iterator

from gateway.core.path_pattern import folded
from gateway.core.repositories import RepositoryChange
from gateway.host.names import are_one_name, ignores_case
from gateway.sandboxes.git.places import Place


def confusable_refs(change: RepositoryChange, place: Place) -> list[str]:
    new = {ref.name for ref in change.refs if ref.old is None}
    names = {ref.name for ref in change.refs if ref.new and ref.name != "HEAD"}
    names |= {log.name.removeprefix("logs/") for log in change.reflogs if log.new} - {"HEAD"}
    disk = place.common.root
    if not names or (all(map(str.isascii, names)) and not ignores_case(disk)):
        return []
    loose = (f"refs/{name}" for name, _ in (place / "refs").files())
    spellings: dict[str, set[str]] = {}
    for name in {*loose, *place.packed, *names, *(ref.name for ref in change.refs)}:
        for each in _with_folders(name):
            spellings.setdefault(folded(each), set()).add(each)

    def pairs(name: str) -> Iterator[tuple[str, str]]:
        for each in _with_folders(name) if name in new else [name]:
            yield from ((each, other) for other in spellings[folded(each)])
        # Git gives a meaning to `refs/replace` and its like, and to `.lock`.
        yield (space := name.split("/")[1]), folded(space)
        if folded(name).endswith(".lock"):
            yield name, folded(name)

    def are_one(one: str, other: str) -> bool:
        parts = zip(one.split("/"), other.split("/"), strict=True)
        return one != other and all(a == b or are_one_name(disk, a, b) for a, b in parts)

    return sorted(name for name in names if any(are_one(*pair) for pair in pairs(name)))


def _with_folders(name: str) -> Iterator[str]:
    while "/" in name:
        yield name
        name = name.rpartition("/")[0]
