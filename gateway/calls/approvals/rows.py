"""Reads a row of `approvals`."""

from gateway.calls.approvals.facts import facts_about
from gateway.calls.approvals.people import Tally
from gateway.calls.approvals.question import Question
from gateway.core.api_models import Approval, ApprovalStatus, Endorsement, Fact
from gateway.core.requirements import Requirement
from gateway.store.database import AnyRow

_CUT_FIELDS = {"question.input": "input", "question": "details"}


def approval_in(row: AnyRow) -> Approval:
    question = Question.model_validate(row.question)
    routed = question.requirement and row.status == ApprovalStatus.PENDING
    cut = {_CUT_FIELDS[part]: each["bytes"] for part, each in (row.large or {}).items()}
    facts = facts_about(question, row.shell["cwd"])
    if cut:
        # For a relay that shows the facts, and has never heard of `cut`.
        warning = f"This is cut short. Before allowing it, read: callgate approvals show {row.id}"
        facts = (Fact(label="Not all shown", text=warning), *facts)
    return Approval.model_validate(
        {
            **row._asdict(),
            **row.question,
            "waiting_for": tally_in(row).waiting_for if routed else None,
            "cwd": row.shell["cwd"],
            "facts": facts,
            "cut": cut,
            "summary": question.changed,
            "scopes": question.scopes,
            "wider_rules": [rule.text for rule in question.wider_grant],
        }
    )


def tally_in(row: AnyRow) -> Tally:
    requirement = Requirement.model_validate(row.question.get("requirement", {}))
    given = [Endorsement.model_validate(each) for each in row.approved_by]
    return Tally(requirement, row.barred, row.principal, given)
