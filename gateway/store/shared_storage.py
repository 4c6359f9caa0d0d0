"""Replicas take over one another's sessions, so all of them must see the same files."""

from sqlalchemy import select, update

from gateway.core.errors import ConfigError
from gateway.store.database import Database
from gateway.store.statements import insert_into
from gateway.store.tables import STORAGE, installation, leases, workspaces
from gateway.store.transaction import Transaction


async def require_same_storage(database: Database, identity: str, how_to_fix: str) -> None:
    """Raises ConfigError if another replica, or a kept workspace, relies on other storage.

    `identity` identifies this gateway's storage. In `how_to_fix`, the word IDENTITY is replaced by
    the identity that the database holds.
    """

    def agree(transaction: Transaction) -> None:
        connection, this = transaction.connection, installation.c.name == STORAGE
        first = insert_into(installation, connection.dialect).values(name=STORAGE, value=identity)
        connection.execute(first.on_conflict_do_nothing())
        stored = connection.scalar(select(installation.c.value).where(this).with_for_update())
        if stored == identity:
            return
        others = select(leases).where(leases.c.id != transaction.lease)
        if any(connection.execute(each.limit(1)).first() for each in (others, select(workspaces))):
            raise ConfigError(
                "This database's workspaces and home directories are in storage that this gateway "
                f"does not see. {how_to_fix.replace('IDENTITY', str(stored))}"
            )
        connection.execute(update(installation).where(this).values(value=identity))

    await database.write(agree)
