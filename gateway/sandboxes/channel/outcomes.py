"""An attempt's end, as the text that a model reads."""

import signal

from gateway.core.sandbox import Outcome
from gateway.core.sessions import ShellState
from gateway.core.tools.call import Image, ToolResult
from gateway.sandboxes.channel.replies import Ended

_CHECK_FIRST = "It may have done part of its work, so check before you run it again."
_SIGNALS = {128 + number: number.name for number in signal.Signals if number < signal.SIGCHLD}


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
    return Outcome(ended.end, result, ShellState(cwd=shell.cwd, env=shell.env) if shell else None)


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
