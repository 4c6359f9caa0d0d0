"""Proves that sandboxes have no network: a cluster accepts a NetworkPolicy that nothing enforces.

The probe's only target is a listener that this gateway opens. A pod that is confined like a sandbox
must fail to reach it. A control pod must succeed, or that failure would prove nothing.
"""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import httpx
import structlog

from gateway.core.errors import CallgateError, ConfigError, Unavailable
from gateway.core.health import Finding
from gateway.sandboxes.backends.base import GATEWAY_LABEL
from gateway.sandboxes.backends.kubernetes.api import Api
from gateway.sandboxes.backends.kubernetes.manifests import CHANNEL, ROLE_LABEL, job_pod, program
from gateway.sandboxes.backends.kubernetes.pods import job_name, run_in, run_job
from gateway.sandboxes.config import SandboxConfig

log = structlog.get_logger()

_UNEXPECTED = 3
# Some network plugins apply a policy only seconds after the pod has started.
_PATIENCE_S = 10
# The longer timeout outlasts TCP's first retransmission. The shorter one is for each sandbox's own
# check, and delays every start in a cluster that drops packets silently.
_THOROUGH_TIMEOUT_S, _QUICK_TIMEOUT_S = 2, 0.5
_PROVE_EVERY_S, _RETRY_EVERY_S = 900, 15


@dataclass(frozen=True, slots=True)
class Doubt:
    """Why no sandbox may start."""

    message: str
    # A sandbox pod did reach the network, so the running sandboxes must stop too.
    is_breach: bool = False


_NOT_YET = Doubt("Sandboxes' network isolation is being proved: wait for it.")
_BREACHED = Doubt(
    "A sandbox pod reached the gateway's probe listener, so no sandbox runs: give the namespace a "
    "deny-all NetworkPolicy that the network plugin enforces, or set "
    'sandbox.kubernetes.isolation = "interface-down" (in the chart, sandbox.isolation).',
    is_breach=True,
)


@asynccontextmanager
async def open_isolation(
    api: Api, config: SandboxConfig, gateway_id: str
) -> AsyncIterator["Isolation"]:
    """Does not wait for the proof."""
    cluster = config.kubernetes
    try:
        host = str(cluster.probe_host or "") or await asyncio.to_thread(_address_facing, api.server)
        # Binding also shows that the address is this machine's, so the probe can aim at no other.
        listener = await asyncio.start_server(
            lambda _, peer: peer.close(), host, cluster.probe_port
        )
    except OSError as error:
        raise ConfigError(
            f"The isolation probe cannot listen ({error.strerror or error}): set "
            "sandbox.kubernetes.probe_host to an address of this machine that pods can reach."
        ) from error
    async with listener:
        isolation = Isolation(api, config, gateway_id, listener.sockets[0].getsockname()[:2])
        proving = asyncio.create_task(isolation.prove_forever())
        try:
            yield isolation
        finally:
            proving.cancel()
            await asyncio.wait([proving])


class Isolation:
    def __init__(
        self, api: Api, config: SandboxConfig, gateway_id: str, listener: tuple[str, int]
    ) -> None:
        self.interface_down = config.kubernetes.isolation == "interface-down"
        # None once isolation is proved.
        self.doubt: Doubt | None = _NOT_YET
        self.breach_listeners: set[Callable[[], None]] = set()
        self._api = api
        self._config = config
        self._gateway_id = gateway_id
        self._listener = listener
        self._tried = asyncio.Event()
        self._breach_seen = asyncio.Event()

    @property
    def breached(self) -> bool:
        return self.doubt is not None and self.doubt.is_breach

    async def require(self) -> None:
        await self._tried.wait()
        if self.doubt:
            raise Unavailable(self.doubt.message)

    async def check(self, pod: str) -> None:
        """Probes one sandbox before its runner starts: nodes differ, and policies get deleted."""
        probe = program("probe", "blocked", *self._listener, _QUICK_TIMEOUT_S, _PATIENCE_S)
        code, _ = await run_in(self._api, pod, CHANNEL, probe)
        if code == _UNEXPECTED:
            self._conclude(_BREACHED)
            self._breach_seen.set()
            raise Unavailable(_BREACHED.message)
        if code != 0:
            raise Unavailable("The sandbox's network isolation could not be checked.")

    def finding(self) -> Finding:
        if self.doubt:
            return Finding(part="isolation", level="failure", message=self.doubt.message)
        message = "A control pod reached the probe listener, and a sandbox pod did not."
        return Finding(part="isolation", level="ok", message=message)

    async def prove_forever(self) -> None:
        while True:
            try:
                self._conclude(await self._prove())
            except Exception as error:
                # If the probe cannot run, as in a full cluster, the last conclusion stands.
                reason = error.detail if isinstance(error, CallgateError) else repr(error)
                if self.doubt and not self.breached:
                    self._conclude(Doubt(f"Sandboxes' network isolation is not proved. {reason}"))
                else:
                    log.warning("sandbox.isolation_not_rechecked", reason=reason)
            self._tried.set()
            self._breach_seen.clear()
            if not self.doubt:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._breach_seen.wait(), _PROVE_EVERY_S)
            if self.doubt:
                await asyncio.sleep(_RETRY_EVERY_S)

    def _conclude(self, doubt: Doubt | None) -> None:
        if doubt and doubt != self.doubt:
            log.error("sandbox.isolation_unproved", reason=doubt.message)
        self.doubt = doubt
        if self.breached:
            for listener in tuple(self.breach_listeners):
                listener()

    async def _prove(self) -> Doubt | None:
        outcomes = await asyncio.gather(
            self._goes_as_expected("control", "reached", interface_down=False),
            self._goes_as_expected("probe", "blocked", interface_down=self.interface_down),
            return_exceptions=True,
        )
        reached, blocked = outcomes
        if blocked is False:
            return _BREACHED
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        if not reached:
            host, port = self._listener
            return Doubt(
                f"A control pod could not reach the probe listener at {host} port {port}, so "
                f"isolation cannot be proved: let pods labelled {ROLE_LABEL}=control connect "
                "there, or correct sandbox.kubernetes.probe_host."
            )
        return None

    async def _goes_as_expected(self, role: str, expected: str, *, interface_down: bool) -> bool:
        labels = {GATEWAY_LABEL: self._gateway_id, ROLE_LABEL: role}
        probe = program("probe", expected, *self._listener, _THOROUGH_TIMEOUT_S, _PATIENCE_S)
        pod = job_pod(job_name(role), labels, self._config, probe, interface_down=interface_down)
        timeout_s = self._config.kubernetes.start_timeout_s + _PATIENCE_S
        return await run_job(self._api, pod, timeout_s, (0, _UNEXPECTED)) == 0


def _address_facing(server: str) -> str:
    """Connecting a datagram socket picks a route and sends nothing."""
    family, kind, _, _, target = socket.getaddrinfo(
        httpx.URL(server).host, 443, type=socket.SOCK_DGRAM
    )[0]
    with socket.socket(family, kind) as route:
        route.connect(target)
        address: str = route.getsockname()[0]
    if ipaddress.ip_address(address).is_loopback:
        raise OSError("the API server is on loopback")
    return address
