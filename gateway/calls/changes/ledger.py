"""The table of change sets. Each write also brings the `effects` of the set's call up to date."""

import json
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, select, update

from gateway.calls.changes.record import ChangeRecord, Progress, SetState
from gateway.calls.changes.summary import summed
from gateway.core.effects import Effects
from gateway.core.values import id_floor, made_at, now, stay_after
from gateway.store.database import AnyRow, Database
from gateway.store.statements import Prepared, insert_into
from gateway.store.tables import calls, change_sets

_MOVE = Prepared(
    update(change_sets).where(
        change_sets.c.id == bindparam("set_id"), change_sets.c.state == bindparam("from_state")
    )
)
_SUM_UP = Prepared(update(calls).where(calls.c.id == bindparam("call_id")))
_OF_CALL = (
    select(change_sets.c.state, change_sets.c.staging, change_sets.c.effects)
    .where(change_sets.c.call_id == bindparam("call_id"))
    .order_by(change_sets.c.id)
)
# A stored time that is further ahead came from a broken clock, and would hold up retention.
_FURTHEST_AHEAD = timedelta(days=2)
_PLAIN = [name for name in ChangeRecord.__dataclass_fields__ if name not in ("workspace", "stored")]


class ChangeLedger:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._insert = Prepared(insert_into(change_sets, database.dialect).on_conflict_do_nothing())

    def insert(self, connection: Connection, record: ChangeRecord, **columns: Any) -> bool:
        """False if it is there already, as after a commit that only seemed to fail."""
        place = record.workspace
        row = {name: getattr(record, name) for name in _PLAIN} | {
            "tenant": place.tenant,
            "workspace": place.name,
            "host_path": str(place.host_path) if place.host_path else None,
            "fresh": place.fresh,
        }
        return bool(self._insert.run(connection, row | columns))

    def move(self, connection: Connection, set_id: str, was: SetState, **columns: Any) -> bool:
        """False if the set is no longer in the state `was`."""
        return bool(_MOVE.run(connection, {"set_id": set_id, "from_state": was, **columns}))

    def sum_up(self, connection: Connection, call_id: str) -> Effects | None:
        rows = connection.execute(_OF_CALL, {"call_id": call_id})
        effects = summed([effects_in(row) for row in rows])
        _SUM_UP.run(connection, {"call_id": call_id, "effects": effects})
        return effects

    def advance(self, connection: Connection, progress: Mapping[str, Progress]) -> None:
        """Records what an apply or a discard has made of sets on a stage."""
        for set_id, each in progress.items():
            reviewed = json.dumps(each.outcomes) if each.outcomes else None
            still = change_sets.c.id == set_id, change_sets.c.staging == "staged"
            changing = update(change_sets).where(*still)
            connection.execute(changing.values(staging=each.staging, reviewed=reviewed))
        for call_id in self.calls_of(connection, progress):
            self.sum_up(connection, call_id)

    def calls_of(self, connection: Connection, set_ids: Collection[str]) -> set[str]:
        query = select(change_sets.c.call_id).where(change_sets.c.id == bindparam("set_id"))
        found = (connection.scalar(query, {"set_id": each}) for each in set_ids)
        return set(filter(None, found))

    async def continue_order(self) -> None:
        """Puts new sets and calls after another gateway's, even if its clock was ahead."""
        limit, applied_at = now() + _FURTHEST_AHEAD, change_sets.c.applied_at
        landed = select(func.max(applied_at)).where(applied_at < limit)
        sent = select(calls.c.id, calls.c.ended_at).where(calls.c.id < id_floor("call", limit))

        def read(connection: Connection) -> list[datetime | None]:
            call = connection.execute(sent.order_by(calls.c.id.desc()).limit(1)).first()
            return [connection.scalar(landed), *((made_at(call.id), call.ended_at) if call else ())]

        for moment in await self.database.read(read):
            if moment and moment < limit:
                stay_after(moment)

    async def find(self, *conditions: ColumnElement[bool]) -> list[ChangeRecord]:
        """In the order in which they landed, or else were made."""
        query = select(change_sets).where(*conditions)

        def read(connection: Connection) -> list[ChangeRecord]:
            records = map(ChangeRecord.from_row, connection.execute(query))
            return sorted(records, key=lambda each: (each.applied_at or made_at(each.id), each.id))

        return await self.database.read(read)


def effects_in(row: AnyRow) -> Effects:
    state = "pending" if row.state == "applying" else row.state
    # To its call, a set that is applied to a stage has not been applied yet.
    state = row.staging if row.staging and state == "applied" else state
    return Effects.model_validate({**row.effects, "state": state})
