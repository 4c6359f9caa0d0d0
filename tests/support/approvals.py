"""An approval of changes, made without a gateway."""

from gateway.calls.approvals.facts import facts_about
from gateway.calls.approvals.question import Question
from gateway.core.api_models import Approval
from gateway.core.trials import RunReport
from gateway.core.values import now
from gateway.sessions.changes.diffs import render_diff
from gateway.store.contents import Contents
from tests.sessions.changes.test_diffs import change_set

RULE = "Bash(python3 fix.py) when it changes only src"


def trial_approval(folder, files, **run):
    """`files` are the new files, and `run` the fields of the report."""
    contents = Contents(folder)
    diff = render_diff(change_set(contents, {}, files), contents, for_approval=True)
    question = Question(
        workspace="default",
        tool="Bash",
        input={"command": "python3 fix.py"},
        target=None,
        reason="no rule allows it",
        parts=(),
        exact_grant=(),
        wider_grant=(),
        change_set_id="chg_1",
        diff=diff.diff,
        diff_truncated=diff.truncated,
        summary=diff.summary,
        trial=True,
        run=RunReport(**{"exit_code": 0, "output": "", **run}),
    )
    return Approval(
        **dict(question),
        id="apr_1",
        call_id="call_1",
        session_id="ses_1",
        tenant="default",
        principal="agent",
        cwd="/workspace",
        facts=facts_about(question, "/workspace"),
        scopes={"once": (), "session": (RULE,), "workspace": (RULE,)},
        wider_rules=(),
        status="pending",
        created_at=now(),
        expires_at=now(),
    )
