"""Starts pods, and runs commands in them."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import aclosing, closing, suppress

from gateway.core.errors import OverCapacity, Unavailable
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.kubernetes import status
from gateway.sandboxes.backends.kubernetes.api import Api
from gateway.sandboxes.backends.kubernetes.exec_stream import ExecStream
from gateway.sandboxes.backends.kubernetes.manifests import ROLE_LABEL, SANDBOX

_OUTPUT_BYTES = 1000


def job_name(role: str) -> str:
    return f"callgate-{role}-{secrets.token_hex(6)}"


async def start_pod(
    api: Api, manifest: JsonObject, timeout_s: float, until: Callable[[JsonObject], bool]
) -> JsonObject:
    """After a failure the caller still deletes the pod."""
    name, reason, no_room = manifest["metadata"]["name"], "it was deleted", False
    await api.create("pods", manifest)
    try:
        async with asyncio.timeout(timeout_s), aclosing(api.follow_pod(name)) as changes:
            async for pod in changes:
                if until(pod):
                    return pod
                reason, no_room = status.trouble(pod), status.waits_for_room(pod)
                if status.will_not_run(pod):
                    break
    except TimeoutError:
        late = f"The pod {name} was not ready in {timeout_s:g} s: {reason}."
        # Sandboxes that fill the cluster are no fault, and must not make every replica unready.
        if no_room and await api.select("pods", f"{ROLE_LABEL}={SANDBOX}", "status.phase=Running"):
            raise OverCapacity(late, retry_after_s=5) from None
        raise Unavailable(late) from None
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


async def run_in(
    api: Api, pod: str, container: str, argv: Sequence[str], stdin: bytes = b""
) -> tuple[int | None, str]:
    """Returns a command's exit code, or None if the exec broke first, and the end of its output."""
    output = b""
    with closing(await ExecStream.open(api, pod, container, argv)) as stream:
        with suppress(ConnectionResetError):  # It may end without reading.
            await stream.send(stdin)
        while data := await stream.receive():
            output = (output + data)[-_OUTPUT_BYTES:]
    return stream.exit_code, output.decode(errors="replace")
