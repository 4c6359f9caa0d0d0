"""Starts pods, and runs commands in them."""

import asyncio
import json
import secrets
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress

from websockets.exceptions import ConnectionClosed

from gateway.core.errors import Unavailable
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.kubernetes import status
from gateway.sandboxes.backends.kubernetes.api import Api

# The first byte of each message of an exec.
STDIN, STDOUT, STATUS = 0, 1, 3


def job_name(role: str) -> str:
    return f"callgate-{role}-{secrets.token_hex(6)}"


async def start_pod(
    api: Api, manifest: JsonObject, timeout_s: float, until: Callable[[JsonObject], bool]
) -> JsonObject:
    """After a failure the caller still deletes the pod."""
    name, reason = manifest["metadata"]["name"], "it was deleted"
    await api.create("pods", manifest)
    try:
        async with asyncio.timeout(timeout_s), aclosing(api.follow_pod(name)) as changes:
            async for pod in changes:
                if until(pod):
                    return pod
                reason = status.trouble(pod)
                if status.will_not_run(pod):
                    break
    except TimeoutError:
        raise Unavailable(f"The pod {name} was not ready in {timeout_s:g} s: {reason}.") from None
    raise Unavailable(f"The pod {name} did not start: {reason}.")


async def run_job(
    api: Api, manifest: JsonObject, timeout_s: float, answers: Sequence[int] = (0,)
) -> int | None:
    """Runs the pod and returns its exit code. Raises Unavailable for a code not in `answers`."""
    try:
        ended = await start_pod(api, manifest, timeout_s, lambda p: status.exit_code(p) in answers)
    finally:
        with suppress(Unavailable):  # A sweep finds it later.
            await api.delete(f"pods/{manifest['metadata']['name']}")
    return status.exit_code(ended)


async def run_in(api: Api, pod: str, container: str, argv: Sequence[str]) -> int | None:
    """Runs a command in a container and returns its exit code, or None if the exec broke first."""
    async with await api.exec(pod, container, argv) as stream:
        with suppress(ConnectionClosed):
            while message := await stream.recv(decode=False):
                if message[0] == STATUS and message[1:]:
                    return exec_exit_code(message[1:])
    return None


def exec_exit_code(report: bytes) -> int | None:
    """Reads an exec's status message. Returns None if the exec itself failed."""
    outcome = json.loads(report)
    if outcome.get("status") == "Success":
        return 0
    causes = outcome.get("details", {}).get("causes", ())
    return next((int(each["message"]) for each in causes if each["reason"] == "ExitCode"), None)
