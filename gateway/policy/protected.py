"""Compiles the protected paths, which no rule or mode can allow, for `policies/guards.rego`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from gateway.core.boundary import PROTECTED_PATHS
from gateway.core.operator_files import OperatorFiles, sandbox_path
from gateway.core.path_pattern import folded
from gateway.core.sessions import WORKSPACE_ROOT, Workspace
from gateway.host.names import as_stored, real_path
from gateway.policy.obeyed_files import INSTRUCTIONS, OBEYED

# The other places from which git takes its config and hooks.
_GIT_CONFIG = r"\.git/modules/.+/(?:hooks|config)|\.git/(?:.+/)?(?:commondir|config\.worktree)"
_BELOW = "(?:/.*)?"


def compile_guards(
    files: OperatorFiles, workspace: Workspace, others: Sequence[str], ignores_case: bool = False
) -> tuple[dict[str, str], tuple[str, ...]]:
    """The regexes by name, and the protected paths that are the operator's or the gateway's own.

    `others` are the additional directories. Does blocking I/O to resolve host symlinks.
    """
    roots = [WORKSPACE_ROOT, *others]
    state = sorted(set(_in_sandbox(files.private, workspace, others)))
    trusted = sorted({*_in_sandbox(files.trusted, workspace, others), *state})
    anywhere = f"{_any_of(roots)}{_BELOW}"
    in_any_root = f"{_any_of(_with_folded(roots))}{_BELOW}"

    def own(paths: Iterable[str]) -> str:
        return f"(?i:{_any_of(_with_folded(paths))})" if ignores_case else _any_of(paths)

    # These ignore case on every disk, since the project may be checked out on one that does.
    built_in = f"{in_any_root}/(?i:{_any_of(PROTECTED_PATHS)}|{_GIT_CONFIG})"
    protected = f"{built_in}|{own(trusted)}" if trusted else built_in
    above = {str(parent) for path in (*trusted, *roots) for parent in PurePosixPath(path).parents}
    ancestors = _any_of(sorted(path.rstrip("/") for path in {*above, *roots}))
    guards = {
        "editable": f"(?s)^{anywhere}$",
        "lasting": f"(?s)^{_any_of([*roots, *files.writable_mounts])}{_BELOW}$",
        "protected": f"(?s)^(?:{protected}){_BELOW}$",
        "repository": rf"(?s)^{in_any_root}/(?i:\.git)$",
        "in_repository": rf"(?s)^{in_any_root}/(?i:\.git){_BELOW}$",
        "obeyed": OBEYED,
        "instructions": INSTRUCTIONS,
        # Removing `folder/*` counts as removing the folder.
        "irreplaceable": rf"(?s)^(?:{ancestors}|{anywhere}/(?i:\.git))(?:/\**)?$",
    }
    if state:
        guards["hidden"] = f"(?s)^{own(state)}{_BELOW}$"
    return guards, tuple(trusted)


def _in_sandbox(
    paths: Iterable[Path], workspace: Workspace, others: Sequence[str]
) -> Iterator[str]:
    for path in paths:
        for spelling in map(as_stored, (path, path.parent.resolve() / path.name, path.resolve())):
            if inside := sandbox_path(workspace, spelling):
                yield inside
            for folder in map(Path, others):
                if spelling.is_relative_to(real := real_path(folder)):
                    yield str(folder / spelling.relative_to(real))


def _with_folded(paths: Iterable[str]) -> Iterable[str]:
    """A guard is also tried on the folded form of a path that is not ASCII."""
    return dict.fromkeys(form for path in paths for form in (path, folded(path)))


def _any_of(literals: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, literals))})"
