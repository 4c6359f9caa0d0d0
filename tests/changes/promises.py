"""What the simulation notes for itself, and what it then requires of each change set."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from tests.changes import invariants
from tests.changes.edits import is_within, read_tree, text_of
from tests.changes.invariants import SECRET_TEXT, as_copied
from tests.changes.rig import Box, relative


@dataclass
class Agent:
    """What the test knows of one session, with no help from the product."""

    box: Box
    # For each path: the versions that the sandbox has replaced, and those that it has made.
    replaced: dict = field(default_factory=dict)
    made: dict = field(default_factory=dict)
    # The latest version of each path that it changed, until that has landed or been refused.
    owed: dict = field(default_factory=dict)
    original: dict = field(default_factory=dict)
    # Those of them that it changed through a hard link, which may raise no event.
    indirect: set = field(default_factory=set)
    # Paths whose version stayed in the sandbox, for a reason that may since have passed.
    stayed: set = field(default_factory=set)
    # Paths that changed in the base since the last rest, and those of them that a crash followed.
    news: set = field(default_factory=set)
    unsure: set = field(default_factory=set)
    # The ctime of each file of the copy whose change was refused.
    refused: dict = field(default_factory=dict)
    # While a call runs: when it began, and what the user has saved since.
    call: ExitStack | None = None
    since: int | None = None
    saved_meanwhile: set = field(default_factory=set)
    # Whether anything has happened that could make its next change set conflict.
    disturbed: bool = True
    # Whether it has edited anything that has not been taken.
    untaken: bool = False


class Promises:
    def __init__(self, rig):
        self.rig = rig
        # As last read.
        self.base = {}
        self._secrets, self._written_secrets = set(), set()

    def _note_secrets(self):
        # Once a text has had no hidden name, it is no longer a secret.
        hidden = invariants.secrets_in(self.base)
        self._secrets = hidden & self._secrets | hidden - self._written_secrets
        self._written_secrets |= hidden

    def _hidden(self):
        return invariants.hiding(self.rig.base, self.base, self.rig.rules.hides)

    def _note_what_may_stay(self, agent):
        if not agent.made:
            return
        copy, hides = read_tree(agent.box.tree), self._hidden()
        agent.stayed |= {p for p in agent.made if invariants.may_stay(p, copy, self.base, hides)}

    def _note_outside_changes(self, changed, agents):
        for agent in agents:
            agent.disturbed = True
            agent.news.update(changed)
            self._note_what_may_stay(agent)
            for path, (_, new) in changed.items():
                if agent.owed.get(path, "nothing") == as_copied(new):
                    del agent.owed[path]
            if agent.call:
                agent.saved_meanwhile |= {
                    (path, new[2])
                    for path, (old, new) in changed.items()
                    if new and new[0] == "file" and (not old or old[2] != new[2])
                }

    def _require_no_secret(self, message):
        leaked = self._secrets.intersection(SECRET_TEXT.findall(message))
        assert not leaked, f"a secret left the base: {leaked}"

    def _require_own_work(self, agent, changes):
        again = agent.refused.items() & ctimes(agent.box.tree, changes).items()
        assert not again, f"refused changes were taken again: {again}"
        for change in changes.files:
            path = relative(change.path)
            old, new = self._entry(change.before), self._entry(change.after)
            if old and old[0] != "folder":
                self._require_no_secret(old[2].encode())
                seen = as_copied(old) in agent.replaced.get(path, ())
                assert seen, f"{path!r} would lose {old}, which the sandbox never replaced"
                stale = (path, old[2]) in agent.saved_meanwhile
                assert not stale, f"{path!r} would lose {old}, which was saved during the call"
            if new and new[0] != "folder":
                made = new in agent.made.get(path, ()) or path in agent.stayed
                assert made, f"{path!r} would get {new}, which is not the sandbox's new work"
            hidden = self.rig.rules.hides(path)
            assert not hidden, f"{path!r} is hidden, but would change"

    def _require_whole(self, agent, changes):
        listed = {relative(change.path): self._entry(change.after) for change in changes.files}
        copy, hides = read_tree(agent.box.tree), self._hidden()
        kept = {path: entry for path, entry in self.base.items() if listed.get(path, entry)}
        for path, entry in agent.owed.items():
            taken = entry == as_copied(listed.get(path, self.base.get(path)))
            # A file that entered just before a crash, and was then removed, enters again.
            if not (taken or path in agent.indirect or (not entry and path in agent.unsure)):
                with_it = {**copy, path: entry} if entry else copy
                is_folder = "folder" in (entry or ()) or "folder" in self.base.get(path, ())
                stays = path in agent.stayed or invariants.may_stay(path, with_it, kept, hides)
                assert stays or (is_folder and agent.disturbed), f"{path!r} lost {entry}, unsaid"

    def _require_as_listed(self, changes, actual):
        listed = {
            relative(change.path): (self._entry(change.before), self._entry(change.after))
            for change in changes.files
        }
        for path, (old, new) in actual.items():
            if path not in listed:
                needed = any(is_within(each, path) for each in listed)
                assert needed and not old, f"{path!r} changed unlisted: {old} to {new}"
            elif old and old[0] != "folder":
                assert as_copied(old) == as_copied(listed[path][0]), f"{path!r} lost {old}"
        for path, (_, new) in listed.items():
            found = self.base.get(path)
            if not (found and found[0] == "folder" and (not new or new[0] == "folder")):
                assert as_copied(found) == as_copied(new), f"{path!r} did not become {new}"

    def _entry(self, version):
        if version is None:
            return None
        content = self.rig.contents.read(version.digest) if version.digest else b""
        return version.kind, version.mode, text_of(content)


def ctimes(top, changes):
    files = [relative(c.path) for c in changes.files if c.after and c.after.kind == "file"]
    return {path: (top / path).lstat().st_ctime_ns for path in files if (top / path).exists()}


def paths_of(changes):
    return {relative(change.path) for change in changes.files}
