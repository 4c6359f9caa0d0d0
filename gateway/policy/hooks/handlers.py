"""Delivers a payload to a hook: in the sandbox, on the host, or over HTTP."""

import asyncio
import json
import os
import re
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import httpx

from gateway.core.hook_runs import HookRun
from gateway.core.json_limits import MAX_VALUES, too_many_values
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import WORKSPACE_ROOT, Session
from gateway.core.text import shorten, visible
from gateway.core.values import JsonObject
from gateway.policy.hooks import dialects
from gateway.policy.hooks.answers import HookReply
from gateway.policy.hooks.definitions import CommandHandler, Hook, HttpHandler, UserSide

# Large enough for a reply that rewrites a Write call.
MAX_REPLY_BYTES = 16 * 2**20
_TOO_LONG = HookReply(None, failure=f"answered with more than {MAX_REPLY_BYTES // 2**20} MB")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
# How long to wait for output after a hook exits, since a background job may hold the pipe open.
_DRAIN_S = 0.1
# A hook that only restricts can still keep a log or a cache in /tmp.
_WRITING_ONLY_TMP = {
    "HOME": "/tmp",
    "XDG_CACHE_HOME": "/tmp/.cache",
    "npm_config_cache": "/tmp/.cache/npm",
    "BUN_INSTALL_CACHE_DIR": "/tmp/.cache/bun",
    "UV_TOOL_DIR": "/tmp/.cache/uv-tools",
    # `uv run` then uses `.venv` as it is, and does not try to write that or `uv.lock`.
    "UV_NO_PROJECT": "1",
}


class Handlers:
    def __init__(self) -> None:
        self._http: httpx.AsyncClient | None = None
        self._opening = asyncio.Lock()

    async def deliver(
        self,
        hook: Hook,
        session: Session,
        payload: JsonObject,
        sandboxes: Sandboxes,
        call_id: str | None = None,
    ) -> HookReply:
        """Raises Unavailable or OverCapacity if there is no sandbox. That is not a hook failure."""
        if hook.user and hook.user.refusal:
            return HookReply(None, failure=f"cannot run: {hook.user.refusal}")
        if hook.user and not hook.in_sandbox:
            reply = await self._deliver_blind(hook, hook.user, payload)
        else:
            reply = await self._deliver_plain(hook, session, payload, sandboxes, call_id)
        return dialects.reply_from(hook, payload, _unless_too_wide(reply))

    async def close(self) -> None:
        if self._http:
            await self._http.aclose()

    async def _deliver_plain(
        self,
        hook: Hook,
        session: Session,
        payload: JsonObject,
        sandboxes: Sandboxes,
        call_id: str | None,
    ) -> HookReply:
        handler, body = hook.handler, _body(hook, payload)
        if isinstance(handler, HttpHandler):
            return await self._post(handler, body, os.environ)
        if hook.on_host:
            project_dir = str(session.workspace.host_path or "")
            return await _run_on_host(handler, body, _inherited(), project_dir)
        # A cache beside a guarded script would count as a change to it.
        environment = {"PYTHONDONTWRITEBYTECODE": "1"} | dialects.project_variables(
            hook, WORKSPACE_ROOT
        )
        if hook.only_restricts:
            environment |= _WRITING_ONLY_TMP
        argv = handler.argv(WORKSPACE_ROOT)
        run = HookRun(argv, body + "\n", environment, handler.timeout, hook.only_restricts, call_id)
        async with sandboxes.use(session) as sandbox:
            ended = await (sandbox.copy or sandbox).run_hook(run)
        if ended.tampered is not None:
            return _tampered(ended.tampered)
        if ended.code is None:
            return _timed_out(handler)
        return HookReply(ended.code, ended.stdout, ended.stderr)

    async def _deliver_blind(self, hook: Hook, user: UserSide, payload: JsonObject) -> HookReply:
        handler, blindfold = hook.handler, user.blindfold

        def prepare() -> tuple[JsonObject, dict[str, str], str]:
            environment = blindfold.environment({**_inherited(), **user.variables})
            return blindfold.payload(payload), environment, blindfold.project_dir

        shown, environment, project_dir = await asyncio.to_thread(prepare)
        if isinstance(handler, HttpHandler):
            reply = await self._post(handler, _body(hook, shown), environment)
        else:
            environment |= dialects.project_variables(hook, project_dir)
            reply = await _run_on_host(handler, _body(hook, shown), environment, project_dir)
        reply = _unless_too_wide(reply)
        inputs = (each.get("tool_input", {}) for each in (payload, shown))
        return replace(reply, stdout=blindfold.restored(reply.stdout, *inputs))

    async def _post(
        self, handler: HttpHandler, body: str, environment: Mapping[str, str]
    ) -> HookReply:
        async with self._opening:
            # Created lazily and in a thread, since it reads the CA bundle from disk.
            self._http = self._http or await asyncio.to_thread(httpx.AsyncClient, timeout=None)
        try:
            headers = httpx.Headers({"content-type": "application/json"})
            headers.update(_expand_headers(handler, environment))
            content = body.encode(errors="replace")
            # Not built by the client, which would add cookies from other sessions' calls.
            request = httpx.Request("POST", handler.url, headers=headers, content=content)
            async with asyncio.timeout(handler.timeout):
                return await _read_response(await self._http.send(request, stream=True))
        except TimeoutError:
            return _timed_out(handler)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            # The error's own text can quote a header.
            return HookReply(None, failure=f"could not be reached ({type(error).__name__})")


def _body(hook: Hook, payload: JsonObject) -> str:
    payload = dialects.payload_for(hook, payload)
    # Compact and unescaped, as scripts that grep their input expect.
    return json.dumps(payload, ensure_ascii=False, separators=(",", ":"))


def _expand_headers(handler: HttpHandler, environment: Mapping[str, str]) -> dict[str, str]:
    def value_of(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        return environment.get(name, "") if name in handler.allowed_env_vars else ""

    return {name: _VARIABLE.sub(value_of, text).strip() for name, text in handler.headers.items()}


async def _read_response(response: httpx.Response) -> HookReply:
    body = bytearray()
    try:
        if not response.is_success:
            return HookReply(None, failure=f"answered with HTTP {response.status_code}")
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                return _TOO_LONG
    finally:
        await response.aclose()
    text = body.decode("utf-8-sig", errors="replace").strip()
    if text and not text.startswith("{"):
        return HookReply(None, failure="answered with something other than a JSON object")
    return HookReply(stdout=text)


def _unless_too_wide(reply: HookReply) -> HookReply:
    is_json = reply.stdout.removeprefix("\ufeff").lstrip().startswith(("{", "["))
    if is_json and too_many_values(reply.stdout):
        return HookReply(None, failure=f"answered with more than {MAX_VALUES:,} JSON values")
    return reply


def _tampered(path: str) -> HookReply:
    failure = (
        f"cannot be trusted, because {visible(shorten(path, 200))} changed while it ran. Hooks "
        "rely on protected paths and on those that a rule denies editing: stop what writes there"
    )
    return HookReply(None, failure=failure)


def _timed_out(handler: CommandHandler | HttpHandler) -> HookReply:
    return HookReply(None, failure=f"did not answer within {handler.timeout:g} s")


class _HostProcess(asyncio.SubprocessProtocol):
    """Reports the process's exit separately from its pipes closing, unlike `Process.wait`."""

    def __init__(self) -> None:
        self.output = {1: bytearray(), 2: bytearray()}
        self.overflowed = False
        self.ended = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.output[fd]) + len(data) > MAX_REPLY_BYTES:
            self.overflowed = True
            self.ended.set()
        else:
            self.output[fd] += data

    def process_exited(self) -> None:
        self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def _run_on_host(
    handler: CommandHandler, body: str, environment: dict[str, str], project_dir: str
) -> HookReply:
    try:
        transport, process = await asyncio.get_running_loop().subprocess_exec(
            _HostProcess,
            *handler.argv(project_dir),
            # Never the gateway's own directory, which is often a workspace that the model writes.
            cwd="/",
            env=environment | {"CLAUDE_PROJECT_DIR": project_dir},
            start_new_session=True,
        )
    except OSError as error:
        return HookReply(None, failure=f"could not be started: {error.strerror}")
    try:
        _feed(transport, body)
        async with asyncio.timeout(handler.timeout):
            await process.ended.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(process.drained.wait(), _DRAIN_S)
    except TimeoutError:
        return _timed_out(handler)
    finally:
        code = transport.get_returncode()
        if code is None:
            with suppress(ProcessLookupError):
                os.killpg(transport.get_pid(), signal.SIGKILL)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.drained.wait(), 1)
        transport.close()
    stdout, stderr = (output.decode(errors="replace") for output in process.output.values())
    return _TOO_LONG if process.overflowed else HookReply(code, stdout, stderr)


def _inherited() -> dict[str, str]:
    """The gateway's variables, except those that hold its tokens and keys."""
    return {k: v for k, v in os.environ.items() if not k.upper().startswith("CALLGATE_")}


def _feed(transport: asyncio.SubprocessTransport, body: str) -> None:
    stdin: asyncio.WriteTransport = transport.get_pipe_transport(0)  # type: ignore[assignment]
    # A hook need not read its input, and may be gone already.
    if stdin and not stdin.is_closing():
        stdin.write(body.encode(errors="replace") + b"\n")
        stdin.close()
