"""The package's entry point: the proxy, WebFetch, and what sandboxes need to use them."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from pathlib import Path

import h11
import structlog
from cryptography.hazmat.primitives.serialization import Encoding

from gateway.core.events import Recorder
from gateway.core.history import MeteredHistories
from gateway.core.network import (
    UNKNOWN_SOURCE,
    ByteStream,
    Holds,
    NetworkAuthorizer,
    OnJudged,
    Senders,
    Source,
)
from gateway.core.ports import SandboxPorts, is_loopback
from gateway.core.pushes import CallPushes, PushForecaster
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import Session, SessionLookup
from gateway.core.tools.call import ToolResult
from gateway.sandboxes.egress import environment
from gateway.sandboxes.egress.ca import CertificateAuthority
from gateway.sandboxes.egress.checkpoints import Checkpoints
from gateway.sandboxes.egress.config import EgressConfig
from gateway.sandboxes.egress.credentials import Credentials
from gateway.sandboxes.egress.dialer import Dialer
from gateway.sandboxes.egress.errors import Overloaded
from gateway.sandboxes.egress.fetch import Fetcher
from gateway.sandboxes.egress.gate import Gate, GateDeps
from gateway.sandboxes.egress.notices import CallRefusals, Notices
from gateway.sandboxes.egress.peer import Peer
from gateway.sandboxes.egress.proxy import Outbound, ProxyConnection, answer_error
from gateway.sandboxes.egress.pushing import PushGate
from gateway.sandboxes.egress.recorder import ConnectionRecorder
from gateway.sandboxes.egress.spool import Spools
from gateway.sandboxes.egress.trust import client_context, load_roots
from gateway.sandboxes.pushes.forecast import PushForecasts
from gateway.sandboxes.pushes.service import CopyOf, PushReader

log = structlog.get_logger()

_REJUDGED_AT_ONCE = 16


class Egress:
    def __init__(
        self,
        config: EgressConfig,
        outbound: Outbound,
        deps: GateDeps,
        files: Mapping[str, bytes],
    ) -> None:
        self.secrets: tuple[str, ...] = outbound.credentials.secrets
        self.spools = outbound.spools
        self._config = config
        self._outbound = outbound
        self._deps = deps
        self._files = files
        self._env = environment.sandbox_env()
        self._fetcher = Fetcher(config, outbound.dialer, deps)
        self._gates: dict[str, set[Gate]] = {}
        self._open_count = 0
        self._all_closed = asyncio.Event()
        self._stopping = False

    def sandbox_files(self) -> Mapping[str, bytes]:
        return self._files

    def sandbox_env(self) -> Mapping[str, str]:
        return self._env

    @contextmanager
    def watch(
        self, session_id: str, call_id: str, pushes: CallPushes | None = None
    ) -> Iterator[CallRefusals]:
        """Collects the call's refusals during the `with` block, for `CallRefusals.annotate`."""
        calls = self._outbound.pushes.calls
        pushing = calls.running(session_id, call_id, pushes) if pushes else nullcontext()
        with pushing, self._deps.notices.watch(session_id, call_id) as refusals:
            yield refusals

    def serve_sandboxes(self, sandboxes: Sandboxes, copy_of: CopyOf) -> PushForecaster:
        """Lets pushes be read with the help of each session's repositories."""
        reader = self._outbound.pushes.reader
        reader.copy_of = copy_of
        return PushForecasts(sandboxes, reader, self._outbound.credentials)

    async def fetch(
        self, session: Session, url: str, call_id: str, ports: SandboxPorts
    ) -> ToolResult:
        """Runs a WebFetch call that is already allowed. Failures are returned, not raised."""
        return await self._fetcher.fetch(session, url, call_id, ports)

    async def serve(
        self, session_id: str, stream: ByteStream, source: Source = UNKNOWN_SOURCE
    ) -> None:
        # Either side may disconnect at any time. `Gate.cut` causes TimeoutError, also an OSError.
        try:
            with suppress(OSError):
                if problem := self._over_limit(session_id):
                    note = f"Callgate's proxy refused a connection: {problem}."
                    self._deps.notices.tell(session_id, note)
                    await answer_error(Peer(stream, h11.SERVER), Overloaded.status, note)
                else:
                    await self._run_proxy(session_id, stream, source)
        except Exception as error:
            # Only the error's type is logged, because its message could quote a header.
            log.error("the proxy failed", session_id=session_id, error=type(error).__name__)

    async def rejudge(self, session_id: str | None = None) -> None:
        """Checks open connections again, and closes those not allowed or that cannot be checked."""
        waiting = iter(self._open_gates(self._gates if session_id is None else [session_id]))

        async def work() -> None:
            for gate in waiting:
                await gate.rejudge()

        await asyncio.gather(*(work() for _ in range(_REJUDGED_AT_ONCE)))
        if session_id is not None:
            await self._fetcher.rejudge(session_id)

    def close_session(self, session_id: str) -> None:
        self._outbound.pushes.forget(session_id)
        for gate in self._open_gates([session_id]):
            gate.cut("the session ended")

    async def aclose(self) -> None:
        self._stopping = True
        for gate in self._open_gates(self._gates):
            gate.cut("the gateway stopped")
        if self._open_count:
            await self._all_closed.wait()
        self._outbound.pushes.reader.close()

    def _open_gates(self, session_ids: Iterable[str]) -> list[Gate]:
        return [gate for each in session_ids for gate in self._gates.get(each, ())]

    def _over_limit(self, session_id: str) -> str | None:
        if self._stopping:
            return "the gateway is stopping"
        if len(self._gates.get(session_id, ())) >= (limit := self._config.max_session_connections):
            return f"this session already has {limit} open (egress.max_session_connections)"
        if self._open_count >= (limit := self._config.max_connections):
            return f"the gateway already has {limit} open (egress.max_connections)"
        return None

    async def _run_proxy(self, session_id: str, stream: ByteStream, source: Source) -> None:
        gate = Gate(session_id, self._deps, self._config.idle_timeout_s, source)
        gates = self._gates.setdefault(session_id, set())
        gates.add(gate)
        self._open_count += 1
        self._all_closed.clear()
        try:
            async with gate.open():
                await ProxyConnection(stream, gate, self._outbound).run()
        finally:
            gates.remove(gate)
            if not gates:
                del self._gates[session_id]
            self._open_count -= 1
            if not self._open_count:
                self._all_closed.set()


@asynccontextmanager
async def open_egress(
    config: EgressConfig,
    state_dir: Path,
    authorizer: NetworkAuthorizer,
    sessions: SessionLookup,
    recorder: Recorder,
    holds: Holds | None = None,
    senders: Senders | None = None,
    histories: MeteredHistories | None = None,
    checkpoints: Checkpoints | None = None,
    on_judged: OnJudged = lambda *_: None,
) -> AsyncIterator[Egress]:
    """Raises ConfigError for a missing secret, or an unusable CA bundle or upstream proxy."""
    outbound, files = await asyncio.to_thread(_prepare, config, state_dir, authorizer)
    for host in filter(is_loopback, config.hosts):
        log.warning("WebFetch of this host reaches the sandbox, whatever its pin", host=host)
    batches = ConnectionRecorder(recorder, checkpoints)
    deps = GateDeps(authorizer, sessions, batches, Notices(), holds, senders, histories, on_judged)
    egress = Egress(config, outbound, deps, files)
    async with batches.running():
        try:
            yield egress
        finally:
            await egress.aclose()


def _prepare(
    config: EgressConfig, state_dir: Path, authorizer: NetworkAuthorizer
) -> tuple[Outbound, dict[str, bytes]]:
    credentials = Credentials(config, os.environ)
    roots = load_roots(config.ca_bundle)
    # Built before the gateway's own CA is added to the roots: no real server may verify against it.
    dialer = Dialer(config, client_context(roots))
    contexts = {}
    if credentials.hosts:
        authority = CertificateAuthority(state_dir, credentials.hosts)
        contexts = authority.contexts
        roots.append(authority.certificate.public_bytes(Encoding.DER))
    pushes = PushGate(PushReader(state_dir), authorizer)
    outbound = Outbound(dialer, credentials, contexts, Spools(config, state_dir), pushes)
    return outbound, environment.sandbox_files(roots)
