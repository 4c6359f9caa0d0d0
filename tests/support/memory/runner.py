"""Answers a gateway's frames as sandbox/runner does."""

import asyncio
import json
import secrets
import traceback
from contextlib import suppress
from functools import partial
from types import MappingProxyType

from gateway.core.sessions import WORKSPACE_ROOT
from gateway.sandboxes.channel import wire
from gateway.sandboxes.trees.copy_server import CopyServer
from tests.support.memory.file_tools import FileTools
from tests.support.memory.shell import Shell
from tests.support.memory.unsupported import Unsupported

_BUNDLE_SIZE_DIGITS = 8
# Past this the real runner cuts the output and saves the rest.
_OUTPUT_LIMIT = 30_000
CONFINED = {
    **dict.fromkeys(("no_new_privileges", "seccomp", "read_only_root"), True),
    **dict.fromkeys(("root", "capabilities", "networked"), False),
    "unwritable": [],
    "ignored_limits": [],
}


class Runner:
    """Implements `Attachment`."""

    stderr = ""
    # What its checkup finds that a confined sandbox's would not.
    checkup = MappingProxyType({})

    def __init__(self, files, scripted):
        self._files = files
        self._scripted = scripted
        self._tools = FileTools(files)
        self._setup = {}
        self._decoder = wire.Decoder()
        self._outbox = None
        self._sent = asyncio.Queue()
        self._parts = b""
        self._answering = set()
        # The running commands, by the id of their attempt, and attempts interrupted before that.
        self._running = {}
        self._interrupted = set()
        self._stopped = None
        self._loop = asyncio.get_running_loop()
        self.locate = files.target
        # A test may put a dishonest one in its place.
        self.copy_server = CopyServer(lambda top: str(files.target(top)))

    async def receive(self):
        return await self._sent.get()

    async def send(self, data):
        if self._outbox is None and data[:_BUNDLE_SIZE_DIGITS].isdigit():
            data = data[_BUNDLE_SIZE_DIGITS + int(data[:_BUNDLE_SIZE_DIGITS]) :]
        for kind, link, number, body in self._decoder.feed(data):
            if kind == wire.HELLO:
                self._outbox = wire.SendQueue(link)
            self._parts += body
            if kind != wire.PART and self._parts.startswith(wire.BATCH_MARK):
                batch, self._parts = self._parts, b""
                if (reply := self.copy_server.answer(batch)) is not None:
                    self._outbox.put_message(number, reply)
                    self._flush()
            elif kind != wire.PART:
                request, self._parts = json.loads(self._parts), b""
                task = asyncio.create_task(self._answer(number, request))
                self._answering.add(task)
                task.add_done_callback(self._answering.discard)

    def kill(self):
        """As if its container were killed. Any thread may call it."""
        self._loop.call_soon_threadsafe(self.close)

    def close(self):
        """No gateway can attach again, so the commands end too."""
        for task in (*self._answering, *self._running.values()):
            task.cancel()
        self.copy_server.close()
        self._sent.put_nowait(b"")

    async def _answer(self, number, request):
        try:
            if not hasattr(self, f"_op_{request['op']}"):
                raise Unsupported(f"the operation {request['op']}")
            reply = await getattr(self, f"_op_{request['op']}")(request | {"number": number})
            self._outbox.put_message(
                number, wire.to_json({**(reply or {}), "changed": self.copy_server.changed})
            )
        except Exception as error:
            if not isinstance(error, Unsupported):
                error = Unsupported(f"this request:\n{traceback.format_exc()}")
            self._outbox.put(wire.UNKNOWN, number, str(error).encode(errors="replace")[:1000])
        self._flush()

    def _flush(self):
        while data := self._outbox.take():
            self._sent.put_nowait(data)

    async def _op_hello(self, request):
        own = {"runner_id": f"run_{secrets.token_hex(12)}", "landlock": True, "syncs": True}
        return {"protocol": 1, **own, "orphan_timeout_s": None, "lost_mount": None}

    async def _op_checkup(self, request):
        """It isolates nothing, but answers as a sandbox that does."""
        return {**CONFINED, **self.checkup}

    async def _op_configure(self, request):
        self._setup = request
        if request["workspace_link"]:
            with suppress(OSError):
                link = self._files.entry(request["workspace_link"], write=True)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(WORKSPACE_ROOT)

    async def _op_ping(self, request):
        pass

    async def _op_acknowledge(self, request):
        """No result is kept, since no later gateway can collect one."""

    async def _op_save(self, request):
        """Long output is never saved here."""
        return {"path": None}

    async def _op_count(self, request):
        return {"count": len(self._running)}

    async def _op_resolve(self, request):
        return {"paths": [self._files.resolve(path) for path in request["paths"]]}

    async def _op_expand(self, request):
        matches, room = [], request["at_most"]
        for pattern in request["patterns"]:
            matches.append(sorted(self._files.expand(pattern)[:room]))
            room -= len(matches[-1])
        return {"matches": matches}

    async def _op_inspect(self, request):
        return self._tools.inspect(request)

    async def _op_preview(self, request):
        return self._tools.run(request)

    async def _op_transfer(self, request):
        return self._tools.transfer(request, self._setup["home"])

    async def _op_end_transfer(self, request):
        self._tools.end_transfer(request)

    async def _op_interrupt(self, request):
        self._interrupted.add(request["id"])
        if request["id"] in self._running:
            self._running[request["id"]].cancel()

    async def _op_stop(self, request):
        self._stopped = request["reason"]
        for command in self._running.values():
            command.cancel()

    async def _op_hook(self, request):
        shell, output = self._shell(request, WORKSPACE_ROOT, {})
        shell.stdin = request["stdin"]
        return await self._supervise(request, shell.execute(request["argv"])) | output

    async def _op_run(self, request):
        if request["id"] in self._interrupted:
            return {"end": "interrupted"}
        if request["tool"] == "Bash":
            return await self._bash(request)
        own = self._setup["unsearched"].get(request["tool"], {})
        request["denied"] = self._setup["read_denied"] + own.get("denied", [])
        request["secrets"], request["asked"] = self._setup["secrets"], own.get("asked", [])
        return self._tools.run(request)

    async def _bash(self, request):
        before = request["shell"]
        if request["input"].get("run_in_background"):
            raise Unsupported("background commands")
        if not self._files.target(before["cwd"]).is_dir():
            raise Unsupported("a working directory that has been removed")
        shell, output = self._shell(request, before["cwd"], before["env"])
        start = dict(shell.env)
        reply = await self._supervise(request, shell.run(request["input"]["command"])) | output
        if len(reply["stdout"] + reply["stderr"]) > _OUTPUT_LIMIT:
            raise Unsupported("output so long that it would be cut")
        exported = {name: value for name, value in shell.env.items() if value != start.get(name)}
        exported.pop("PWD", None)
        after = {"cwd": shell.cwd, "env": before["env"] | exported}
        return reply | ({"shell": after} if "code" in reply and after != before else {})

    def _shell(self, request, cwd, carried):
        """Also returns the reply's `stdout` and `stderr`, which grow as the shell prints."""
        output = {"stdout": "", "stderr": ""}

        def write(stream, kind, text):
            output[stream] += text
            self._outbox.put(kind, request["number"], text.encode(errors="replace")[:_OUTPUT_LIMIT])
            self._flush()

        env = {"HOME": self._setup["home"], **self._setup["env"], **carried, **request["env"]}
        streams = partial(write, "stdout", wire.STDOUT), partial(write, "stderr", wire.STDERR)
        shell = Shell(self._files, self._scripted, cwd, env | {"PWD": cwd}, *streams)
        shell.confined = request["confined"]
        return shell, output

    async def _supervise(self, request, work):
        name, timeout_s = request.get("id", request["number"]), request["timeout_s"]
        command = self._running[name] = asyncio.create_task(work)
        try:
            await asyncio.wait([command], timeout=timeout_s)
        finally:
            del self._running[name]
        if command.cancel():
            return {"end": "timed_out", "timeout_s": timeout_s}
        if command.cancelled():
            return {"end": "interrupted", "notes": [self._stopped] if self._stopped else []}
        return {"code": command.result()}
