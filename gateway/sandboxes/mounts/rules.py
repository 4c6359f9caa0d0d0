"""Which paths a mount rule matches, and which folders could hold one. No I/O."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gateway.core.automaton import fits
from gateway.core.boundary import DEPENDENCY_FOLDERS, PROTECTED_PATHS
from gateway.core.path_pattern import PathPattern, PatternIndex, composed, folded

# `MountRule.reaches_into` is true of every other folder on the way to a root, or below one.
_MAY_BE_SKIPPED = DEPENDENCY_FOLDERS | {".git", "objects"}
_MOST_TRIED = 20


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def ancestors(path: str, root: str) -> Iterator[str]:
    """The folders above `path`, nearest first, ending with `root`."""
    while len(path) > len(root):
        path = path.rpartition("/")[0]
        yield path


@dataclass(frozen=True, slots=True)
class MountRule:
    """A pattern whose paths are hidden, or else made read-only."""

    pattern: PathPattern
    hides: bool
    # It comes from the built-in list of secret files, which skips files that git tracks.
    built_in: bool = False
    # Regexes for the symlink targets that this rule does not mask.
    unlinked: tuple[str, ...] = ()

    def follows_link_to(self, target: str) -> bool:
        """Whether the target of a matching symlink is masked too.

        The built-in list exempts some targets. Anyone can make a symlink with a secret's name, and
        masking its target could disable a hook.
        """
        spared = (*self.pattern.spared, *self.unlinked) if self.built_in else ()
        return not any(fits(each, target) for each in spared)

    @property
    def is_literal(self) -> bool:
        """Whether it names one file, or one folder with everything in it."""
        return self.masks(self.pattern.root, is_dir=True)

    def masks(self, path: str, *, is_dir: bool) -> bool:
        pattern = self.pattern
        if is_dir:
            # Something inside may be exempt, so the files are masked one by one.
            if pattern.spared:
                return False
        elif pattern.wildcard and path.endswith(".example") and ".example" not in pattern.rule:
            return False
        return pattern.matches(path)

    def reaches_into(self, folder: str) -> bool:
        pattern = self.pattern
        root, spelt = pattern.spelt(pattern.root), pattern.spelt(folder)
        if within(root, spelt):
            return True
        if not within(spelt, root):
            return False
        name = folder.rpartition("/")[2]
        if name == "objects" and "/.git/" in folder:
            return False
        # Git makes and removes files such as index.lock, which `**/*.lock` does not mean.
        skipped = pattern.wildcard and (name in DEPENDENCY_FOLDERS or name == ".git")
        return not skipped or f"{name}/" in pattern.rule


def literal(rule: str, path: str, *, hides: bool) -> MountRule:
    pattern = PathPattern(rule, f"(?s)^{re.escape(path)}(/.*)?$", root=path, pieces=(path,))
    return MountRule(pattern, hides)


def protected_below(target: str) -> MountRule:
    """For a folder that is mounted inside the workspace, whose changes nobody judges."""
    names = "|".join(map(re.escape, PROTECTED_PATHS))
    rule = f"the protected paths {', '.join(PROTECTED_PATHS)}"
    pattern = PathPattern(
        rule, f"(?s)^.*/(?:{names})(/.*)?$", root=target, wildcard=True, folds=True
    )
    return MountRule(pattern, hides=False)


@dataclass(frozen=True, slots=True)
class InForce:
    """Which rules still apply in a folder, given the folders above it."""

    # The positions of the rules that skip one of those folders.
    stopped: frozenset[int] = frozenset()
    # One of those folders is read-only as a whole.
    only_hiding: bool = False


class RuleIndex:
    """Finds the rules that concern a path without trying each."""

    def __init__(self, mount_rules: Sequence[MountRule]) -> None:
        self._rules = mount_rules
        self._index = PatternIndex([rule.pattern for rule in mount_rules])
        self._spelt = folded if self._index.folds else composed
        # The rules' positions by their root, and by each folder above that.
        self._rooted: dict[str, list[int]] = {}
        self._ahead: dict[str, list[int]] = {}
        for position, rule in enumerate(mount_rules):
            root = self._spelt(rule.pattern.root).rstrip("/")
            self._rooted.setdefault(root, []).append(position)
            for folder in ancestors(root, ""):
                self._ahead.setdefault(folder, []).append(position)

    def may_matter(self, path: str) -> bool:
        """A fast test that rules out the many paths which no mount rule can match."""
        if (name := self._spelt(path)) in self._rooted or name in self._ahead:
            return True
        found = self._index.candidates(path)
        # The event loop asks too, so a long search is left to the scan.
        return len(found) > _MOST_TRIED or any(
            fits(self._rules[at].pattern.regex, form)
            for at in found
            for form in {path, composed(path), name}
        )

    def enter(self, folder: str, in_force: InForce) -> tuple[list[MountRule], InForce | None]:
        """The rules that match the whole folder, and what must be checked inside it."""
        near = self._applying(sorted(self._index.sifted(folder)), in_force)
        matching = [rule for rule in near if rule.masks(folder, is_dir=True)]
        if any(rule.hides for rule in matching):
            return matching, None
        stopped = in_force.stopped
        if folder.rpartition("/")[2] in _MAY_BE_SKIPPED:
            around = self._around(folder)
            stopped = stopped.union(at for at in around if not self._rules[at].reaches_into(folder))
        inside = InForce(stopped, in_force.only_hiding or bool(matching))
        return matching, inside if any(self.inside(folder, inside)) else None

    def inside(self, folder: str, in_force: InForce) -> Iterator[MountRule]:
        return self._applying(self._around(folder), in_force)

    def concerning(self, path: str, in_force: InForce, *, is_link: bool) -> tuple[MountRule, ...]:
        """The rules that match a file. For a symlink, also those that name something beyond it."""
        name, near = self._spelt(path), set(self._index.sifted(path))
        if is_link:
            near.update(self._rooted.get(name, ()), self._ahead.get(name, ()))
        return tuple(
            rule
            for rule in self._applying(sorted(near), in_force)
            if rule.masks(path, is_dir=False)
            or (
                is_link
                and (
                    rule.masks(path, is_dir=True)
                    or within(rule.pattern.spelt(rule.pattern.root), rule.pattern.spelt(path))
                )
            )
        )

    def _around(self, folder: str) -> Iterator[int]:
        """The rules whose root is the folder, or is above or below it."""
        name = self._spelt(folder)
        yield from self._ahead.get(name, ())
        for root in (name, *ancestors(name, "")):
            yield from self._rooted.get(root, ())

    def _applying(self, positions: Iterable[int], in_force: InForce) -> Iterator[MountRule]:
        rules = (self._rules[at] for at in positions if at not in in_force.stopped)
        return (rule for rule in rules if rule.hides or not in_force.only_hiding)


def overlaps(pattern: PathPattern, folder: str) -> bool:
    root, folder = pattern.spelt(pattern.root), pattern.spelt(folder)
    return within(root, folder) or within(folder, root)
