"""The paths that Glob, Grep and folder listings leave out."""

from __future__ import annotations

from runner import Json
from runner.path_pattern import PathPattern, PatternIndex
from runner.paths import in_workspace

_RULES_NAMED = 5


class Denials:
    def __init__(self, request: Json) -> None:
        # An ask rule that matches the target itself was already approved for this call.
        asked, target = _patterns(request["asked"]), request["target"]
        approved = {at for at in PatternIndex(asked).sifted(target) if asked[at].matches(target)}
        self._unasked = [rule for at, rule in enumerate(asked) if at not in approved]
        self._rules = PatternIndex([*_patterns(request["denied"]), *self._unasked])
        self._secrets = _patterns(request["secrets"])
        # Files that look like secrets by name, but stay visible because git tracks them.
        self._fixtures = frozenset(request.get("fixtures", ()))
        # Files that an ask rule keeps out of the copy. A model cannot ask for what it cannot find.
        self.withheld: list[str] = request.get("withheld", [])
        self._also_at = request.get("workspace_also_at", ())

    def hides(self, path: str) -> bool:
        # A search that starts above the workspace's host path comes upon its files there.
        path = in_workspace(path, *self._also_at)
        secrets = () if path in self._fixtures else self._secrets
        return self._rules.matches(path) or any(each.matches(path) for each in secrets)

    def noted_in(self, reply: Json) -> Json:
        """Adds a note naming the ask rules whose files were left out.

        It is added whether or not such a file matched, since that would reveal the file's contents.
        """
        if not self._unasked:
            return reply
        rules = ", ".join(list(dict.fromkeys(r.rule[:200] for r in self._unasked))[:_RULES_NAMED])
        note = f"Files under ask rules ({rules}) are left out. To search one, pass it as `path`."
        return {**reply, "notes": [*reply.get("notes", ()), note]}


def _patterns(given: list[Json]) -> list[PathPattern]:
    return [PathPattern(**fields) for fields in given]
