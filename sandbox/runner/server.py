"""Answers the gateway's requests."""

from __future__ import annotations

import gc
import os
import signal
import sys
from binascii import a2b_base64
from collections.abc import Callable
from contextlib import suppress

from runner import WORKSPACE, Json, RequestRefused, ToolError, kernel, state, wire
from runner.attempt_cache import AttemptCache
from runner.bash import BashTools
from runner.checkup import checkup
from runner.commands import Machine
from runner.door import Door
from runner.jobs import Job, failure
from runner.link import Link
from runner.loop import SelectLoop
from runner.mounts import MountGuard
from runner.paths import in_workspace, parent_of
from runner.ports import Ports
from runner.proxy import Proxy
from runner.pythons import link_pythons
from runner.syncing import Syncing
from runner.trials import Trials
from runner.unlinked import unlinked_files
from runner.workers import Workers

# Increase this when frames or messages change meaning, so no gateway reattaches to an older runner.
PROTOCOL = 1
_MAX_TRANSFERS = 8


def serve() -> None:
    # The runner signals every process (`kill -1`), which must reach only the sandbox's own.
    if os.getpid() != 1:
        sys.exit("the runner must be PID 1 of its container")
    kernel.set_dumpable(False)
    # Not every engine can be asked for this. It comes before any thread, which inherits it.
    kernel.forbid_new_privileges()
    if kernel.can_filter_calls():
        from runner.seccomp import for_sandbox

        with suppress(OSError):  # An emulator of another processor takes no filter.
            kernel.filter_calls(for_sandbox(), traps=False)
    # PID 1 receives only signals that it has a handler for, so remove Python's SIGINT handler.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.chdir(WORKSPACE)
    loop = SelectLoop()
    Server(loop)
    gc.freeze()
    loop.run()


class Server:
    def __init__(self, loop: SelectLoop) -> None:
        self._id = f"run_{os.urandom(12).hex()}"
        has_door = os.environ.pop(wire.DOOR_VARIABLE, None)
        self._image_env = _image_environment()
        self._link = Link(loop, self._hello, self._request, self._batch, self._stream_frame)
        self._machine = Machine(loop)
        if has_door:
            Door(loop, self._link, self._machine.processes)
        self._proxy = Proxy(loop, self._link, self._machine.processes)
        self._ports = Ports(self._proxy)
        self._mounts = MountGuard(loop, self._mount_lost)
        self._bash = BashTools(self._machine)
        self._trials = Trials(self._machine, self._bash.shells, self._proxy)
        self._workers = Workers(self._machine)
        self._syncing = Syncing(loop)
        self._attempts = AttemptCache()
        self._setup: Json = {}
        # Each running attempt, and the numbers of the requests that wait for it.
        self._running: dict[str, tuple[Job, list[int]]] = {}
        # Jobs other than attempts (hooks, expansions, previews, inspections and transfer steps).
        # Only the gateway that asked can use the result, so a new connection interrupts them.
        self._side_jobs: dict[int, Job] = {}
        self._transfers: dict[str, Workers] = {}
        self._stopped: str | None = None
        self._lost_mount: str | None = None
        self._operations: dict[str, Callable[[int, Json], Json | None]] = {
            "checkup": lambda number, request: checkup(request),
            "configure": self._configure,
            "ping": lambda number, request: {},
            "count": self._count,
            "ports": lambda number, request: self._ports.listening(),
            "dial": self._dial,
            "hold": lambda number, request: self._proxy.hold(request["stream"], request["held"]),
            "resolve": self._resolve,
            "expand": lambda number, request: self._submit(number, request, self._workers.submit),
            "preview": lambda number, request: self._submit(number, request, self._workers.submit),
            "inspect": lambda number, request: self._submit(number, request, self._workers.submit),
            "survey": lambda number, request: self._submit(number, request, self._workers.submit),
            "hook": lambda number, request: self._submit(number, request, self._bash.hook),
            "before_trial": self._before_trial,
            "run": self._run,
            "collect": self._collect,
            "interrupt": self._interrupt,
            "acknowledge": lambda number, request: self._attempts.forget(request["id"]),
            "release": lambda number, request: self._trials.held_outputs.release(request["id"]),
            "save": self._save,
            "stop": self._stop,
            "transfer": self._transfer,
            "end_transfer": lambda number, request: self._end_transfer(request["id"]),
        }

    def _hello(self, number: int, hello: Json) -> None:
        """A gateway has attached. Attempts go on, except a trial, and all other work ends."""
        for _, waiting in self._running.values():
            waiting.clear()
        self._trials.abort()
        self._proxy.drop_all()
        self._ports.drop_all()
        side_jobs, self._side_jobs = self._side_jobs, {}
        for job in side_jobs.values():
            job.interrupt()
        for transfer_id in list(self._transfers):
            self._end_transfer(transfer_id)
        welcome = {
            "protocol": PROTOCOL,
            "runner_id": self._id,
            "landlock": self._bash.shells.offline_thread.available,
            "orphan_timeout_s": self._setup.get("orphan_timeout_s"),
            "lost_mount": self._lost_mount,
            "syncs": True,
            "resumes": bool(hello.get("resumes")),
            "trials": self._trials.support,
            "trial_wrote": self._trials.written(),
        }
        self._link.reply(number, wire.to_json(welcome))

    def _stream_frame(self, kind: int, number: int, body: bytes) -> None:
        (self._proxy if number < wire.FIRST_DIALED else self._ports).receive(kind, number, body)

    def _batch(self, number: int, request: bytes) -> None:
        """These are served after a stop too, so that the last changes can be taken."""
        link = self._link.current

        def answered(answer: bytes | Exception) -> None:
            if link != self._link.current:
                return
            if isinstance(answer, Exception):
                self._link.send(wire.UNKNOWN, number, ascii(answer).encode()[:1000])
            else:
                self._link.reply(number, answer)

        try:
            self._syncing.submit(request, answered)
        except RuntimeError as error:  # The sandbox is at its limit of processes.
            answered(error)

    def _request(self, number: int, request: Json) -> None:
        try:
            reply = self._operations[request["op"]](number, request)
        except RequestRefused as refusal:
            self._link.send(wire.REFUSED, number, str(refusal).encode(errors="replace")[:1000])
        except Exception as error:
            self._link.send(wire.UNKNOWN, number, ascii(error).encode()[:1000])
        else:
            if reply is not None:
                self._link.reply(number, wire.to_json(reply))

    def _configure(self, number: int, setup: Json) -> None:
        self._require_not_stopped()
        self._mounts.watch(setup["watched_mounts"])
        for path, content in setup.pop("files").items():
            _place_file(path, a2b_base64(content))
        if setup["workspace_link"]:
            _link_to_workspace(setup["workspace_link"])
        env = state.starting_environment(self._image_env, setup["env"], setup["home"])
        self._bash.shells.configure(env)
        link_pythons(env["PATH"])
        self._machine.limits.state(setup["limits"])
        self._link.exit_after_silence(setup["orphan_timeout_s"])
        self._proxy.listen(setup["proxy_port"])
        self._setup = setup
        self._link.reply(number, b"{}")
        for thread in (self._bash.shells.offline_thread, None):
            self._bash.shells.prepare({"cwd": WORKSPACE, "env": {}}, thread)

    def _before_trial(self, number: int, request: Json) -> Json:
        self._require_not_stopped()
        return self._trials.obstacles(self._setup)

    def _save(self, number: int, request: Json) -> Json:
        self._require_not_stopped()
        content = a2b_base64(request["content"])
        saved = self._machine.saved_outputs.create("result")
        saved.write(content)
        saved.close()
        if saved.size < len(content):
            saved.delete()
        return {"path": saved.path if saved.size else None}

    def _dial(self, number: int, request: Json) -> None:
        self._require_not_stopped()
        self._ports.dial(number, request)

    def _count(self, number: int, request: Json) -> Json:
        processes = self._machine.processes
        counted: Json = {"count": sum(processes.families().values())}
        if request.get("unlinked"):
            folders = (WORKSPACE, self._setup.get("home", WORKSPACE))
            counted["unlinked"] = unlinked_files(processes.alive(), folders)
        return counted

    def _resolve(self, number: int, request: Json) -> Json:
        self._require_not_stopped()
        paths = map(_real_path, request["paths"])
        return {"paths": [in_workspace(path, self._setup["workspace_mount"]) for path in paths]}

    def _submit(self, number: int, request: Json, start: Callable[[Job, Json], None]) -> None:
        """Starts a job that is not an attempt, and replies when it finishes."""

        def finished(reply: Json) -> None:
            self._mounts.check()
            if self._side_jobs.get(number) is not job:
                return
            del self._side_jobs[number]
            if self._stopped:
                self._link.send(wire.REFUSED, number, self._stopped.encode(errors="replace"))
            else:
                self._link.reply(number, wire.to_json({**reply, "changed": self._syncing.changed}))

        self._require_not_stopped()
        job = self._side_jobs[number] = Job(finished)
        _begin(start, job, request)

    def _transfer(self, number: int, request: Json) -> None:
        if request["id"] not in self._transfers:
            if len(self._transfers) >= _MAX_TRANSFERS:
                raise RequestRefused(
                    f"{_MAX_TRANSFERS} uploads and downloads are already under way"
                )
            self._transfers[request["id"]] = Workers(self._machine, request["timeout_s"])
        request["home"] = self._setup["home"]
        self._submit(number, request, self._transfers[request["id"]].submit)

    def _end_transfer(self, transfer_id: str) -> None:
        if transfer_id in self._transfers:
            self._transfers.pop(transfer_id).close()

    def _run(self, number: int, request: Json) -> None:
        attempt_id = request["id"]
        if attempt_id in self._attempts.started:
            self._link.send(wire.UNKNOWN, number, b"it has been sent this attempt before")
            return
        if attempt_id in self._attempts.fenced:
            raise RequestRefused("this attempt was given up before it arrived")
        self._require_not_stopped()
        trial = self._trials.admit(request, self._setup) if request.get("trial") else None
        self._attempts.started.add(attempt_id)
        waiting = [number]
        job = Job(
            lambda reply: self._finished(attempt_id, reply | trial.findings() if trial else reply),
            lambda kind, data: self._stream_output(waiting, kind, data),
        )
        self._running[attempt_id] = (job, waiting)
        module, name = request["implementation"].split(":")
        if attempt_id in self._attempts.interrupted_early:
            job.interrupt()
        elif trial:
            _begin(lambda job, request: self._bash.bash(job, request, trial), job, request)
        elif module == "bash":
            # Shell tools need this process's shells and jobs. Other tools run in a worker process.
            _begin(getattr(self._bash, name), job, request)
        else:
            setup = self._setup
            own = setup["unsearched"].get(request["tool"], {})
            request["denied"] = setup["read_denied"] + own.get("denied", [])
            request["secrets"] = setup["secrets"]
            request["asked"] = own.get("asked", [])
            request["search_path"] = self._bash.shells.starting_env["PATH"]
            request["workspace_also_at"] = [setup["workspace_link"], setup["workspace_mount"]]
            self._workers.submit(job, request)

    def _stream_output(self, waiting: list[int], kind: int, data: bytes) -> None:
        self._mounts.check()
        if not self._lost_mount and not self._link.congested:
            for number in waiting:
                self._link.send(kind, number, data)

    def _finished(self, attempt_id: str, reply: Json) -> None:
        self._mounts.check()
        if self._lost_mount:
            # Its output may hold what the mount was hiding.
            reply = {"end": "interrupted"}
        if self._stopped and reply.get("end") == "interrupted":
            reply["notes"] = [*reply.get("notes", ()), self._stopped]
        result = wire.to_json({**reply, "changed": self._syncing.changed})
        self._attempts.keep(attempt_id, result)
        for number in self._running.pop(attempt_id)[1]:
            self._link.reply(number, result)

    def _collect(self, number: int, request: Json) -> Json | None:
        """Answers with an attempt's result when it is ready. An unknown attempt is fenced."""
        attempt_id = request["id"]
        if attempt_id in self._running:
            self._running[attempt_id][1].append(number)
        elif attempt_id in self._attempts.results:
            self._link.reply(number, self._attempts.results[attempt_id])
        elif attempt_id in self._attempts.started:
            self._link.send(
                wire.UNKNOWN, number, b"it ran this attempt and no longer has the result"
            )
        else:
            self._attempts.fenced.add(attempt_id)
            return {"unseen": True}
        return None

    def _interrupt(self, number: int, request: Json) -> Json:
        if request["id"] in self._running:
            self._running[request["id"]][0].interrupt()
        else:
            self._attempts.interrupted_early.add(request["id"])
        return {}

    def _stop(self, number: int, request: Json) -> Json:
        self._halt(request["reason"])
        return {}

    def _mount_lost(self, path: str) -> None:
        self._machine.processes.kill_all()
        self._lost_mount = path
        self._halt(f"{path} was replaced outside the sandbox, so the sandbox had to be stopped.")
        self._link.send(wire.MOUNT_LOST, 0, path.encode(errors="replace"))

    def _halt(self, reason: str) -> None:
        self._stopped = self._stopped or reason
        self._proxy.drop_all()
        self._ports.drop_all()
        # Newest first, so that interrupting a running job does not let a queued one start.
        jobs = [*self._side_jobs.values(), *(job for job, _ in self._running.values())]
        for job in reversed(jobs):
            job.interrupt()
        self._machine.processes.kill_all()

    def _require_not_stopped(self) -> None:
        self._mounts.check()
        if self._stopped:
            raise RequestRefused(self._stopped)


def _image_environment() -> dict[str, str]:
    env, prefix = dict(os.environ), wire.IMAGE_VALUE_PREFIX
    for name in [name for name in env if name.startswith(prefix)]:
        env[name.removeprefix(prefix)] = env.pop(name)
    return env


def _begin(start: Callable[[Job, Json], None], job: Job, request: Json) -> None:
    try:
        start(job, request)
    except ToolError as error:
        job.finish(failure(str(error)))
    except (OSError, ValueError) as error:
        job.finish(failure(f"The command could not be started: {error}."))


def _real_path(path: str) -> str:
    try:
        return os.path.realpath(path)
    except OSError:
        return os.path.normpath(path)  # A link under /proc that the runner may not read.


def _link_to_workspace(path: str) -> None:
    with suppress(OSError, ToolError), parent_of(path, create=True) as (folder, name):
        os.symlink(WORKSPACE, name, dir_fd=folder)


def _place_file(path: str, content: bytes) -> None:
    try:
        with parent_of(path) as (folder, name):
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444, dir_fd=folder)
        with open(fd, "wb") as file:
            file.write(content)
    except OSError as error:
        raise RequestRefused(f"cannot write {path}: {error.strerror}") from None
