"""Every request to the OpenID provider, and its latest metadata and keys."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

import httpx
import pydantic_core
import structlog
from pydantic import ValidationError

from gateway.core.errors import Unavailable
from gateway.core.values import Frozen, JsonObject
from gateway.server.auth.oidc.config import OidcConfig, is_loopback, require_secure
from gateway.server.auth.oidc.jwts import Keys, shown, usable_keys

log = structlog.get_logger()

TIMEOUT_S = 5
MAX_REPLY_BYTES = 1024 * 1024
_METADATA_MAX_AGE_S = 3600
# Anyone can cause a fetch, by sending a token that looks new. So fetches are rate limited.
_BETWEEN_FETCHES_S = 1.0
_FETCH_BURST = 20
# Of `keys_max_age_s`. Keys in use are fetched early, so that no call waits for a slow provider.
_REFRESH_AT = 0.75


class ProviderUnavailable(Unavailable):
    def __init__(self, problem: str) -> None:
        super().__init__(f"The OpenID provider {problem}", retry_after_s=TIMEOUT_S)


class Metadata(Frozen):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: tuple[str, ...] | None = None
    code_challenge_methods_supported: tuple[str, ...] | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] | None = None
    authorization_response_iss_parameter_supported: bool | None = None


@dataclass(frozen=True, slots=True)
class Snapshot:
    metadata: Metadata
    keys: Keys
    fetched_at: float


class Provider:
    """Nothing is fetched until it is needed, so the gateway starts while the provider is down."""

    def __init__(self, config: OidcConfig, http: httpx.AsyncClient) -> None:
        self._config = config
        self._http = http
        self._latest: Snapshot | None = None
        self._metadata_expires_at = 0.0
        self._failing = False
        self._one_at_a_time = asyncio.Lock()
        self._next_slot = 0.0
        # The fetch that has not begun yet, which everyone who asks meanwhile shares.
        self._queued: asyncio.Task[Snapshot] | None = None
        self._fetches: set[asyncio.Task[Snapshot]] = set()

    async def current(self) -> Snapshot:
        """From a fetch that begins after this call, which shows that the provider is up."""
        return await asyncio.shield(self._queue())

    async def for_anyone(self) -> Metadata:
        """As fresh as the rate limit allows without waiting, since strangers can use that up."""
        is_limited = self._next_slot > time.monotonic()
        if is_limited and self._latest is not None and not self._failing:
            self._queue()
            return self._latest.metadata
        return (await self.current()).metadata

    async def keys_now(self) -> Keys:
        """Past the rate limit, so only for someone whose code the provider has accepted."""
        return (await self._fetch()).keys

    async def recent(self) -> Snapshot:
        """For a token that was accepted before. It outlasts an outage by `outage_grace_s`."""
        latest, max_age_s = self._latest, self._config.keys_max_age_s
        if latest is None:
            return await self.current()
        age_s = time.monotonic() - latest.fetched_at
        if age_s <= max_age_s:
            if age_s > max_age_s * _REFRESH_AT and not (self._fetches or self._failing):
                self._queue()
            return latest
        if age_s > max_age_s + self._config.outage_grace_s:
            return await self.current()
        fetch = next(iter(self._fetches), None) or self._queue()
        if self._failing:
            return latest  # Or each request would wait for the timeout.
        try:
            return await asyncio.shield(fetch)
        except ProviderUnavailable:
            return latest

    async def aclose(self) -> None:
        for fetch in self._fetches:
            fetch.cancel()
        await asyncio.gather(*self._fetches, return_exceptions=True)
        await self._http.aclose()

    def _queue(self) -> asyncio.Task[Snapshot]:
        if self._queued is None:
            self._queued = asyncio.create_task(self._fetch_in_turn())
            self._fetches.add(self._queued)
            self._queued.add_done_callback(self._fetches.discard)
            # Or asyncio would log the failure of a fetch that nobody waits for.
            self._queued.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._queued

    async def _fetch_in_turn(self) -> Snapshot:
        async with self._one_at_a_time:
            slot = max(self._next_slot, time.monotonic() - (_FETCH_BURST - 1) * _BETWEEN_FETCHES_S)
            self._next_slot = slot + _BETWEEN_FETCHES_S
            await asyncio.sleep(slot - time.monotonic())
            self._queued = None
            try:
                self._latest = await self._fetch()
            except ProviderUnavailable as error:
                if not self._failing:
                    log.warning("oidc.provider_unavailable", reason=error.detail)
                self._failing, self._metadata_expires_at = True, 0.0
                raise
            if self._failing:
                log.info("oidc.provider_recovered")
            self._failing = False
            return self._latest

    async def _fetch(self) -> Snapshot:
        began = time.monotonic()
        if self._latest is not None and began < self._metadata_expires_at:
            metadata = self._latest.metadata
        else:
            metadata = await self._discover()
            self._metadata_expires_at = began + _METADATA_MAX_AGE_S
        entries = (await self._document(metadata.jwks_uri)).get("keys")
        if not isinstance(entries, list):
            raise ProviderUnavailable(f"has no key set at {shown(metadata.jwks_uri)}.")
        return Snapshot(metadata, usable_keys(entries), began)

    async def _discover(self) -> Metadata:
        issuer = self._config.issuer
        url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        try:
            metadata = Metadata.model_validate(await self._document(url))
        except ValidationError as error:
            field = error.errors()[0]["loc"][0]
            raise ProviderUnavailable(f"has no usable `{field}` at {shown(url)}.") from None
        if metadata.issuer != issuer:
            raise ProviderUnavailable(
                f"calls itself {shown(metadata.issuer)}, but oidc.issuer is `{issuer}`. "
                "They must match exactly."
            )
        for name in ("authorization_endpoint", "token_endpoint", "jwks_uri", "userinfo_endpoint"):
            if (endpoint := getattr(metadata, name)) is None:
                continue
            try:
                require_secure(endpoint)
                if is_loopback(endpoint) and not is_loopback(issuer):
                    raise ValueError("it leads to this machine")
            except ValueError as error:
                raise ProviderUnavailable(f"has an unsafe `{name}`: {error}.") from None
        return metadata

    async def _document(self, url: str) -> JsonObject:
        status, body = await self.send("GET", url)
        if status != 200:
            raise ProviderUnavailable(f"answered {status} at {shown(url)}.")
        if body is None:
            raise ProviderUnavailable(f"sent no JSON object at {shown(url)}.")
        return body

    async def send(self, method: str, url: str, **options: Any) -> tuple[int, JsonObject | None]:
        """The status, and the body if it is a JSON object. Redirects are not followed."""
        body = bytearray()
        try:
            async with (
                asyncio.timeout(TIMEOUT_S),
                self._http.stream(method, url, **options) as reply,
            ):
                async for chunk in reply.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise ProviderUnavailable(f"sent more than 1 MiB at {shown(url)}.")
        except TimeoutError:
            problem = f"did not answer within {TIMEOUT_S} s at {shown(url)}."
            raise ProviderUnavailable(problem) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # Other errors can quote a header that was sent.
            cause = error if isinstance(error, httpx.ConnectError) else type(error).__name__
            raise ProviderUnavailable(f"cannot be reached at {shown(url)}: {cause}.") from None
        if reply.is_server_error or reply.status_code == 429:
            raise ProviderUnavailable(f"answered {reply.status_code} at {shown(url)}.")
        try:
            parsed = pydantic_core.from_json(body, allow_inf_nan=False)
        except ValueError:
            parsed = None
        return reply.status_code, parsed if isinstance(parsed, dict) else None
