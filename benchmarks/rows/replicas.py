"""Two replicas on PostgreSQL."""

import secrets
import time

import psycopg

from benchmarks.client import Agent
from benchmarks.timing import Contender, in_turns, timed
from tests.support.gateway import eventually
from tests.support.postgres import running_postgres

_SECRETS = ("AGENT_TOKEN", "APPROVER_TOKEN", "ADMIN_TOKEN", "AUDIT__KEY")
_TAKEOVER_S = 15
# A replica takes nothing over in its first seconds, in case the database has just come back.
_STEADY_S = 5


def replicas(bench, result):
    """Two replicas on PostgreSQL: a call, a relayed call, and a takeover after `kill -9`."""
    database_url = bench.enter_context(running_postgres()).new_database()
    env = {f"CALLGATE_{name}": secrets.token_hex() for name in _SECRETS}
    env["CALLGATE_DATABASE_URL"] = database_url
    env["CALLGATE_SANDBOX__DATA_DIR"] = str(bench.folder / "data")
    owner, other = (bench.gateway(env=env, bind=False) for _ in range(2))
    direct = bench.agent(owner)
    relayed = Agent(bench.connect(other), direct.id)
    count = bench.size(50, 10)
    contenders = [
        Contender("at the session's owner", direct.echo, count),
        Contender("through the other replica", relayed.echo, count),
    ]
    result.timings = in_turns(contenders, bench.size(20, 2))
    result.figures["stored for a call with its events, KB"] = _bytes_a_call(database_url) / 1024

    time.sleep(_STEADY_S)
    owner.kill()
    path = f"/v1/sessions/{direct.id}"
    waited_ms, _ = timed(lambda: eventually(lambda: other.agent.get(path).is_success))
    first_call_ms, _ = timed(relayed.echo)
    seconds = (waited_ms + first_call_ms) / 1000
    result.hold("from the kill to the next result, s", seconds, "at most", _TAKEOVER_S)


def _bytes_a_call(database_url):
    sizes = "pg_total_relation_size('calls') + pg_total_relation_size('events')"
    with psycopg.connect(database_url) as connection:
        return connection.execute(f"SELECT ({sizes}) / count(*) FROM calls").fetchone()[0]
