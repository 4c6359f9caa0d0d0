import json

import pytest

from tests.support.gateway import Session, running_gateway


def verified_events(gateway):
    report = json.loads(gateway.cli("audit", "verify", "--json").stdout)
    assert report["ok"], report
    return report["events"]


@pytest.mark.extended
def test_state_moves_to_postgresql_and_back_with_its_keys_approvals_and_chain(tmp_path, postgres):
    target = postgres.new_database()
    with running_gateway(tmp_path) as gateway:
        session = gateway.session()
        receipt = gateway.approve(session.bash("echo x >> tally", key="report"))
        held = session.bash("touch later")
        assert gateway.cli("db", "backup", "while-serving.db").returncode == 0
        assert "Another gateway is using" in gateway.cli("db", "copy", target).stderr
        gateway.stop()
        events = verified_events(gateway)

        assert json.loads(gateway.cli("db", "copy", target, "--json").stdout)["events"] == events
        assert "in use" in gateway.cli("db", "copy", target).stderr
        gateway.env["CALLGATE_DATABASE_URL"] = target
        assert verified_events(gateway) == events
        gateway.start()
        moved = Session(gateway, gateway.agent, session.id)
        assert moved.bash("echo x >> tally", key="report")["id"] == receipt["id"]
        assert gateway.approve(held)["status"] == "completed"
        assert gateway.cli("db", "backup", "from-postgresql.db").returncode == 0
        assert "exists already" in gateway.cli("db", "backup", "from-postgresql.db").stderr

    gateway.env["CALLGATE_DATABASE_URL"] = f"sqlite:///{tmp_path}/from-postgresql.db"
    assert verified_events(gateway) > events
    restored = postgres.new_database()
    assert gateway.cli("db", "copy", restored, "--from", "while-serving.db").returncode == 0
    gateway.env["CALLGATE_DATABASE_URL"] = restored
    assert verified_events(gateway) == events
    assert (tmp_path / "while-serving.db").stat().st_mode & 0o777 == 0o600
