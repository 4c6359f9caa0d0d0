"""Sandbox managers in the test's own process, standing for replicas of one gateway."""

import fnmatch
from contextlib import AsyncExitStack

from gateway.core.boundary import BoundaryRules
from gateway.core.operator_files import OperatorFiles
from gateway.core.sandbox import Attempt
from gateway.core.sessions import Mode, Session, ShellState, Workspace
from gateway.core.tools.validation import validate_call
from gateway.core.values import new_id
from gateway.sandboxes.manager import open_sandboxes


class FixedEntryRules:
    """`verdicts` maps globs of sandbox paths to why they stay out of the copy."""

    def __init__(self, verdicts=()):
        self.verdicts = dict(verdicts)
        self.key = repr(self.verdicts)

    async def hidden(self, files, folders):
        pairs = self.verdicts.items()
        return {path: why for glob, why in pairs for path in fnmatch.filter(files, glob)}

    async def required(self, paths):
        return {}

    # These travel to a keeper, which may not have the tests' code.
    guards = hooks_need = frozenset().__contains__
    labels, confidential, ignores_case = None, False, False


class Surroundings:
    """Fixed rules, and no way out."""

    def __init__(self):
        self.rules = BoundaryRules()
        self.entry = FixedEntryRules()

    async def boundary_rules(self, session):
        return self.rules

    async def entry_rules(self, session):
        return self.entry

    def sandbox_env(self):
        return {}

    def sandbox_files(self):
        return {}

    async def serve(self, session_id, stream, source):
        raise AssertionError("nothing here uses the proxy")


class Replicas(AsyncExitStack):
    def __init__(self, folder, config):
        super().__init__()
        self.folder = folder
        self.config = config.model_copy(update={"data_dir": folder / "data"})
        self.gateway_id = new_id("gw")
        self.surroundings = Surroundings()

    async def start(self, name, lapsed=lambda session_id: False, **changes):
        files = OperatorFiles(state_dir=self.folder / name, config_file=self.folder / "none.toml")
        config, around = self.config.model_copy(update=changes), self.surroundings
        return await self.enter_async_context(
            open_sandboxes(config, files, self.gateway_id, around, around, lapsed=lapsed)
        )


def new_session(workspace=None, tenant="default"):
    kept = Workspace(workspace or new_id("ws"), tenant, fresh=workspace is None)
    return Session(new_id("ses"), tenant, "tester", kept, Mode.DEFAULT)


def bash_attempt(command):
    return Attempt(new_id("att"), validate_call("Bash", {"command": command}), ShellState())


def ignore(stream, text):
    pass


async def bash(manager, session, command):
    async with manager.use(session) as sandbox:
        return (await sandbox.run(bash_attempt(command), ignore)).result
