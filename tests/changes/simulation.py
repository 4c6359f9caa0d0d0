"""Plays a story on the rig, and checks each promise as it goes. A story is a list of steps.

A step is a method of `Simulation` and its arguments. Any step is valid at any time, so that a
failing story can be shrunk by leaving steps out.
"""

from contextlib import ExitStack, suppress

from gateway.core.changes import ChangedMeanwhile, ChangeSet
from gateway.core.errors import Unavailable
from gateway.core.values import new_id
from tests.changes import invariants
from tests.changes.edits import differences, perform, read_tree
from tests.changes.invariants import as_copied, without_set_id
from tests.changes.promises import Agent, Promises, ctimes, paths_of
from tests.changes.rig import Box, NameRules, Rig, relative


class Simulation(Promises):
    def __init__(self, folder):
        super().__init__(Rig(folder, self._moment, self._require_no_secret))
        self.agents = [Agent(Box(self.rig)), Agent(Box(self.rig))]
        self.landed = []
        self._waiting, self._applying, self._soon = [], None, []
        self._interruptions = self._interruptions_before_take = 0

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
        self._note_secrets()

    def sandbox(self, who, edit):
        agent = self.agents[who]
        if agent.box.is_dead:
            return
        before = read_tree(agent.box.tree)
        self.perform(agent.box.tree, edit)
        agent.untaken = True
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
            agent.disturbed &= agent.untaken
            agent.disturbed |= interruptions != self._interruptions
            agent.call = ExitStack()
            agent.since = agent.call.enter_context(agent.box.copy.running(writes=True))

    async def tick(self, who, everything):
        """What the gateway does twice a second while a call or a job runs."""
        await self.agents[who].box.copy.update()
        await self.agents[who].box.recheck(1_000_000 if everything else 0)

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
            untouched &= all(before.get(p) != after.get(p) for p in paths_of(changes))
            applied = not self.rig.writer.changed_since(undo, self.rig.bases) and self._apply(undo)
            if untouched:
                assert applied, "an undo failed although nothing had changed since"
                apart = differences(without_set_id(before), without_set_id(self.base))
                assert not apart, f"the undo did not restore the base: {apart}"

    async def inherit(self, who):
        """The session ends, and a new one gets its copy."""
        box = self.agents[who].box
        self._soon = [each for each in self._soon if each[1][0] != "sandbox"]  # Jobs have ended.
        await box.recheck(1_000_000)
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
            await agent.box.recheck(1_000_000)
            agent.indirect.clear()
            await self.end(who, "allow")
            await self.rig.idle()
        for agent in self.agents:
            await agent.box.recheck(1_000_000)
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
        self._interruptions_before_take = interruptions
        self._note_what_may_stay(agent)
        await agent.box.copy.update()
        async with agent.box.copy.take(since=since) as taken:
            changes = taken.snapshot.changes if taken else ChangeSet("")
            refusal = taken and taken.snapshot.refusal
            if interruptions == self._interruptions:
                blames_the_user = "meanwhile" in (refusal or "") and not taken.snapshot.over_hidden
                assert agent.disturbed or not blames_the_user, f"refused for nothing: {refusal}"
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
                    agent.refused = ctimes(agent.box.tree, changes)
                self._land(agent, taken, verdict)
        for path in paths_of(changes) if interruptions == self._interruptions else ():
            agent.made.pop(path, None)
        agent.untaken = bool(agent.indirect) or interruptions != self._interruptions
        for path in owed.keys() - agent.indirect:
            agent.owed.pop(path, None)

    def _land(self, agent, taken, verdict):
        changes = taken.snapshot.changes
        for change in changes.files:
            agent.owed.pop(relative(change.path), None)
        agent.disturbed |= verdict != "allow"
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
                        agent.call.enter_context(agent.box.copy.running(writes=True, resumed=True))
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
