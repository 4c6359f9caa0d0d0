"""A session's bases in their keeper, and the work on them that needs no sandbox. It blocks."""

import shutil
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from gateway.core.changes import FileChange
from gateway.core.errors import Unavailable
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.stages.cloning import Treatment
from gateway.sandboxes.stages.folders import make_stages
from gateway.sandboxes.stages.origins import Origins, origins_of
from gateway.sandboxes.sync.base_tree import Base, BaseTrees
from gateway.sandboxes.sync.entering import CopySettings
from gateway.sandboxes.sync.folders import CopyFolders
from gateway.sandboxes.sync.memory import Memory
from gateway.sandboxes.sync.reach import Reach, reach_of
from gateway.sandboxes.sync.remote_copy import Exchange
from gateway.sandboxes.sync.rules import Rules
from gateway.sandboxes.sync.syncer import Syncer
from gateway.store.contents import Contents

# The sessions that one process keeps share its listings of their bases.
TREES = BaseTrees()


@dataclass(frozen=True, slots=True)
class Site:
    """It holds only paths and limits, so it can be sent to a keeper in another process."""

    bases: tuple[Base, ...]
    folders: CopyFolders
    contents: Contents
    config: SandboxConfig
    undo_bytes: int

    def syncer(self, exchange: Exchange, memory: Memory) -> Syncer:
        kept = [base.top for base in self.bases if base.scratch_names is None]
        settings = CopySettings(
            fixture_memory={b.top: self.folders.fixture_memory(b.folder) for b in self.bases},
            kept_scratch=dict.fromkeys(kept, self.config.scratch_names),
            max_bytes=self.config.max_copy_mb << 20,
            seed_bytes=self.config.scratch_seed_mb << 20,
            undo_bytes=self.undo_bytes,
        )
        return Syncer(self.bases, TREES, exchange, memory, self.contents, settings)

    def reach(self, rules: Rules) -> Reach:
        # Asking about a session does not make its stage.
        present = tuple(base if base.folder.exists() else base.unstaged() for base in self.bases)
        with self._without_runner(present) as syncer:
            return reach_of(syncer, rules)

    def origins(self, rules: Rules, files: Sequence[FileChange]) -> Origins:
        with self._without_runner(self._unstaged) as syncer:
            return origins_of(self.bases, syncer, rules, files)

    def make_stages(self, rules: Rules) -> None:
        if not (missing := [base for base in self.bases if not base.folder.exists()]):
            return
        with self._without_runner(self._unstaged) as syncer:
            entering = syncer.entering
            entering.notice(rules)
            entering.limits.check_entering(entering.due)
            # No sandbox writes a stage, so there is none to stop if it fills the disk.
            rules.require_room(sum(size for tree in syncer.view.trees for _, size in tree.sizes()))
            hidden = entering.visibility.hidden() - entering.withheld
            # A link changes a file's ctime, which git takes for an edit if it tracks the file.
            hidden -= syncer.git.tracked_in_base(hidden)
            treatment = Treatment(syncer.view.excluded, hidden, entering.base_scratch)
        memory_of = self.folders.fixture_memory
        for base in missing:
            with suppress(FileNotFoundError):
                shutil.copyfile(memory_of(base.host_folder), memory_of(base.folder))
        with self.folders.holding(base.host_folder for base in missing):
            make_stages(self.bases, treatment, self.config.scratch_seed_mb << 20)

    @property
    def _unstaged(self) -> tuple[Base, ...]:
        return tuple(base.unstaged() for base in self.bases)

    def _without_runner(self, bases: tuple[Base, ...]) -> closing[Syncer]:
        return closing(replace(self, bases=bases).syncer(_no_runner, Memory(None)))


def _no_runner(message: bytes) -> Future[bytes]:
    raise Unavailable("The session has no sandbox.")
