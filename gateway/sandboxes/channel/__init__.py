"""The gateway's end of the stream to a runner. It knows nothing of what carries the stream."""

from gateway.sandboxes.channel.attaching import rejoin_runner, start_runner
from gateway.sandboxes.channel.bundle import RUNNER_COMMAND
from gateway.sandboxes.channel.connection import Disconnect, Reattach, TakenOver, Transport
from gateway.sandboxes.channel.runner import Runner
from gateway.sandboxes.channel.setup import RunnerSetup
from gateway.sandboxes.channel.streams import StreamHandler

__all__ = [
    "RUNNER_COMMAND",
    "Disconnect",
    "Reattach",
    "Runner",
    "RunnerSetup",
    "StreamHandler",
    "TakenOver",
    "Transport",
    "rejoin_runner",
    "start_runner",
]
