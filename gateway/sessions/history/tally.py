"""What calls and change sets add to a session's history, in the commits that they make anyway."""

from dataclasses import dataclass
from typing import Any

from gateway.core.calls import CallStatus
from gateway.core.history import CHANGES, RecentCall
from gateway.sessions.history.live import LiveHistory
from gateway.sessions.history.service import SessionHistories
from gateway.store.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Landed:
    files: int
    set_id: str
    # The call that is waiting for these changes, if one is.
    call_id: str | None
    # A call or a job made them. An undo, an upload or a discard does not count in the total.
    by_the_agent: bool


@dataclass(frozen=True, slots=True)
class Tally:
    histories: SessionHistories
    transaction: Transaction
    session_id: str

    def call_started(self, run_id: str, entry: RecentCall) -> None:
        self._count(calls=1)
        self._append(run_id, entry)

    def call_taken_back(self, run_id: str) -> None:
        """For a trial that left nothing behind. The call counts if it then runs in full."""
        self._count(calls=-1)
        self.histories.rows.remove(self.transaction.connection, self.session_id, run_id)
        self.histories.on_commit(self.transaction, self.session_id, lambda it: it.remove(run_id))

    def call_ran(self, run_id: str, status: CallStatus, exit_code: int | None) -> None:
        self._amend(run_id, status=status.value, exit_code=exit_code)
        self.histories.save_bytes_along(self.transaction, self.session_id)

    def call_not_delivered(self) -> None:
        """It was counted as it started, but never reached its sandbox. Its resend will count."""
        self._count(calls=-1)

    def call_never_ran(self, run_id: str, entry: RecentCall) -> None:
        self._append(run_id, entry)

    def files_changed(self, landed: Landed) -> None:
        """Changes enter `recent` as they land, so that a policy can tell what came after a call."""
        if landed.by_the_agent:
            self._count(files_changed=landed.files)
        last = self.histories.rows.last(self.transaction.connection, self.session_id)
        if last and (last.tool == CHANGES or last.call_id.partition(".")[0] == landed.call_id):
            self._amend(last.call_id, files_changed=last.files_changed + landed.files)
        else:
            self._append(landed.set_id, changes_entry(landed.files))

    def files_not_changed(self, landed: Landed) -> None:
        """For a set that could not be written. An entry that others have followed keeps it."""
        if landed.by_the_agent:
            self._count(files_changed=-landed.files)
        last = self.histories.rows.last(self.transaction.connection, self.session_id)
        if last and last.call_id.partition(".")[0] in (landed.set_id, landed.call_id):
            self._amend(last.call_id, files_changed=max(0, last.files_changed - landed.files))

    def _count(self, *, calls: int = 0, files_changed: int = 0) -> None:
        def count(live: LiveHistory) -> None:
            live.history = live.history.plus(calls=calls, files_changed=files_changed)

        self.histories.rows.count(
            self.transaction.connection, self.session_id, calls, files_changed
        )
        self.histories.on_commit(self.transaction, self.session_id, count)

    def _append(self, key: str, entry: RecentCall) -> None:
        self.histories.rows.append(self.transaction.connection, self.session_id, key, entry)
        self.histories.on_commit(
            self.transaction, self.session_id, lambda it: it.append(key, entry)
        )

    def _amend(self, key: str, **fields: Any) -> None:
        self.histories.rows.amend(self.transaction.connection, self.session_id, key, **fields)
        self.histories.on_commit(
            self.transaction, self.session_id, lambda it: it.amend(key, fields)
        )


def changes_entry(count: int) -> RecentCall:
    return RecentCall(
        tool=CHANGES,
        commands=[],
        opaque=False,
        plain=False,
        status=CallStatus.COMPLETED.value,
        exit_code=None,
        files_changed=count,
    )
