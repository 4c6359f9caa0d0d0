"""An approval, a refusal and the expiry, all at about the same moment."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

TIMEOUT_S = 1
ROUNDS = 24
ENDS = {"approved": "completed", "denied": "denied", "expired": "expired"}


@pytest.mark.slow
def test_approval_refusal_and_expiry_give_one_outcome(serve, tmp_path, database_url):
    env = {"CALLGATE_APPROVALS__TIMEOUT_S": str(TIMEOUT_S), "CALLGATE_DATABASE_URL": database_url}
    # Replicas share these, so PostgreSQL needs them to be given.
    env |= {f"CALLGATE_{role}_TOKEN": role * 8 for role in ("AGENT", "APPROVER", "ADMIN")}
    env["CALLGATE_AUDIT__KEY"] = "key of the record, for this test alone"
    chance = random.Random(7)
    with serve(tmp_path, env=env) as gateway, ThreadPoolExecutor(2 * ROUNDS) as pool:
        session = gateway.session()
        session.bash("ls")

        def answer(call, verdict, delay_s):
            time.sleep(delay_s)
            return gateway.answer(call, verdict).status_code

        races = []
        for number in range(ROUNDS):
            call = session.bash(f"echo ran >> {number}")
            # The first is well in time and the second too late; the rest crowd round the expiry.
            delay_s = {0: 0, 1: 2 * TIMEOUT_S}.get(number, TIMEOUT_S - chance.uniform(0, 0.08))
            verdicts = chance.sample(["allow", "deny"], 2)
            races.append(
                (call, {each: pool.submit(answer, call, each, delay_s) for each in verdicts})
            )

        for number, (call, answers) in enumerate(races):
            replies = {verdict: sent.result() for verdict, sent in answers.items()}
            ended = gateway.ended(call)
            outcome = gateway.approver.get(f"/v1/approvals/{call['approval_id']}").json()["status"]
            assert ended["status"] == ENDS[outcome]
            assert replies == {
                "allow": 200 if outcome == "approved" else 409,
                "deny": 200 if outcome == "denied" else 409,
            }
            runs = [file.read_text() for file in gateway.workspace.glob(str(number))]
            assert runs == (["ran\n"] if outcome == "approved" else [])
            wanted = {"call_id": call["id"], "event": "approval.*"}
            events = gateway.admin.get("/v1/audit", params=wanted).json()["items"]
            last = "approval.expired" if outcome == "expired" else "approval.decided"
            assert [event["event"] for event in events] == ["approval.requested", last]
