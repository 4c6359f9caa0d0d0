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


def explanations(case, verdict):
    """The pairs of a stage and words in the reason, of which one must fit."""
    rules = case["permissions"].get(verdict, [])
    if special := EXPLANATIONS.get((case["why"], verdict)):
        return [special]
    if verdict == "ask":
        return [("confirmation", "needs approval")]
    if verdict == "deny":
        return [("settings", f"denied by {rule} in") for rule in rules]
    by_mode = "only reads" if case["mode"] in ("default", "dontAsk") else f"{case['mode']} mode"
    return [*(("settings", f"allowed by {rule} in") for rule in rules), ("mode", by_mode)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: next(iter(case["input"].values())))
async def test_gives_the_right_verdict_for_the_right_reason(checker, case):
    call = validate_call(case["tool"], case["input"])
    authorization = await checker.authorize(call, case["mode"], **case["permissions"])
    decision = authorization.decision

    wanted = ("ask", "deny") if case["verdict"] == "not allow" else (case["verdict"],)
    assert decision.verdict in wanted, decision.reason
    assert any(
        decision.stage == stage and words in decision.reason
        for stage, words in explanations(case, decision.verdict)
    ), (decision.stage, decision.reason)
    trace = {each.stage: each.verdict for each in decision.trace}
    assert list(trace) == ["hooks", "settings", "mode", "confirmation"]
    assert trace[decision.stage] == decision.verdict

    session = checker.session(**case["permissions"])
    stored = json.loads(json.dumps(authorization.evidence))
    assert await checker.policy.replay(session, call, stored) == decision
