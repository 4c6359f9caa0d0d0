"""Prompts in the terminal for each pending approval, which is answered with one key."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

import httpx
from rich.text import Text

from gateway.cli.approval_text import choices_for, describe, still_waiting
from gateway.cli.keyboard import Keyboard
from gateway.cli.lines import hanging
from gateway.cli.output import err, say
from gateway.cli.remote import Remote
from gateway.core.api_models import Answer, Approval, ApprovalStatus
from gateway.core.errors import CallgateError

if TYPE_CHECKING:
    from gateway.audit.telemetry.logs import LogStream

# Keys are ignored until there has been none for this long. It is longer than the keyboard's repeat
# delay, so a key that is held down cannot answer the next prompt.
_QUIET_S = 0.7
_KEY_WAIT_S = 0.1
_RECHECK_S = 0.5
_IDLE_WAIT_S = 30
_RETRY_S = 2
_WITH_REASON, _LATER, _SHOW_ALL = "r", "l", "d"


class PromptAborted(Exception):
    """The prompt cannot go on: the approval was settled, or the watcher stopped or lost the tty."""


class Watcher:
    """Blocks on HTTP and on the terminal, so a gateway runs it in a thread."""

    def __init__(
        self, remote: Remote, pause_output: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> None:
        self._remote = remote
        # Keeps other output off the terminal while a prompt is shown.
        self._pause_output = pause_output
        self._keyboard = Keyboard()
        self._stopping = threading.Event()
        self._recheck_at = 0.0
        # The latest approval that was seen to need other people.
        self._mentioned: str | None = None

    def run(self) -> None:
        """Runs until stopped or the terminal closes. It survives a restart of the gateway."""
        postponed: str | None = None
        last_error: str | None = None
        with suppress(EOFError):
            while not self._stopping.is_set():
                try:
                    postponed, last_error = self._prompt_next(postponed), None
                except (CallgateError, httpx.TransportError) as error:
                    if not self._stopping.wait(_RETRY_S) and str(error) != last_error:
                        last_error = str(error)
                        say(f"\nCannot get approvals, and will keep trying: {last_error}")

    def stop(self) -> None:
        self._stopping.set()

    def _prompt_next(self, postponed: str | None) -> str | None:
        """Prompts for the first approval after `postponed`.

        Returns the id of the approval last left for later, or None to start from the oldest again.
        """
        wanted = {"after": postponed, "limit": 1, "mine": True}
        page = self._remote.request("GET", "/v1/approvals", params=wanted)
        if not (page["items"] or postponed) and self._await_any():
            return None
        if not page["items"] or not self._keyboard.in_foreground:
            self._stopping.wait(_KEY_WAIT_S if self._keyboard.in_foreground else _RETRY_S)
            return None
        approval = Approval.model_validate(page["items"][0])
        if approval.cut:
            approval = self._whole(approval)
        with self._pause_output(), self._keyboard.taken():
            try:
                answer = self._ask(approval, more=bool(postponed or page["next"]))
            except PromptAborted as aborted:
                say(f"\n{aborted}")
                return None
            if answer is None:
                say("Left for later.")
                return approval.id
            self._send(approval, answer)
        return postponed

    def _whole(self, approval: Approval) -> Approval:
        return Approval.model_validate(self._remote.request("GET", f"/v1/approvals/{approval.id}"))

    def _current(self, approval: Approval) -> Approval:
        """From the list while it is pending, so that a large one is not fetched over and over."""
        just_before = {"after": approval.id[:-1], "limit": 1}
        items = self._remote.request("GET", "/v1/approvals", params=just_before)["items"]
        if items and items[0]["id"] == approval.id:
            return Approval.model_validate(items[0])
        return self._whole(approval)

    def _await_any(self) -> bool:
        """Waits for a new approval, and mentions those that are for others. False if none came."""
        wanted = {"after": self._mentioned, "limit": 1, "wait": _IDLE_WAIT_S}
        items = self._remote.request("GET", "/v1/approvals", params=wanted)["items"]
        for approval in map(Approval.model_validate, items):
            if not approval.may_allow:
                self._mentioned = approval.id
                if self._keyboard.in_foreground and not approval.may_deny:
                    say(f"{approval.id} ({approval.tool}) waits for {approval.waiting_for}.")
        return bool(items)

    def _ask(self, approval: Approval, *, more: bool) -> Answer | None:
        err.print()
        start, whole = (describe(approval, err.width, brief=brief) for brief in (True, False))
        err.print(start)
        self._discard_typeahead(approval)
        choices = choices_for(approval)
        err.print(_menu(choices, more=more, cut=start != whole), end="")
        while (key := self._next(approval, self._keyboard.keys)) not in choices:
            if key == _LATER:
                return None
            if key == _SHOW_ALL and start != whole:
                err.print(Text("\n").join([Text(), whole, _menu(choices, more=more)]), end="")
            if key == _WITH_REASON:
                return Answer(verdict="deny", reason=self._reason(approval) or None)
        return choices[key][1]

    def _discard_typeahead(self, approval: Approval) -> None:
        """Discards keys that were typed ahead or meant for the previous prompt."""
        while self._keyboard.keys(_QUIET_S) is not None:
            self._require_still_open(approval)

    def _reason(self, approval: Approval) -> str:
        err.print("Tell the model why: ", end="")
        return self._next(approval, self._keyboard.line).strip()

    def _next(self, approval: Approval, read: Callable[[float], str | None]) -> str:
        while True:
            self._require_still_open(approval)
            if (typed := read(_KEY_WAIT_S)) is not None:
                return typed

    def _require_still_open(self, approval: Approval) -> None:
        if self._stopping.is_set() or not self._keyboard.in_foreground:
            raise PromptAborted("It still waits for an answer.")
        if time.monotonic() < self._recheck_at:
            return
        current = self._current(approval)
        self._recheck_at = time.monotonic() + _RECHECK_S
        if current.status is not ApprovalStatus.PENDING:
            by = f" by {current.decided_by}" if current.decided_by else ""
            raise PromptAborted(f"{current.status.title()}{by} meanwhile.")
        if not current.may_allow:
            raise PromptAborted(f"{current.why_not} It waits for {current.waiting_for}.")

    def _send(self, approval: Approval, answer: Answer) -> None:
        try:
            reply = self._remote.request(
                "POST", f"/v1/approvals/{approval.id}", json=answer.model_dump()
            )
        except CallgateError as refusal:
            say(refusal.detail)
            return
        if reply["status"] == ApprovalStatus.PENDING:
            say(still_waiting(Approval.model_validate(reply)))
            return
        standing = "" if answer.scope == "once" else f" for the {answer.scope}"
        say(f"{reply['status'].title()}{standing}.")


@contextmanager
def watching_own_gateway(url: str, token: str, log: "LogStream") -> Iterator[None]:
    """Runs a watcher in a non-daemon thread, so that it can restore the terminal before exit."""
    headers = {"Authorization": f"Bearer {token}"}
    http = httpx.Client(base_url=url, headers=headers, timeout=_IDLE_WAIT_S * 2, trust_env=False)
    watcher = Watcher(Remote(http), log.paused if sys.stdout.isatty() else nullcontext)

    def watch() -> None:
        with http:
            watcher.run()

    threading.Thread(target=watch, name="approvals-watcher").start()
    try:
        yield
    finally:
        watcher.stop()


def _menu(choices: Mapping[str, tuple[str, Answer]], *, more: bool, cut: bool = False) -> Text:
    labels = {key: label for key, (label, _) in choices.items()}
    short = {"y": labels.pop("y"), "n": labels.pop("n"), _WITH_REASON: "refuse with a reason"}
    if more:
        short[_LATER] = "later (more are waiting)"
    if cut:
        labels[_SHOW_ALL] = "show all of it"
    rows = [row for key, label in labels.items() for row in hanging(_key(key), label, err.width)]
    last = Text("  ").join(Text.assemble(_key(key), label) for key, label in short.items())
    return Text("\n").join([*rows, last + " > "])


def _key(key: str) -> Text:
    return Text(f"[{key}] ", "bold cyan")
