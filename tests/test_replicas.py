"""Two real gateways on one real PostgreSQL and one Docker engine."""

import json
import operator
import signal
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from gateway.audit.keys import SigningKey
from tests.support.archives import member, tar
from tests.support.dev_server import ECHO
from tests.support.forwards import refusal, start_dev_server, tunnel
from tests.support.gateway import Gateway, Session, eventually
from tests.support.histories import history_of
from tests.support.labels import CUSTOMERS, POLICY, SECRET, labels_of
from tests.support.postgres import running_postgres
from tests.support.reports import REPORTS_CONFIG, REPORTS_SETTINGS, receiving_reports
from tests.support.sandboxes import open_session, output, ran, script

pytestmark = pytest.mark.extended

SHARED = {
    "CALLGATE_AGENT_TOKEN": "agent-token-of-the-replicas",
    "CALLGATE_APPROVER_TOKEN": "approver-token-of-the-replicas",
    "CALLGATE_ADMIN_TOKEN": "admin-token-of-the-replicas",
    "CALLGATE_AUDIT__KEY": "the-audit-key-that-the-replicas-share",
}


def replica(folder, name, database_url, **env):
    shared = {"CALLGATE_DATABASE_URL": database_url, "CALLGATE_SANDBOX__DATA_DIR": f"{folder}/data"}
    return Gateway(
        folder / name,
        settings=REPORTS_SETTINGS,
        config=REPORTS_CONFIG,
        env={**SHARED, **shared, **env},
        bind=False,
    )


def start_pair(stack, folder, database_url):
    pair = [replica(folder, name, database_url) for name in "ab"]
    for each in pair:
        stack.callback(each.close)
    with ThreadPoolExecutor() as threads:
        return list(threads.map(Gateway.start, pair))


def through(gateway, session):
    return Session(gateway, gateway.agent, session.id)


@pytest.fixture(scope="module")
def steady_pair(postgres, tmp_path_factory):
    with ExitStack() as stack:
        yield start_pair(stack, tmp_path_factory.mktemp("replicas"), postgres.new_database())


@pytest.fixture
def pair(postgres, tmp_path):
    with ExitStack() as stack:
        yield start_pair(stack, tmp_path, postgres.new_database())


@pytest.fixture
def reports():
    with receiving_reports() as server:
        yield server


def test_any_replica_serves_a_session_in_its_one_sandbox(steady_pair):
    a, b = steady_pair
    session = a.session()
    session.bash("echo kept > /tmp/note; cd /tmp")
    relayed = through(b, session)
    assert relayed.bash("cat note")["result"]["stdout"] == "kept\n"
    assert relayed.check("Bash", command="touch held")["verdict"] == "ask"
    assert relayed.get()["cwd"] == "/tmp"
    relayed.end()
    assert session.post("Bash", command="true").status_code == 404


def test_a_call_is_followed_and_cancelled_through_another_replica(steady_pair):
    a, b = steady_pair
    call = a.session().start("echo begun; sleep 400")
    with b.agent.stream("GET", f"/v1/calls/{call['id']}/output") as stream:
        assert any("begun" in line for line in stream.iter_lines())
    assert b.agent.post(f"/v1/calls/{call['id']}/cancel").json()["status"] == "interrupted"


def test_a_port_is_forwarded_through_another_replica(steady_pair):
    a, b = steady_pair
    session = a.session()
    start_dev_server(session)
    relayed = through(b, session)
    with tunnel(relayed, ECHO) as socket:
        socket.send(b"hi")
        socket.send(b"")
        assert b"".join(iter(socket.recv, b"")) == b"hibye"
    assert "Nothing listens on port 9" in refusal(relayed, 9)[1]
    assert refusal(relayed, ECHO, b.client_for("outsider", "agent"))[0] == 404


def test_an_answer_at_one_replica_wakes_the_call_at_the_other(steady_pair):
    a, b = steady_pair
    assert b.approve(a.session().bash("touch held"))["status"] == "completed"


def test_a_held_request_is_seen_and_answered_at_another_replica(steady_pair, reports):
    a, b = steady_pair
    session = a.session(settings={"permissions": {"ask": ["WebFetch(domain:reports.test)"]}})
    calls = [through(b, session).bash(f"{reports.command('held')} # {each}") for each in "12"]
    assert calls[0]["held_by"] == calls[1]["held_by"] == b.get(calls[0])["held_by"]
    later = session.start(f"sleep 0.5; {reports.command('later')}")
    watched = {"wait": 30, "until_held": True}
    seen = b.agent.get(f"/v1/calls/{later['id']}", params=watched).json()
    b.answer(seen, "deny").raise_for_status()
    b.answer(calls[0]).raise_for_status()
    pending = {"session_id": session.id, "wait": 30}
    [second] = b.approver.get("/v1/approvals", params=pending).json()["items"]
    b.answer({"approval_id": second["id"]}, "deny").raise_for_status()
    eventually(lambda: all(b.get(call)["status"] == "completed" for call in calls))
    assert reports.received == ["held"]


def test_one_key_sent_to_sessions_on_both_replicas_runs_once(steady_pair, reports):
    sessions = [each.session() for each in steady_pair] * 10
    with ThreadPoolExecutor(len(sessions)) as threads:
        calls = list(threads.map(lambda s: s.bash(reports.command("one"), key="one"), sessions))
    assert {call["result"]["stdout"] for call in calls} == {"receipt one\n"}
    assert reports.received == ["one"]


def test_replicas_name_a_revision_alike_and_each_shows_the_others(steady_pair):
    one, other = steady_pair
    settings = {"permissions": {"deny": ["Bash(on-both)"]}}
    revision = one.session(settings=settings).check("Bash", command="true")["policy_revision"]
    assert "Bash(on-both)" in other.approver.get(f"/v1/policy/revisions/{revision}").text
    again = other.session(settings=settings).check("Bash", command="true")
    assert again["policy_revision"] == revision


def test_a_token_revoked_at_one_replica_ends_at_the_other(steady_pair):
    a, b = steady_pair
    created = a.admin.post("/v1/tokens", json={"name": "ci", "role": "agent"}).json()
    client = b.client(created["token"])
    session = b.session(client)
    a.admin.delete(f"/v1/tokens/{created['id']}").raise_for_status()
    eventually(lambda: client.get("/v1/sessions").status_code == 401)
    eventually(lambda: b.admin.get(session.path).status_code == 404)


def test_relaying_keeps_roles_and_tenants(steady_pair):
    a, b = steady_pair
    session = a.session()
    stranger = b.client_for("stranger", "agent", tenant="other")
    assert stranger.get(session.path).status_code == 404
    assert b.agent.patch(session.path, json={"mode": "bypassPermissions"}).status_code == 403


def test_a_voucher_that_no_replica_signed_is_refused(steady_pair):
    voucher = '{"principal": {"name": "x", "role": "admin", "tenant": "default"}, "at": 0}'
    reply = steady_pair[0].agent.get("/v1/tokens", headers={"Callgate-Relay": f"00 {voucher}"})
    assert reply.status_code == 401


def vouching(key, method, target):
    admin = {"name": "x", "role": "admin", "tenant": "default"}
    voucher = json.dumps({"principal": admin, "at": time.time()})
    return {
        "Callgate-Relay": f"{SigningKey(key).sign(f'relay {method} {target} {voucher}')} {voucher}"
    }


def test_a_voucher_opens_no_route_that_is_never_relayed(steady_pair):
    headers = vouching(SHARED["CALLGATE_ADMIN_TOKEN"], "POST", "/v1/tokens")
    body = {"name": "minted", "role": "admin"}
    assert steady_pair[0].agent.post("/v1/tokens", headers=headers, json=body).status_code == 401


def test_the_audit_key_vouches_for_nobody(steady_pair):
    session = steady_pair[0].session()
    for name, status in (("CALLGATE_ADMIN_TOKEN", 200), ("CALLGATE_AUDIT__KEY", 401)):
        headers = vouching(SHARED[name], "GET", session.path)
        assert session.client.get(session.path, headers=headers).status_code == status


def test_a_replica_with_another_audit_key_is_refused(steady_pair, tmp_path):
    url = steady_pair[0].env["CALLGATE_DATABASE_URL"]
    odd = replica(tmp_path, "odd", url, CALLGATE_AUDIT__KEY="another-key-of-the-same-length-as-it")
    refused = odd.cli("serve", "--port", 0)
    assert refused.returncode == 1
    assert "different audit.key" in refused.stderr


def until_answered(gateways, session, command, key):
    """What a client behind a load balancer does."""

    def attempt():
        for gateway in gateways:
            with suppress(httpx.TransportError):
                reply = through(gateway, session).post("Bash", command=command, key=key)
                assert reply.status_code in (200, 202, 503), reply.text
                if reply.status_code == 200 and reply.json()["status"] != "failed":
                    return reply.json()
        return None

    return eventually(attempt)


@pytest.mark.parametrize("victim", [0, 1])
def test_killing_either_replica_under_load_repeats_and_loses_nothing(pair, victim, reports):
    sessions = [each.session() for each in pair for _ in range(3)]
    survivor, finished = pair[1 - victim], threading.Event()

    def work(numbered):
        number, session = numbered
        answers = {}
        while not finished.is_set():
            name = f"{number}-{len(answers)}"
            command = f"echo {name} >> tally; sleep 0.05; echo done {name}"
            order = pair if len(answers) % 2 else pair[::-1]
            answers[name] = until_answered(order, session, command, name)
            done[number] += 1
        return answers

    def until_each_does_five_more():
        goals = [count + 5 for count in done]
        # A worker ends early only by failing, and `result` then says how.
        eventually(lambda: any(map(Future.done, workers)) or all(map(operator.gt, done, goals)))

    done = [0] * len(sessions)
    with ThreadPoolExecutor(len(sessions)) as threads:
        workers = [threads.submit(work, numbered) for numbered in enumerate(sessions)]
        try:
            until_each_does_five_more()
            pair[victim].kill()
            until_each_does_five_more()
        finally:
            finished.set()
        all_answers = [worker.result() for worker in workers]
    for session, answers in zip(sessions, all_answers, strict=True):
        tally = through(survivor, session).bash("cat tally")["result"]["stdout"]
        assert tally.split() == list(answers)
        for name, call in answers.items():
            assert survivor.get(call)["result"]["stdout"] == f"done {name}\n"
    assert survivor.cli("audit", "verify").returncode == 0


def test_a_survivor_collects_a_running_call_and_carries_on_a_held_one(pair):
    a, b = pair
    session = a.session()
    running = session.start("touch began; until [ -e go ]; do sleep 0.1; done; echo real")
    held = session.bash("touch held")
    eventually(lambda: session.bash("ls")["result"]["stdout"] == "began\n")
    a.kill()
    through(b, session).bash("touch go")
    assert b.ended(running)["result"]["stdout"] == "real\n"
    assert b.approve(held)["status"] == "completed"


def test_a_survivor_lands_a_held_trial_once_and_takes_back_a_running_one(pair):
    a, b = pair
    a.write_settings({})
    b.change_settings({})
    session = a.session()
    eventually(lambda: session.check("Bash", command="make")["trial"])
    held = session.bash("od -An -N8 -tx8 /dev/urandom | tee -a held")
    running = session.start("echo ran >> running; until [ -e go ]; do sleep 0.1; done")
    a.kill()

    printed = b.approve(held)["result"]["stdout"]

    eventually(lambda: b.get(running)["status"] == "pending_approval")
    assert "restart" in b.get(running)["decision"]["reason"]
    assert through(b, session).bash("ls; cat held")["result"]["stdout"] == f"held\n{printed}"


def test_a_survivor_judges_a_session_with_the_history_that_it_had(pair):
    a, b = pair
    rules = """package callgate.custom
        labels contains "marked" if input.args.command == "echo mark"
        deny contains "enough" if input.session.totals.calls >= 3
    """
    for each in pair:
        with each.changing_policy():
            (each.policies / "policy.rego").write_text(rules)
    session = a.session()
    session.bash("echo mark")
    session.bash("echo two")
    before = history_of(session)
    a.kill()

    survivor = through(b, session)
    eventually(lambda: survivor.client.get(survivor.path).status_code == 200)

    assert history_of(survivor) == before and before["labels"] == ["marked"]
    assert [survivor.bash("echo more")["status"] for _ in range(2)] == ["completed", "denied"]


def test_a_survivor_keeps_a_labelled_file_out_until_a_call_names_it(pair):
    a, b = pair
    for each in pair:
        with each.changing_policy():
            (each.policies / "policy.rego").write_text(POLICY)
    session, archive = open_session(a), tar(member(CUSTOMERS, SECRET.encode()))
    a.admin.put(f"{session.path}/files", content=archive).raise_for_status()
    a.kill()

    survivor = through(b, session)
    eventually(lambda: survivor.client.get(survivor.path).status_code == 200)

    assert ran(survivor.bash(script(f"cat {CUSTOMERS}")))["stdout"] == ""
    assert labels_of(survivor) == []
    assert output(survivor, f"cat {CUSTOMERS}") == SECRET and labels_of(survivor) == ["pii"]


def test_a_replica_paused_past_its_lease_dispatches_nothing(pair, reports):
    a, b = pair
    session = a.session()
    session.bash("echo mark > /tmp/same-sandbox")
    held = session.bash(f"touch held; {reports.command('held')}")
    a.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        try:
            # It lies in the paused replica's socket, and is the first thing that it sees on waking.
            stale = threads.submit(session.post, "Bash", command=reports.command("stale"))
            eventually(lambda: b.events(event="replica.took_over"))
            assert b.approve(held)["status"] == "completed"
        finally:
            a.process.send_signal(signal.SIGCONT)
        stale_status = stale.result().status_code
    eventually(lambda: a.events(event="replica.lease_lost"))
    after = until_answered([a], session, "cat /tmp/same-sandbox", "after")
    assert after["result"]["stdout"] == "mark\n"
    # Refused, or relayed to the new owner: either way this replica started nothing.
    assert reports.counts == ({"held": 1, "stale": 1} if stale_status == 200 else {"held": 1})
    assert len(a.events(event="call.started")) == 1


def test_a_database_outage_runs_nothing_new_and_loses_nothing(tmp_path, reports):
    with running_postgres() as postgres, ExitStack() as stack:
        a, b = start_pair(stack, tmp_path, postgres.new_database())
        session = a.session()
        running = session.start(f"sleep 3; {reports.command('before')}")
        postgres.crash()
        for gateway in (a, b):
            refused = through(gateway, session).post("Bash", command=reports.command("during"))
            assert refused.status_code == 503
            assert gateway.agent.get("/readyz").status_code == 503
        eventually(lambda: reports.received)
        time.sleep(9)  # Past every lease.
        postgres.start()
        eventually(lambda: b.agent.get("/readyz").status_code == 200)
        assert b.ended(running)["result"]["stdout"] == "receipt before\n"
        until_answered([b], session, reports.command("after"), "after")
        assert reports.received == ["before", "after"]
        assert a.cli("audit", "verify").returncode == 0


def test_a_replica_that_stops_hands_its_sessions_over(pair):
    a, b = pair
    session = a.session()
    session.bash("echo kept > ~/note; export KEPT=yes")
    assert a.stop() == 0
    assert through(b, session).bash("cat ~/note; echo $KEPT")["result"]["stdout"] == "kept\nyes\n"


def test_a_replica_with_other_files_refuses_to_join_even_once_the_owner_is_dead(postgres, tmp_path):
    database = postgres.new_database()
    elsewhere = {"CALLGATE_SANDBOX__DATA_DIR": f"{tmp_path}/elsewhere"}
    owner, stranger = (
        replica(tmp_path, "a", database),
        replica(tmp_path, "b", database, **elsewhere),
    )
    with ExitStack() as stack:
        stack.callback(owner.close)
        stack.callback(stranger.close)
        owner.start()
        refusals = [stranger.cli("serve", "--port", "0")]
        owner.session(workspace="kept").end()
        owner.stop()
        refusals.append(stranger.cli("serve", "--port", "0"))
        for refused in refusals:
            assert refused.returncode == 1 and "the same sandbox.data_dir" in refused.stderr
        (tmp_path / "elsewhere").rename(tmp_path / "unused")
        (tmp_path / "data").rename(tmp_path / "elsewhere")
        assert stranger.start().session(workspace="kept").bash("ls")["status"] == "completed"


def test_senders_through_both_replicas_share_a_sessions_limit(postgres, tmp_path):
    limits = {"CALLGATE_CALLS__MAX_OPEN_PER_SESSION": "5", "CALLGATE_QUOTA__MAX_SESSIONS": "3"}
    database_url = postgres.new_database()
    with ExitStack() as stack, ThreadPoolExecutor(40) as threads:
        pair = [replica(tmp_path, name, database_url, **limits) for name in "ab"]
        for each in pair:
            stack.callback(each.close)
        ways = list(threads.map(Gateway.start, pair)) * 20
        opened = list(threads.map(lambda way: way.agent.post("/v1/sessions"), ways))
        ids = [reply.json()["id"] for reply in opened if reply.status_code != 429]
        sessions = [Session(way, way.agent, ids[0]) for way in ways]
        sent = threads.map(lambda each: each.post("Write", file_path="a", content=""), sessions)
        assert len(ids) == 3
        assert sorted(reply.status_code for reply in sent) == [202] * 5 + [429] * 35
        wide = b'{"tool": "Bash", "input": [' + b"{}," * 200_000 + b"{}]}"
        for each in sessions[:2]:
            assert each.client.post(f"{each.path}/calls", content=wide).status_code == 413
