"""The simulation, in a repository. Refs and the index's entries are traced as files are."""

from collections import defaultdict

from tests.changes import repositories
from tests.changes.edits import differences
from tests.changes.repositories import read_repository, shell
from tests.changes.simulation import Simulation


class GitSimulation(Simulation):
    """An edit may also be `("git", "", command)`."""

    def __init__(self, folder):
        super().__init__(folder)
        shell(self.rig.base, repositories.CREATE).check_returncode()
        # For each box: the values that it replaced or made, and its work since it was last taken.
        self._handled = defaultdict(set)
        self._untaken = defaultdict(dict)
        self._around = {}

    def perform(self, top, edit):
        if edit[0] != "git":
            super().perform(top, edit)
        elif top == self.rig.base:
            shell(top, edit[2])
        else:
            before = read_repository(top)
            shell(top, edit[2])
            for name, (old, new) in differences(before, read_repository(top)).items():
                self._handled[top] |= {(name, old), (name, new)}
                self._untaken[top][name] = self._untaken[top].get(name, [old])[0], new

    def undo(self, back):
        if back < len(self.landed):
            changes, _, files = self.landed[-1 - back]
            before, after = self._around[changes.id]
            exact = (self.base, read_repository(self.rig.base)) == (files, after)
            moved = differences(before, after)
            exact &= all(ref.name in moved for each in changes.repositories for ref in each.refs)
            exact &= bool(moved or not changes.repositories)
            super().undo(back, exact)
            if exact and self.landed[-1][0] is not changes:
                apart = differences(before, read_repository(self.rig.base))
                assert not apart, f"the undo did not restore the repository: {apart}"

    async def rest(self):
        await super().rest()
        repositories.require_intact(self.rig.base)
        wanted = read_repository(self.rig.base)
        for agent in self.agents:
            apart = differences(wanted, read_repository(agent.box.tree))
            assert not apart, f"the repositories differ: {apart}"
            repositories.require_intact(agent.box.tree)
        self._untaken.clear()

    def _land(self, agent, taken, verdict):
        top = agent.box.tree
        work, self._untaken[top] = self._untaken[top], {}
        landed = len(self.landed)
        super()._land(agent, taken, verdict)
        if self._interruptions == self._interruptions_before_take and len(self.landed) > landed:
            now, copy = read_repository(self.rig.base), read_repository(top)
            lost = {name: new for name, (old, new) in work.items() if old != new != now.get(name)}
            assert not lost, f"a set landed without its changes to git: {lost}, {copy}"

    def _apply(self, changes, author=None):
        before = read_repository(self.rig.base)
        applied = super()._apply(changes, author)
        after = read_repository(self.rig.base)
        self._around[changes.id] = before, after
        listed = {ref.name for each in changes.repositories for ref in each.refs}
        for name, (old, new) in differences(before, after).items():
            assert applied, f"{name} changed although the set failed"
            assert name in listed or name.startswith("index"), f"{name} moved unlisted"
            if author:
                own = {(name, old), (name, new)} <= self._handled[author.box.tree]
                assert own, f"{name} went from {old} to {new}, which the sandbox never did"
        return applied
