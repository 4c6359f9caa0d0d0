"""The real gateway on a thread of the test's own process, with sandboxes in memory."""

import asyncio
import io
import logging
import os
import shlex
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from unittest.mock import patch

import pytest
import structlog
import uvicorn
import uvloop

from gateway.audit.redaction import Redactor
from gateway.audit.telemetry.logs import configure_logging
from gateway.cli.main import main
from gateway.server.api.application import create_application
from gateway.server.api.tunnels import UVICORN_OPTIONS
from gateway.server.app import open_gateway
from gateway.server.config import load_config
from gateway.server.console.application import with_console
from gateway.server.event_loop import EventLoop
from gateway.server.state_dir import StateDirectory
from tests.support.gateway import CALLGATE, PATIENCE_S, Gateway
from tests.support.memory.backend import MemoryBackend
from tests.support.shared_opa import shared_opa


class InProcessGateway(Gateway):
    """Logging is global, so while two of these run, the newer one's log gets both's events."""

    def __init__(self, folder, *, bind=True, keepers=None, **options):
        super().__init__(folder, bind=bind, **options)
        self._bind = bind
        self._backend = MemoryBackend(keepers)
        self._thread = None

    def script(self, command, stdout="", stderr="", exit_code=0):
        """Gives the answer to one simple command, such as `make check`, in every sandbox."""
        self._backend.scripted[tuple(shlex.split(command))] = (stdout, stderr, exit_code)

    def start(self):
        """A restart keeps the port, so that clients carry on."""
        self._started, self._ended = Future(), Future()
        # The config and the credentials are read from the environment during the start.
        with patch.dict(os.environ, self.env, clear=True):
            self._thread = threading.Thread(target=self._run, args=[self._config()], daemon=True)
            self._thread.start()
            self._ask_to_stop = self._started.result(PATIENCE_S)
        self._connect()
        return self

    def stop(self):
        thread, self._thread = self._thread, None
        self._ask_to_stop()
        self._ended.result(PATIENCE_S)
        thread.join()

    def kill(self):
        pytest.fail("Only a real process can be killed: mark the test `@pytest.mark.docker`.")

    def close(self):
        for client in self._clients:
            client.close()
        if self._thread and self._thread.is_alive() and not self._started.exception(PATIENCE_S):
            self.stop()

    def containers(self):
        return list(self._backend.containers.values())

    def cli(self, *arguments, input="", env=None, cwd=None):
        """Also in this process, which spares each command the second that importing takes."""
        argv, stdout, stderr = [CALLGATE, *map(str, arguments)], io.StringIO(), io.StringIO()
        with (
            patch.dict(os.environ, env or self._cli_environment(), clear=True),
            patch.multiple(sys, argv=argv, stdin=io.TextIOWrapper(io.BytesIO(input.encode()))),
            chdir(cwd or self.folder),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            pytest.raises(SystemExit) as ending,
        ):
            main()
        code = ending.value.code or 0
        return subprocess.CompletedProcess(argv, code, stdout.getvalue(), stderr.getvalue())

    def _config(self):
        own_rego = any(self.policies.iterdir())
        flags = {
            "state_dir": self.state_dir,
            "settings": [self.settings_file],
            "workspace": self.workspace if self._bind else None,
            "policies": self.policies if own_rego else None,
        }
        config = load_config(self.config_file, **flags)
        if config.policies or config.opa.model_fields_set:
            return config
        return load_config(self.config_file, **flags, opa=shared_opa())

    def _run(self, config):
        redactor, state = Redactor(), StateDirectory(config)
        try:
            with (
                _logging_to(self.folder / "log", redactor),
                state.held(),
                socket.create_server(("127.0.0.1", self.port)) as listener,
            ):
                uvloop.run(self._serve(config, redactor, state, listener), loop_factory=EventLoop)
        except BaseException as error:
            (self._ended if self._started.done() else self._started).set_exception(error)
        else:
            self._ended.set_result(None)

    async def _serve(self, config, redactor, state, listener):
        """As gateway.server.process does, but with no signals and no wait for running calls."""
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        async with open_gateway(config, redactor, url, self._backend.open) as services:
            options = {"log_config": None, "access_log": False, **UVICORN_OPTIONS}
            options |= {"timeout_keep_alive": PATIENCE_S, "timeout_graceful_shutdown": 0.1}
            application = with_console(create_application(services))
            http = uvicorn.Server(uvicorn.Config(application, log_level="warning", **options))
            serving = asyncio.create_task(http.serve([listener]))
            state.note_served_rules()
            state.publish_address(url)
            self._started.set_result(lambda: loop.call_soon_threadsafe(stopping.set))
            await stopping.wait()
            http.should_exit = True
            await serving


@contextmanager
def _logging_to(file, redactor):
    root = logging.getLogger()
    before, handlers, level = structlog.get_config(), root.handlers, root.level
    root.handlers = []  # Or they would be closed, and they are pytest's.
    with file.open("a") as log:
        lines = configure_logging(redactor, log)
        # Or each module's logger would keep writing to the first gateway's log.
        structlog.configure(cache_logger_on_first_use=False)
        try:
            yield
        finally:
            structlog.configure(**before)
            logging.captureWarnings(False)
            root.handlers = handlers
            root.setLevel(level)
            lines.flush()


@contextmanager
def in_process_gateway(folder, **options):
    gateway = InProcessGateway(folder, **options)
    try:
        yield gateway.start()
    finally:
        gateway.close()
