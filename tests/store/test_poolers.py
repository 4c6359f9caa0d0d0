"""A real PgBouncer in front of a real PostgreSQL."""

import json

import pytest

from gateway.core.errors import ConfigError
from tests.support.pgbouncer import running_pgbouncer

pytestmark = [pytest.mark.extended, pytest.mark.postgres]


def database_finding(doctor):
    return [each for each in json.loads(doctor.stdout)["items"] if each["part"] == "database"][-1]


@pytest.mark.parametrize(
    "settings",
    [
        "pool_mode = transaction",
        "pool_mode = statement",
        # The second client then gets another session than the first.
        "pool_mode = transaction\nserver_round_robin = 1",
    ],
)
def test_a_pooler_that_shares_sessions_is_refused_at_the_start(serve, postgres, tmp_path, settings):
    with running_pgbouncer(postgres.new_database(), settings) as pooler:
        pooler.warm_up(connections=4)
        config = f'database_url = "{pooler.url}"'
        with pytest.raises(ConfigError, match="session mode"), serve(tmp_path, config=config):
            pass


@pytest.mark.docker
def test_session_mode_works_and_doctor_notices_a_change_of_mode(serve, postgres, tmp_path):
    with (
        running_pgbouncer(postgres.new_database(), "pool_mode = session") as pooler,
        serve(tmp_path, config=f'database_url = "{pooler.url}"') as gateway,
    ):
        session = gateway.session()
        assert {session.bash("echo hi")["status"] for _ in range(10)} == {"completed"}
        assert database_finding(gateway.cli("doctor", "--json"))["level"] == "ok"
        pooler.set("pool_mode", "transaction")
        asked = gateway.cli("doctor", "--json")
        alone = gateway.cli("doctor", "--json", "--config", gateway.config_file)
        for doctor in (asked, alone):
            assert doctor.returncode == 1 and "session mode" in database_finding(doctor)["message"]
