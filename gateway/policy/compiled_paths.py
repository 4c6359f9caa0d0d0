"""One session's path rules and guards, for judging the files of a private copy. No I/O."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gateway.core.automaton import fits
from gateway.core.copies import Hiding
from gateway.core.path_pattern import PathPattern, folded
from gateway.policy.path_sets import PathSet, containing
from gateway.policy.rules.grammar import Rule, Subject
from gateway.policy.rules.lists import globs_in_sandbox
from gateway.policy.secret_files import SECRET_PIECES

_EVERYTHING = "(?s)^.*$"


@dataclass(frozen=True, slots=True)
class CompiledPaths:
    read_denied: PathSet
    read_asked: PathSet
    edit_denied: PathSet
    edit_asked: PathSet
    secrets: tuple[PathPattern, ...]
    # The regexes of `compile_guards`, by name.
    guards: tuple[tuple[str, str], ...]
    # The operator's own files and the gateway's state, as the sandbox would see them.
    trusted: tuple[str, ...]
    # Regexes for the files that hooks may need, which a workspace's own Rego cannot hide.
    hooks_files: tuple[str, ...]
    # Whether a disk of the session's does, so that a restriction binds every spelling of a name.
    ignores_case: bool = False

    def guard(self, name: str) -> Callable[[str], bool]:
        return partial(_guarded, dict(self.guards)[name])

    def hidden(self, files: Sequence[str], folders: Sequence[str]) -> dict[str, Hiding]:
        """No folder is listed for an ask rule, so that each file in it is judged for itself."""
        found: dict[str, Hiding] = {
            path: "secret"
            for path in containing(files, SECRET_PIECES if self.secrets else ())
            if any(pattern.matches(path) for pattern in self.secrets)
        }
        add_asked(found, self.read_asked.covering(files))
        denied = self.read_denied.covering(files) | self.read_denied.covering(folders, folders=True)
        if "hidden" in dict(self.guards):
            denied.update(filter(self.guard("hidden"), (*files, *folders)))
        return found | dict.fromkeys(denied, "deny")


def _guarded(regex: str, path: str) -> bool:
    """A regex can ignore case, but not ligatures or invisible characters."""
    return fits(regex, path) or (not path.isascii() and fits(regex, folded(path)))


def add_asked(found: dict[str, Hiding], paths: Collection[str]) -> None:
    """A secret under an ask rule is denied: neither an approval nor git may let it in alone."""
    for path in paths:
        found[path] = "ask" if found.get(path, "ask") == "ask" else "deny"


def path_set(
    rules: Sequence[Rule],
    subject: Subject,
    host_folder: Path | None,
    spared: Mapping[str, tuple[str, ...]] | None = None,
) -> PathSet:
    """`spared` has, by source, the regexes for the paths that its rules leave alone."""
    return PathSet(tuple(_patterns(rules, subject, host_folder, spared or {})))


def _patterns(
    rules: Sequence[Rule],
    subject: Subject,
    host_folder: Path | None,
    spared: Mapping[str, tuple[str, ...]],
) -> Iterator[PathPattern]:
    for rule in rules:
        if rule.subject == subject:
            for glob in globs_in_sandbox(rule, host_folder):
                pattern = glob.restricting(rule.text, rule.exceptions(glob))
                yield pattern._replace(spared=spared.get(rule.source, ()))
        # A bare `Read` has no such entry. It is about a tool, and would leave the sandbox empty.
        elif subject == "edit" and rule.names_whole("Edit"):
            yield PathPattern(rule.text, _EVERYTHING)
