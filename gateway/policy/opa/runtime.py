"""Answers each query from exactly one policy revision, despite edits and OPA restarts."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakValueDictionary

import pydantic_core
import structlog

from gateway.core.errors import CallgateError, Unavailable
from gateway.core.fair_share import heavy
from gateway.core.health import Finding
from gateway.core.history import HistoryParts
from gateway.core.values import JsonObject
from gateway.policy.config import OpaConfig
from gateway.policy.opa.bundle import Bundle, digest
from gateway.policy.opa.child import start_child
from gateway.policy.opa.client import OpaClient, OpaRefused, OpaTimedOut, OpaUnreachable
from gateway.policy.opa.lint.linter import Linter, LintResult
from gateway.policy.opa.lint.path_rules import PathField, PathRules
from gateway.policy.opa.lint.respelling import Respeller
from gateway.policy.opa.lint.syntax import may_overlap
from gateway.policy.opa.programs import find_opa
from gateway.policy.opa.remote import load_remote
from gateway.policy.opa.sources import Stamp, stamp

# Unlike inotify, polling notices a swapped symlink or a replaced folder, and it works on a
# network file system.
_POLL_S = 0.2
_RETRY_AFTER_S = 0.5
# Enough for a query that finds the server replaced and then a document missing to be answered.
_TRIES = 5
# A larger question waits for its tenant's turn.
_LIGHT_BYTES = 32_000
# So does one with more weight times bytes, or with deep paths: a `!` rule is tried on each folder.
_LIGHT_WORK, _LIGHT_FOLDERS = 8_000_000, 200
# A plain call's question is within this.
_SMALL_BYTES = 8000
# JSON takes about this many times its bytes once OPA has parsed it.
_PARSED_SIZE = 8

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class QueryResult:
    result: Any
    revision: str


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Document:
    """JSON that Rego reads as `data.callgate_documents[id]`.

    OPA keeps it for as long as this object is referenced.
    """

    id: str
    json: bytes = field(compare=False, repr=False)
    # Of the rules in it that the operator did not choose, as `Rule.weight` counts.
    weight: int = field(default=0, compare=False)

    @classmethod
    def of(cls, content: JsonObject, *, weight: int = 0) -> "Document":
        """Equal content gives an equal document."""
        text = json.dumps(content, sort_keys=True, separators=(",", ":"))
        return cls(digest(text)[:32], text.encode(), weight)

    @property
    def size(self) -> int:
        """The bytes that it takes here and in OPA."""
        return (1 + _PARSED_SIZE) * len(self.json)


class OpaServer(Protocol):
    @property
    def client(self) -> OpaClient: ...

    @property
    def exited(self) -> bool: ...

    async def stop(self) -> None: ...


Load = Callable[[Bundle], Awaitable[OpaServer]]


class OpaRuntime:
    """Queries the current OPA server, and replaces it after an edit or a failure."""

    def __init__(self, load: Load, linted: LintResult) -> None:
        self._load = load
        self._linted = linted
        self._server: OpaServer | None = None
        self._loading = asyncio.Lock()
        self._failure: tuple[float, str] | None = None
        self._refused_edit: str | None = None
        self._listeners: list[Callable[[], object]] = []
        self._documents: WeakValueDictionary[str, Document] = WeakValueDictionary()
        self._uploaded: set[str] = set()
        self._stopping: set[asyncio.Task[None]] = set()

    @property
    def revision(self) -> str:
        return self._linted.bundle.revision

    @property
    def bundle(self) -> Bundle:
        return self._linted.bundle

    @property
    def custom_rules(self) -> frozenset[str]:
        """Which of `deny`, `ask`, `allow` and `labels` the operator's Rego defines."""
        return self._linted.custom_rules

    @property
    def history_parts(self) -> HistoryParts:
        return self._linted.history_parts

    @property
    def history_reasons(self) -> str | None:
        return self._linted.history_reasons

    def respeller(self, ignores_case: bool) -> Respeller | None:
        """None if a path has no other spelling that this Rego should see."""
        return self._linted.respeller if ignores_case else None

    @property
    def path_rules(self) -> Mapping[PathField, PathRules]:
        return self._linted.path_rules

    @property
    def refused_edit(self) -> str | None:
        if not self._refused_edit:
            return None
        problems = "; ".join(self._refused_edit.splitlines())
        return f"{problems}; revision {self.revision} stays in force until this is fixed"

    def mentions(self, *field: str) -> bool:
        """Whether the operator's Rego may read `input.<field>`. When in doubt, it is True."""
        paths, wanted = self._linted.input_paths, ("input", *field)
        return self._linted.input_fields is None or any(may_overlap(p, wanted) for p in paths)

    def on_change(self, listener: Callable[[], object]) -> None:
        """Calls `listener` on the event loop each time that a new revision takes effect."""
        self._listeners.append(listener)

    def register(self, document: Document) -> Document:
        """Returns the one object for this content, which queries must use."""
        return self._documents.setdefault(document.id, document)

    def document(self, content: JsonObject) -> Document:
        return self.register(Document.of(content))

    async def query(
        self,
        rule: str,
        input: JsonObject,
        documents: Sequence[Document] = (),
        patience: float = 1,
        *,
        tenant: str | None = None,
    ) -> QueryResult:
        """Evaluates a rule such as `callgate.main.decision`. Pass every document that it reads.

        `patience` multiplies the timeout, for a large input that cannot be split. A heavy query
        is charged to `tenant`.
        Raises Unavailable for an evaluation error, an undefined result, a timeout or an outage.
        """
        question = _question(rule.removeprefix("callgate.").split("."), input, documents)
        is_heavy = _is_heavy(question, sum(each.weight for each in documents))
        is_small = len(question) <= _SMALL_BYTES and question.count(b"/") <= _LIGHT_FOLDERS
        takes_turn = is_heavy and tenant is not None
        async with heavy(tenant or "", is_small=is_small) if takes_turn else nullcontext():
            answer = await self._ask(question, documents, patience)
        if "result" not in answer:
            raise Unavailable(f"the policy gave no answer: {rule} is undefined")
        return QueryResult(answer["result"], answer["revision"])

    async def findings(self) -> list[Finding]:
        try:
            await self._ask(_question([], {}, ()), ())
            state = Finding(
                part="opa", level="ok", message=f"OPA holds Rego revision {self.revision}."
            )
        except Unavailable as error:
            state = Finding(part="opa", level="failure", message=error.detail)
        warnings = [*self._linted.warnings, *filter(None, [self.refused_edit])]
        return [state, *(Finding(part="policies", level="warning", message=w) for w in warnings)]

    async def _ask(
        self, question: bytes, documents: Sequence[Document], patience: float = 1
    ) -> JsonObject:
        problem = "OPA keeps losing its policies; does another gateway use the same server?"
        for _ in range(_TRIES):
            server, revision = self._server, self.revision
            if server is not None and not server.exited:
                try:
                    answer = await self._evaluate(server, question, patience)
                    if answer.get("revision") == revision:
                        if not answer["missing"]:
                            return answer
                        await self._upload(server, documents)
                        continue
                except OpaUnreachable as error:
                    problem = error.detail
            await self._restore(server)
        raise Unavailable(problem)

    async def _evaluate(self, server: OpaServer, question: bytes, patience: float) -> JsonObject:
        try:
            return await server.client.answer(question, patience)
        except OpaRefused as error:
            problem = self._linted.bundle.with_real_paths(error.detail)
            raise Unavailable(f"the policy could not be evaluated: {problem}") from None
        except OpaTimedOut:
            if not await server.client.healthy() and server is self._server:
                self._switch(None)
            raise

    async def _upload(self, server: OpaServer, documents: Sequence[Document]) -> None:
        for document in documents:
            self._uploaded.add(document.id)
            await server.client.put_json(f"callgate_documents/{document.id}", document.json)
        await self._delete_unused(server)

    async def _delete_unused(self, server: OpaServer) -> None:
        for document_id in self._uploaded.difference(self._documents):
            # It may have come back into use while another was being deleted.
            if document_id not in self._documents:
                with suppress(OpaRefused):  # A server that has restarted does not have it.
                    await server.client.delete_data(f"callgate_documents/{document_id}")
                if document_id not in self._documents:
                    self._uploaded.discard(document_id)

    async def _restore(self, broken: OpaServer | None) -> None:
        """Replaces a broken server once, however many queries have found it broken."""
        async with self._loading:
            if self._server is not broken:
                return
            if self._failure and time.monotonic() - self._failure[0] < _RETRY_AFTER_S:
                raise Unavailable(self._failure[1])
            try:
                self._switch(await self._load(self._linted.bundle))
            except Unavailable as error:
                problem = self._linted.bundle.with_real_paths(error.detail)
                if not self._failure:
                    log.error("opa.unavailable", problem=problem)
                self._failure = (time.monotonic(), problem)
                raise Unavailable(problem) from None
            if broken:
                log.warning("opa.restored", policy_revision=self.revision)

    def _switch(self, server: OpaServer | None) -> None:
        old, self._server, self._failure = self._server, server, None
        if old:
            task = asyncio.create_task(old.stop())
            self._stopping.add(task)
            task.add_done_callback(self._stopping.discard)

    async def _adopt(self, linted: LintResult) -> None:
        changed = linted.bundle.revision != self.revision
        async with self._loading:
            if changed:
                self._switch(await self._load(linted.bundle))
            self._linted, self._refused_edit = linted, None
        if changed:
            log.info("policy.loaded", policy_revision=self.revision, warnings=linted.warnings)
            for listener in self._listeners:
                try:
                    listener()
                except Exception:
                    log.exception("policy.listener_failed")

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self._server is None or self._server.exited:
                with suppress(Unavailable):
                    await self._restore(self._server)
            else:
                with suppress(Unavailable):
                    await self._delete_unused(self._server)

    async def _follow_edits(self, linter: Linter, folder: Path, settled: Stamp | None) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            seen = await asyncio.to_thread(stamp, folder)
            if seen == settled:
                continue
            settled = seen
            try:
                linted = await linter.lint(folder)
                # An editor that saves by renaming removes the file for a moment. Load only if the
                # folder has not changed meanwhile, or that file's rules could be missing.
                if await asyncio.to_thread(stamp, folder) == seen:
                    await self._adopt(linted)
                else:
                    settled = _UNSETTLED
            except Exception as error:
                self._refuse_edit(error)
                if isinstance(error, Unavailable):
                    settled = _UNSETTLED
                    await asyncio.sleep(_RETRY_AFTER_S)

    def _refuse_edit(self, error: Exception) -> None:
        problem = error.detail if isinstance(error, CallgateError) else repr(error)
        if problem != self._refused_edit:
            log.error("policy.refused", problem=problem, policy_revision=self.revision)
        self._refused_edit = problem

    async def _close(self) -> None:
        async with self._loading:
            self._switch(None)
            self._failure = (float("inf"), "the gateway is stopping")
        await asyncio.gather(*self._stopping)


def _is_heavy(question: bytes, weight: int) -> bool:
    if len(question) > _LIGHT_BYTES or weight * len(question) > _LIGHT_WORK:
        return True
    return weight > 0 and question.count(b"/") > _LIGHT_FOLDERS


def _question(rule: list[str], input: JsonObject, documents: Sequence[Document]) -> bytes:
    """The body of a query of `engine/answer.rego`."""
    question = {"rule": rule, "input": input, "documents": [each.id for each in documents]}
    try:
        return pydantic_core.to_json({"input": question})
    except pydantic_core.PydanticSerializationError:
        # It refuses deep nesting, and the lone surrogates of a name that is not UTF-8.
        return json.dumps({"input": question}).encode()


# Equal to no real stamp, so that the next poll tries again.
_UNSETTLED: Stamp = ((Path(), -1, -1, -1),)


@asynccontextmanager
async def open_runtime(
    config: OpaConfig, state_dir: Path, policies: Path | None, linter: Linter | None = None
) -> AsyncIterator[OpaRuntime]:
    """Raises ConfigError for a broken policy, and Unavailable if OPA cannot be started.

    A remote OPA that is down does not stop the gateway starting. Queries fail until it is back.
    """
    linter = linter or Linter(config.allow_builtins, state_dir, remote_data=bool(config.url))
    settled = await asyncio.to_thread(stamp, policies) if policies else None
    linted = await linter.lint(policies)
    for warning in linted.warnings:
        log.warning("policy.warning", problem=warning)
    load: Load
    if config.url:
        load = partial(load_remote, config)
    else:
        load = partial(start_child, await find_opa(), state_dir, config.timeout_s)
    runtime = OpaRuntime(load, linted)
    try:
        await runtime._restore(None)
    except Unavailable:
        if not config.url:
            raise
    tasks = [asyncio.create_task(runtime._keep_alive())]
    if policies:
        tasks.append(asyncio.create_task(runtime._follow_edits(linter, policies, settled)))
    try:
        yield runtime
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await runtime._close()
