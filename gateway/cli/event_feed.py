"""Reads and formats audit events, from the local database or a remote gateway."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from gateway.audit.chain import RecordedEvent, timestamp, to_json
from gateway.audit.filters import EventFilter
from gateway.cli.output import summary
from gateway.cli.remote import Remote, connect
from gateway.core.errors import CallgateError
from gateway.core.identity import Role
from gateway.core.text import shorten, visible
from gateway.core.values import Page
from gateway.server.config import Config, load_config

if TYPE_CHECKING:
    from sqlalchemy import Connection

# Takes a filter, a page's `next`, a limit, and whether the newest come first.
Feed = Callable[[EventFilter, str | None, int, bool], Page[str]]

PAGE = 1000
_POLL_S = 0.5
# How far each poll looks back, since events of different writers can commit out of time order.
_OVERLAP = timedelta(seconds=2)
_SHOWN_DETAILS = (
    "tool",
    "verdict",
    "status",
    "outcome",
    "host",
    "name",
    "role",
    "scope",
    "mode",
    "reason",
)


def open_database(config: Config) -> AbstractContextManager["Connection"]:
    # SQLAlchemy is slow to import, and most commands never need it.
    from gateway.store.engine import database_location
    from gateway.store.read_only import snapshot

    return snapshot(database_location(config.database, config.state_dir))


@contextmanager
def open_feed(
    config_file: Path | None, state_dir: Path | None, url: str | None, token: str | None
) -> Iterator[Feed]:
    if url is None and token is None:
        yield partial(_from_database, load_config(config_file, state_dir=state_dir))
        return
    with connect(Role.ADMIN, state_dir, url, token) as remote:
        yield partial(_from_gateway, remote)


def _from_database(
    config: Config, wanted: EventFilter, after: str | None, limit: int, newest_first: bool
) -> Page[str]:
    from gateway.audit.query import read_events
    from gateway.store.paging import Window

    with open_database(config) as connection:
        return read_events(connection, wanted, Window(after, limit, newest_first))


def _from_gateway(
    remote: Remote, wanted: EventFilter, after: str | None, limit: int, newest_first: bool
) -> Page[str]:
    paging = {"after": after, "limit": limit, "newest_first": newest_first}
    page = remote.request("GET", "/v1/audit", params=wanted.given() | paging)
    return Page(items=list(map(to_json, page["items"])), next=page["next"])


def every_line(feed: Feed, wanted: EventFilter, *, newest_first: bool = False) -> Iterator[str]:
    after = None
    while True:
        page = feed(wanted, after, PAGE, newest_first)
        yield from page.items
        if (after := page.next) is None:
            return


def last_lines(feed: Feed, wanted: EventFilter, count: int, *, follow: bool) -> Iterator[str]:
    latest = feed(wanted, None, max(count, 1), True).items[::-1]
    yield from latest if count else ()
    # When following, skip events at or before the first line shown.
    floor = _position(latest[0]) if latest else None
    shown = set(map(_position, latest))
    while follow:
        time.sleep(_POLL_S)
        since = max(shown)[0] - _OVERLAP if shown else None
        for line in every_line(feed, replace(wanted, since=since)):
            position = _position(line)
            if position not in shown and (floor is None or position > floor):
                shown.add(position)
                yield line
        shown = {position for position in shown if since is None or position[0] >= since}


def _read(line: str) -> RecordedEvent:
    try:
        return RecordedEvent.model_validate_json(line)
    except ValidationError:
        raise CallgateError("An event is damaged. `callgate audit verify` names it.") from None


def _position(line: str) -> tuple[datetime, int, int]:
    event = _read(line)
    return event.timestamp, event.writer, event.seq


def describe(line: str) -> str:
    """A one-line, human-readable summary of an event."""
    event = _read(line)
    details = event.details
    words = [str(details[name]) for name in _SHOWN_DETAILS if details.get(name) is not None]
    if isinstance(details.get("input"), dict):
        words.append(summary(details["input"]))
    if details.get("exit_code"):
        words.append(f"exit {details['exit_code']}")
    by = f" (decided by {event.decided_by})" if event.decided_by else ""
    about = event.call_id or event.session_id or "-"
    return visible(
        f"{timestamp(event.timestamp)[:23]}Z  {event.event:<18}  {about}  "
        f"{event.principal or '-'}  {shorten(' '.join(words), 300)}{by}"
    )
