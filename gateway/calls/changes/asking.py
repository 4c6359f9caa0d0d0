"""Asks a person about a change set, and acts on the answer."""

import asyncio
from collections.abc import Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace

from gateway.calls.approvals.question import Question
from gateway.calls.approvals.service import Approvals
from gateway.calls.changes import wording
from gateway.calls.changes.claim import Claim
from gateway.calls.changes.journal import Journal, Settled, patiently
from gateway.calls.changes.record import ChangeRecord
from gateway.calls.changes.tasks import retrying
from gateway.calls.changes.withholding import withheld_from
from gateway.calls.results import answer_reason
from gateway.core.api_models import Approval, ApprovalStatus
from gateway.core.changes import Bases, ChangeSet
from gateway.core.copies import Approved, ChangeJudge, EntrySource
from gateway.core.decisions import Decision
from gateway.core.effects import Diff, Effects
from gateway.core.errors import CallgateError
from gateway.core.keepers import Keeper
from gateway.core.sessions import Session, ShellState
from gateway.core.tools.call import ToolCall
from gateway.core.values import new_id
from gateway.policy.authorizer import CallAuthorizer
from gateway.policy.change_decision import paths_named
from gateway.policy.trial_grants import offer_for
from gateway.sandboxes.sync.git.checkouts import only_in_commits
from gateway.sessions.changes.diffs import effects_of, render_diff
from gateway.sessions.registry import SessionRegistry
from gateway.store.contents import Contents
from gateway.store.transaction import Transaction

SESSION_ENDED = "they needed approval, and the session ended"
CANCELLED = "they needed approval, and the call was cancelled"
_EXPIRED = "they needed approval, and nobody answered in time"
# Stands in for the call in an approval, when no call is known to have made the changes.
_NO_CALL = ToolCall(tool="Changes", input={})
_MAX_DIFF_BYTES = 200_000


@dataclass(frozen=True, slots=True)
class Asking:
    journal: Journal
    approvals: Approvals
    sessions: SessionRegistry
    judge: ChangeJudge
    entry: EntrySource
    authorizer: CallAuthorizer

    async def request(
        self, record: ChangeRecord, decision: Decision, claim: Claim, confidential: bool
    ) -> Settled:
        """The entry that stores the set together with its approval. Raises Unavailable."""
        approval_id, session, trial = new_id("apr"), claim.origin.session, claim.approved.trial
        changes, journal = record.changes, self.journal
        rules = await self.entry.entry_rules(session)
        withheld = await withheld_from(record.kept, rules, readable=("ask", "secret"))

        keeper = journal.keepers.of(record.workspace)
        await keeper.wake()

        def write_question() -> Question:
            contents = journal.storage.contents
            diff = diff_to_approve(keeper, contents, changes, decision, withheld)
            effects = effects_of(changes, "pending")
            asked, bases = claim.call or _NO_CALL, record.bases(journal.storage.base_of)
            diff = _with_commits(diff, keeper.run(_only_in_commits, changes, bases, contents))
            # A part is a path that a rule asks about, which no standing approval could answer.
            offers = not (decision.parts or decision.requirement)
            exact = offer_for(trial, changes, bases) if trial and offers else ()
            wider = claim.wider_grant if exact else ()
            return Question.about_changes(
                session,
                asked,
                decision,
                record.id,
                effects,
                diff,
                claim.run,
                exact,
                wider,
                confidential,
            )

        question = await journal.tasks.blocking(write_question)
        if met := claim.approved.requirement:
            earlier = {"call_met": met, "call_named": claim.approved.writes}
            question = question.model_copy(update=earlier)
        opening = await journal.opening(replace(record, approval_id=approval_id), decision)

        def notify() -> None:
            journal.tasks.spawn(session.id, self._notify(session, question))

        def entry(transaction: Transaction) -> Effects | None:
            call_id = record.call_id or record.id
            self.approvals.request(transaction, approval_id, call_id, session, question)
            transaction.after_commit(notify)
            return opening.entry(transaction)

        return replace(opening, entry=entry)

    async def answered(self, record: ChangeRecord, stop: asyncio.Event) -> Settled:
        """Waits for the answer, or for `stop`, and applies the set if it may be."""
        journal = self.journal
        journal.in_hand.add(record.id)
        approval, shell = await self._outcome(record, stop)
        session = self.sessions.open.get(record.session_id)
        if approval.status is ApprovalStatus.DENIED:
            refused = replace(record, decided_by=approval.decided_by)
            return await journal.closing(refused, "discarded", answer_reason(approval))
        if session is None or approval.answer is None:
            unanswered = _EXPIRED if approval.status is ApprovalStatus.EXPIRED else CANCELLED
            why = SESSION_ENDED if session is None else unanswered
            return await journal.closing(record, "discarded", why)
        author = session.as_seen_by(record.principal)
        snapshot = record.kept.snapshot(journal.storage.base_of(record.workspace))
        call = ToolCall(tool=approval.tool, input=approval.input) if record.call_id else None
        met = approval.requirement
        asked = await retrying(lambda: self.approvals.question(approval.id))
        earlier = Approved(writes=asked.call_named, requirement=asked.call_met)

        async def judge_again(turn: AsyncExitStack) -> Decision:
            await turn.aclose()  # An earlier try's, since judging the text may need the sandbox.
            if call and approval.trial:  # Its text has yet to be allowed, too.
                text = await self.authorizer.check(replace(author, shell=shell), call, has_run=True)
                if text.decision.verdict == "deny" or not met.covers(text.decision.requirement):
                    return text.decision
            await turn.enter_async_context(journal.counting.in_turn(session))
            return await self.judge.judge(author, snapshot, earlier, call)

        async with AsyncExitStack() as turn:
            try:
                decision = await patiently(lambda: judge_again(turn), stop)
            except CallgateError as error:
                return await journal.closing(record, "discarded", error.detail)
            if decision.verdict == "deny":
                return await journal.closing(record, "discarded", wording.denial(decision))
            if not met.covers(decision.requirement):
                why = f"while they waited, the policy came to require {decision.requirement.text}"
                return await journal.closing(record, "discarded", why)
            decision = decision.model_copy(update={"requirement": met})
            allowed = decision.confirmed("allow", answer_reason(approval))
            record = await journal.begin_approved(record, allowed, approval.decided_by)
        return await journal.apply(record, until=stop)

    async def _outcome(
        self, record: ChangeRecord, stop: asyncio.Event
    ) -> tuple[Approval, ShellState]:
        approval_id = record.approval_id
        assert approval_id is not None

        async def withdraw() -> None:
            if record.session_id in self.sessions.open:
                await stop.wait()
            await self.journal.commit(lambda change: self.approvals.withdraw(change, approval_id))

        withdrawing = asyncio.create_task(withdraw())
        try:
            return await retrying(lambda: self.approvals.outcome(approval_id))
        finally:
            withdrawing.cancel()

    async def _notify(self, session: Session, question: Question) -> None:
        if session.id in self.sessions.open:
            await (await self.authorizer.hooks_of(session)).notify(session, question.reason)


def diff_to_approve(
    keeper: Keeper,
    contents: Contents,
    changes: ChangeSet,
    decision: Decision,
    withheld: Collection[str],
) -> Diff:
    """It blocks."""
    return keeper.run(
        render_diff,
        changes,
        contents,
        withheld=withheld,
        leading=paths_named(decision, changes),
        for_approval=True,
        max_bytes=_MAX_DIFF_BYTES,
    )


def _only_in_commits(changes: ChangeSet, bases: Bases, contents: Contents) -> list[str]:
    return sorted(set(only_in_commits(changes, bases, contents)))


def _with_commits(diff: Diff, paths: list[str]) -> Diff:
    """A commit can hold a version of a file that was never left in the working tree."""
    if not paths:
        return diff
    line = f"commits hold versions that the diff does not show: {wording.some_of(paths)}"
    summary = diff.summary
    git = {"git": (line, *summary.git), "git_count": summary.git_count + 1}
    return diff.model_copy(update={"truncated": True, "summary": summary.model_copy(update=git)})
