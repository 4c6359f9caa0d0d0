"""The private copy: what may enter it, and how its changes are taken out to be judged."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from gateway.core.binding import FileState
from gateway.core.changes import FileChange, Snapshot
from gateway.core.decisions import Decision
from gateway.core.hook_runs import HookExit, HookRun
from gateway.core.requirements import ANY_APPROVER, Requirement
from gateway.core.sessions import Session
from gateway.core.tools.call import ToolCall
from gateway.core.trials import Trial
from gateway.core.values import JsonObject

# Why a path stays out of the copy. `secret` means only that its name is on the built-in list.
Hiding = Literal["deny", "ask", "secret"]
Labels = frozenset[str]
# Git works without the blobs of labelled files only as a partial clone. This is the remote that it
# would fetch them from. There is none, so git's error shows the name.
LABELLED_REMOTE = "labelled-file-withheld-by-callgate"
# Told the paths that a trial wrote, if they are known, so that a job's changes are not reverted.
WroteOnly = Callable[[Collection[str] | None], None]


class FileLabels(Protocol):
    async def lacking(self, files: Sequence[str]) -> Mapping[str, Labels]:
        """Those whose `Read` would add a label to the session. Raises Unavailable."""


class EntryRules(Protocol):
    """Judges each path as a `Read`, before it enters a session's copy."""

    @property
    def key(self) -> str:
        """The same for two sessions only if one may inherit the other's copy."""

    @property
    def labels(self) -> FileLabels | None:
        """None if no file can give the session a label that it lacks. Such files stay out too."""

    @property
    def confidential(self) -> bool:
        """The session has a label that files can give, so whatever it writes may come from one."""

    @property
    def ignores_case(self) -> bool:
        """Whether its rules bind every spelling of a name."""

    async def hidden(self, files: Sequence[str], folders: Sequence[str]) -> Mapping[str, Hiding]:
        """Those that stay out. A folder is listed only if all that it could ever hold does too.

        It may be given a million paths, so it does not block the event loop. Raises Unavailable.
        """

    async def required(self, paths: Sequence[str]) -> Mapping[str, Requirement]:
        """Who must approve reading each of these files, where an ask says so."""

    # These two are asked about every path, so they are picklable, and travel to the keeper.

    @property
    def guards(self) -> Callable[[str], bool]:
        """Whether the path is protected, or under a deny `Edit` rule of the settings."""

    @property
    def hooks_need(self) -> Callable[[str], bool]:
        """Whether there are hooks, and the path is guarded by something other than the session."""


class EntrySource(Protocol):
    async def entry_rules(self, session: Session) -> EntryRules:
        """Called before every call. It returns the same object until an answer could differ."""

    async def label(self, session: Session, labels: Labels) -> bool:
        """Commits and enforces the labels of files that the session's programs can read already.

        False if it is not open, as for a warm sandbox. Raises Unavailable or Forbidden.
        """


@dataclass(frozen=True, slots=True)
class Approved:
    """What a person agreed to by approving a call's text: the paths that it names.

    A folder stands for everything in it.
    """

    # Paths under an ask rule for `Read`, which now enter the copy.
    reads: tuple[str, ...] = ()
    # Paths whose change needs no second approval.
    writes: tuple[str, ...] = ()
    # Set if nothing has allowed the call yet, and the changes are those of its trial.
    trial: Trial | None = None
    # The history that the call's text was judged with, as `History.stored` gives it.
    history: JsonObject = field(default_factory=dict, compare=False)
    # The changes take back or deliver work that the session's `files_changed` already counts.
    already_counted: bool = False
    # What that approval met. It answers no ask that requires more.
    requirement: Requirement = ANY_APPROVER


class Taken(Protocol):
    """Changes that were frozen. When its block ends, what did not land is reverted in the copy.

    If the block ends before `recorded`, the changes stay in the copy, to be taken again.
    """

    @property
    def snapshot(self) -> Snapshot: ...

    def recording(self, set_id: str) -> None:
        """The set is about to be committed. After a crash, the database says whether it was."""

    def recorded(self) -> None:
        """The change set is in the database, so the copy need not keep it, even after a crash."""

    def landed(self) -> None:
        """The change set is in the base."""

    def leave(self) -> None:
        """Takes `recorded` back: it could not be applied just now, and stays in the copy."""


class Copy(Protocol):
    """One session's copy, through the sandbox that has it mounted. It may raise Unavailable."""

    @property
    def changed(self) -> bool:
        """False if it is known, with no I/O, that there is nothing to take."""

    @property
    def a_trial_wrote_last(self) -> bool:
        """No call, hook or upload that could write has begun since a trial ended."""

    @property
    def labelled(self) -> Mapping[str, Labels]:
        """The files that would give the session a label."""

    @property
    def labelled_in_git(self) -> Mapping[str, Labels]:
        """The paths whose versions stay out of its repositories, whether or not they exist now."""

    async def label_for(self, files: Collection[str]) -> None:
        """Gives the session the labels of files that pass through the copy beside its programs."""

    def edited(self, path: str) -> None:
        """A file tool wrote it. The model is told if it is in a folder that never lands."""

    async def admit(self, paths: Collection[str], met: Requirement = ANY_APPROVER) -> None:
        """Lets in the files at or below `paths` that an ask kept out, if `met` covers that ask.

        Those that waited for a label which the session now has enter too.
        """

    async def inspect_withheld(self, paths: Collection[str]) -> Mapping[str, FileState]:
        """The base's state of those that an ask rule or a label keeps out."""

    async def run_hook(self, hook: HookRun) -> HookExit:
        """Runs it with every guarded path as the base has it, since one may be its script."""

    async def alone_from_now(self, *, own_writes: int) -> Callable[[], bool]:
        """Its result says if nothing could have written since, besides the caller's own steps."""

    def running(self, *, writes: bool, resumed: bool = False) -> AbstractContextManager[int]:
        """Wraps a call's run and the taking of its changes. It gives the moment for `since`.

        A `resumed` call was begun by an earlier gateway.
        """

    def trying(self, *, beside_jobs: bool) -> AbstractAsyncContextManager[WroteOnly]:
        """Wraps a trial and the taking of its changes. Raises NeedsFullRun.

        Files under an ask rule leave the copy meanwhile. If the block raises, or the gateway dies
        in it, the changes that were not taken are reverted.
        """

    def take(
        self,
        *,
        since: int | None = None,
        only: Sequence[str] = (),
        pre_judged: Collection[str] = (),
    ) -> AbstractAsyncContextManager[Taken | None]:
        """Freezes the changes, one caller at a time. None if there are none, and no notes.

        A file that the user saved after the moment `since` makes it a conflict; 0 stands for a call
        that an earlier gateway started. With `only`, it takes those files and their new folders.
        `pre_judged` has an upload's files, which land even if the sandbox may not read them.
        In a trial, it raises NeedsFullRun for a change that could only stay in the sandbox.
        """


class ChangeJudge(Protocol):
    """Every method raises Unavailable if the policy cannot answer."""

    async def judge(
        self, session: Session, snapshot: Snapshot, approved: Approved, call: ToolCall | None
    ) -> Decision:
        """`call` made the changes, if any is known to have.

        Each of the decision's `parts` is a path or a ref that was denied, or that asks.
        """

    async def required(self, session: Session, snapshot: Snapshot) -> Decision | None:
        """For changes that a person makes, and that only an ask with a requirement can stop.

        None if there is no such ask. The verdict is `deny` if one cannot be enforced.
        """

    async def keepable(self, session: Session, snapshot: Snapshot) -> list[FileChange]:
        """Those of its changes to scratch folders that nothing denies or would ask about."""
