"""The paths that Glob and Grep leave out."""

from __future__ import annotations

import re

from runner import Json


class Denials:
    def __init__(self, patterns: list[Json]) -> None:
        self._rules = [
            (re.compile(pattern["regex"]), [re.compile(regex) for regex in pattern["exceptions"]])
            for pattern in patterns
        ]

    def hides(self, path: str) -> bool:
        return any(
            rule.search(path) and not any(exception.search(path) for exception in exceptions)
            for rule, exceptions in self._rules
        )
