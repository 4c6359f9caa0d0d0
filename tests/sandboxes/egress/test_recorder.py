import asyncio

from gateway.core.errors import Unavailable
from gateway.core.sessions import Mode, Session, Workspace
from gateway.sandboxes.egress.recorder import REFUSALS_PER_WINDOW, ConnectionRecorder

SESSION = Session("ses_1", "default", "agent", Workspace("w", "default"), Mode.DEFAULT)


class Record:
    def __init__(self, outages=0):
        self.events = []
        self.outages = outages

    async def record(self, *events):
        await asyncio.sleep(0)
        if self.outages:
            self.outages -= 1
            raise Unavailable("the database is down")
        self.events += events


def connection(host, verdict, sent=0):
    return {"host": host, "verdict": verdict, "bytes_sent": sent}


async def test_a_flood_of_refusals_is_counted_and_hides_no_traffic():
    async with (recorder := ConnectionRecorder(record := Record())).running():
        for number in range(1000):
            recorder.add(SESSION, connection(f"{number}.test", "deny"))
        recorder.add(SESSION, connection("late.test", "deny", sent=9))
        recorder.add(SESSION, connection("pkgs.test", "allow"))
    *_, late, allowed, summary = record.events
    assert len(record.events) == REFUSALS_PER_WINDOW + 3
    assert (late.details["host"], allowed.details["host"]) == ("late.test", "pkgs.test")
    assert (summary.name, summary.details["count"]) == ("network.refusals", 900)


async def test_events_outlast_an_outage_of_the_database():
    async with (recorder := ConnectionRecorder(record := Record(outages=1))).running():
        recorder.add(SESSION, connection("pkgs.test", "allow"))
    assert [event.details["host"] for event in record.events] == ["pkgs.test"]
