"""Change sets among replicas, which share a database and a state directory's storage."""

import pytest

from tests.support.changes import POLICIES, SETTINGS, changed, diff, files_in, undone


@pytest.mark.postgres
def test_a_gateway_that_takes_over_settles_held_changes_and_undoes_an_ended_session(
    serve, postgres, tmp_path
):
    config = f'database_url = "{postgres.new_database()}"\n'
    with serve(tmp_path, settings=SETTINGS, policies=POLICIES, config=config) as gateway:
        ended, waiting = gateway.session(), gateway.session()
        applied = ended.bash("echo 1 > a")
        assert changed(ended.bash("echo 1 > b.deny"))[0] == "discarded"
        ended.end()
        held = waiting.bash("echo 2 > c.ask")
        gateway.stop()
        gateway.start()
        assert changed(gateway.approve(held)) == ("applied", {"c.ask": "added"})
        assert "+1" in diff(gateway.approver, ended).json()["diff"]
        first = undone(gateway.approver, applied)
        assert files_in(gateway.workspace) == {"c.ask": "2\n"}
        undone(gateway.approver, first)
        assert len(gateway.admin.get("/v1/changes").json()["items"]) == 5
        assert files_in(gateway.workspace) == {"a": "1\n", "c.ask": "2\n"}
        assert gateway.cli("audit", "verify").returncode == 0
