"""Connects to an upstream server over HTTP or stdio, as its config says."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.core.errors import Unavailable
from gateway.core.hosts import url_host_port
from gateway.sandboxes.egress.trust import client_context, load_roots
from gateway.tools.upstream.config import ServerConfig
from gateway.tools.upstream.containers import Containers

if TYPE_CHECKING:
    from gateway.tools.upstream.client import McpConnection

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True, slots=True)
class Transports:
    containers: Containers
    ca_bundle: Path | None

    @asynccontextmanager
    async def connect(
        self, name: str, config: ServerConfig, secrets: Mapping[str, str]
    ) -> AsyncIterator["McpConnection"]:
        await asyncio.to_thread(importlib.import_module, "gateway.tools.upstream.client")
        from gateway.tools.upstream.client import cause_of, over_http, over_stdio

        if config.url:
            url = config.url.get_secret_value()
            headers = config.headers | _filled(config.headers_from_env, secrets)
            if config.token_from_env:
                headers["Authorization"] = f"Bearer {secrets[config.token_from_env]}"
            trust = await asyncio.to_thread(lambda: client_context(load_roots(self.ca_bundle)))
            proxied = url_host_port(url)[0] not in _LOOPBACK
            async with over_http(url, headers, trust, proxied=proxied) as connection:
                yield connection
            return
        env = config.env | _filled(config.env_from_env, secrets)
        async with self.containers.run(name, config, env) as process:
            try:
                async with over_stdio(process.stdio) as connection:
                    yield connection
            except Exception as error:
                last_line = (await process.stderr()).strip().rpartition("\n")[2]
                raise Unavailable(last_line or cause_of(error)) from None


def _filled(variables: Mapping[str, str], secrets: Mapping[str, str]) -> dict[str, str]:
    return {name: secrets[variable] for name, variable in variables.items()}
