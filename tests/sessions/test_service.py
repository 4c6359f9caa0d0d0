import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import eventually

CONFIG = """
[quotas.small]
max_sessions = 3

[quotas.slow]
calls_per_minute = 1

[profiles.tight]
settings = ["tight.json"]
sandbox = { memory_mb = 96 }
tenants = ["default"]
"""


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sessions")
    (folder / "tight.json").write_text(json.dumps({"permissions": {"deny": ["Bash(pwd)"]}}))
    with serve(folder, config=CONFIG) as gateway:
        yield gateway


@pytest.mark.parametrize(
    ("wanted", "status"),
    [
        ({"mode": "plan"}, 201),
        ({"settings": {"permissions": {"deny": ["Bash(rm:*)"], "ask": ["Read"]}}}, 201),
        ({"mode": "acceptEdits"}, 403),
        ({"settings": {"permissions": {"allow": ["Bash"]}}}, 403),
        ({"settings": {"permissions": {"defaultMode": "bypassPermissions"}}}, 403),
        ({"settings": {"permissions": {"additionalDirectories": ["/etc"]}}}, 403),
        ({"settings": {"sandbox": {"autoAllowBashIfSandboxed": True}}}, 403),
        ({"workspace": "/etc"}, 422),
        ({"workspace": ".."}, 422),
        ({"profile": "absent"}, 422),
    ],
    ids=str,
)
def test_an_agent_can_only_narrow_what_a_session_may_do(gateway, wanted, status):
    assert gateway.agent.post("/v1/sessions", json=wanted).status_code == status


def test_an_agent_enters_plan_and_only_a_person_leaves_it(gateway):
    session = gateway.session()
    assert gateway.agent.patch(session.path, json={"mode": "plan"}).status_code == 200
    assert session.check("Bash", command="touch a")["verdict"] == "deny"
    assert gateway.agent.patch(session.path, json={"mode": "default"}).status_code == 403
    assert gateway.approver.patch(session.path, json={"mode": "acceptEdits"}).status_code == 200
    assert session.check("Bash", command="touch a")["verdict"] == "allow"


def test_a_name_gives_its_owner_one_open_session(gateway):
    def named(client=gateway.agent):
        return client.post("/v1/sessions", json={"name": "nightly"}).json()["id"]

    with ThreadPoolExecutor(8) as threads:
        [first] = set(threads.map(lambda _: named(), range(8)))
    assert named(gateway.client_for("colleague", "agent")) != first
    gateway.agent.delete(f"/v1/sessions/{first}").raise_for_status()
    assert named() != first


def test_a_tenant_has_its_quota_of_sessions_and_sees_only_those(gateway):
    small = gateway.client_for("agent-one", "agent", "small")
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: small.post("/v1/sessions"), range(8)))
    assert sorted(reply.status_code for reply in replies) == [201] * 3 + [429] * 5
    opened = {reply.json()["id"] for reply in replies if reply.is_success}
    assert {each["id"] for each in small.get("/v1/sessions").json()["items"]} == opened
    small.delete(f"/v1/sessions/{opened.pop()}")
    assert small.post("/v1/sessions").status_code == 201


def test_a_call_past_the_tenants_rate_is_429_with_the_wait(gateway):
    session = gateway.session(gateway.client_for("agent-two", "agent", "slow"))
    assert session.post("ExitPlanMode", plan="first").is_success
    refusal = session.post("ExitPlanMode", plan="second")
    assert refusal.status_code == 429
    assert 1 <= int(refusal.headers["Retry-After"]) <= 60


@pytest.mark.docker
def test_a_profile_brings_its_settings_and_limits_to_its_tenants_alone(gateway):
    tight = gateway.session(profile="tight")
    assert tight.bash("pwd")["status"] == "denied"
    assert gateway.session().check("Bash", command="pwd")["verdict"] == "allow"
    assert tight.bash("ls")["status"] == "completed"
    [container] = [
        each
        for each in gateway.containers()
        if each.attrs["Labels"]["callgate.session"] == tight.id
    ]
    container.reload()
    assert container.attrs["HostConfig"]["Memory"] == 96 * 2**20
    stranger = gateway.client_for("agent-three", "agent", "other")
    assert stranger.post("/v1/sessions", json={"profile": "tight"}).status_code == 422


@pytest.mark.slow
def test_an_abandoned_session_ends_and_its_calls_are_forgotten_in_time(serve, tmp_path):
    config = "[sessions]\nidle_timeout_s = 3\n[calls]\nretention_s = 1\n"
    with serve(tmp_path, config=config) as gateway:
        session = gateway.session()
        call = session.bash("ls")
        eventually(lambda: gateway.events(event="session.ended", session_id=session.id))
        eventually(lambda: gateway.agent.get(f"/v1/calls/{call['id']}").status_code == 404)
        eventually(lambda: not gateway.containers())
