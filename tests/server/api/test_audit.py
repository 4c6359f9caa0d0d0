"""The record and the metrics of a real gateway."""

import json
import sqlite3
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gateway.audit.chain import RecordedEvent
from gateway.audit.filters import COLUMNS
from tests.support.gateway import eventually


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    settings = {"permissions": {"deny": ["Bash(wipe:*)"]}}
    with serve(tmp_path_factory.mktemp("gateway"), settings=settings) as gateway:
        yield gateway


def events(client, **params):
    return client.get("/v1/audit", params=params).raise_for_status().json()["items"]


def metrics(gateway):
    families = text_string_to_metric_families(gateway.agent.get("/metrics").text)
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_an_approved_call_is_told_from_start_to_end_in_the_record_and_the_log(gateway):
    call = gateway.approve(gateway.session().bash("touch made"))
    story = events(gateway.approver, call_id=call["id"])
    assert [event["event"] for event in story] == [
        *("call.received", "call.decided", "approval.requested", "approval.decided"),
        *("call.decided", "call.started", "changes.judged", "changes.applied", "call.ended"),
    ]
    assert set(story[0]) == set(RecordedEvent.model_fields) > set(COLUMNS)
    assert story[4]["details"]["stages"]["confirmation"] == "allow"
    assert events(gateway.admin, call_id=call["id"], decided_by="approver") == story[3:5]
    eventually(lambda: gateway.events(call_id=call["id"]) == story)
    assert gateway.cli("audit", "verify").returncode == 0


def test_verify_names_a_call_whose_long_command_was_edited(gateway):
    call = gateway.session().bash(f"echo {'x' * 5000} sent")
    assert "calls match their events\n" in gateway.cli("audit", "verify").stdout
    edit = "UPDATE calls SET input = replace(input, ?, ?) WHERE id = ?"
    with closing(sqlite3.connect(gateway.state_dir / "callgate.db", isolation_level=None)) as db:
        db.execute(edit, ("sent", "edited", call["id"]))
        failed = gateway.cli("audit", "verify")
        db.execute(edit, ("edited", "sent", call["id"]))
    assert failed.returncode == 1
    assert failed.stdout == f"FAILED call {call['id']}: its row differs from its events in: input\n"


def test_the_gateways_own_secrets_stay_out(gateway):
    secrets = [gateway.token("admin"), (gateway.state_dir / "audit.key").read_text().strip()]
    call = gateway.session().bash(f"wipe {' '.join(secrets)}")
    eventually(lambda: gateway.events(call_id=call["id"], event="call.ended"))
    told = json.dumps([events(gateway.admin, call_id=call["id"]), gateway.events()])
    assert "wipe [redacted] [redacted]" in told
    assert not [secret for secret in secrets if secret in told]


def test_an_auditor_reads_one_tenant_and_an_agent_none(gateway):
    ours = gateway.session().id
    auditor = gateway.client_for("ann", "auditor", "acme")
    assert {event["tenant"] for event in events(auditor)} == {"acme"}
    assert events(auditor, session_id=ours) == []
    assert auditor.get("/v1/audit?tenant=default").status_code == 404
    assert gateway.agent.get("/v1/audit").status_code == 403
    assert {event["tenant"] for event in events(gateway.admin)} == {"acme", "default"}
    token = auditor.headers["authorization"].split()[1]
    remote = gateway.cli("audit", "query", "--json", "--url", gateway.url, "--token", token)
    assert json.loads(remote.stdout)["items"] == events(auditor)


def test_pages_join_up(gateway):
    gateway.session().end()
    first = gateway.admin.get("/v1/audit?limit=1&since=1h").json()
    assert first["items"] + events(gateway.admin, after=first["next"]) == events(gateway.admin)


@pytest.mark.parametrize("query", ["since=soon", "after=x", "after=1-2", "call_id=%00", "limit=0"])
def test_a_bad_filter_is_named(gateway, query):
    reply = gateway.admin.get(f"/v1/audit?{query}")
    assert reply.status_code == 422
    assert query.split("=")[0] in reply.json()["detail"]


def test_metrics_count_what_was_committed(gateway):
    session = gateway.session()
    before = metrics(gateway)
    session.bash("echo hi")
    session.bash("wipe")
    refused = session.bash("touch a")
    gateway.answer(refused, "deny")
    gateway.ended(refused)
    session.bash("touch b")
    after = metrics(gateway)
    expected = {
        ("callgate_calls_total", "completed", "Bash"): 1,
        ("callgate_decisions_total", "settings", "Bash", "deny"): 1,
        ("callgate_approvals_total", "denied"): 1,
        ("callgate_run_duration_seconds_count", "Bash"): 1,
        ("callgate_unsettled_calls", "pending_approval"): 1,
    }
    assert {name: after[name] - before.get(name, 0) for name in expected} == expected
