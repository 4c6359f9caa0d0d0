import json
from datetime import UTC, datetime, timedelta

import pytest

from gateway.audit.filters import EventFilter, parse_moment
from gateway.audit.query import read_events
from gateway.core.errors import InvalidInput
from gateway.core.values import now
from gateway.store.paging import Window
from gateway.store.read_only import snapshot
from tests.support.record import numbered

NOON = datetime(2020, 3, 1, 12, tzinfo=UTC)


def found(record, newest_first=False, **wanted):
    numbers, after = [], None
    with snapshot(record.url) as connection:
        while True:
            page = read_events(connection, EventFilter(**wanted), Window(after, 2, newest_first))
            numbers += [json.loads(line)["details"]["number"] for line in page.items]
            if (after := page.next) is None:
                return numbers


async def test_pages_miss_nothing_when_times_are_equal(record):
    for writer in range(2):
        await record.write(*(numbered(writer * 5 + n, at=NOON) for n in range(5)))
    assert found(record) == list(range(10))
    assert found(record, newest_first=True) == list(range(9, -1, -1))


async def test_each_filter_narrows(record):
    kinds = [{"name": "approval.decided"}, {"tenant": "b"}, {"principal": "b"}]
    kinds += [{"session_id": "b"}, {"decided_by": "b"}]
    await record.write(
        *(numbered(n, at=NOON + timedelta(hours=n), **kind) for n, kind in enumerate(kinds))
    )
    assert found(record, event="approval.decided") == found(record, event="approval.*") == [0]
    assert found(record, event="%*") == []
    for number, kind in enumerate(kinds[1:], 1):
        assert found(record, **kind) == [number]
    assert found(record, call_id="call_3") == [3]
    assert found(record, since=NOON + timedelta(hours=1), until=NOON + timedelta(hours=3)) == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "2020-03-01T12:00:00Z",
        "2020-03-01 12:00",
        "2020-03-01T14:00+02:00",
        "2020-03-01T14:00 02:00",
    ],
)
def test_times_are_read_as_people_type_them(text):
    assert parse_moment("since", text) == NOON


def test_an_age_counts_back_from_now():
    assert now() - timedelta(days=7) <= parse_moment("since", "7d") <= now() - timedelta(days=7)


@pytest.mark.parametrize(
    "text", ["", "7", "-1d", "last week", "999999999w", "0001-01-01T00:00+09:00"]
)
def test_a_bad_time_names_its_field(text):
    with pytest.raises(InvalidInput, match=r"^until: expected"):
        parse_moment("until", text)
