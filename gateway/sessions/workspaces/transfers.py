"""Uploads and downloads: read in the sandbox, judged here, and logged before they take effect."""

import asyncio
import hashlib
import posixpath
from collections.abc import AsyncIterable, AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from gateway.core.copies import Copy
from gateway.core.errors import (
    CallgateError,
    Conflict,
    Forbidden,
    OutcomeUnknown,
    TooLarge,
    Unavailable,
)
from gateway.core.events import Event, Recorder
from gateway.core.identity import Principal, Role
from gateway.core.sandbox import Sandbox, Sandboxes
from gateway.core.sessions import Session, SessionLookup
from gateway.core.text import shorten, visible
from gateway.core.values import new_id
from gateway.core.workspaces import PathAuthorizer, Transfer, Transferred
from gateway.sessions.workspaces.config import TransfersConfig
from gateway.sessions.workspaces.download import CHUNK, Download, prepare
from gateway.sessions.workspaces.selection import Selection, place_in_workspace

_PATHS_RECORDED = 100


class UploadLander(Protocol):
    """Writes an upload to a sandbox's copy, and brings it from there into the workspace."""

    async def land_upload(
        self,
        session: Session,
        sender: Session,
        copy: Copy,
        transfer: Transfer,
        transfer_id: str,
        paths: Collection[str],
    ) -> None: ...


class _TransferLog:
    """One transfer's events: `transfer.started` if it was allowed, and then `transfer.ended`."""

    def __init__(self, recorder: Recorder, session: Session, direction: str, path: str) -> None:
        self.id = new_id("xfer")
        self.started = False
        self._recorder = recorder
        self._session = session
        self._shared = {
            "transfer_id": self.id,
            "direction": direction,
            "workspace": session.workspace.name,
            "path": path,
        }

    async def start(self, selection: Selection, summary: Transferred, **details: Any) -> None:
        await self._write(
            "transfer.started",
            files=summary.files,
            bytes=summary.bytes,
            paths=[entry.path for _, entry in selection.kept[:_PATHS_RECORDED]],
            left_out=[item.path for item in summary.left_out[:_PATHS_RECORDED]],
            left_out_count=summary.left_out_count,
            policy_revision=selection.policy_revision,
            **details,
        )
        self.started = True

    async def end(self, error: BaseException | None) -> None:
        status = "completed" if error is None else "interrupted" if self.started else "refused"
        reason = error.detail if isinstance(error, CallgateError) else "The request was cut off."
        # The transfer cannot be undone, so a database outage must not hide its outcome.
        with suppress(Unavailable):
            ending = self._write("transfer.ended", status=status, reason=error and reason)
            await asyncio.shield(ending)

    async def _write(self, name: str, **details: Any) -> None:
        who = (self._session.tenant, self._session.principal, self._session.id)
        await self._recorder.record(Event(name, *who, details=self._shared | details))


@dataclass(frozen=True, slots=True)
class Transfers:
    config: TransfersConfig
    sessions: SessionLookup
    sandboxes: Sandboxes
    authorizer: PathAuthorizer
    recorder: Recorder
    lander: UploadLander

    async def upload(
        self,
        principal: Principal,
        session: Session,
        path: str,
        body: AsyncIterable[bytes],
        *,
        stated_size: int,
        skip_denied: bool,
    ) -> Transferred:
        target = place_in_workspace(path)
        async with self._recorded(principal, session, "upload", target) as record:
            self._require_uploadable(principal, session, stated_size)
            async with self._transfer(session) as (sandbox, transfer):
                digest = await self._send_to_sandbox(body, transfer)
                await transfer.open_archive(self.config.max_bytes, self.config.max_entries)
                selection = await self._selection(principal, session, "Write", record.id, sandbox)
                await selection.choose(target, transfer)
                summary = await asyncio.to_thread(selection.tally.summary)
                if summary.left_out_count and not skip_denied:
                    raise _denial(summary)
                await transfer.check(target, selection.skipped)
                await record.start(selection, summary, sha256=digest)
                try:
                    paths = [posixpath.join(target, entry.path) for _, entry in selection.kept]
                    sender = session.as_seen_by(principal.name)
                    await self._write(session, sender, sandbox.copy, transfer, record.id, paths)
                except Unavailable as error:
                    advice = "Some of the files may have been written. Send the archive again."
                    raise OutcomeUnknown(f"{error.detail} {advice}") from None
        return summary

    @asynccontextmanager
    async def download(
        self, principal: Principal, session: Session, path: str
    ) -> AsyncIterator[Download]:
        target = place_in_workspace(path)
        async with (
            self._recorded(principal, session, "download", target) as record,
            self._transfer(session) as (sandbox, transfer),
        ):
            selection = await self._selection(principal, session, "Read", record.id, sandbox)
            if reason := await selection.refusal(target):
                raise Forbidden(f"{visible(target)} cannot be downloaded: {reason}.")
            folder = await transfer.open_path(target)
            await selection.choose(folder, transfer)
            if folder == target:
                await selection.name_hidden(folder)
            summary = await asyncio.to_thread(selection.tally.summary)
            await record.start(selection, summary)
            yield await prepare(transfer, selection.kept, summary)

    async def _write(
        self,
        session: Session,
        sender: Session,
        copy: Copy | None,
        transfer: Transfer,
        transfer_id: str,
        paths: Collection[str],
    ) -> None:
        if copy is None:
            await transfer.write()
        else:
            await self.lander.land_upload(session, sender, copy, transfer, transfer_id, paths)

    @asynccontextmanager
    async def _recorded(
        self, principal: Principal, session: Session, direction: str, target: str
    ) -> AsyncIterator[_TransferLog]:
        sender = replace(session, principal=principal.name)
        record = _TransferLog(self.recorder, sender, direction, target)
        try:
            yield record
        except BaseException as error:
            await record.end(error)
            raise
        await record.end(None)

    @asynccontextmanager
    async def _transfer(self, session: Session) -> AsyncIterator[tuple[Sandbox, Transfer]]:
        async with self.sandboxes.use(session) as sandbox:
            with sandbox.transfer() as transfer:
                yield sandbox, transfer

    async def _selection(
        self,
        principal: Principal,
        session: Session,
        tool: Literal["Read", "Write"],
        transfer_id: str,
        sandbox: Sandbox,
    ) -> Selection:
        # Read the session again, since its mode may have changed while the body was arriving.
        session = await self.sessions.current(session.id)
        boundary = await self.sandboxes.boundary(session)
        protected = (*boundary.masked, *(boundary.read_only if tool == "Write" else ()))
        labelled = frozenset(sandbox.copy.labelled if sandbox.copy else ())
        if tool == "Write" and principal.role is Role.ADMIN:
            protected = (*set(boundary.masked) - labelled, *boundary.read_only)
        return Selection(
            self.authorizer,
            replace(session, principal=principal.name),
            tool,
            transfer_id,
            by_agent=principal.role is not Role.ADMIN,
            protected=frozenset(protected),
            labelled=labelled,
            fixtures=sandbox.fixtures,
            limits=self.config,
        )

    def _require_uploadable(self, principal: Principal, session: Session, size: int) -> None:
        if principal.role is not Role.ADMIN and not self.config.agent_uploads:
            raise Forbidden("Only an admin may upload here: transfers.agent_uploads is off.")
        if session.workspace.host_path is not None:
            raise Conflict(
                f"The workspace {session.workspace.name} is a folder of the host, and does not "
                "accept uploads. Name a kept workspace, or use the Write tool."
            )
        self._require_within_limit(size)

    def _require_within_limit(self, size: int) -> None:
        if size > self.config.max_bytes:
            raise TooLarge(f"An upload holds at most {self.config.max_mb} MB (transfers.max_mb).")

    async def _send_to_sandbox(self, body: AsyncIterable[bytes], transfer: Transfer) -> str:
        """Streams the archive to the sandbox. Returns its SHA-256."""
        digest, waiting, size = hashlib.sha256(), bytearray(), 0
        async for data in body:
            size += len(data)
            self._require_within_limit(size)
            digest.update(data)
            waiting += data
            if len(waiting) >= CHUNK:
                await transfer.receive(bytes(waiting))
                waiting.clear()
        await transfer.receive(bytes(waiting))
        return digest.hexdigest()


def _denial(summary: Transferred) -> Forbidden:
    first, others = summary.left_out[0], summary.left_out_count - 1
    more = f" (and {others} more)" if others else ""
    return Forbidden(
        f"Nothing was written, because of {visible(shorten(first.path, 200))}{more}: "
        f"{first.reason}. With skip_denied=true the rest is written.",
        **summary.model_dump(mode="json", include={"left_out", "left_out_count"}),
    )
