"""Console sign-ins. The cookie holds a random secret, and a row maps its hash to the token's."""

import secrets
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, insert, select

from gateway.core.errors import Unauthenticated
from gateway.core.events import Event
from gateway.core.identity import Principal
from gateway.core.values import now
from gateway.server.auth.tokens import Tokens, token_digest
from gateway.store.database import Database
from gateway.store.tables import sign_ins
from gateway.store.transaction import Transaction

LIFETIME = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class SignIns:
    database: Database
    tokens: Tokens

    async def begin(self, token: str) -> str:
        """Signs in, and returns the cookie's secret, which cannot be used as an API token."""
        principal = await self.tokens.authenticate(token)
        secret = secrets.token_urlsafe(32)
        row = {
            "digest": token_digest(secret),
            "token_digest": token_digest(token),
            "expires_at": now() + LIFETIME,
        }

        def begin(transaction: Transaction) -> None:
            transaction.connection.execute(delete(sign_ins).where(sign_ins.c.expires_at < now()))
            transaction.connection.execute(insert(sign_ins), row)
            transaction.record(_event("console.signed_in", principal))

        await self.database.write(begin)
        return secret

    async def holder(self, secret: str) -> Principal:
        """The token is looked up every time, so revoking or replacing it ends the sign-in."""
        row = await self.database.row(
            select(sign_ins).where(
                sign_ins.c.digest == token_digest(secret), sign_ins.c.expires_at > now()
            )
        )
        if row is None:
            raise Unauthenticated("Sign in first.")
        return await self.tokens.holder_of(row.token_digest)

    async def end(self, principal: Principal, secret: str) -> None:
        def end(transaction: Transaction) -> None:
            ours = sign_ins.c.digest == token_digest(secret)
            transaction.connection.execute(delete(sign_ins).where(ours))
            transaction.record(_event("console.signed_out", principal))

        await self.database.write(end)


def _event(name: str, principal: Principal) -> Event:
    return Event(name, principal.tenant, principal.name, details={"role": principal.role.value})
