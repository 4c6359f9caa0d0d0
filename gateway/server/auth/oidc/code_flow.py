"""The authorization code flow with PKCE, by which a person signs in to the console."""

import base64
import hashlib
import hmac
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx

from gateway.core.errors import CallgateError, Unauthenticated
from gateway.core.values import JsonObject
from gateway.server.auth.attempts import Attempt
from gateway.server.auth.oidc.claims import Account, is_email
from gateway.server.auth.oidc.config import OidcConfig
from gateway.server.auth.oidc.jwts import Jwt, shown
from gateway.server.auth.oidc.provider import Metadata, Provider, ProviderUnavailable
from gateway.server.auth.oidc.turns import Turns


@dataclass(frozen=True, slots=True)
class CodeFlow:
    config: OidcConfig
    provider: Provider
    redirect_uri: str
    turns: Turns = field(default_factory=Turns)

    async def authorization_url(self, attempt: Attempt, *, afresh: bool = False) -> str:
        """With `afresh`, the provider asks who this is, even if it knows."""
        metadata = await self.provider.for_anyone()
        require_pkce(metadata)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(attempt.verifier.encode()).digest())
        query = {
            "response_type": "code",
            "client_id": self.config.client_id,
            "redirect_uri": self.redirect_uri,
            "scope": " ".join(dict.fromkeys(("openid", *self.config.scopes))),
            "state": attempt.state,
            "nonce": attempt.nonce,
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
            **({"prompt": "login"} if afresh else {}),
        }
        return str(httpx.URL(metadata.authorization_endpoint).copy_merge_params(query))

    async def finish(
        self, attempt: Attempt, answer: Mapping[str, str], source: str = ""
    ) -> Account:
        """`answer` is the query that the provider sent the attempt's browser back with."""
        if "error" in answer:
            raise Unauthenticated(f"The provider did not sign you in: {_error_in(answer)}.")
        metadata, issuer = await self.provider.for_anyone(), self.config.issuer
        # RFC 9207: a code from another provider must not be sent to this one.
        promised = metadata.authorization_response_iss_parameter_supported
        if answer.get("iss", None if promised else issuer) != issuer or not answer.get("code"):
            raise Unauthenticated(f"The answer is not a code from `{issuer}`.")
        async with self.turns.turn(source):
            try:
                tokens = await self._exchange(metadata, attempt, answer["code"])
            except CallgateError:
                self.turns.note_refusal(source)
                raise
        token = Jwt.parse(tokens["id_token"])
        token.require_claims(issuer, [self.config.client_id])
        token.signer(await self.provider.keys_now())
        if token.claims.get("azp", self.config.client_id) != self.config.client_id:
            raise Unauthenticated("The ID token was issued to another client.")
        if not hmac.compare_digest(str(token.claims.get("nonce")).encode(), attempt.nonce.encode()):
            raise Unauthenticated("The ID token belongs to another sign-in.")
        account = Account(self.config, token.claims)
        if account.lacks_claims():
            return Account(self.config, await self._with_userinfo(metadata, tokens, token.claims))
        return account

    async def _exchange(self, metadata: Metadata, attempt: Attempt, code: str) -> JsonObject:
        client_id, auth = self.config.client_id, None
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": self.redirect_uri,
            "code_verifier": attempt.verifier,
        }
        methods = metadata.token_endpoint_auth_methods_supported or ("client_secret_basic",)
        secret = self.config.client_secret and self.config.client_secret.get_secret_value()
        if not secret:
            form["client_id"] = client_id
        elif "client_secret_basic" in methods:
            auth = quote(client_id, safe=""), quote(secret, safe="")
        else:
            form |= {"client_id": client_id, "client_secret": secret}
        url = metadata.token_endpoint
        status, body = await self.provider.send("POST", url, data=form, auth=auth)
        if status == 200 and body and isinstance(body.get("id_token"), str):
            return body
        if body is None or "error" not in body:
            raise ProviderUnavailable(f"answered {status} with no ID token at {shown(url)}.")
        ours = body["error"] in ("invalid_client", "unauthorized_client")
        advice = " An admin should check oidc.client_id and oidc.client_secret." if ours else ""
        raise Unauthenticated(f"The provider refused the sign-in: {_error_in(body)}.{advice}")

    async def _with_userinfo(
        self, metadata: Metadata, tokens: JsonObject, claims: JsonObject
    ) -> JsonObject:
        """A provider may leave all but `sub` out of the ID token, and serve it here instead."""
        if metadata.userinfo_endpoint is None:
            return claims
        headers = {"Authorization": f"Bearer {tokens.get('access_token')}".encode()}
        status, more = await self.provider.send("GET", metadata.userinfo_endpoint, headers=headers)
        if status != 200 or more is None or more.get("sub") != claims["sub"]:
            return claims
        merged = more | claims
        # `email_verified` speaks only of the address that it came with.
        for name in list(filter(is_email, merged)):
            if claims.get(name) != more.get(name):
                source = claims if name in claims else more
                merged[f"{name}_verified"] = source.get(f"{name}_verified")
        return merged


def require_pkce(metadata: Metadata) -> None:
    """Some providers that support PKCE list no methods at all."""
    if "S256" not in (metadata.code_challenge_methods_supported or ("S256",)):
        raise ProviderUnavailable("does not support PKCE with S256, which signing in needs.")


def _error_in(answer: Mapping[str, object]) -> str:
    parts = (answer.get(name) for name in ("error", "error_description"))
    return shown(": ".join(str(part) for part in parts if part))
