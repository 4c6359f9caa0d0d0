"""A real runner in a container of its own, with no manager or policy around it."""

import asyncio
import json
import os
import posixpath
from contextlib import asynccontextmanager, closing

import docker

from gateway.core.sandbox import Attempt
from gateway.core.sessions import ShellState
from gateway.core.tools.validation import validate_call
from gateway.core.values import new_id
from gateway.host.docker_endpoint import find_endpoint
from gateway.sandboxes.backends.docker.dialing import Dialer
from gateway.sandboxes.backends.docker.stream import attach
from gateway.sandboxes.channel import RUNNER_COMMAND, RunnerSetup, rejoin_runner, start_runner, wire
from tests.support.images import ensure_image

UID = os.getuid() or 1234
GID = os.getgid() or 1234
LIMITS = {"memory_mb": 192, "processes": 64, "scratch_mb": 64}


def ignore(stream, text):
    pass


class Box:
    """Plays the session: it carries the shell's state from one call to the next."""

    def __init__(self, api, container, workspace):
        self.api = api
        self.container = container
        self.workspace = workspace
        self.runner = self.setup = None
        self.shell = ShellState()

    async def attach(self):
        return await attach(Dialer(find_endpoint(None)), self.api.api_version, self.container)

    async def start(self, **options):
        self.runner = await start_runner(self.transport, self.setup, **options)

    async def rejoin(self, **options):
        self.runner = await rejoin_runner(await self.attach(), **options)
        return self.runner

    def attempt(self, tool, given, **options):
        path = given.get("file_path", given.get("path", "."))
        target = posixpath.normpath(posixpath.join(self.shell.cwd, path))
        return Attempt(new_id("att"), validate_call(tool, given), self.shell, target, **options)

    async def run(self, attempt, on_output=ignore):
        outcome = await self.runner.run(attempt, on_output)
        self.runner.acknowledge(attempt.id)
        self.shell = outcome.shell or self.shell
        return outcome

    async def call(self, tool, **given):
        return (await self.run(self.attempt(tool, given))).result

    async def bash(self, command, **options):
        return (await self.run(self.attempt("Bash", {"command": command}, **options))).result

    async def ask(self, request, live=None):
        """The runner's reply as it was sent, before the gateway makes anything of it."""
        return json.loads(await self.runner._connection.exchange(request, 60, live))

    async def configure(self, **fields):
        await self.ask(self.setup.as_request() | fields)

    def request(self, command, trial=None, **fields):
        shell = {"cwd": self.shell.cwd, "env": dict(self.shell.env)}
        return {
            "op": "run",
            "id": new_id("att"),
            "tool": "Bash",
            "implementation": "bash:bash",
            "input": {"command": command},
            "shell": shell,
            "env": {},
            "confined": False,
            "timeout_s": 30,
            **({"trial": trial} if trial else {}),
            **fields,
        }

    async def reply_to(self, command, trial=None, **fields):
        """Runs a command, as a trial if `trial` names a kind. Its shell state is not kept."""
        return await self.ask(self.request(command, trial, **fields))

    def record_tags(self):
        """A list that gains the body of each OPEN frame."""
        tags, streams = [], self.runner._connection.streams

        def deliver(kind, number, body):
            if kind == wire.OPEN:
                tags.append(body)
            type(streams).deliver(streams, kind, number, body)

        streams.deliver = deliver
        return tags

    @asynccontextmanager
    async def job(self, command):
        started = await self.call("Bash", command=command, run_in_background=True)
        try:
            yield started.background_id
        finally:
            await self.call("KillShell", shell_id=started.background_id)

    async def wait_for(self, condition):
        result = await self.bash(f"until {condition}; do sleep 0.01; done")
        assert result.exit_code == 0, result.content

    def put(self, name, content, mode=0o644):
        path = self.workspace / name
        for folder in reversed(path.relative_to(self.workspace).parents):
            (self.workspace / folder).mkdir(exist_ok=True)
            os.chown(self.workspace / folder, UID, GID)
        path.write_bytes(content)
        os.chown(path, UID, GID)
        path.chmod(mode)
        return path


@asynccontextmanager
async def started_box(workspace, *, binds=(), setup=None, host=None, start=True, **options):
    """`host` replaces fields of the container's HostConfig."""
    os.chown(workspace, UID, GID)
    owned = f"uid={UID},gid={GID},mode=0755"
    with closing(docker.from_env()) as client:
        api = client.api
        host_config = api.create_host_config(
            binds=[f"{workspace}:/workspace", *binds],
            network_mode="none",
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            log_config={"type": "none"},
            mem_limit=f"{LIMITS['memory_mb']}m",
            memswap_limit=f"{LIMITS['memory_mb']}m",
            pids_limit=LIMITS["processes"],
            tmpfs={
                "/tmp": f"size={LIMITS['scratch_mb']}m,exec,mode=1777",
                "/run/callgate": f"size=4m,exec,{owned}",
                "/home/agent": f"size=32m,exec,{owned}",
            },
        )
        request = {
            "Image": ensure_image(),
            "Entrypoint": list(RUNNER_COMMAND),
            "Cmd": [],
            "User": f"{UID}:{GID}",
            "OpenStdin": True,
            "StdinOnce": False,
            "HostConfig": host_config | (host or {}),
        }
        box = Box(api, api.create_container_from_config(request)["Id"], workspace)
        try:
            box.transport = await box.attach()
            await asyncio.to_thread(api.start, box.container)
            box.setup = RunnerSetup(**LIMITS | (setup or {}))
            if start:
                await box.start(**options)
            yield box
        finally:
            if box.runner:
                await box.runner.aclose()
            await asyncio.to_thread(api.remove_container, box.container, force=True)
    # What the runner's own faults would print.
    assert box.transport.stderr == ""
