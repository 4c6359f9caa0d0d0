"""Answers a query of the audit log, for the HTTP route and the command line alike."""

from sqlalchemy import Connection

from gateway.audit.filters import EventFilter
from gateway.audit.pages import EventPage
from gateway.audit.path_history import read_path_history
from gateway.audit.query import read_events
from gateway.store.paging import Window


def search(connection: Connection, wanted: EventFilter, window: Window) -> EventPage:
    return (read_events if wanted.path is None else read_path_history)(connection, wanted, window)
