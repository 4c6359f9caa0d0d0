"""Remembers what Rego said of each path, for as long as it would say the same. No I/O."""

import sys
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from gateway.core.bounded import MB, BoundedCache, size_of
from gateway.core.history import TOTALS, History, HistoryParts
from gateway.core.sessions import Session
from gateway.core.values import JsonObject
from gateway.policy.input import pathless_input
from gateway.policy.opa.lint.history_parts import history_path
from gateway.policy.rego_paths import PathQuestions

Answer = TypeVar("Answer")
# The Rego's revision, and all else that its answers depend on.
Kind = tuple[str, Hashable]

_KEPT_BYTES = 48 * MB
# Of a dictionary's slot.
_SLOT_BYTES = 50
# How long an answer stands if it depends on the clock or on another server.
_VOLATILE_S = 60


class Answers(Generic[Answer]):
    """For each kind of session. The least recently used kind goes."""

    def __init__(self) -> None:
        # The answers, and their bytes.
        self._kinds = BoundedCache[Kind, tuple[dict[str, Answer], int]](_KEPT_BYTES)

    def of(self, kind: Kind) -> Mapping[str, Answer]:
        return (self._kinds.get(kind) or ({}, 0))[0]

    def add(self, kind: Kind, answers: Mapping[str, Answer]) -> None:
        known, size = self._kinds.get(kind) or ({}, size_of(kind))
        distinct = {id(each): each for each in answers.values()}.values()
        size += sum(map(sys.getsizeof, answers)) + _SLOT_BYTES * len(answers) + size_of(*distinct)
        if answers and size <= _KEPT_BYTES:
            known.update(answers)
            self._kinds.keep(kind, (known, size), size)


@dataclass(frozen=True, slots=True)
class ReadsOf:
    """One OPA's questions about a session's `Read` of each path."""

    questions: PathQuestions
    session: Session
    # As that OPA sees it.
    history: History

    @property
    def call(self) -> JsonObject:
        return pathless_input("Read", self.session, self.history.as_input(self._parts))

    @property
    def kind(self) -> Kind:
        period = self.questions.rules.volatile and time.monotonic() // _VOLATILE_S
        return self.questions.runtime.revision, (self.seen, period, self.questions.ignores_case)

    @property
    def seen(self) -> Hashable:
        """What the rules can see of the session."""
        rules, session, history = self.questions.rules, self.session, self.history
        # These change with every call. A rule that is given all of `input` must name one to use it.
        moving = sorted(self._parts & rules.words)
        if "totals" in rules.words and not TOTALS.intersection(moving):
            moving += sorted(TOTALS & self._parts)
        return (
            rules.see("principal") and session.principal,
            rules.see("session", "id") and session.id,
            rules.see("session", "tenant") and session.tenant,
            rules.see("session", "workspace") and session.workspace.name,
            rules.see("session", "mode") and session.mode,
            # An ask that bars these people denies unless all of them are known.
            session.acts_for if rules.see("session", "acts_for") else bool(session.acts_for),
            session.acts_for_incomplete,
            "labels" in self._parts and history.labels,
            "recent" in moving and ascii(history.recent),
            *(getattr(history.totals, part) for part in moving if part in TOTALS),
        )

    @property
    def _parts(self) -> HistoryParts:
        parts, rules = self.questions.runtime.history_parts, self.questions.rules
        return frozenset(part for part in parts if rules.see(*map(str, history_path(part)[1:])))
