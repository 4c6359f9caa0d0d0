"""Grants (standing approvals): rules that an approver allowed for a session or a workspace."""

from collections.abc import Sequence

from sqlalchemy import delete, insert, or_, select

from gateway.audit.redaction import Redactor
from gateway.core.errors import NotFound
from gateway.core.events import Event
from gateway.core.grants import Grant
from gateway.core.identity import Principal, Role
from gateway.core.sessions import Session
from gateway.core.values import Page
from gateway.store.database import AnyRow, Database
from gateway.store.paging import Window, read_page, visible_to
from gateway.store.tables import grants
from gateway.store.transaction import Transaction

GRANTED_TOPIC = "grants"


class Grants:
    def __init__(self, database: Database, redactor: Redactor) -> None:
        self._database = database
        self._redactor = redactor
        # The sessions and principals that were found to have none. Only that is remembered, so a
        # signal that comes late can cost a prompt, but cannot keep a revoked grant in force.
        self._without: set[tuple[str, str]] = set()

    def forget(self) -> None:
        """The listener for `GRANTED_TOPIC`."""
        self._without = set()

    async def in_force(self, session: Session) -> Sequence[Grant]:
        without, asker = self._without, (session.id, session.principal)
        if asker in without:
            return ()
        rows = await self._database.rows(
            select(grants)
            .where(
                grants.c.tenant == session.tenant,
                grants.c.workspace_identity == session.workspace.identity,
                or_(grants.c.session_id.is_(None), grants.c.session_id == session.id),
                or_(grants.c.principal.is_(None), grants.c.principal == session.principal),
            )
            .order_by(grants.c.id)
        )
        if not rows:
            without.add(asker)
        return [_grant(row) for row in rows]

    async def list(self, principal: Principal, window: Window) -> Page[Grant]:
        visible = visible_to(principal, grants)
        convert = self._redacted if principal.role is Role.AUDITOR else _grant
        return await read_page(self._database, grants, window, convert, visible)

    def _redacted(self, row: AnyRow) -> Grant:
        return Grant.model_validate({**row._asdict(), "rules": self._redactor.whole(row.rules)})

    async def revoke(self, principal: Principal, grant_id: str) -> None:
        def revoke(transaction: Transaction) -> None:
            row = transaction.connection.execute(
                delete(grants)
                .where(grants.c.id == grant_id, visible_to(principal, grants))
                .returning(grants)
            ).first()
            if row is None:
                raise NotFound(f"There is no grant {grant_id}.")
            transaction.record(_event("grant.revoked", _grant(row), principal.name))

        await self._database.write(revoke)

    async def end_with(self, session_id: str) -> None:
        self._without -= {each for each in self._without if each[0] == session_id}
        ending = delete(grants).where(grants.c.session_id == session_id)
        await self._database.write(lambda transaction: transaction.connection.execute(ending))


def add_grant(transaction: Transaction, grant: Grant, workspace_identity: str) -> None:
    row = {**grant.model_dump(), "workspace_identity": workspace_identity}
    transaction.connection.execute(insert(grants), row)
    transaction.record(_event("grant.created", grant, grant.granted_by))
    transaction.signal(GRANTED_TOPIC)


def withdraw_grants(transaction: Transaction, approval_id: str) -> None:
    """Revokes an approval's grants, when what was approved changed before the call could run."""
    given = delete(grants).where(grants.c.approval_id == approval_id).returning(grants)
    for row in transaction.connection.execute(given).all():
        transaction.record(_event("grant.revoked", _grant(row), None))


def _grant(row: AnyRow) -> Grant:
    return Grant.model_validate(row, from_attributes=True)


def _event(name: str, grant: Grant, actor: str | None) -> Event:
    details = {
        "grant_id": grant.id,
        "scope": grant.scope,
        "workspace": grant.workspace,
        "rules": [rule.text for rule in grant.rules],
        "folders": sorted({folder for rule in grant.rules for folder in rule.folders}),
        "approval_id": grant.approval_id,
        "on_behalf_of": grant.on_behalf_of,
    }
    return Event(name, grant.tenant, actor, grant.session_id, decided_by=actor, details=details)
