"""Posts Callgate's approvals to a Slack channel, and turns a click there into an answer.

Run it with `python slack_relay.py` where Callgate is installed; `Settings` lists its variables.
Point `approvals.webhook_url` at /callgate, and the Slack app's interactivity URL at /slack.
"""

import hashlib
import hmac
import html
import json
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import parse_qs

import httpx
import uvicorn
from fastapi import BackgroundTasks, FastAPI, HTTPException, Request, Response
from pydantic import SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings
from standardwebhooks import Webhook, WebhookVerificationError

Json = dict[str, Any]
log = logging.getLogger("slack_relay")
MAX_BODY_BYTES = 256 * 1024
MAX_CLOCK_SKEW_S = 300
MAX_REMEMBERED = 10_000
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")


class Settings(BaseSettings):
    """Each field is read from the environment variable of the same name in upper case."""

    callgate_url: str
    # From `callgate token create slack --role approver`.
    callgate_token: SecretStr
    # The token's tenant. The webhook reports every tenant's calls, and the others are ignored.
    callgate_tenant: str = "default"
    callgate_approvals__webhook_secret: SecretStr
    # A bot token with the scope chat:write.
    slack_bot_token: SecretStr
    slack_signing_secret: SecretStr
    slack_channel: str
    # Comma-separated Slack member ids of the people who may answer.
    slack_approvers: str
    slack_api_url: str = "https://slack.com/api"
    relay_host: str = "127.0.0.1"
    relay_port: int = 8751

    @field_validator("slack_signing_secret")
    @classmethod
    def is_not_blank(cls, secret: SecretStr) -> SecretStr:
        if not secret.get_secret_value().strip():
            raise ValueError("anyone could sign a click with a blank secret")
        return secret


def plain(text: str) -> Json:
    """A text object in which Slack interprets no markup, link or mention."""
    return {"type": "plain_text", "text": text, "emoji": False}


def button(label: str, action: str, **fields: str) -> Json:
    return {"type": "button", "text": plain(label), "action_id": action, **fields}


def message(data: Json, state: str, buttons: list[Json]) -> Json:
    title = f"{data['tool']} from {data['principal']}: {state}"
    literal = [{"type": "text", "text": data["preview"] or " "}]
    facts = "\n".join(f"{fact['label']}: {fact['text']}" for fact in data.get("facts", ()))
    console = button("Open the console", "open", url=data["url"])
    return {
        # Shown in notifications. Only in this field would Slack treat <!channel> as a mention.
        "text": html.escape(title, quote=False),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [
            {"type": "section", "text": plain(title)},
            {
                "type": "rich_text",
                "elements": [{"type": "rich_text_preformatted", "elements": literal}],
            },
            *([{"type": "section", "text": plain(facts)}] if facts else []),
            {"type": "context", "elements": [plain(data["reason"])]},
            {"type": "actions", "elements": [*buttons, console]},
        ],
    }


def message_for(kind: str, data: Json) -> Json | None:
    match kind:
        case "approval.requested":
            allow = button("Approve", "allow", value=data["approval_id"], style="primary")
            deny = button("Refuse", "deny", value=data["approval_id"], style="danger")
            if data["preview_complete"]:
                return message(data, "needs approval", [allow, deny])
            # Nobody should approve what they cannot read.
            return message(data, "needs approval in the console; part is left out here", [deny])
        case "approval.decided":
            verb = "approved" if data["verdict"] == "allow" else "refused"
            return message(data, f"{verb} by {data['on_behalf_of'] or data['decided_by']}", [])
        case "approval.expired" | "approval.cancelled":
            return message(data, f"{kind.removeprefix('approval.')}, and nothing ran", [])
        case "call.needs_review":
            return message(data, "the outcome is unknown, and needs review", [])
    return None


def signed_by_slack(secret: str, timestamp: str, signature: str, body: bytes, now: float) -> bool:
    if not (timestamp.isdecimal() and abs(now - float(timestamp)) <= MAX_CLOCK_SKEW_S):
        return False
    digest = hmac.new(secret.encode(), f"v0:{timestamp}:".encode() + body, hashlib.sha256)
    return hmac.compare_digest(f"v0={digest.hexdigest()}".encode(), signature.encode())


class Relay:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # Bypass the environment's proxy for loopback: it cannot reach it, and would see the token.
        direct = dict.fromkeys(f"all://{host}" for host in LOOPBACK_HOSTS)
        self.http = httpx.AsyncClient(timeout=10, mounts=direct)
        self.webhook = Webhook(settings.callgate_approvals__webhook_secret.get_secret_value())
        self.approvers = set(settings.slack_approvers.replace(",", " ").split())
        # The Slack message for each approval. After a restart, an update is posted as a new
        # message.
        self.posted: dict[str, Json] = {}

    async def from_callgate(self, request: Request) -> Response:
        try:
            event = self.webhook.verify(await read_body(request), dict(request.headers))
        except WebhookVerificationError as error:
            raise HTTPException(401, str(error)) from None
        kind, data = event["type"], event["data"]
        content = message_for(kind, data)
        if content is not None and data["tenant"] == self.settings.callgate_tenant:
            about_approval = kind.startswith("approval.") and not data.get("sample")
            subject = data["approval_id"] if about_approval else request.headers["webhook-id"]
            await self.show(subject, content)
        return Response(status_code=204)

    async def show(self, subject: str, content: Json) -> None:
        """Posts or updates the subject's message, so a repeated delivery creates no duplicate."""
        if place := self.posted.get(subject):
            await self.slack("chat.update", **place, **content)
            return
        reply = await self.slack("chat.postMessage", channel=self.settings.slack_channel, **content)
        self.posted[subject] = {"channel": reply["channel"], "ts": reply["ts"]}
        if len(self.posted) > MAX_REMEMBERED:
            del self.posted[next(iter(self.posted))]

    async def from_slack(self, request: Request, later: BackgroundTasks) -> Response:
        body = await read_body(request)
        timestamp = request.headers.get("x-slack-request-timestamp", "")
        signature = request.headers.get("x-slack-signature", "")
        secret = self.settings.slack_signing_secret.get_secret_value()
        if not signed_by_slack(secret, timestamp, signature, body, time.time()):
            raise HTTPException(401, "The signature is wrong or too old.")
        click = json.loads(parse_qs(body.decode()).get("payload", ["{}"])[0])
        if click.get("type") == "block_actions" and click["actions"][0]["action_id"] != "open":
            # Slack gives three seconds for the reply.
            later.add_task(self.act_on, click)
        return Response()

    async def act_on(self, click: Json) -> None:
        user, container = click["user"], click["container"]
        if problem := await self.answer(user, click["actions"][0]):
            where = {"channel": container["channel_id"], "user": user["id"]}
            await self.slack("chat.postEphemeral", **where, text=html.escape(problem, quote=False))

    async def answer(self, user: Json, action: Json) -> str | None:
        """Sends the answer to the gateway. Returns the reason if it was not accepted."""
        if user["id"] not in self.approvers:
            return "You are not one of this channel's approvers."
        person = f"{user.get('username', '')} (slack:{user['id']})".strip()
        try:
            reply = await self.http.post(
                f"{self.settings.callgate_url.rstrip('/')}/v1/approvals/{action['value']}",
                headers=bearer(self.settings.callgate_token),
                json={"verdict": action["action_id"], "on_behalf_of": person},
            )
            return None if reply.is_success else str(reply.json()["detail"])
        except (httpx.HTTPError, ValueError, KeyError):
            return "The gateway did not answer. Try again."

    async def slack(self, method: str, **arguments: Any) -> Json:
        """Calls Slack's API. A failure becomes a 502, so that the gateway retries its delivery."""
        url, token = f"{self.settings.slack_api_url}/{method}", self.settings.slack_bot_token
        try:
            reply = await self.http.post(url, headers=bearer(token), json=arguments)
            result: Json = reply.raise_for_status().json()
        except httpx.HTTPError as error:
            result = {"ok": False, "error": repr(error)}
        if not result["ok"]:
            log.warning("%s failed: %s", method, result["error"])
            if method != "chat.postEphemeral":
                raise HTTPException(502, "Slack did not take the message.")
        return result


def bearer(token: SecretStr) -> dict[str, str]:
    return {"Authorization": f"Bearer {token.get_secret_value()}"}


async def read_body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413)
    return body


def create_app(settings: Settings) -> FastAPI:
    relay = Relay(settings)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with relay.http:
            yield

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.post("/callgate")(relay.from_callgate)
    app.post("/slack")(relay.from_slack)
    return app


if __name__ == "__main__":
    try:
        given = Settings()
    except ValidationError as error:
        names = ", ".join(str(each["loc"][0]).upper() for each in error.errors())
        raise SystemExit(f"These variables are missing or wrong: {names}") from None
    uvicorn.run(create_app(given), host=given.relay_host, port=given.relay_port)
