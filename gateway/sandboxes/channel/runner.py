"""A runner as the rest of the gateway sees it: a `Sandbox`."""

import asyncio
import posixpath
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from heapq import nlargest
from urllib.parse import quote, unquote

from gateway.core.binding import FileState
from gateway.core.copies import Copy
from gateway.core.errors import CallgateError, OutcomeUnknown, Unavailable
from gateway.core.hook_runs import HookExit, HookRun
from gateway.core.sandbox import Attempt, FilePreview, Outcome, OutputListener, Preview, TrialPlace
from gateway.core.text import shorten, visible
from gateway.core.tools.builtin import DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS, TOOLS, action_of
from gateway.core.tools.call import ToolCall
from gateway.core.tools.patched_files import APPLY_PATCH, folder_after_cd
from gateway.core.tools.spec import Action
from gateway.core.trials import NeedsFullRun
from gateway.core.values import JsonObject
from gateway.sandboxes.channel import replies
from gateway.sandboxes.channel.connection import (
    Channel,
    Disconnect,
    LiveOutput,
    SomeReply,
)
from gateway.sandboxes.channel.ports import Ports
from gateway.sandboxes.channel.replies import interrupted, outcome_of
from gateway.sandboxes.channel.setup import RunnerSetup
from gateway.sandboxes.channel.streams import StreamHandler
from gateway.sandboxes.channel.transfers import STEP_TIMEOUT_S, RunnerTransfer, Stepped

_FILE_TOOL_TIMEOUT_S = 60
_PREVIEW_TIMEOUT_S = 5
_EXPAND_TIMEOUT_S = 5
# How much later than promised a runner may answer before it counts as lost. It shares the
# sandbox's CPU limit with whatever runs there.
_GRACE_S = 60
# File tools wait for a free worker, so this is the bound for them too.
_LONGEST_ATTEMPT_S = MAX_TIMEOUT_MS / 1000 + _GRACE_S
# Long enough to list the largest copy while commands use up the sandbox's CPU limit.
_SYNC_TIMEOUT_S = 300
_STOP_TIMEOUT_S = 3
_REJOIN_WAIT_S = 5
_MAX_PING_INTERVAL_S = 30
_SURVEYED = 200
_MAX_WITHHELD = 10_000


class Runner:
    def __init__(self, connection: Channel, welcome: replies.Welcome) -> None:
        # `SessionSandbox` sets these three.
        self.copy: Copy | None = None
        self.find_fixtures: Callable[[], frozenset[str]] = frozenset
        self.find_withheld: Callable[[], frozenset[str]] = frozenset
        # The launcher sets this. It gives a note for output that says "command not found".
        self.advise: Callable[[str], str | None] = lambda output: None
        # None if another gateway started it.
        self.checkup: replies.Checkup | None = None
        # The copy may have changes that have not been listed.
        self.unlisted = False
        # How many calls, hooks and transfer steps that could write are running, and ever began.
        self.writers = self.writers_begun = 0
        self.ports = Ports(connection)
        self._connection = connection
        self._welcome = welcome
        self._ping_timer: asyncio.TimerHandle | None = None
        self._ping: asyncio.Task[None] | None = None

    @property
    def runner_id(self) -> str:
        return self._welcome.runner_id

    @property
    def fixtures(self) -> frozenset[str]:
        return self.find_fixtures()

    @property
    def syncs(self) -> bool:
        return self._welcome.syncs

    @property
    def landlock(self) -> bool:
        """Whether `confine_to_reading` has any effect here."""
        return self._welcome.landlock

    @property
    def confines_trials(self) -> bool:
        return self._welcome.trials > 0

    @property
    def earlier_trial_wrote(self) -> Sequence[str] | None:
        """None if any change in the copy may be that of a trial which an earlier gateway began."""
        return self._welcome.trial_wrote

    @property
    def ended(self) -> Disconnect | None:
        return self._connection.ended

    @property
    def on_stream(self) -> StreamHandler | None:
        return self._connection.streams.handler

    @on_stream.setter
    def on_stream(self, handler: StreamHandler | None) -> None:
        self._connection.streams.handler = handler

    def report_end_to(self, listener: Callable[[Disconnect], None]) -> None:
        """The event loop calls `listener` once the connection ends, or soon if it already has."""
        self._connection.on_end = listener
        if self.ended:
            asyncio.get_running_loop().call_soon(listener, self.ended)

    async def wait_until_steady(self) -> None:
        """Waits a little if its stream has dropped, until it is rejoined or has ended."""
        if self._connection.steady.is_set():
            return
        try:
            await asyncio.wait_for(self._connection.steady.wait(), _REJOIN_WAIT_S)
        except TimeoutError:
            raise Unavailable(
                "The connection to Docker has dropped. The sandbox is kept while it is rejoined."
            ) from None

    async def configure(self, setup: RunnerSetup) -> None:
        await self._query(setup.as_request(), replies.Reply)
        self.keep_alive(setup.orphan_timeout_s)

    async def resolve(self, paths: Sequence[str]) -> Sequence[str]:
        if not paths:
            return []
        reply = await self._query({"op": "resolve", "paths": list(paths)}, replies.Resolved)
        resolved = reply.paths
        if len(resolved) != len(paths) or not all(map(_is_normal, resolved)):
            raise self._nonsense()
        return resolved

    async def expand(self, patterns: Sequence[str], at_most: int) -> Sequence[Sequence[str]]:
        if not patterns:
            return []
        request = {
            "op": "expand",
            "tool": "expand",
            "patterns": list(patterns),
            "at_most": at_most,
            "timeout_s": _EXPAND_TIMEOUT_S,
        }
        matches = (await self._query(request, replies.Expanded, _LONGEST_ATTEMPT_S)).matches
        if matches is None:
            raise Unavailable("The command's wildcards match too much to check; narrow them.")
        if len(matches) != len(patterns) or sum(map(len, matches)) > at_most:
            raise self._nonsense()
        return matches

    async def files_below(self, folders: Sequence[str]) -> AsyncIterator[tuple[int, list[str]]]:
        """Each page's count of files and folders, and its files. No link is followed."""
        waiting = [(quote(folder, errors="surrogateescape"), "") for folder in folders]
        while waiting:
            request = {"op": "survey", "tool": "survey", "timeout_s": _FILE_TOOL_TIMEOUT_S}
            page, waiting = {"folders": waiting[-_SURVEYED:]}, waiting[:-_SURVEYED]
            reply = await self._query(request | page, replies.Surveyed, _LONGEST_ATTEMPT_S)
            if reply.files is None:
                raise Unavailable("The files that the sandbox mounts could not be listed.")
            waiting += reply.rest
            files = [unquote(path, errors="surrogateescape") for path in reply.files]
            yield len(files) + len(reply.rest), files

    async def inspect(self, paths: Sequence[tuple[str, bool]]) -> Sequence[FileState]:
        if not paths:
            return []
        request = {"op": "inspect", "tool": "inspect", "timeout_s": _FILE_TOOL_TIMEOUT_S}
        reply = await self._query(
            {**request, "paths": paths}, replies.Inspected, _LONGEST_ATTEMPT_S
        )
        if reply.files is None:
            raise Unavailable("The files that the call names could not be inspected.")
        if len(reply.files) != len(paths):
            raise self._nonsense()
        return [FileState(**dict(each)) for each in reply.files]

    async def preview(self, call: ToolCall, *targets: str) -> Preview:
        request = {"op": "preview", "tool": "preview", "input": call.input, "target": targets[0]}
        if call.tool == APPLY_PATCH:
            request |= {"implementation": "previewing:preview_patch", "targets": targets}
        reply = await self._query(request | {"timeout_s": _PREVIEW_TIMEOUT_S}, replies.Previewed)
        if reply.text is None:
            raise Unavailable("The sandbox was stopped.")
        files = [FilePreview(**dict(each)) for each in reply.files]
        return Preview(reply.text, reply.error, reply.created, reply.truncated, files)

    async def run_hook(self, hook: HookRun) -> HookExit:
        request = {
            "op": "hook",
            "argv": hook.argv,
            "stdin": hook.stdin,
            "env": dict(hook.env),
            "timeout_s": hook.timeout_s,
            "confined": hook.confine_to_reading,
            "call": hook.call_id,
        }
        with self._counted(writes=not hook.confine_to_reading):
            reply = await self._query(request, replies.HookEnded, hook.timeout_s + _GRACE_S)
        self.unlisted |= reply.changed
        if reply.text is not None or reply.end == "interrupted":
            raise Unavailable("The sandbox could not run a hook.")
        note = self.advise(reply.stderr) if reply.code else None
        return HookExit(reply.code, reply.stdout, reply.stderr + (note or ""))

    async def place_for_trial(self, *, alone: bool) -> TrialPlace:
        if not self.confines_trials:
            raise NeedsFullRun("its sandbox cannot confine a trial")
        found = await self._query({"op": "before_trial"}, replies.BeforeTrial)
        if found.unreadable:
            path = visible(shorten(found.unreadable, 200))
            raise NeedsFullRun(f"it was not tried, since an ask rule covers {path}")
        if found.jobs and (alone or self._welcome.trials < 2):
            raise NeedsFullRun("it was not tried, since a background job is running")
        return "beside_jobs" if found.jobs else "alone"

    async def save_output(self, text: str) -> str | None:
        content = b64encode(text.encode(errors="replace")).decode()
        return (await self._query({"op": "save", "content": content}, replies.Saved)).path

    def release_output(self, attempt_id: str) -> None:
        self._connection.tell({"op": "release", "id": attempt_id})

    async def run(self, attempt: Attempt, on_output: OutputListener) -> Outcome:
        self._require_working()
        request = _run_request(attempt, self.fixtures, self.find_withheld())
        is_bash = action_of(attempt.call.tool) is Action.SHELL
        timeout_s = request["timeout_s"] + _GRACE_S if is_bash else _LONGEST_ATTEMPT_S
        reads = attempt.confine_to_reading or action_of(attempt.call.tool) is Action.READ
        streams = self._connection.streams
        with self._counted(writes=not reads):
            async with (
                streams.trial(alone=attempt.trial == "alone") if attempt.trial else nullcontext()
            ):
                outcome = await self._await_end(request, timeout_s, on_output)
        if outcome is None:
            raise OutcomeUnknown(self._nonsense().detail)
        if is_bash and (note := self.advise(outcome.result.content)):
            return replace(outcome, result=outcome.result.with_notes(note))
        return outcome

    async def collect(self, attempt_id: str, on_output: OutputListener) -> Outcome | None:
        request = {"op": "collect", "id": attempt_id}
        try:
            with self._counted(writes=True):
                outcome = await self._await_end(request, _LONGEST_ATTEMPT_S, on_output)
            self.unlisted = True  # It may have ended before this gateway first listed the copy.
            return outcome
        except Unavailable as error:
            # Whatever became of this request, the attempt was sent earlier.
            raise OutcomeUnknown(error.detail) from None

    async def interrupt(self, attempt_id: str) -> None:
        await self._query({"op": "interrupt", "id": attempt_id}, replies.Reply)

    def acknowledge(self, attempt_id: str) -> None:
        self._connection.tell_later({"op": "acknowledge", "id": attempt_id})

    @contextmanager
    def transfer(self) -> Iterator[RunnerTransfer]:
        async def step(request: JsonObject) -> Stepped:
            try:
                with self._counted(writes=True):
                    return await self._query(request, Stepped, STEP_TIMEOUT_S + _GRACE_S)
            finally:
                self.unlisted = True

        transfer = RunnerTransfer(step, self._nonsense)
        try:
            yield transfer
        finally:
            self._connection.tell({"op": "end_transfer", "id": transfer.id})

    @contextmanager
    def _counted(self, *, writes: bool) -> Iterator[None]:
        self.writers += writes
        self.writers_begun += writes
        try:
            yield
        finally:
            self.writers -= writes

    async def exchange(self, batch: bytes) -> bytes:
        """Sends a request about the copy's files. The caller checks the reply."""
        self._require_working()
        try:
            return await self._connection.exchange(batch, _SYNC_TIMEOUT_S)
        except OutcomeUnknown as error:
            raise Unavailable(error.detail) from None

    async def end_processes(self, reason: str) -> None:
        """Kills every process. From then on it serves only `exchange`."""
        await self._query({"op": "stop", "reason": reason}, replies.Reply)

    async def background_processes(self) -> int:
        """How many processes that calls started are still alive."""
        return (await self._query({"op": "count"}, replies.Counted)).count

    async def unlinked(self) -> replies.Unlinked:
        return (await self._query({"op": "count", "unlinked": True}, replies.Counted)).unlinked

    async def ping(self) -> None:
        await self._query({"op": "ping"}, replies.Reply)

    async def stop(self, reason: str) -> None:
        """Kills every process, ends running attempts as `interrupted`, and detaches."""
        self._connection.end("stopped", reason)
        try:
            with suppress(CallgateError):
                request = {"op": "stop", "reason": reason[:1000]}
                await self._connection.ask(request, replies.Reply, _STOP_TIMEOUT_S)
                await self._connection.settle(_STOP_TIMEOUT_S)
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        """Only detaches: the runner and its attempts live on, for a later gateway to rejoin."""
        if self._ping_timer:
            self._ping_timer.cancel()
        self._connection.close("detached", "The gateway detached from the sandbox.")
        await self._connection.wait_closed()

    def keep_alive(self, orphan_timeout_s: float) -> None:
        """Pings often enough that the runner does not exit, and that a silent one is noticed."""
        if self._ping_timer:
            self._ping_timer.cancel()

        def ping() -> None:
            if self.ended is None:
                self._ping = asyncio.create_task(self._send_ping())
                self.keep_alive(orphan_timeout_s)

        interval = min(max(orphan_timeout_s / 4, 0.1), _MAX_PING_INTERVAL_S)
        self._ping_timer = asyncio.get_running_loop().call_later(interval, ping)

    async def _send_ping(self) -> None:
        with suppress(Unavailable):
            await self.ping()

    async def _await_end(
        self, request: JsonObject, timeout_s: float, on_output: OutputListener
    ) -> Outcome | None:
        live = LiveOutput(on_output)
        try:
            ended = await self._connection.ask(request, replies.Ended, timeout_s, live)
        except OutcomeUnknown:
            self.unlisted = True
            if self.ended and self.ended.cause in ("stopped", "mount_lost"):
                return interrupted(self.ended.detail)
            raise
        self.unlisted |= ended.changed
        if not live.has_output:
            live.tell("stdout", ended.stdout)
            live.tell("stderr", ended.stderr)
        return None if ended.unseen else outcome_of(ended)

    async def _query(
        self, request: JsonObject, shape: type[SomeReply], timeout_s: float = _GRACE_S
    ) -> SomeReply:
        """Sends a request that is not an attempt. Any failure is Unavailable: no call has run."""
        self._require_working()
        try:
            return await self._connection.ask(request, shape, timeout_s)
        except OutcomeUnknown as error:
            raise Unavailable(error.detail) from None

    def _require_working(self) -> None:
        if self.ended:
            raise Unavailable(self.ended.detail)

    def give_up(self, detail: str) -> None:
        """Counts it as lost, so that its sandbox is replaced."""
        self._connection.close("lost", detail)

    def _nonsense(self) -> Unavailable:
        detail = "The sandbox's runner sent a reply that does not fit the request."
        self.give_up(detail)
        return Unavailable(detail)


def _run_request(
    attempt: Attempt, fixtures: frozenset[str], withheld: frozenset[str]
) -> JsonObject:
    tool, given = attempt.call.tool, attempt.call.input
    spec = TOOLS.get(tool)
    if spec is None or spec.runs_in != "sandbox":
        raise Unavailable(f"{tool} does not run in the sandbox.")
    request: JsonObject = {"op": "run", "id": attempt.id, "tool": tool, "input": given}
    request["implementation"] = spec.implementation
    if attempt.trial:
        request["trial"] = attempt.trial
    if spec.action is Action.SHELL:
        return request | {
            "shell": {"cwd": attempt.shell.cwd, "env": dict(attempt.shell.env)},
            "env": dict(attempt.env),
            "confined": attempt.confine_to_reading,
            "offline": attempt.offline,
            "call": attempt.call_id,
            "timeout_s": min(given.get("timeout", DEFAULT_TIMEOUT_MS), MAX_TIMEOUT_MS) / 1000,
        }
    if spec.path_field and not (attempt.target or attempt.targets):
        raise Unavailable(f"No path was judged for this {tool} call.")
    if spec.searches or "list_folder" in given:
        request |= {"searches": True, "fixtures": list(fixtures)}
        below = f"{attempt.target}/"
        named = () if spec.searches == "contents" else withheld
        request["withheld"] = nlargest(_MAX_WITHHELD, named, lambda path: path.startswith(below))
    if spec.action is Action.EDIT:
        request["edits"] = True
    if attempt.targets:
        request |= {"targets": list(attempt.targets), "env": dict(attempt.shell.env)}
        for field in given.keys() & {"workdir", "cd"}:
            request[field] = folder_after_cd(attempt.shell.cwd, given[field])
    return request | {"target": attempt.target, "timeout_s": _FILE_TOOL_TIMEOUT_S}


def _is_normal(path: str) -> bool:
    return posixpath.normpath(path) == path and not path.startswith("//")
