"""What a pod's status says. No I/O."""

from collections.abc import Iterator
from datetime import datetime

from gateway.core.text import shorten, visible
from gateway.core.values import JsonObject, now

# A container that is waiting for one of these reasons will not start.
_HOPELESS = {
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
}
# The scheduler gives every cause the same reason, so only its message tells them apart.
_NO_ROOM = ("Insufficient ", "Too many pods", "max volume count", "enough free storage")


def is_running(pod: JsonObject) -> bool:
    states = [each["state"] for each in pod["status"].get("containerStatuses", ())]
    return bool(states) and all("running" in state for state in states) and not is_leaving(pod)


def running_containers(pod: JsonObject) -> set[str]:
    return {name for name, state in _states(pod) if "running" in state}


def is_leaving(resource: JsonObject) -> bool:
    return "deletionTimestamp" in resource["metadata"]


def age_s(resource: JsonObject) -> float:
    created = datetime.fromisoformat(resource["metadata"]["creationTimestamp"])
    return (now() - created).total_seconds()


def has_finished(pod: JsonObject) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def exit_code(pod: JsonObject) -> int | None:
    """The exit code of the first listed container that has ended, ignoring init containers."""
    for each in pod["status"].get("containerStatuses", ()):
        if ended := each["state"].get("terminated"):
            return int(ended["exitCode"])
    return None


def will_not_run(pod: JsonObject) -> bool:
    stuck = any(state.get("waiting", {}).get("reason") in _HOPELESS for _, state in _states(pod))
    return stuck or has_finished(pod) or is_leaving(pod) or exit_code(pod) is not None


def waits_for_room(pod: JsonObject) -> bool:
    return any(words in _why_unscheduled(pod) for words in _NO_ROOM)


def trouble(pod: JsonObject) -> str:
    """The likeliest reason that it is not running, as the end of a sentence."""
    return shorten(visible(" ".join(next(_troubles(pod)).split())), 400).rstrip(".")


def _troubles(pod: JsonObject) -> Iterator[str]:
    status = pod["status"]
    if is_leaving(pod):
        yield "it was deleted"
    if message := status.get("message"):
        yield message
    for name, state in _states(pod):
        if (ended := state.get("terminated", {})).get("exitCode"):
            last_line = ended.get("message", "").strip().rpartition("\n")[2]
            yield f"its {name} container ended with {ended['exitCode']}. {last_line}"
        if message := state.get("waiting", {}).get("message"):
            yield message
    if message := _why_unscheduled(pod):
        yield message
    yield f"it is {status.get('phase', 'unknown').lower()}: see the namespace's events"


def _why_unscheduled(pod: JsonObject) -> str:
    conditions = pod["status"].get("conditions", ())
    return next((x.get("message", "") for x in conditions if x["type"] == "PodScheduled"), "")


def _states(pod: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    for group in ("initContainerStatuses", "containerStatuses"):
        for each in pod["status"].get(group, ()):
            yield each["name"], each["state"]
