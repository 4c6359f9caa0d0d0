from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.calls import open_calls
from gateway.sessions import quotas

LIMITS = "calls = {max_open_per_session = 5}\nquotas.few = {max_sessions = 3}\n"


def at_once(send):
    with ThreadPoolExecutor(40) as threads:
        return sorted(reply.status_code for reply in threads.map(send, range(40)))


def test_forty_senders_at_once_get_exactly_what_the_limits_allow(serve, tmp_path, database_url):
    with serve(
        tmp_path, config=f'database_url = "{database_url}"\n{LIMITS}', bind=False
    ) as gateway:
        session, few = gateway.session(), gateway.client_for("a", "agent", "few")

        def write(key):
            return session.post("Write", key=key, file_path="a", content="")

        assert at_once(lambda _: write("one")) == [202] * 40
        assert at_once(lambda _: write(None)) == [202] * 4 + [429] * 36
        assert write("one").status_code == 202
        few.post("/v1/sessions")
        few.post("/v1/sessions")
        named = at_once(lambda _: few.post("/v1/sessions", json={"name": "last"}))
        assert named == [200] * 39 + [201]
        few.delete(f"/v1/sessions/{few.get('/v1/sessions').json()['items'][0]['id']}")
        assert at_once(lambda _: few.post("/v1/sessions")) == [201] + [429] * 39


@pytest.mark.parametrize("limit", ["PRINCIPAL_BYTES", "TENANT_BYTES", "TOTAL_BYTES"])
def test_calls_that_wait_may_hold_only_so_much_in_any_number_of_sessions(
    gateway, monkeypatch, limit
):
    monkeypatch.setattr(open_calls, limit, 2_500_000)
    sessions = [gateway.session() for _ in range(3)]

    def write(session):
        return session.post("Write", file_path="a", content="x" * 1_000_000).status_code

    assert list(map(write, sessions)) == [202, 202, 429]
    assert sessions[2].bash("echo hi")["status"] == "completed"
    sessions[0].end()
    assert write(sessions[2]) == 202
    sessions[1].end()
    sessions[2].end()


def test_a_tenants_open_sessions_may_hold_only_so_much_in_settings(gateway, monkeypatch):
    monkeypatch.setattr(quotas, "TENANT_SETTINGS_BYTES", 10_000)

    def opened(rules):
        settings = {"permissions": {"deny": [f"Bash(tool{number}:*)" for number in range(rules)]}}
        return gateway.agent.post("/v1/sessions", json={"settings": settings}).status_code

    assert [opened(300), opened(300), opened(3)] == [201, 429, 201]
    huge = {"settings": {"permissions": {"deny": ["x" * 2_000_000]}}}
    assert gateway.agent.post("/v1/sessions", json=huge).json()["field"] == "settings"
