"""The paths that Glob and Grep leave out."""

from __future__ import annotations

import re

from runner import Json

_RULES_NAMED = 5


class _Rule:
    def __init__(self, pattern: Json) -> None:
        self.text: str = pattern["rule"]
        self._regex = re.compile(pattern["regex"])
        self._exceptions = [re.compile(regex) for regex in pattern["exceptions"]]

    def matches(self, path: str) -> bool:
        return bool(self._regex.search(path)) and not any(
            exception.search(path) for exception in self._exceptions
        )


class Denials:
    def __init__(self, request: Json) -> None:
        # A rule that matches the target has had its question asked.
        asked = map(_Rule, request["asked"])
        self._unasked = [rule for rule in asked if not rule.matches(request["target"])]
        self._rules = [*map(_Rule, request["denied"]), *self._unasked]

    def hides(self, path: str) -> bool:
        return any(rule.matches(path) for rule in self._rules)

    def noted_in(self, reply: Json) -> Json:
        """Said whether or not such a file matched, which would tell what it holds."""
        if not self._unasked:
            return reply
        rules = ", ".join(list(dict.fromkeys(r.text[:200] for r in self._unasked))[:_RULES_NAMED])
        note = f"Files under ask rules ({rules}) are left out. To search one, give it as `path`."
        return {**reply, "notes": [*reply.get("notes", ()), note]}
