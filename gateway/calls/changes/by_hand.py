"""An apply or an undo answers a plain ask by itself, but not one that says who must approve.

Such a command opens an approval, counts as its sender's `allow`, and goes through when it is
repeated after enough people have allowed it.
"""

from dataclasses import dataclass

from sqlalchemy import select, update

from gateway.calls.approvals.question import Question
from gateway.calls.changes import wording
from gateway.calls.changes.asking import Asking, diff_to_approve
from gateway.calls.changes.record import ChangeRecord
from gateway.calls.changes.withholding import withheld_from
from gateway.calls.results import answer_reason
from gateway.core.api_models import Answer, Approval, ApprovalStatus
from gateway.core.changes import Snapshot
from gateway.core.decisions import Decision
from gateway.core.errors import Conflict, Forbidden
from gateway.core.identity import Principal
from gateway.core.sessions import Session
from gateway.core.text import visible
from gateway.core.tools.call import ToolCall
from gateway.core.values import new_id, now
from gateway.sessions.changes.diffs import effects_of
from gateway.store.large_values import hand_over, whole_row
from gateway.store.tables import approvals
from gateway.store.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Permit:
    decision: Decision
    approval_id: str | None = None


@dataclass(frozen=True, slots=True)
class ByHand:
    asking: Asking

    async def permit(
        self,
        principal: Principal,
        session: Session,
        command: ToolCall,
        record: ChangeRecord,
        decision: Decision,
        done: str,
    ) -> Permit:
        """Allows what `decision` allows or asks about, for the reason `done`.

        `command` must be the same for two requests only if they make the same changes. Raises
        Forbidden or Conflict until the decision's requirement is met. The approval is used up
        before anything is changed, so that no crash or lost request leaves it to serve again.
        """
        if decision.verdict == "allow":
            return Permit(decision.confirmed("allow", done))
        approval_id = None
        if decision.requirement:
            approval = await self._approval(principal, session, command, record, decision)
            if not await self._move(approval.id, session.id, record.id):
                raise Conflict(f"Nothing was changed. Another request has used {approval.id}.")
            approval_id, done = approval.id, f"{done} and {answer_reason(approval)}"
        reason = f"{done}, which answers: {decision.reason}"
        return Permit(decision.confirmed("allow", reason), approval_id)

    async def give_back(self, permit: Permit, record: ChangeRecord) -> None:
        """For changes that are known not to have been made. Their approval may serve again."""
        if permit.approval_id is not None:
            await self._move(permit.approval_id, record.id, record.session_id)

    async def required(self, session: Session, snapshot: Snapshot) -> Decision | None:
        """The asks that say who must approve these changes. Raises Forbidden for a broken one."""
        decision = await self.asking.judge.required(session, snapshot)
        if decision is not None and decision.verdict == "deny":
            raise Forbidden(f"The policy denies this: {visible(wording.denial(decision))}.")
        return decision

    async def _move(self, approval_id: str, before: str, after: str) -> bool:
        """An unused approval stands under its session's id, and a used one under its set's."""
        # It has `after` already if a commit only seemed to fail.
        this = approvals.c.id == approval_id, approvals.c.call_id.in_((before, after))
        moving = update(approvals).where(*this).values(call_id=after)

        def move(transaction: Transaction) -> bool:
            if row := transaction.connection.execute(moving.returning(approvals.c.large)).first():
                hand_over(transaction.connection, row.large, before, after)
            return row is not None

        return await self.asking.journal.ledger.database.write(move)

    async def _approval(
        self,
        principal: Principal,
        session: Session,
        command: ToolCall,
        record: ChangeRecord,
        decision: Decision,
    ) -> Approval:
        queue, database = self.asking.approvals, self.asking.journal.ledger.database
        question, new = await self._question(session, command, record, decision), new_id("apr")

        def find_or_request(transaction: Transaction) -> str:
            if found := _earlier(transaction, session, question):
                return found
            queue.request(transaction, new, session.id, session, question)
            return new

        approval = await queue.get(principal, await database.write(find_or_request))
        if approval.status is ApprovalStatus.PENDING and approval.may_deny:
            approval = await queue.answer(principal, approval.id, Answer(verdict="allow"))
        if approval.status is ApprovalStatus.APPROVED:
            return approval
        waits = (
            f"Nothing was changed yet. The approval {approval.id} waits for "
            f"{approval.waiting_for}. Once it is approved, repeat this {command.tool.lower()}."
        )
        if approval.may_deny:
            raise Conflict(f"Your approval is counted. {waits}", approval_id=approval.id)
        raise Forbidden(f"{approval.why_not} {waits}", approval_id=approval.id)

    async def _question(
        self, session: Session, command: ToolCall, record: ChangeRecord, decision: Decision
    ) -> Question:
        journal, changes = self.asking.journal, record.changes
        rules = await self.asking.entry.entry_rules(session)
        withheld = await withheld_from(record.kept, rules, readable=("ask", "secret"))
        unshared = await withheld_from(record.kept, rules, readable=["secret"])
        keeper = journal.keepers.of(record.workspace)
        await keeper.wake()

        def write() -> Question:
            diff = diff_to_approve(keeper, journal.storage.contents, changes, decision, withheld)
            effects = effects_of(changes, "pending")
            question = Question.about_changes(session, command, decision, record.id, effects, diff)
            # The set is not stored, and will have another id when it is.
            asked = f"{record.decided_by} wants to {command.tool.lower()} this, and"
            unstored = {"change_set_id": None, "reason": f"{asked} {visible(decision.reason)}"}
            return question.model_copy(update=unstored | {"confidential": unshared != withheld})

        return await journal.tasks.blocking(write)


def _earlier(transaction: Transaction, session: Session, question: Question) -> str | None:
    """An unused approval of the same command, which requires no less. An approved one is best."""
    rows = transaction.connection.execute(
        select(approvals.c.id, approvals.c.question, approvals.c.large)
        .where(
            approvals.c.call_id == session.id,
            approvals.c.status.in_((ApprovalStatus.APPROVED, ApprovalStatus.PENDING)),
            approvals.c.expires_at > now(),
        )
        .order_by(approvals.c.status != ApprovalStatus.APPROVED, approvals.c.id)
    )
    for row in rows.all():
        asked = Question.model_validate(whole_row(transaction.connection, row, session.id).question)
        same = (asked.tool, asked.input) == (question.tool, question.input)
        if same and asked.requirement.covers(question.requirement):
            return str(row.id)
    return None
