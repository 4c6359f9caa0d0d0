"""The replies that a runner may send, and the result that a model reads for an attempt.

The runner is untrusted, so every field has a type and a bound.
"""

import signal
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from gateway.core.binding import FileKind
from gateway.core.sandbox import Outcome
from gateway.core.sessions import ShellState
from gateway.core.tools.call import Image, ToolResult
from gateway.core.tools.patch_format import MAX_FILES

MAX_REPLY_BYTES = 8 * 1024 * 1024
_MAX_STATE_CHARACTERS = 128 * 1024
_CHECK_FIRST = "It may have done part of its work, so check before you run it again."
_SIGNALS = {128 + number: number.name for number in signal.Signals if number < signal.SIGCHLD}

# Linux allows 4096 bytes in a system call, but a resolved path can be longer than the one given.
Path = Annotated[str, Field(max_length=65_536, pattern=r"^/[^\x00]*$")]
Output = Annotated[str, Field(max_length=32_000)]
HookOutput = Annotated[str, Field(max_length=1_100_000)]
ExitCode = Annotated[int, Field(ge=0, le=255)]
Written = Annotated[list[Path], Field(max_length=10_000)]
End = Literal["completed", "timed_out", "interrupted"]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
VariableValue = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class Reply(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)


class Welcome(Reply):
    protocol: Literal[1]
    runner_id: str = Field(pattern=r"^run_[0-9a-f]{24}$")
    landlock: bool
    orphan_timeout_s: float | None = Field(gt=0, allow_inf_nan=False)
    lost_mount: Path | None
    # Whether it works on a copy. One that an earlier release started does not.
    syncs: bool = False
    # 0: it cannot confine a trial. 1: only with no job alive. 2: beside jobs too.
    trials: Literal[0, 1, 2] = 0
    # As `Ended.written`, for the last trial that an earlier gateway began.
    trial_wrote: Written | None = None
    # Whether it keeps its frames until they are confirmed, so that the link can be resumed.
    resumes: bool = False


class Checkup(Reply):
    """What a runner finds around it, before any command has run."""

    # Its user, or one of its groups, is the host's root.
    root: bool
    capabilities: bool
    no_new_privileges: bool
    seccomp: bool
    read_only_root: bool
    # Whether an interface other than loopback is up.
    networked: bool
    unwritable: list[Path] = Field(max_length=1000)
    ignored_limits: list[Literal["memory_mb", "processes", "cpus"]] = Field(max_length=3)


class Unlinked(Reply):
    """Files that are deleted, but still open."""

    bytes: int = Field(0, ge=0, le=2**60)
    # A process may hold more, where their size cannot be read.
    may_hide: bool = False


class Counted(Reply):
    count: int = Field(ge=0, le=2**22)
    unlinked: Unlinked = Unlinked()


class Saved(Reply):
    path: str | None = Field(pattern=r"^/tmp/callgate-output/\d{1,12}\.result$")


class BeforeTrial(Reply):
    jobs: bool
    # A file outside the copy that an ask rule covers.
    unreadable: Path | None


class Resolved(Reply):
    paths: list[Path]


class Expanded(Reply):
    # None if the search was stopped.
    matches: list[list[Path]] | None = None


class Surveyed(Reply):
    # None if the listing was stopped.
    files: list[Path] | None = None
    rest: list[tuple[Path, Annotated[str, Field(max_length=1024)]]] = Field(default_factory=list)


class FileSeen(Reply):
    kind: FileKind
    size: int = Field(0, ge=0, lt=2**63)
    digest: str = Field("", pattern=r"^[0-9a-f]{0,64}$")


class Inspected(Reply):
    # None if the request was interrupted.
    files: list[FileSeen] | None = None


class FilePreviewed(Reply):
    old: Path | None
    new: Path | None
    text: str = Field(max_length=200_000)
    truncated: bool


class Previewed(Reply):
    # None if the request was interrupted.
    text: str | None = Field(None, max_length=1_000_000)
    error: bool = False
    created: bool = False
    truncated: bool = False
    files: list[FilePreviewed] = Field(default_factory=list, max_length=2 * MAX_FILES)


class HookEnded(Reply):
    end: End = "completed"
    code: ExitCode | None = None
    stdout: HookOutput = ""
    stderr: HookOutput = ""
    # Why the hook could not be started.
    text: Output | None = None
    changed: bool = False


class Picture(Reply):
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
    data: str = Field(max_length=5_000_000, pattern=r"^[A-Za-z0-9+/]*={0,2}$")


class ShellReport(Reply):
    cwd: Path
    env: dict[VariableName, VariableValue | None]

    def model_post_init(self, context: object) -> None:
        size = sum(len(name) + len(value or "") for name, value in self.env.items())
        if size > _MAX_STATE_CHARACTERS:
            raise ValueError("the variables are too large")


class Ended(Reply):
    """An attempt's end. A command has `stdout` and `stderr`; any other tool has `text`."""

    unseen: bool = False
    end: End = "completed"
    text: str | None = Field(None, max_length=1_000_000)
    stdout: Output = ""
    stderr: Output = ""
    code: ExitCode | None = None
    error: bool = False
    truncated: bool = False
    notes: list[Annotated[str, Field(max_length=10_000)]] = Field(
        default_factory=list, max_length=8
    )
    timeout_s: float | None = Field(None, ge=0, le=86_400)
    image: Picture | None = None
    background_id: str | None = Field(None, pattern=r"^bash_[0-9a-f]{8}$")
    shell: ShellReport | None = None
    # The copy may have changes that have not been listed.
    changed: bool = False
    overreach: Literal["process", "socket"] | None = None
    written: Written | None = None


def outcome_of(ended: Ended) -> Outcome:
    image, shell = ended.image, ended.shell
    result = ToolResult(
        content=_content(ended),
        is_error=ended.error or bool(ended.code) or ended.end != "completed",
        truncated=ended.truncated,
        exit_code=ended.code,
        stdout=ended.stdout,
        stderr=ended.stderr,
        image=Image(media_type=image.media_type, data=image.data) if image else None,
        background_id=ended.background_id,
    )
    state = ShellState(cwd=shell.cwd, env=shell.env) if shell else None
    return Outcome(ended.end, result, state, ended.overreach, ended.written)


def interrupted(reason: str) -> Outcome:
    return outcome_of(Ended(end="interrupted", notes=[reason[:1000]]))


def _content(ended: Ended) -> str:
    printed = "\n".join(text.rstrip("\n") for text in (ended.stdout, ended.stderr) if text)
    paragraphs = (ended.text or printed, _ending(ended), *ended.notes)
    return "\n\n".join(filter(None, paragraphs)) or "(no output)"


def _ending(ended: Ended) -> str | None:
    if ended.end == "interrupted":
        return f"The call was interrupted, and its processes were killed. {_CHECK_FIRST}"
    if ended.end == "timed_out" and ended.timeout_s is None:
        return f"The call timed out. {_CHECK_FIRST}"
    if ended.end == "timed_out":
        return (
            f"The command timed out after {ended.timeout_s:g} s and was killed, with everything "
            f"that it started. {_CHECK_FIRST} For long work, raise `timeout` or set "
            "`run_in_background`."
        )
    if ended.code in _SIGNALS:
        return f"Exit code {ended.code} ({_SIGNALS[ended.code]})"
    return f"Exit code {ended.code}" if ended.code else None
