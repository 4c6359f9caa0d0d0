"""The gateway as a process: its socket, its signals, and the order in which it stops."""

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
import uvloop

from gateway.audit.redaction import Redactor
from gateway.audit.telemetry.logs import LogStream, configure_logging
from gateway.core.errors import ConfigError
from gateway.core.hosts import join_host_port
from gateway.host.system import allow_many_open_files, return_large_blocks_at_once
from gateway.server.api.application import create_application
from gateway.server.api.services import Services
from gateway.server.api.tunnels import UVICORN_OPTIONS
from gateway.server.app import open_gateway
from gateway.server.config import Config
from gateway.server.console.application import with_console
from gateway.server.event_loop import EventLoop
from gateway.server.state_dir import StateDirectory

# A task that starts once the server listens, and is cancelled at shutdown. It is given the
# services, the server's URL and the log stream.
Companion = Callable[[Services, str, LogStream], Coroutine[Any, Any, None]]
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Longer than clients keep an idle connection, so that none is closed just as it is reused.
_KEEP_ALIVE_S = 120
# How long the event loop waits for a computing thread after each system call. A call makes dozens.
_SWITCH_S = 0.001


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Disables uvicorn's signal handling: calls must drain while HTTP is still served."""
        yield


def serve(config: Config, companion: Companion) -> None:
    allow_many_open_files()
    return_large_blocks_at_once()
    sys.setswitchinterval(_SWITCH_S)
    redactor = Redactor()
    lines = configure_logging(redactor)
    state = StateDirectory(config)
    try:
        with state.held(), _listen(config) as listener:
            serving = _serve(config, redactor, lines, state, listener, companion)
            uvloop.run(serving, loop_factory=EventLoop)
    finally:
        lines.flush()


def _listen(config: Config) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        return socket.create_server((config.host, config.port), family=family, backlog=2048)
    except OSError as error:
        address = join_host_port(config.host, config.port)
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise ConfigError(f"Cannot listen on {address}: {cause}. Try --port or --host.") from None


async def _serve(
    config: Config,
    redactor: Redactor,
    lines: LogStream,
    state: StateDirectory,
    listener: socket.socket,
    companion: Companion,
) -> None:
    stops: asyncio.Queue[None] = asyncio.Queue()
    for number in _STOP_SIGNALS:
        # An ignored SIGHUP, as under nohup, stays ignored.
        if signal.getsignal(number) is not signal.SIG_IGN or number is not signal.SIGHUP:
            asyncio.get_running_loop().add_signal_handler(number, stops.put_nowait, None)
    port = listener.getsockname()[1]
    own_host = socket.gethostname() if config.host in _LOOPBACK_FOR else config.host
    own_url = str(config.replica.url or f"http://{join_host_port(own_host, port)}")
    async with open_gateway(config, redactor, own_url) as services, asyncio.TaskGroup() as tasks:
        http = _HttpServer(
            uvicorn.Config(
                with_console(create_application(services)),
                lifespan="on",
                log_config=None,
                log_level="warning",
                access_log=False,
                server_header=False,
                timeout_keep_alive=_KEEP_ALIVE_S,
                timeout_graceful_shutdown=2,
                **UVICORN_OPTIONS,
            )
        )
        tasks.create_task(http.serve([listener]))
        host = _LOOPBACK_FOR.get(config.host, config.host)
        url = f"http://{join_host_port(host, port)}"
        state.note_served_rules()
        state.publish_address(url)
        companion_task = tasks.create_task(companion(services, url, lines))
        gc.freeze()  # Otherwise each full collection would scan every module, and stall calls.
        await stops.get()
        companion_task.cancel()
        await _drain(services, stops)
        http.should_exit = True


async def _drain(services: Services, stops: asyncio.Queue[None]) -> None:
    """Gives running calls `calls.drain_s` to end. A second signal cuts the wait short."""
    supervisor = services.calls.supervisor
    second_signal = asyncio.create_task(stops.get())
    settling = asyncio.create_task(supervisor.settle(services.config.calls.drain_s))
    await asyncio.wait([second_signal, settling], return_when=asyncio.FIRST_COMPLETED)
    second_signal.cancel()
    settling.cancel()
    await supervisor.stop()
    services.database.signals.close()
