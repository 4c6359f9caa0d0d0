"""Wraps opa-python-client so that its errors keep OPA's own explanation."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import pydantic_core
from opa_client.opa_async import AsyncOpaClient

from gateway.core.errors import Unavailable
from gateway.core.text import shorten
from gateway.core.values import JsonObject
from gateway.policy.opa.bundle import describe_errors

_JSON = {"Content-Type": "application/json"}


class OpaUnreachable(Unavailable):
    """No server answered."""


class OpaTimedOut(Unavailable):
    """The server is stuck, or the policy is slow."""


class OpaRefused(Unavailable):
    """The server answered with an error, whose `status` is in `context`."""


class OpaClient(AsyncOpaClient):
    def __init__(self, url: str, token: str | None, timeout_s: float) -> None:
        parts = urlsplit(url)
        super().__init__(  # type: ignore[no-untyped-call]
            ssl=parts.scheme == "https", token=token, timeout=timeout_s
        )
        # The library's own host and port cannot express IPv6 or a path behind a reverse proxy.
        self._base_url = url.rstrip("/")
        self.root_url = f"{self._base_url}/v1"
        self._in_flight = 0

    async def open(self) -> None:
        """Replaces the library's session, which would keep cookies and ask for compression."""
        self._session = aiohttp.ClientSession(
            headers=self.headers,
            timeout=aiohttp.ClientTimeout(total=self.timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
            json_serialize=lambda value: pydantic_core.to_json(value).decode(),
        )

    async def close(self) -> None:
        """Lets the requests that are under way finish first."""
        while self._in_flight:  # noqa: ASYNC110 (closing is rare, and polling keeps requests cheap)
            await asyncio.sleep(0.01)
        await self.close_connection()  # type: ignore[no-untyped-call]

    async def answer(self, question: bytes, patience: float) -> JsonObject:
        """Queries `engine/answer.rego`. It may take `patience` times as long as other requests."""
        async with self._request(
            "POST",
            f"{self.root_url}/data/callgate_engine/answer",
            params={"strict-builtin-errors": "true"},
            data=question,
            headers=_JSON,
            timeout=aiohttp.ClientTimeout(total=self.timeout * patience),
        ) as response:
            result: JsonObject = (await response.json()).get("result", {})
            return result

    async def put_json(self, path: str, content: bytes) -> None:
        """Unlike the library's method, it takes a document that was encoded off the event loop."""
        url = f"{self.root_url}/data/{path}"
        async with self._request("PUT", url, data=content, headers=_JSON):
            pass

    async def healthy(self) -> bool:
        return await self.check_health(diagnostic_url=f"{self._base_url}/health")

    @asynccontextmanager
    async def _request(
        self, method: str, url: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Every method of the library sends its request through this one."""
        if self._session is None:
            raise OpaUnreachable("OPA has been stopped")
        self._in_flight += 1
        try:
            async with self._session.request(method, url, **options) as response:
                if response.status >= 400:
                    problem = _explain(await response.text(errors="replace"))
                    raise OpaRefused(problem or str(response.reason), status=response.status)
                yield response
        except TimeoutError:
            waited = options["timeout"].total if "timeout" in options else self.timeout
            raise OpaTimedOut(f"OPA did not answer within {waited:g} s") from None
        except (aiohttp.ClientError, json.JSONDecodeError) as error:
            raise OpaUnreachable(f"cannot reach OPA: {error}") from error
        finally:
            self._in_flight -= 1


def _explain(body: str) -> str:
    try:
        problem = json.loads(body)
        return describe_errors(problem.get("errors") or [problem])
    except (ValueError, AttributeError, KeyError):
        return shorten(body, 200)
