"""Plays a story on the rig, and checks each promise as it goes. A story is a list of steps.

A step is a method of `Simulation` and its arguments. Any step is valid at any time, so that a
failing story can be shrunk by leaving steps out.
"""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from gateway.core.changes import ChangedMeanwhile, ChangeSet
from gateway.core.errors import Unavailable
from gateway.core.values import new_id
from tests.changes import invariants
from tests.changes.edits import differences, is_within, perform, read_tree, text_of
from tests.changes.invariants import SECRET_TEXT, as_copied, without_set_id
from tests.changes.rig import Box, NameRules, Rig, relative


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


class Simulation:
    def __init__(self, folder):
        self.rig = Rig(folder, self._moment, self._require_no_secret)
        self.agents = [Agent(Box(self.rig)), Agent(Box(self.rig))]
        self.base = {}
        self.landed = []
        self._secrets, self._written_secrets = set(), set()
        self._waiting, self._applying, self._soon = [], None, []
        self._interruptions = 0

    async def play(self, step):
        action, *arguments = step
        with suppress(Unavailable) if self._soon else ExitStack():
            if work := getattr(self, action)(*arguments):
                await work
        await self.rig.idle()
        await self._recover()
        assert read_tree(self.rig.base) == self.base, "the base changed with no change set"

    async def aclose(self):
        for agent in self.agents:
            if agent.call:
                agent.call.close()
        await self.rig.aclose()

    def perform(self, top, edit):
        perform(top, edit)

    # Steps that can also happen in the middle of another.

    def user(self, edit):
        self.perform(self.rig.base, edit)
        before, self.base = self.base, read_tree(self.rig.base)
        self._note_outside_changes(differences(before, self.base), self.agents)
        # Once a text has had no hidden name, it is no longer a secret.
        hidden = invariants.secrets_in(self.base)
        self._secrets = hidden & self._secrets | hidden - self._written_secrets
        self._written_secrets |= hidden

    def sandbox(self, who, edit):
        agent = self.agents[who]
        if agent.box.is_dead:
            return
        before = read_tree(agent.box.tree)
        self.perform(agent.box.tree, edit)
        agent.made.setdefault(edit[1], set())
        agent.box.unlisted |= agent.box.server.changed
        for path, (old, new) in differences(before, read_tree(agent.box.tree)).items():
            agent.replaced.setdefault(path, set()).add(as_copied(old))
            agent.made.setdefault(path, set()).add(as_copied(new))
            if path not in agent.owed:
                agent.original[path] = as_copied(old)
            agent.owed[path] = as_copied(new)
            if agent.owed[path] == agent.original[path]:
                del agent.owed[path]
            if path != edit[1] and old and new and old[0] == new[0] == "file":
                agent.indirect.add(path)

    def kill_gateway(self):
        self.rig.kill()

    def kill_sandbox(self, who):
        self.agents[who].box.is_dead = True

    # The other steps.

    def soon(self, moments, step):
        self._soon.append([moments, step])

    def deny_reading(self, name):
        self.rig.rules = NameRules(name)
        for agent in self.agents:
            agent.disturbed = True
            self._note_what_may_stay(agent)

    async def begin(self, who):
        agent, interruptions = self.agents[who], self._interruptions
        if agent.call:  # Another call runs beside it, and ends first.
            with agent.box.copy.running(writes=True) as since:
                await self._take(agent, "allow", agent.since and since)
        else:
            await agent.box.copy.update()
            agent.disturbed = bool(agent.disturbed and agent.made)
            agent.disturbed |= interruptions != self._interruptions
            agent.call = ExitStack()
            agent.since = agent.call.enter_context(agent.box.copy.running(writes=True))

    async def tick(self, who, everything):
        """What the gateway does twice a second while a call or a job runs."""
        await self.agents[who].box.copy.update()
        await self.agents[who].box.copy.recheck(1_000_000 if everything else 0)

    async def end(self, who, verdict):
        """With no call running, it takes a job's changes."""
        agent = self.agents[who]
        await self._take(agent, verdict, agent.since)
        if agent.call:
            agent.call.close()
        agent.call, agent.since, agent.saved_meanwhile = None, None, set()

    def approve(self):
        if self._waiting:
            self._apply(self._waiting.pop(0))

    def undo(self, back, exact=True):
        if back < len(self.landed):
            changes, before, after = self.landed[-1 - back]
            untouched, undo = exact and self.base == after, changes.inverse(new_id("chg"))
            # The user may have made one of its changes just before it landed.
            untouched &= all(before.get(p) != after.get(p) for p in _paths_of(changes))
            applied = not self.rig.writer.changed_since(undo, self.rig.bases) and self._apply(undo)
            if untouched:
                assert applied, "an undo failed although nothing had changed since"
                apart = differences(without_set_id(before), without_set_id(self.base))
                assert not apart, f"the undo did not restore the base: {apart}"

    async def inherit(self, who):
        """The session ends, and a new one gets its copy."""
        box = self.agents[who].box
        await box.copy.recheck(1_000_000)
        await self.end(who, "allow")
        await box.copy.seal()
        await box.replace()
        box.session.id = new_id("ses")
        self.agents[who] = agent = Agent(box)
        self._soon.clear()
        await box.copy.update()
        own = {path for path, entry in read_tree(box.tree).items() if entry[0] != "folder"}
        own = {p for p in own - set(self.base) if not invariants.in_scratch(p, read_tree(box.tree))}
        assert not own or agent.made, f"the last session's files were inherited: {own}"

    async def rest(self):
        """Everybody stops, so that all that is under way can finish."""
        self._soon.clear()
        for who, agent in enumerate(self.agents):
            await agent.box.copy.recheck(1_000_000)
            agent.indirect.clear()
            await self.end(who, "allow")
            await self.rig.idle()
        for agent in self.agents:
            await agent.box.copy.recheck(1_000_000)
            copy = read_tree(agent.box.tree)
            invariants.require_converged(self.base, copy, self._hidden(), agent.stayed)
            invariants.require_tidy({**self.base, **copy})
            lingering = [
                path
                for path, entry in copy.items()
                if self.rig.rules.hides(path)
                and entry[0] == "file"
                and path not in agent.replaced
                and not invariants.in_scratch(path, copy)
            ]
            assert not lingering, f"hidden files are in the copy: {lingering}"
            agent.made, agent.news, agent.unsure = {}, set(), set()

    # Landing, as `gateway.calls.changes.landing` does it.

    async def _take(self, agent, verdict, since):
        interruptions, owed = self._interruptions, dict(agent.owed)
        self._note_what_may_stay(agent)
        await agent.box.copy.update()
        async with agent.box.copy.take(since=since) as taken:
            changes = taken.snapshot.changes if taken else ChangeSet("")
            refusal = taken and taken.snapshot.refusal
            if interruptions == self._interruptions:
                assert not refusal or agent.disturbed, f"refused for nothing: {refusal}"
                if not (refusal or (taken and taken.snapshot.over_hidden)):
                    self._require_whole(agent, changes)
            if taken:
                self._note_what_may_stay(agent)
                self._require_life()
                if refusal or taken.snapshot.over_hidden:
                    verdict = "deny"
                if verdict != "deny":
                    self._require_own_work(agent, changes)
                if verdict == "wait":
                    return
                if verdict != "allow" and interruptions == self._interruptions:
                    agent.refused = _ctimes(agent.box.tree, changes)
                self._land(agent, taken, verdict)
        for path in _paths_of(changes) if interruptions == self._interruptions else ():
            agent.made.pop(path, None)
        for path in owed.keys() - agent.indirect:
            agent.owed.pop(path, None)

    def _land(self, agent, taken, verdict):
        changes = taken.snapshot.changes
        for change in changes.files:
            agent.owed.pop(relative(change.path), None)
        agent.disturbed |= verdict != "allow" and bool(agent.made)
        if verdict == "ask":
            self._waiting.append(changes)
        self._applying = (changes, agent) if verdict == "allow" else None
        taken.recorded()
        self._require_life()
        if verdict == "allow":
            self._applying = None
            if self._apply(changes, agent):
                self._require_life()
                taken.landed()
            else:
                assert agent.disturbed, "a change set failed although nothing else had changed"

    def _apply(self, changes, author=None):
        before, applied = self.base, True
        try:
            self.rig.writer.apply(changes, self.rig.bases)
        except ChangedMeanwhile:
            applied = False
        self.base = read_tree(self.rig.base)
        actual = differences(before, self.base)
        self._require_as_listed(changes if applied else ChangeSet(""), actual)
        self._note_outside_changes(actual, [each for each in self.agents if each is not author])
        if applied and changes:
            self.landed.append((changes, before, self.base))
        return applied

    async def _recover(self):
        while self.rig.is_dead or any(agent.box.is_dead for agent in self.agents):
            for agent in self.agents:
                agent.unsure |= agent.news
            self._moment()
            if self.rig.is_dead:
                for agent in self.agents:
                    if agent.call:
                        agent.call.close()
                await self.rig.restart()
                for agent in self.agents:
                    if agent.call:
                        agent.since = 0
                        agent.call.enter_context(agent.box.copy.running(writes=True))
                if applying := self._applying:
                    self._applying = None
                    self._apply(*applying)
            for agent in self.agents:
                if agent.box.is_dead:
                    await agent.box.replace()

    def _moment(self):
        for each in list(self._soon):
            each[0] -= 1
            if each[0] < 0:
                self._soon.remove(each)
                self._interruptions += 1
                getattr(self, each[1][0])(*each[1][1:])
                for agent in self.agents:
                    agent.disturbed = True

    def _require_life(self):
        self._moment()
        if self.rig.is_dead:
            raise Unavailable("The gateway is dead.")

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

    # The promises.

    def _require_no_secret(self, message):
        leaked = self._secrets.intersection(SECRET_TEXT.findall(message))
        assert not leaked, f"a secret left the base: {leaked}"

    def _require_own_work(self, agent, changes):
        again = agent.refused.items() & _ctimes(agent.box.tree, changes).items()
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


def _ctimes(top, changes):
    files = [relative(c.path) for c in changes.files if c.after and c.after.kind == "file"]
    return {path: (top / path).lstat().st_ctime_ns for path in files if (top / path).exists()}


def _paths_of(changes):
    return {relative(change.path) for change in changes.files}
