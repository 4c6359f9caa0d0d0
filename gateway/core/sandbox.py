"""What the rest of the gateway may ask of a sandbox."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from gateway.core.binding import FileState
from gateway.core.boundary import Boundary
from gateway.core.copies import Copy
from gateway.core.effects import CopyProgress
from gateway.core.hook_runs import HookExit, HookRun
from gateway.core.sessions import Session, ShellState
from gateway.core.tools.call import ToolCall, ToolResult
from gateway.core.workspaces import Transfer

# Holds the call's idempotency key in `Attempt.env`, so that a command can pass it on.
KEY_VARIABLE = "CALLGATE_IDEMPOTENCY_KEY"

TrialPlace = Literal["alone", "beside_jobs"]
OutputListener = Callable[[Literal["stdout", "stderr"], str], None]


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at running a judged call. A runner refuses an id that it has seen."""

    id: str
    call: ToolCall
    shell: ShellState
    # For a file tool: the path that was judged. The runner follows no symlink on the way to it.
    target: str | None = None
    confine_to_reading: bool = False
    offline: bool = False
    # For this command alone; never carried over.
    env: Mapping[str, str] = field(default_factory=dict)
    # For an upstream tool: the digest of the definition that was judged.
    definition: str | None = None
    trial: TrialPlace | None = None
    # For a patch: as `target`, for each path that it names, in order.
    targets: Sequence[str] = ()

    @property
    def call_id(self) -> str:
        return self.id.rpartition(".")[0]


# A tool that runs in the gateway. Raises Unavailable only if it is certain that nothing was done.
GatewayTool = Callable[[Session, Attempt], Awaitable[ToolResult]]


@dataclass(frozen=True, slots=True)
class Outcome:
    """`interrupted` means that the gateway stopped it: a cancel, or a sandbox being replaced."""

    end: Literal["completed", "timed_out", "interrupted"]
    result: ToolResult
    # None if the call did not change the directory or the variables.
    shell: ShellState | None = None
    # For a trial: it left a process running, or connected to a socket that may be a job's.
    overreach: Literal["process", "socket"] | None = None
    # For a trial beside jobs: the paths that it wrote, if they are known.
    written: Sequence[str] | None = None


@dataclass(frozen=True, slots=True)
class FilePreview:
    """One file of a patch. A path is None if there is no file before, or after."""

    old: str | None
    new: str | None
    text: str
    truncated: bool


@dataclass(frozen=True, slots=True)
class Preview:
    """`text` is the hunks of a unified diff or, with `error`, why there are none."""

    text: str
    error: bool
    created: bool
    truncated: bool
    # A patch has these in place of hunks.
    files: Sequence[FilePreview] = ()


class Sandbox(Protocol):
    """One runner. Every method raises Unavailable if it is certain that nothing was done."""

    @property
    def runner_id(self) -> str:
        """Differs for every runner that is ever started."""

    @property
    def fixtures(self) -> frozenset[str]:
        """Paths on the built-in list of secret files that stay visible, as git tracks them."""

    @property
    def copy(self) -> Copy | None:
        """None if the runner is an earlier release's, kept only to collect its results."""

    async def resolve(self, paths: Sequence[str]) -> Sequence[str]:
        """Where each absolute path leads, in order, as `realpath -m` would say."""

    async def expand(self, patterns: Sequence[str], at_most: int) -> Sequence[Sequence[str]]:
        """The existing paths that each absolute shell glob matches, up to `at_most` in all."""

    async def inspect(self, paths: Sequence[tuple[str, bool]]) -> Sequence[FileState]:
        """The state of each resolved path and, where its flag is set, of all in that folder."""

    async def preview(self, call: ToolCall, *targets: str) -> Preview:
        """What a Write, an Edit or a patch would do. It follows no symlink on the way."""

    async def run_hook(self, hook: HookRun) -> HookExit: ...

    async def place_for_trial(self, *, alone: bool) -> TrialPlace:
        """Raises NeedsFullRun if a trial cannot be confined here just now."""

    async def save_output(self, text: str) -> str | None:
        """Keeps a long result as long Bash output is kept. Returns its path, or None if no room."""

    def release_output(self, attempt_id: str) -> None:
        """A trial is allowed, so the file with its whole output may now be read."""

    async def run(self, attempt: Attempt, on_output: OutputListener) -> Outcome:
        """Raises OutcomeUnknown if the runner is lost after the attempt may have been sent.

        Cancelling the awaiting task leaves the attempt running, to be collected later.
        """

    async def collect(self, attempt_id: str, on_output: OutputListener) -> Outcome | None:
        """Waits for an attempt that an earlier gateway sent.

        None means that this runner never saw it, and from now on refuses it.
        """

    async def interrupt(self, attempt_id: str) -> None:
        """Kills the attempt and its descendants. Its `run` or `collect` then ends `interrupted`."""

    def acknowledge(self, attempt_id: str) -> None:
        """The result is committed, so the runner may forget it."""

    def transfer(self) -> AbstractContextManager[Transfer]:
        """One upload or download. Leaving drops whatever the sandbox holds for it."""


class Endings(Protocol):
    async def oversee(self, session: Session) -> None:
        """Until it is cancelled, removes what could hold up the ending of a session.

        That is a runner that hangs, and a home on a disk that is too full for the database.
        """

    async def shrink(self, session: Session) -> None:
        """For a session that has ended, but cannot be released yet. It raises nothing.

        It stops the sandbox and deletes the home. The copy stays if it has changes, unless the
        session was stopped for its disk use and is still too large.
        """


class Sandboxes(Protocol):
    def use(
        self, session: Session, *, exclusively: bool = False
    ) -> AbstractAsyncContextManager[Sandbox]:
        """The session's sandbox, first started or replaced if its boundary needs that.

        It is not reaped while in use. An exclusive use waits for all others, and they for it.
        Raises Unavailable or OverCapacity.
        """

    async def why_no_trials(self, session: Session) -> str | None:
        """Why the session's sandbox cannot confine a trial, as a sentence. It does no I/O."""

    def rejoin(self, session: Session, runner_id: str) -> AbstractAsyncContextManager[Sandbox]:
        """The runner with this id, from an earlier gateway. Raises OutcomeUnknown if it is gone."""

    def is_running(self, session_id: str) -> bool: ...

    def take_notices(self, session_id: str) -> Sequence[str]:
        """What the model has not yet been told, such as that its background jobs ended."""

    async def refresh(self, session: Session) -> None:
        """Stops the session's sandbox now if its boundary is no longer the right one."""

    async def boundary(self, session: Session, *, wake: bool = True) -> Boundary:
        """What the session's sandbox enforces, or would once started.

        Without `wake` it starts no keeper, and may then say that it lacks the workspace's paths.
        """

    def progress(self, session_id: str) -> CopyProgress | None:
        """None unless files are entering the session's copy in bulk just now."""

    def preparing(self, session_id: str) -> str | None:
        """What a call of the session is waiting for, if that is its image or a tool."""

    def on_changes(self, listener: Callable[[Session], Awaitable[None]]) -> None:
        """`listener` is awaited when a copy has changes that no running call is going to take.

        That is once a background job has been quiet for a second, or when a new sandbox finds what
        an earlier one left. It takes them through `use`.
        """

    def last_changes(self, session: Session) -> AbstractAsyncContextManager[Copy | None]:
        """For a session that is ending: ends its processes, so that their changes can be taken.

        None if the copy is known to have none. Raises Unavailable. After any error the sandbox is
        stopped, and the copy is kept for another try.
        """

    @property
    def endings(self) -> Endings: ...

    async def release(self, session: Session) -> None:
        """Removes the sandbox and the home of a session that has ended."""
