"""A call's paths, with symlinks resolved and globs expanded. Only the sandbox can do that."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from glob import escape
from pathlib import Path

from gateway.core.errors import InvalidInput
from gateway.core.fair_share import checkpoint, compute_if
from gateway.core.globs import name_matches
from gateway.core.path_pattern import composed
from gateway.core.sandbox import Sandbox
from gateway.core.sessions import WORKSPACE_ROOT
from gateway.core.tools.patch_format import split_unfollowed
from gateway.policy.analysis import Access, CallAnalysis
from gateway.policy.path_sets import starting_with
from gateway.policy.shell import Target
from gateway.policy.stored_names import stored_paths

MAX_PATHS = 10_000
# Of all of them together.
MAX_CHARACTERS = 2_000_000
_MATCHES_KEPT = 20
# Of a glob on a file that is kept out of the sandbox.
_MAX_TRIES = 2_000_000
_INLINE_TRIES = 1000

Use = tuple[Access, Target]


@dataclass(frozen=True, slots=True)
class ResolvedPaths:
    # Only paths that lead somewhere other than where they seem to.
    resolved: Mapping[str, str] = field(default_factory=dict)
    # Only globs that match something.
    expanded: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Those of the call's paths that are exempt from the built-in list of secret files.
    fixtures: frozenset[str] = frozenset()
    # The sandbox also has a bound workspace at this path, by which no rule knows it.
    host_path: Path | None = None
    # Paths whose last names are not followed, and are stored in another Unicode form.
    respelt: Mapping[str, str] = field(default_factory=dict)

    def real(self, path: str) -> str:
        return self.resolved.get(path) or _tidy(path)

    def spellings(self, access: Access, target: Target) -> Iterator[list[str]]:
        """For each path that the target names: as written, then resolved if that differs."""
        for path in self._paths(target):
            followed, name = _followed(access, target, path)
            real = posixpath.join(self.real(followed), name) if name else self.real(followed)
            real = self.respelt.get(real, real)
            if (written := _tidy(path)) != real:
                written = _in_workspace(written, str(self.host_path or ""))
            # Rules know a name in both its Unicode forms, so those count as one.
            yield [real] if composed(written) == composed(real) else [written, real]

    def patch_targets(self, analysis: CallAnalysis) -> tuple[str, ...]:
        """Where each path that a patch names leads, in order."""
        parts = analysis.parts[: len(analysis.patched)]
        return tuple(next(self.spellings(*part.paths[0]))[-1] for part in parts)

    def abridged(self, uses: Sequence[Use], decisive: Collection[str]) -> "ResolvedPaths":
        """Small enough to store: a glob keeps its first matches, and any that settled the call."""
        expanded: dict[str, list[str]] = {}
        for access, target in uses:
            kept = expanded.setdefault(target.path, [])
            for number, path in enumerate(self._paths(target)[1:]):
                real = next(self.spellings(access, Target(path)))[-1]
                if number < _MATCHES_KEPT or real in decisive:
                    kept.append(path)
        fewer = ResolvedPaths(
            self.resolved, {glob: paths for glob, paths in expanded.items() if paths}
        )
        needed = [path for path in fewer.to_follow(uses) if path in self.resolved]
        resolved = {path: self.resolved[path] for path in needed}
        return replace(self, resolved=resolved, expanded=fewer.expanded)

    def to_follow(self, uses: Iterable[Use]) -> list[str]:
        paths = (
            _followed(access, each, path)[0] for access, each in uses for path in self._paths(each)
        )
        return list(dict.fromkeys(paths))

    def _paths(self, target: Target) -> list[str]:
        # Bash passes a glob that matches nothing as it stands, so the glob is a path too.
        return [target.path, *(self.expanded.get(target.path, ()) if target.glob else ())]


def may_be_abridged(expanded: Mapping[str, Sequence[str]]) -> bool:
    """Whether `abridged` may have left some matches out of these."""
    return any(len(matches) >= _MATCHES_KEPT for matches in expanded.values())


def uses_of(analyses: Iterable[CallAnalysis]) -> list[Use]:
    """Raises InvalidInput past the limit."""
    uses = [use for analysis in analyses for part in analysis.parts for use in part.paths]
    if len(uses) > MAX_PATHS:
        raise InvalidInput("input.command", f"it names more than {MAX_PATHS:,} paths; split it up")
    _require_short(target.path for _, target in uses)
    return uses


def _require_short(paths: Iterable[str]) -> None:
    if sum(map(len, paths)) > MAX_CHARACTERS:
        problem = f"its paths have more than {MAX_CHARACTERS:,} characters in all; split it up"
        raise InvalidInput("input.command", problem)


async def resolve_paths(
    sandbox: Sandbox,
    uses: Sequence[Use],
    withheld: Collection[str] = (),
    host_path: Path | None = None,
    *,
    tenant: str,
    any_form: bool = False,
) -> ResolvedPaths:
    """Globs also match `withheld`, the files that an ask rule keeps out. Raises Unavailable.

    `any_form` also finds a name in its other Unicode form. It is for tools that act on the resolved
    path, and not for a shell, which opens the path as it is written.
    """
    globs = list(dict.fromkeys(target.path for _, target in uses if target.glob))
    matches = await sandbox.expand(globs, MAX_PATHS + 1) if globs else []
    if globs and withheld:
        inside = [_in_workspace(each, escape(str(host_path or ""))) for each in globs]
        matches = await compute_if(
            len(globs) * len(withheld) > _INLINE_TRIES,
            tenant,
            _with_withheld,
            inside,
            matches,
            list(withheld),
        )
    expanded = {glob: found for glob, found in zip(globs, matches, strict=True) if found}
    if sum(map(len, expanded.values())) > MAX_PATHS:
        problem = f"its globs match more than {MAX_PATHS:,} paths; name their folders instead"
        raise InvalidInput("input.command", problem)
    paths = ResolvedPaths(expanded=expanded).to_follow(uses)
    _require_short(paths)
    reals = await sandbox.resolve(paths)
    if any_form and (stored := await stored_paths(sandbox, reals, withheld)):
        # The name that was found may be a symlink.
        reals = await sandbox.resolve([stored.get(real, real) for real in reals])
    _require_short(reals)
    pairs = zip(paths, reals, strict=True)
    resolved_paths = ResolvedPaths(
        {path: real for path, real in pairs if real != _tidy(path)}, expanded, host_path=host_path
    )
    if any_form:
        unfollowed = (resolved_paths.spellings(*use) for use in uses if use[1].unfollowed)
        respelt = await stored_paths(sandbox, [next(each)[-1] for each in unfollowed], withheld)
        resolved_paths = replace(resolved_paths, respelt=respelt)
    if not sandbox.fixtures and not expanded:
        return resolved_paths
    named = (name for use in uses for names in resolved_paths.spellings(*use) for name in names)
    # A glob such as `*.pem` is itself exempt once it matches, as each match is judged on its own.
    return replace(
        resolved_paths, fixtures=sandbox.fixtures.intersection(named).union(map(_tidy, expanded))
    )


def _with_withheld(
    globs: Sequence[str], matches: Sequence[Sequence[str]], withheld: Sequence[str]
) -> list[list[str]]:
    paths, room, joined = sorted(withheld), _MAX_TRIES, []
    for glob, found in zip(map(_tidy, globs), matches, strict=True):
        near = starting_with(re.split(r"[*?\[]", glob, maxsplit=1)[0], paths)
        joined.append(sorted({*found, *_matching(glob, near)}))
        if (room := room - len(near)) < 0:
            raise InvalidInput("input.command", "its globs reach too many files; split it up")
    return joined


def _matching(glob: str, paths: Sequence[str]) -> Iterator[str]:
    """As in bash, a wildcard matches neither a slash nor the dot that starts a name."""
    patterns = glob.split("/")
    for path in paths:
        checkpoint()
        if len(names := path.split("/")) == len(patterns):
            pairs = zip(names, patterns, strict=True)
            if all(name_matches(a, b) and (a[:1] != "." or b[:1] == ".") for a, b in pairs):
                yield path


def _followed(access: Access, target: Target, path: str) -> tuple[str, str]:
    """Removing a symlink leaves its target alone, so only the folder above it is followed."""
    if target.unfollowed:
        return split_unfollowed(path, target.unfollowed)
    folder, name = posixpath.split(path)
    return (folder, name) if access == "remove" and name not in ("", ".", "..") else (path, "")


def _in_workspace(path: str, host_path: str) -> str:
    for form in (host_path, composed(host_path)) if host_path else ():
        if f"{path}/".startswith(f"{form}/"):
            return WORKSPACE_ROOT + path.removeprefix(form)
    return path


def _tidy(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))
