"""One namespace of the Kubernetes API, with failures translated to the gateway's errors."""

import asyncio
import json
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlencode

import httpx
from kr8s._auth import KubeAuth
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from gateway.core.errors import ConfigError, OverCapacity, Unavailable
from gateway.core.text import shorten, visible
from gateway.core.values import JsonObject
from gateway.sandboxes.backends.kubernetes.config import KubernetesConfig

CLAIMS = "persistentvolumeclaims"
_TIMEOUT_S = 20
_PAGE = 500
# No file can exist at this path. Given no path at all, kr8s would read ~/.kube/config.
_NO_KUBECONFIG = "/dev/null/kubeconfig"
_EXEC_PROTOCOL = Subprotocol("v4.channel.k8s.io")


@asynccontextmanager
async def open_api(config: KubernetesConfig) -> AsyncIterator["Api"]:
    """Uses kr8s only to find credentials: its own session drops every stream after one refusal."""
    source = str(config.kubeconfig or "The pod's service account")
    if config.kubeconfig and not await asyncio.to_thread(config.kubeconfig.is_file):
        raise ConfigError(f"sandbox.kubernetes.kubeconfig: there is no file {config.kubeconfig}.")
    if config.kubeconfig:
        credentials = KubeAuth(source, serviceaccount="", context=config.context)
    else:
        credentials = KubeAuth(_NO_KUBECONFIG)
    try:
        await credentials.reauthenticate()
        trust = await credentials.ssl_context()  # type: ignore[no-untyped-call]
    # kr8s passes on whatever its parsers and credential plugins raise.
    except Exception as error:
        raise ConfigError(
            f"{source} has no usable credentials for a cluster ({error}): "
            "run the gateway in a pod, or set sandbox.kubernetes.kubeconfig."
        ) from error
    tls = trust if isinstance(trust, ssl.SSLContext) else ssl.create_default_context()
    async with httpx.AsyncClient(
        verify=tls,
        proxy=credentials.proxy,
        trust_env=False,
        timeout=_TIMEOUT_S,
        limits=httpx.Limits(max_connections=None),
    ) as client:
        yield Api(credentials, client, tls, config.namespace)


class Api:
    def __init__(
        self, credentials: KubeAuth, client: httpx.AsyncClient, tls: ssl.SSLContext, namespace: str
    ) -> None:
        self.server: str = credentials.server.rstrip("/")
        self.namespace = namespace
        self._credentials = credentials
        self._client = client
        self._tls = tls
        self._root = f"{self.server}/api/v1/namespaces/{namespace}"

    async def get(self, path: str) -> JsonObject | None:
        return await self._request("GET", path, tolerate=[404])

    async def create(self, kind: str, body: JsonObject) -> JsonObject | None:
        """Returns None if the object already exists."""
        return await self._request("POST", kind, tolerate=[409], json=body)

    async def find(self, kind: str, name: str) -> JsonObject | None:
        """As `get`, but it needs only the right to list."""
        return next(iter(await self.select(kind, "", f"metadata.name={name}")), None)

    async def set_labels(self, path: str, labels: Mapping[str, str | None]) -> JsonObject | None:
        """None removes a label. Returns None if there is no such object."""
        patch = {"metadata": {"labels": labels}}
        return await self._request("PATCH", path, tolerate=[404], json=patch)

    async def delete(self, path: str) -> None:
        await self._request("DELETE", path, tolerate=[404])

    async def delete_if(self, kind: str, seen: JsonObject, same: str) -> bool:
        """Deletes it only if it has the `same` field of its metadata as when it was `seen`."""
        path, only = f"{kind}/{seen['metadata']['name']}", {same: seen["metadata"][same]}
        reply = await self._request("DELETE", path, [404, 409], json={"preconditions": only})
        return reply is not None

    async def select(self, kind: str, selector: str, fields: str = "") -> list[JsonObject]:
        found: list[JsonObject] = []
        query = {"labelSelector": selector, "fieldSelector": fields, "limit": str(_PAGE)}
        while page := await self._request("GET", kind, params=query):
            found += page["items"]
            if not (token := page["metadata"].get("continue")):
                break
            query["continue"] = token
        return found

    async def check(self) -> None:
        await self._request("GET", "pods", params={"limit": "1"})

    async def follow_pod(self, name: str) -> AsyncGenerator[JsonObject]:
        """Yields the pod as it is now, and again after each change, until it is gone."""
        while pod := await self.get(f"pods/{name}"):
            yield pod
            query = {
                "watch": "1",
                "fieldSelector": f"metadata.name={name}",
                "resourceVersion": pod["metadata"]["resourceVersion"],
                "timeoutSeconds": str(_TIMEOUT_S // 2),
            }
            async with self._exchange("GET", "pods", params=query) as reply:
                if reply.is_error:
                    raise _refusal(reply.status_code, await reply.aread())
                async for line in reply.aiter_lines():
                    event = json.loads(line)
                    if event["type"] != "MODIFIED":
                        break
                    yield event["object"]

    async def exec(self, pod: str, container: str, argv: Sequence[str]) -> ClientConnection:
        streams = [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
        query = urlencode([("container", container), *streams, *(("command", a) for a in argv)])
        url = f"{self._root.replace('http', 'ws', 1)}/pods/{pod}/exec?{query}"
        tls: dict[str, Any] = {"ssl": self._tls} if url.startswith("wss") else {}
        if tls and self._credentials.tls_server_name:
            tls["server_hostname"] = self._credentials.tls_server_name
        renewed = False
        while True:
            try:
                return await connect(
                    url,
                    additional_headers=self._authorization(),
                    subprotocols=[_EXEC_PROTOCOL],
                    proxy=self._credentials.proxy,
                    compression=None,
                    open_timeout=_TIMEOUT_S,
                    # A pong waits behind data that a busy sandbox has not read yet.
                    ping_timeout=None,
                    **tls,
                )
            except InvalidStatus as error:
                if error.response.status_code != 401 or renewed:
                    raise _refusal(error.response.status_code, error.response.body) from None
                renewed = await self._renew()
            except (OSError, EOFError, WebSocketException) as error:
                raise self._unreachable(error) from error

    async def _request(
        self, method: str, path: str, tolerate: Collection[int] = (), **options: Any
    ) -> JsonObject | None:
        async with self._exchange(method, path, **options) as reply:
            body = await reply.aread()
        if reply.status_code in tolerate:
            return None
        if not reply.is_success:
            raise _refusal(reply.status_code, body)
        answer: JsonObject = json.loads(body)
        return answer

    @asynccontextmanager
    async def _exchange(
        self, method: str, path: str, **options: Any
    ) -> AsyncIterator[httpx.Response]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        if name := self._credentials.tls_server_name:
            options["extensions"] = {"sni_hostname": name}
        try:
            for renewed in (False, True):
                headers = {"Content-Type": kind, **self._authorization()}
                url = f"{self._root}/{path}"
                async with self._client.stream(method, url, headers=headers, **options) as reply:
                    if reply.status_code != 401 or renewed:
                        yield reply
                        return
                await self._renew()
        except (httpx.HTTPError, ssl.SSLError) as error:
            raise self._unreachable(error) from error

    def _authorization(self) -> dict[str, str]:
        token = self._credentials.token
        return {"Authorization": f"Bearer {token.strip()}"} if token else {}

    async def _renew(self) -> bool:
        """Tokens expire, and the kubelet or a credential plugin then has a new one."""
        try:
            await self._credentials.reauthenticate()
        except Exception as error:
            raise Unavailable(f"The credentials for Kubernetes cannot be read: {error}") from error
        return True

    def _unreachable(self, error: Exception) -> Unavailable:
        reason = str(error) or type(error).__name__
        return Unavailable(f"Kubernetes does not answer at {self.server}: {reason}.")


def _refusal(status: int, body: bytes | bytearray) -> Unavailable | OverCapacity:
    try:
        message = str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        message = f"status {status} {body.decode(errors='replace')}"
    detail = f"Kubernetes refused: {shorten(visible(message), 600).rstrip('. ')}."
    if _is_over_quota(status, message):
        return OverCapacity(detail, retry_after_s=5)
    return Unavailable(detail)


def _is_over_quota(status: int, message: str) -> bool:
    """Only the message tells a full ResourceQuota from an RBAC or admission refusal.

    Kubernetes answers all of them with 403 and the reason `Forbidden`. If the wording changes, the
    call is still refused, but as Unavailable and with no advice to retry.
    """
    return status == 403 and "exceeded quota" in message
