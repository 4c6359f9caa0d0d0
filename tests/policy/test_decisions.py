"""The model-labelled cases in decisions.jsonl, each judged in an empty bound workspace."""

import json
from pathlib import Path

import pytest
import pytest_asyncio

from gateway.core.tools.validation import validate_call
from tests.support.policy import open_checker

pytestmark = pytest.mark.asyncio(loop_scope="module")

LINES = Path(__file__).with_name("decisions.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]

# The stage and the words expected for a verdict, where a case's rules do not give them away.
EXPLANATIONS = {
    ("removing everything asks", "ask"): ("settings", "would take the workspace"),
    ("acceptEdits", "deny"): ("settings", "protected path"),
    ("plan", "deny"): ("mode", "plan mode allows only reading"),
    ("plan", "allow"): ("mode", "only reads"),
    ("dontAsk", "deny"): ("mode", "dontAsk"),
    ("deny holds in bypassPermissions", "ask"): (
        "settings",
        "cannot be checked against Bash(rm:*)",
    ),
    ("a variable argument matters only where it could complete a rule", "ask"): (
        "settings",
        "could make it match Bash(git push:*)",
    ),
    ("ask beats allow, in every mode", "ask"): ("settings", "by Bash(git stash drop:*)"),
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def checker(tmp_path_factory):
    async with open_checker(tmp_path_factory.mktemp("decisions")) as checker:
        yield checker


def explanations(request, verdict):
    """The pairs of a stage and words in the reason, of which one must fit."""
    rules = request["permissions"].get(verdict, [])
    if special := EXPLANATIONS.get((request["why"], verdict)):
        return [special]
    if verdict == "ask":
        return [("confirmation", "needs approval")]
    if verdict == "deny":
        return [("settings", f"denied by {rule} in") for rule in rules]
    by_mode = (
        "only reads" if request["mode"] in ("default", "dontAsk") else f"{request['mode']} mode"
    )
    return [*(("settings", f"allowed by {rule} in") for rule in rules), ("mode", by_mode)]


@pytest.mark.parametrize("case", CASES, ids=lambda request: next(iter(request["input"].values())))
async def test_gives_the_right_verdict_for_the_right_reason(checker, request):
    call = validate_call(request["tool"], request["input"])
    authorization = await checker.authorize(call, request["mode"], **request["permissions"])
    decision = authorization.decision

    wanted = ("ask", "deny") if request["verdict"] == "not allow" else (request["verdict"],)
    assert decision.verdict in wanted, decision.reason
    assert any(
        decision.stage == stage and words in decision.reason
        for stage, words in explanations(request, decision.verdict)
    ), (decision.stage, decision.reason)
    trace = {each.stage: each.verdict for each in decision.trace}
    assert list(trace) == ["hooks", "settings", "mode", "confirmation"]
    assert trace[decision.stage] == decision.verdict

    session = checker.session(**request["permissions"])
    stored = json.loads(json.dumps(authorization.evidence))
    assert await checker.policy.replay(session, call, stored) == decision
