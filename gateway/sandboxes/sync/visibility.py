"""Which of the bases' paths may enter a session's copy. It blocks."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from os import stat, stat_result

from gateway.core.changes import FileChange
from gateway.core.copies import Hiding
from gateway.core.requirements import ANY_APPROVER, Requirement
from gateway.sandboxes.sync.base_view import BaseView
from gateway.sandboxes.sync.labelling import Labelling, joined
from gateway.sandboxes.sync.links import Links
from gateway.sandboxes.sync.memory import Memory, Table
from gateway.sandboxes.sync.rules import Rules
from gateway.sandboxes.trees.scratch_names import in_git_folder
from gateway.sandboxes.trees.stamps import inode_of, is_file, is_folder, not_files, status_of

_SEVERITY: Mapping[Hiding, int] = {"secret": 0, "ask": 1, "deny": 2}


class Visibility:
    def __init__(self, view: BaseView, memory: Memory) -> None:
        self.links = Links(view)
        self.labelling = Labelling(self.links)
        # Secret-named files that git tracks.
        self.fixtures: frozenset[str] = frozenset()
        # Paths that the gateway, or the sandbox's user, could not read when it last tried.
        self.unreadable: set[str] = set()
        # Real paths that gained or lost a link. Each `judge` covers them until this is cleared.
        self.relinked: set[str] = set()
        # While a trial runs, an ask rule hides even what was admitted, or made in the sandbox.
        self.in_trial = False
        self._view = view
        self._admitted: Table[bool] = memory.table("admitted")
        # What each approval that admitted a path met, as JSON, if more than any one approver.
        self._met: Table[tuple[str, ...]] = memory.table("met")
        self._required: dict[str, Requirement] = {}
        # The size and time of each file that the sandbox itself made under an ask rule or a label.
        self._own: Table[tuple[int, int]] = memory.table("own")
        self._verdicts: dict[str, Hiding] = {}
        # Files that are hard links to hidden ones.
        self._linked: set[str] = set()
        # Those of them that more than a label keeps out.
        self._barred: set[str] = set()

    def hides(self, path: str) -> bool:
        return self._by_rule(path) or path in self._linked or path in self.unreadable

    def was_judged(self, path: str, listed: bytes, opened: stat_result) -> bool:
        """Whether the file that was just opened is the one that was found to be visible."""
        then = status_of(listed)
        if opened.st_ino != then.inode or self._view.has_news_of(path):
            return False
        # A fixture, or the sandbox's own file, is visible only for what it held then.
        by_content = path in self._verdicts and not self.is_admitted(path)
        by_content |= path in self.labelling.files
        return not by_content or (opened.st_size, opened.st_mtime_ns) == (then.size, then.mtime_ns)

    def hidden(self) -> set[str]:
        return {*self._ruled(), *self._linked, *self.unreadable}

    def awaits_label(self, path: str) -> bool:
        return path in self.labelling.files and not self.is_own(path, self._view.stamp(path))

    def would_enter(self, path: str) -> bool:
        """Whether a hidden file needs only an approval or a label."""
        if self.asks(path):
            return True
        hidden = self._by_verdict(path) or path in self.unreadable or path in self._barred
        return path in self.labelling.files and not hidden

    def secrets(self) -> list[str]:
        return [path for path, verdict in self._verdicts.items() if verdict == "secret"]

    def asks(self, path: str) -> bool:
        return self._verdicts.get(path) == "ask"

    def shows_asked(self) -> bool:
        return any(self.asks(path) and not self._by_rule(path) for path in self._verdicts)

    def admit(self, path: str, met: Requirement) -> None:
        self._admitted.put(path, True)
        if met:
            self._met.put(path, tuple(sorted({*self._met.get(path, ()), met.model_dump_json()})))

    def is_admitted(self, path: str) -> bool:
        needed = self._required.get(path, ANY_APPROVER)
        while self._admitted and path:
            if path in self._admitted:
                met = map(Requirement.model_validate_json, self._met.get(path, ()))
                if needed is ANY_APPROVER or any(each.covers(needed) for each in met):
                    return True
            path = path.rpartition("/")[0]
        return False

    def note_landed(self, changes: Iterable[FileChange], asked: Collection[str]) -> None:
        """The sandbox keeps what it wrote under an ask or a label, until another writes there."""
        for change in changes:
            if change.after and (change.path in asked or change.path in self._own):
                self._own.put(change.path, (change.after.size, change.after.mtime_ns))
            else:
                self._own.drop(change.path)

    def judge(self, rules: Rules, stamps: dict[str, bytes]) -> dict[str, bytes]:
        """Judges changed paths afresh. Returns them, and those that a changed link reaches."""
        view = self._view
        self.relinked |= self.links.update(stamps)
        for real in self.relinked:
            stamps[real] = view.stamp(real)
            stamps.update(each for each in view.below(real) if not in_git_folder(each[0]))
        present = dict.fromkeys(stamps, False)
        for path in not_files(stamps):
            present[path] = is_folder(stamps[path])
            if not stamps[path]:
                del present[path]
        verdicts = self.verdicts(rules, present)
        required = self._requirements(rules, [p for p in verdicts if verdicts[p] == "ask"])
        self.labelling.rules = rules
        self.labelling.judge(stamps, [path for path in present if not present[path]])
        for path in self._verdicts.keys() & stamps.keys():
            del self._verdicts[path]
            self._required.pop(path, None)
        self._verdicts |= verdicts
        self._required |= required
        self.unreadable -= stamps.keys() & self.unreadable
        return stamps

    def verdicts(self, rules: Rules, paths: Mapping[str, bool]) -> dict[str, Hiding]:
        """What the rules say of each path, under any of its names. True marks a folder."""
        if not paths:
            return {}
        aliases = self.links.aliases_of(paths)
        named = {**{each: paths[path] for path in aliases for each in aliases[path]}, **paths}
        files = [path for path, folder in named.items() if not folder]
        said = rules.hidden(files, [path for path, folder in named.items() if folder])
        verdicts = {path: verdict for path, verdict in said.items() if path in paths}
        for path, others in aliases.items():
            found = [said[each] for each in others if each in said]
            if found and rules.hooks_need(path):  # Or a secret-named link could switch one off.
                found = [verdict for verdict in found if verdict != "secret"]
            if found:
                verdicts[path] = max(
                    [*found, verdicts.get(path, "secret")], key=_SEVERITY.__getitem__
                )
        return verdicts

    def hiding_links(self, rules: Rules) -> set[str]:
        """The links through which a rule reaches a hidden path. Without one, it would enter."""
        names = {
            alias: is_folder(self._view.stamp(path))
            for path in self._ruled()
            for alias in self.links.aliases(path)
        }
        files = [name for name, folder in names.items() if not folder]
        said = rules.hidden(files, [name for name in names if names[name]]) if names else {}
        ruled = {*said, *(rules.labels(files) if rules.labels and files else ())}
        return self.links.targets.keys() & {s for name in ruled for s in self.links.steps(name)}

    def hidden_inodes(self) -> set[int]:
        paths = (*self._ruled(), *self._view.excluded)
        stamps = map(self._view.stamp, paths)
        return {status_of(stamp).inode for stamp in stamps if is_file(stamp)}

    def find_hard_links(self, changed: Mapping[str, bytes]) -> set[str]:
        """Hides the changed files that are hard links to hidden ones. Returns what that altered."""
        view, before = self._view, self._linked
        self.labelling.with_links({})
        inodes = self.hidden_inodes()
        suspects = (path for path, stamp in changed.items() if inode_of(stamp) in inodes)
        self._linked = set()
        with view.descents() as descent_to:
            for path in {*suspects, *before} if inodes else ():
                stamp = view.stamp(path)
                if is_file(stamp) and status_of(stamp).inode in inodes and not self._by_rule(path):
                    # With one name only, it is on another file system and the number is chance.
                    with suppress(OSError):
                        folder, name = descent_to(path).parent(path)
                        if stat(name, dir_fd=folder, follow_symlinks=False).st_nlink == 1:
                            continue
                    self._linked.add(path)
        self._label_links()
        return before ^ self._linked

    def _requirements(self, rules: Rules, asked: Sequence[str]) -> dict[str, Requirement]:
        """Who must approve reading each path, under any of its names."""
        if not asked:
            return {}
        aliases = self.links.aliases_of(dict.fromkeys(asked, False))
        said = rules.required([*asked, *(each for path in aliases for each in aliases[path])])
        found = {path: said[path] for path in asked if path in said}
        for path, others in aliases.items():
            if needed := [said[each] for each in (path, *others) if each in said]:
                found[path] = Requirement.of_all(needed)
        return found

    def is_own(self, path: str, stamp: bytes) -> bool:
        """Whether the file with this stamp is the last that the sandbox landed there."""
        if path not in self._own or not stamp:
            return False
        status = status_of(stamp)
        return self._own[path] == (status.size, status.mtime_ns)

    def _label_links(self) -> None:
        view, labelled = self._view, self.labelling.files
        names: dict[int, list[str]] = {}
        for path in (*self._ruled(), *view.excluded) if self._linked and labelled else ():
            names.setdefault(inode_of(view.stamp(path)), []).append(path)
        others = {path: names.get(inode_of(view.stamp(path)), []) for path in self._linked}
        self._barred = {
            path
            for path, each in others.items()
            if any(self._by_verdict(other) or other in view.excluded for other in each)
        }
        self.labelling.with_links(
            {path: joined(labelled.get(n, ()) for n in each) for path, each in others.items()}
        )

    def _ruled(self) -> Iterable[str]:
        return filter(self._by_rule, (*self._verdicts, *self.labelling.files))

    def _by_rule(self, path: str) -> bool:
        return self._by_verdict(path) or self.awaits_label(path)

    def _by_verdict(self, path: str) -> bool:
        verdict = self._verdicts.get(path)
        if verdict == "secret":
            return path not in self.fixtures
        if verdict == "ask":
            return self.in_trial or not (
                self.is_admitted(path) or self.is_own(path, self._view.stamp(path))
            )
        return verdict == "deny"
