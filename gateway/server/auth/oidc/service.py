"""Turns the provider's word into a principal, for the console and for bearer tokens."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from importlib.metadata import version

import httpx

from gateway.audit.redaction import Redactor
from gateway.core.bounded import MB, BoundedCache
from gateway.core.errors import Forbidden, Unauthenticated, Unavailable
from gateway.core.events import Recorder
from gateway.core.health import Finding
from gateway.core.identity import Principal, Role
from gateway.core.values import JsonObject
from gateway.sandboxes.egress.trust import client_context, load_roots
from gateway.server.auth.attempts import CALLBACK_PATH, Attempt
from gateway.server.auth.oidc.claims import Account
from gateway.server.auth.oidc.code_flow import CodeFlow
from gateway.server.auth.oidc.config import OidcConfig, RoleMapping, is_loopback
from gateway.server.auth.oidc.findings import provider_findings
from gateway.server.auth.oidc.jwts import LEEWAY_S, Jwt, KeyId
from gateway.server.auth.oidc.provider import Provider
from gateway.server.auth.oidc.refusals import Refusals
from gateway.server.auth.people import Newcomer, People, require_not_revoked
from gateway.server.auth.tokens import token_digest
from gateway.server.config import Config
from gateway.store.database import AnyRow

_VERIFIED_BYTES = 12 * MB


class SingleSignOn:
    def __init__(
        self,
        config: OidcConfig,
        public_url: str,
        provider: Provider,
        people: People,
        recorder: Recorder,
    ) -> None:
        self.config = config
        self.public_url = public_url
        self.provider = provider
        self.flow = CodeFlow(config, provider, public_url + CALLBACK_PATH)
        self.refusals = Refusals(recorder)
        self._people = people
        self._mcp_url = f"{public_url}/mcp"
        # The key that signed each token that has been verified, by the token's digest.
        self._verified = BoundedCache[str, KeyId](_VERIFIED_BYTES)

    async def bearer(self, text: str, *, at_mcp: bool) -> Principal:
        """Raises Unauthenticated for a bad token, and Forbidden for an account with no access."""
        account = None
        try:
            token = await self._verify(text, at_mcp)
            account = Account(self.config, token.claims)
            by_hand = token.client in self.config.trusted_clients
            mapping = account.mapping(as_agent=not by_hand or self._mcp_url in token.audiences)
            if at_mcp and mapping.role is not Role.AGENT:
                raise Forbidden(
                    f"This token has the role {mapping.role}, so an agent must not hold it. "
                    "Let the MCP client sign in for a token of its own."
                )
            # The provider's clock may be ahead, which must not save a token from a revocation.
            issued_at = token.claims["iat"] - LEEWAY_S
            person = await self._person(account, mapping, issued_at)
            require_not_revoked(person, issued_at)
        except (Unauthenticated, Forbidden) as error:
            await self.refusals.record("mcp" if at_mcp else "api", error, account)
            raise
        return _principal(person, account, mapping)

    async def _verify(self, text: str, at_mcp: bool) -> Jwt:
        token = Jwt.parse(text)
        # Before the signature, since these refusals need no provider.
        audiences = [*self.config.audience, self.public_url, f"{self.public_url}/"]
        token.require_claims(self.config.issuer, audiences + [self._mcp_url] * at_mcp)
        token.require_access_token(self.config.client_id, or_id_token=self.config.accept_id_tokens)
        digest = token_digest(text)
        signer = self._verified.get(digest)
        if signer is not None and signer in (await self.provider.recent()).keys:
            return token
        # Never with cached keys, so a provider that is down lets no new token in.
        self._verified.keep(digest, token.signer((await self.provider.current()).keys))
        return token

    async def sign_in(
        self, attempt: Attempt, answer: Mapping[str, str], source: str = ""
    ) -> tuple[Principal, JsonObject]:
        """Who has come back from the provider to the console, and their claims."""
        account = None
        try:
            account = await self.flow.finish(attempt, answer, source)
            mapping = account.mapping(as_agent=False)
            person = await self._person(account, mapping, time.time())
        except (Unauthenticated, Forbidden, Unavailable) as error:
            await self.refusals.record("console", error, account)
            raise
        return _principal(person, account, mapping), account.claims

    async def signed_in(self, token_id: str, claims: JsonObject) -> Principal:
        """Maps a sign-in's claims again, so that a change to the config applies to it too."""
        account = Account(self.config, claims)
        try:
            mapping = account.mapping(as_agent=False)
            person = await self._people.find(self.config.issuer, account.subject)
        except Forbidden as error:
            raise Unauthenticated(error.detail) from None
        if person is None or person.token_id != token_id:
            raise Unauthenticated("Sign in again.")
        return _principal(person, account, mapping)

    async def findings(self) -> list[Finding]:
        return await provider_findings(self.flow)

    async def _person(self, account: Account, mapping: RoleMapping, vouched_at: float) -> AnyRow:
        issuer, subject = self.config.issuer, account.subject
        if person := await self._people.find(issuer, subject):
            return person
        name = account.require_name()
        newcomer = Newcomer(name, mapping.tenant, account.is_named_by_email, vouched_at)
        return await self._people.add(issuer, subject, newcomer)


def _principal(person: AnyRow, account: Account, mapping: RoleMapping) -> Principal:
    return Principal(
        name=person.name,
        role=mapping.role,
        tenant=mapping.tenant,
        groups=account.groups,
        acts_for=person.name if mapping.role is Role.AGENT else None,
        token_id=person.token_id,
    )


@asynccontextmanager
async def open_sso(
    config: Config, redactor: Redactor, people: People, recorder: Recorder
) -> AsyncIterator[SingleSignOn]:
    oidc, public_url = config.oidc, config.public_url
    assert oidc is not None and public_url is not None
    if oidc.client_secret is not None:
        redactor.add(oidc.client_secret.get_secret_value())
    http = httpx.AsyncClient(
        headers={"user-agent": f"callgate/{version('callgate')}", "accept": "application/json"},
        verify=await asyncio.to_thread(lambda: client_context(load_roots(config.egress.ca_bundle))),
        timeout=None,
        # A proxy that the environment names cannot reach this machine's loopback.
        trust_env=not is_loopback(oidc.issuer),
    )
    async with aclosing(Provider(oidc, http)) as provider:
        yield SingleSignOn(oidc, public_url, provider, people, recorder)
