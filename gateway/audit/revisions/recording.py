"""Commits a revision's event together with its texts."""

import asyncio
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import Connection, func, insert, select, update

from gateway.audit.checkpoints import lock_checkpoints
from gateway.audit.keys import Keyring
from gateway.audit.redaction import Redactor
from gateway.audit.revisions.manifests import StoredSource, stored_form
from gateway.core.bounded import MB, memoized
from gateway.core.events import POLICY_REVISION, Event
from gateway.core.fair_share import Job
from gateway.core.revisions import PolicySource, Revision
from gateway.core.values import JsonObject, now
from gateway.store.database import Database
from gateway.store.tables import policy_texts as texts
from gateway.store.transaction import Transaction

# Of session settings that one principal can have stored in a day.
DAILY_BYTES = 4 * 2**20
_DAY = timedelta(days=1)
# What a row takes besides its content.
_ROW_BYTES = 200
_SOURCES_BYTES = 16 * MB


class RevisionLog:
    """Implements RevisionRecorder."""

    def __init__(
        self,
        database: Database,
        keyring: Keyring,
        redactor: Redactor,
        retention_s: float,
        *,
        shadow: bool = False,
    ) -> None:
        # Well within the retention, so that a revision in force is never pruned.
        self.renew_s = min(_DAY.total_seconds(), retention_s / 2)
        self._keyring = keyring
        self._database = database
        self._shadow = shadow
        self._stored_form = partial(stored_form, redactor)
        # The operator's files are the same for each new layer, and may be megabytes to redact.
        self._shared_form = memoized(_SOURCES_BYTES)(self._stored_form)

    def sign(self, text: str) -> str:
        return self._keyring.sign(text)

    async def record(self, revision: Revision) -> None:
        def redact() -> list[StoredSource | None]:
            # It is charged but takes no turn, since other tenants' revisions wait for this one.
            with Job(revision.tenant).running():
                return list(map(self._form, revision.sources))

        forms = await asyncio.to_thread(redact)
        await self._database.write(partial(self._write, revision, forms))

    def _form(self, source: PolicySource) -> StoredSource | None:
        if not source.rationed:
            return self._shared_form(source)
        too_long = sum(len(text) for _, text in source.files) > DAILY_BYTES
        return None if too_long else self._stored_form(source)

    def _write(
        self, revision: Revision, forms: list[StoredSource | None], transaction: Transaction
    ) -> None:
        connection, at = transaction.connection, now()
        lock_checkpoints(connection)
        kept, not_kept = {}, []
        for source, form in zip(revision.sources, forms, strict=True):
            sender = f"{revision.tenant}/{revision.principal}" if source.rationed else None
            if form and _store(connection, form.contents, sender, at):
                kept[source.kind] = form.manifest
            else:
                not_kept.append(source.kind)
        details: JsonObject = {
            "policy_revision": revision.id,
            "previous": revision.previous,
            "workspace": revision.workspace,
            "profile": revision.profile,
            "sources": kept,
        }
        if revision.rego_digest:
            details["rego"] = rego_id(self._keyring, revision.rego_digest)
        details |= {"not_kept": not_kept} if not_kept else {}
        details |= {"shadow": True} if self._shadow else {}
        transaction.record(
            Event(POLICY_REVISION, revision.tenant, revision.principal, details=details, at=at)
        )


def rego_id(keyring: Keyring, rego_digest: str) -> str:
    """Keyed, as a revision's own id is."""
    return keyring.sign(f"rego:{rego_digest}")[:16]


def mark_used(connection: Connection, digests: Collection[str], at: datetime) -> set[str]:
    """Returns those that are stored. Pruning spares a text for as long as any revision of it."""
    wanted = texts.c.digest.in_(digests)
    connection.execute(update(texts).where(wanted, texts.c.used_at < at).values(used_at=at))
    return set(connection.scalars(select(texts.c.digest).where(wanted)))


def _store(
    connection: Connection, contents: Mapping[str, bytes], sender: str | None, at: datetime
) -> bool:
    """False, with nothing added, if that would take `sender` past its limit."""
    stored = mark_used(connection, list(contents), at)
    rows: list[JsonObject] = [
        {"digest": digest, "content": content, "size": len(content) + _ROW_BYTES}
        for digest, content in contents.items()
        if digest not in stored
    ]
    if not rows:
        return True
    if sender is not None:
        today = texts.c.sender == sender, texts.c.stored_at > at - _DAY
        spent = connection.scalar(select(func.sum(texts.c.size)).where(*today)) or 0
        if spent + sum(row["size"] for row in rows) > DAILY_BYTES:
            return False
    connection.execute(insert(texts).values(sender=sender, stored_at=at, used_at=at), rows)
    return True
