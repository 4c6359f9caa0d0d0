"""The wall clock jumps, as it seems to when a laptop wakes."""

import time
from datetime import datetime, timedelta

import pytest

from gateway.core import values
from tests.support.archives import tar
from tests.support.changes import diff, undone
from tests.support.gateway import eventually


@pytest.fixture
def jump(monkeypatch):
    def jump(hours):
        class Shifted(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.now(tz) + timedelta(hours=hours)

        seconds, nanoseconds = time.time, time.time_ns
        # Registered for undoing, or later tests would get ids from the future.
        monkeypatch.setattr(values, "_latest_id_time", values._latest_id_time)
        monkeypatch.setattr(values, "datetime", Shifted)
        monkeypatch.setattr(time, "time", lambda: seconds() + hours * 3600)
        monkeypatch.setattr(time, "time_ns", lambda: nanoseconds() + hours * 3600 * 10**9)

    return jump


def test_a_waiting_call_expires_when_the_clock_passes_its_time(gateway, jump):
    session = gateway.session()
    answered, left = (session.call("Write", file_path=name, content="") for name in "ab")
    jump(3)
    late = gateway.answer(answered)
    assert (late.status_code, late.json()["approval_status"]) == (409, "expired")
    shown = gateway.approver.get(f"/v1/approvals/{answered['approval_id']}").json()
    assert shown["status"] == "expired"
    assert [gateway.ended(call)["status"] for call in (answered, left)] == ["expired"] * 2


def test_a_clock_that_is_set_back_gives_no_more_time_and_hides_no_approval(serve, tmp_path, jump):
    with serve(tmp_path, config="approvals = {timeout_s = 1}") as gateway:
        session = gateway.session()
        earlier = session.call("Write", file_path="a", content="")
        jump(-3)
        later = session.call("Write", file_path="b", content="")
        assert later["approval_id"] > earlier["approval_id"]
        for call in (earlier, later):
            eventually(lambda call=call: gateway.get(call)["status"] == "expired")


@pytest.mark.parametrize("restart", [False, True])
def test_change_sets_keep_their_order_when_the_clock_is_set_back(serve, tmp_path, jump, restart):
    with serve(tmp_path, settings={"permissions": {"allow": ["Edit"]}}, bind=False) as gateway:
        session = gateway.session()

        def upload(name):
            gateway.admin.put(f"{session.path}/files", content=tar(name)).raise_for_status()

        def names_after_undo(call):
            undone(gateway.approver, session, to=call["id"])
            return session.bash("ls")["result"]["stdout"].split()

        upload("first")
        before = session.call("Write", file_path="a", content="one\n")
        jump(-3)
        if restart:
            gateway.stop()
            values._latest_id_time = 0
            gateway.start()
        upload("second")
        after = session.call("Write", file_path="a", content="two\n")
        upload("third")
        net = diff(gateway.approver, session).json()["diff"]
        assert "+two" in net and "one" not in net
        assert names_after_undo(after) == ["a", "first", "second"]
        assert names_after_undo(before) == ["a", "first"]
        assert session.bash("cat a")["result"]["stdout"] == "one\n"
