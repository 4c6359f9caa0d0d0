"""What the sandbox did to refs, whether they are loose or packed. No I/O."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from gateway.core.repositories import RefChange
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.names import is_ref_name
from gateway.sandboxes.git.objects import COMMIT
from gateway.sandboxes.git.refs import parse_packed, parse_ref, target_of
from gateway.sandboxes.sync.git.copy_folders import CopyFolder
from gateway.sandboxes.sync.git.findings import Findings, quoted
from gateway.sandboxes.sync.git.packing import Want
from gateway.sandboxes.trees.stamps import is_file


class Refs:
    """The refs that some files of a git folder spell out."""

    def __init__(self, files: Mapping[str, bytes], id_size: int) -> None:
        self._files, self.id_size = files, id_size

    @cached_property
    def packed(self) -> dict[str, str]:
        return parse_packed(self._files.get("packed-refs", b""))

    def get(self, name: str) -> str | None:
        return (
            parse_ref(self._files[name], self.id_size)
            if name in self._files
            else self.packed.get(name)
        )


def ref_changes(
    names: Collection[str],
    old: Refs,
    new: Refs,
    copy: CopyFolder,
    in_use: Collection[str],
    findings: Findings,
) -> Iterator[RefChange]:
    """`in_use` are the branches of the user's other worktrees."""
    for name in sorted(names):
        before, after = old.get(name), new.get(name)
        if before == after:
            continue
        if name != "HEAD" and not is_ref_name(name):
            raise Malformed("a ref has a name that git does not allow")
        if after is not None:
            findings.wants += _named_by(name, after, new.id_size)
        elif is_file(copy.stamps.get(f"logs/{name}")):  # Git deletes the two together.
            raise Malformed("a ref's file is missing")
        if name in in_use:
            findings.refusal = (
                f"{quoted(name)} is checked out in another worktree of the user's, so it must not "
                "move, and nothing was applied. Use another branch."
            )
        if name.startswith("refs/replace/") and after:
            findings.concerns.append(f"{quoted(name)} would make git show one object as another.")
        target = target_of(after)
        if target and name != "HEAD" and target.split("/")[1] != name.split("/")[1]:
            findings.concerns.append(
                f"Git would move {quoted(target)} whenever it updates {quoted(name)}."
            )
        yield RefChange(name, before, after)


def _named_by(name: str, value: str, id_size: int) -> list[Want]:
    if target := target_of(value):
        if target == name or (name == "HEAD" and not target.startswith("refs/heads/")):
            raise Malformed("a ref is damaged")
        return []
    if len(value) != 2 * id_size or not value.strip("0"):
        raise Malformed("a ref is damaged")
    is_branch = name in ("HEAD", "refs/stash") or name.startswith("refs/heads/")
    return [Want(bytes.fromhex(value), COMMIT if is_branch else None)]
