"""Small building blocks for the other types."""

import secrets
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

JsonObject = dict[str, Any]
Item = TypeVar("Item")
# Waits until a request may hold that many bytes in memory. Raises OverCapacity.
MakeRoom = Callable[[int], Awaitable[None]]
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_latest_id_time = 0


class Frozen(BaseModel):
    """An immutable value that crosses the wire or is stored. Readers ignore fields added later."""

    model_config = ConfigDict(frozen=True)


class Page(Frozen, Generic[Item]):
    """One page of a list. Pass `next` as `after` for the following page."""

    items: list[Item]
    next: str | None = None


def new_id(prefix: str) -> str:
    """An unguessable id that sorts by age, so that indexes grow at one end.

    If the clock is set back, this process's ids still ascend, or a reader who pages by id would
    miss the new ones.
    """
    return f"{prefix}_{_next_id_time():014x}{secrets.token_hex(8)}"


def next_moment() -> datetime:
    """Now, by the clock of the ids, which never goes back. For a time that gives an order."""
    return _EPOCH + _next_id_time() * _MICROSECOND


def stay_after(moment: datetime) -> datetime:
    """Makes every later id and `next_moment` come after `moment`, and returns it."""
    global _latest_id_time
    _latest_id_time = max(_latest_id_time, (moment - _EPOCH) // _MICROSECOND)
    return moment


def _next_id_time() -> int:
    global _latest_id_time
    moment = _latest_id_time = max(time.time_ns() // 1000, _latest_id_time + 1)
    return moment


def id_floor(prefix: str, moment: datetime) -> str:
    """Sorts after every id made before `moment`, and before every later one."""
    return f"{prefix}_{int(moment.timestamp() * 1_000_000):014x}"


def made_at(id: str) -> datetime:
    """When `new_id` made it."""
    return datetime.fromtimestamp(int(id.partition("_")[2][:14], 16) / 1_000_000, UTC)


def now() -> datetime:
    return datetime.now(UTC)
