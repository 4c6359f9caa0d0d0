"""One signed POST to the receiver."""

import asyncio
import base64
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

import httpx
import pydantic_core
import standardwebhooks
from pydantic import Field

from gateway.audit.redaction import Redactor
from gateway.calls.approvals.config import ApprovalsConfig
from gateway.core.errors import ConfigError
from gateway.core.hosts import url_host_port
from gateway.core.values import Frozen, JsonObject, now
from gateway.store.secret_file import read_secret

TIMEOUT_S = 15
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class Receipt(Frozen):
    """The outcome of one delivery attempt. The body of the receiver's reply is never read."""

    delivered: bool
    status: int | None = Field(None, description="The receiver's HTTP status, if it answered.")
    detail: str
    retry_after_s: int = Field(0, exclude=True)


class Receiver:
    def __init__(self, http: httpx.AsyncClient, url: httpx.URL, secret: str) -> None:
        self._http = http
        self._url = url
        self._signer = standardwebhooks.Webhook(secret)

    async def post(self, message_id: str, payload: JsonObject) -> Receipt:
        body, sent_at = pydantic_core.to_json(payload).decode(), now()
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(sent_at.timestamp())),
            "webhook-signature": self._signer.sign(message_id, sent_at, body),
        }
        sending = self._http.stream("POST", self._url, content=body, headers=headers)
        try:
            async with asyncio.timeout(TIMEOUT_S), sending as reply:
                return _receipt(reply)
        except TimeoutError:
            detail = f"The receiver did not answer within {TIMEOUT_S} s."
            return Receipt(delivered=False, detail=detail)
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            return Receipt(delivered=False, detail=f"The receiver cannot be reached: {cause}")


def _receipt(reply: httpx.Response) -> Receipt:
    advice = " Redirects are not followed." if reply.is_redirect else ""
    delay = reply.headers.get("retry-after", "")[:9]
    return Receipt(
        delivered=reply.is_success,
        status=reply.status_code,
        detail=f"The receiver answered {reply.status_code}.{advice}",
        retry_after_s=int(delay) if delay.isdecimal() else 0,
    )


@asynccontextmanager
async def open_receiver(
    config: ApprovalsConfig, state_dir: Path, redactor: Redactor
) -> AsyncIterator[Receiver | None]:
    """None if no webhook is set."""
    if config.webhook_url is None:
        yield None
        return
    url = config.webhook_url.get_secret_value()
    try:
        if config.webhook_secret is None:
            stored = read_secret(state_dir / "webhook_secret", _generate_secret)
            config = ApprovalsConfig.model_validate({"webhook_secret": stored})
        address = httpx.URL(url)
    except ValueError:
        raise ConfigError(f"{state_dir / 'webhook_secret'} holds no webhook secret.") from None
    except httpx.InvalidURL as error:
        raise ConfigError(f"approvals.webhook_url: {error}") from None
    assert config.webhook_secret is not None
    secret = config.webhook_secret.get_secret_value()
    redactor.add(url, secret, secret.removeprefix("whsec_"))
    async with httpx.AsyncClient(
        headers={"user-agent": f"callgate/{version('callgate')}"},
        timeout=None,
        # A proxy that the environment names cannot reach this machine's loopback.
        trust_env=url_host_port(url)[0] not in _THIS_MACHINE,
    ) as http:
        yield Receiver(http, address, secret)


def _generate_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
