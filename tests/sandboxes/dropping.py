"""What happens when the engine's socket drops for an instant.

Subclass `DroppedSocket` in a module whose `gateway` reaches its engine through the fixture `proxy`.
"""

import random

import pytest

from tests.support.archives import contents, member, tar
from tests.support.gateway import eventually
from tests.support.sandboxes import open_session, output, ran


class DroppedSocket:
    @pytest.fixture(scope="class")
    @classmethod
    def session(cls, gateway):
        session = open_session(gateway)
        yield session
        assert not gateway.events(event="sandbox.stopped", session_id=session.id)
        session.end()

    def test_a_running_call_and_a_background_job_are_rejoined(self, gateway, proxy, session):
        job = output(session, "sleep 400 & echo $!")
        call = session.start("echo x >> tally; until [ -e /tmp/go ]; do sleep .02; done; echo done")
        eventually(lambda: ran(session.bash("test -e tally"))["exit_code"] == 0)
        proxy.cut()
        output(session, "touch /tmp/go")
        assert ran(gateway.ended(call))["stdout"] == "done\n"
        assert output(session, f"kill {job} && cat tally") == "x"

    def test_a_result_that_came_during_the_outage_is_collected_once(self, gateway, proxy, session):
        call = session.start("touch /tmp/on; sleep .5; echo x >> away; echo done")
        eventually(lambda: ran(session.bash("test -e /tmp/on"))["exit_code"] == 0)
        proxy.refusing = True
        proxy.cut()
        gateway.get(call, wait=0.8)
        proxy.refusing = False
        assert ran(ended := gateway.ended(call))["stdout"] == "done\n"
        assert ended["effects"]["state"] == "applied"
        assert output(session, "cat away") == "x"

    def test_files_cross_whole_wherever_the_stream_is_cut(self, proxy, session):
        chance, files, cuts = random.Random(1), f"{session.path}/files", proxy.cuts
        for number in range(2):
            content, place = chance.randbytes(3_000_000), {"path": f"in-{number}"}
            proxy.cut_after = chance.randrange(len(content))
            archive = tar(member("blob", content))
            session.client.put(files, content=archive, params=place).raise_for_status()
            proxy.cut_after = chance.randrange(len(content))
            fetched = session.client.get(files, params=place).raise_for_status()
            assert content in contents(fetched.content).values()
        assert proxy.cuts == cuts + 4
