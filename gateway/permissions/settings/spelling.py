"""Finds keys that were meant to mean something and would otherwise be ignored in silence.

Settings files carry many keys for Claude Code itself, so an unknown key is no fault by itself.
"""

import difflib
import json
import re
from collections.abc import Iterator
from typing import Any

from gateway.core.text import shorten
from gateway.core.values import JsonObject
from gateway.permissions.settings.document import BrokenSettings
from gateway.tools.inputs import BUILT_IN

# The keys that Callgate reads, by the object that holds them.
_KEYS = {
    "": (
        "permissions",
        "sandbox",
        "hooks",
        "env",
        "allowedTools",
        "deniedTools",
        "disallowedTools",
        "ignorePatterns",
    ),
    "permissions": (
        "allow",
        "ask",
        "deny",
        "defaultMode",
        "additionalDirectories",
        "disableBypassPermissionsMode",
    ),
    "sandbox": ("network", "filesystem", "autoAllowBashIfSandboxed"),
    "sandbox.network": ("allowedDomains", "deniedDomains"),
    "sandbox.filesystem": ("denyRead", "denyWrite"),
}
_PLACES = {key: f"{at}.{key}".lstrip(".") for at, keys in _KEYS.items() for key in keys}
_SPELLINGS = {key.lower(): key for key in _PLACES} | {
    "denied": "deny",
    "denylist": "deny",
    "disallow": "deny",
    "block": "deny",
    "blocked": "deny",
    "blockeddomains": "deniedDomains",
    "disalloweddomains": "deniedDomains",
    "blockedtools": "deniedTools",
    "disabledtools": "deniedTools",
}
# Losing one of these would lose a rule or a hook that was meant to stop something.
_RESTRICTING = frozenset(_PLACES) - {
    "env",
    "allow",
    "defaultMode",
    "allowedTools",
    "allowedDomains",
    "additionalDirectories",
    "autoAllowBashIfSandboxed",
}
_CLAUDE_CODE_KEYS = frozenset(
    {"allowRead", "allowWrite", "allowManagedDomainsOnly", "disableAutoMode"}
)
_TOOLS = {tool.lower(): tool for tool in BUILT_IN}


def check_keys(document: JsonObject) -> Iterator[str]:
    """Yields warnings. Raises BrokenSettings where a restriction would be lost."""
    if document.get("allowManagedPermissionRulesOnly"):
        yield "allowManagedPermissionRulesOnly is ignored: the rules of every layer apply"
    for at, known in _KEYS.items():
        for key, value in section(document, at).items():
            if key not in known and key not in _CLAUDE_CODE_KEYS and value:
                yield from _stray_key(at, key, value)


def section(document: JsonObject, at: str) -> JsonObject:
    """The object at a dotted place, or an empty one. Raises BrokenSettings."""
    found = document
    for key in filter(None, at.split(".")):
        found = {} if found.get(key) is None else found[key]
        if not isinstance(found, dict):
            raise BrokenSettings(at, "expected an object, in braces")
    return found


def _stray_key(at: str, key: str, value: Any) -> Iterator[str]:
    place = shorten(f"{at}.{key}".lstrip("."), 80)
    if at == "permissions" and key.lower() in _TOOLS:
        yield f"{place} is ignored; write {_as_rules(_TOOLS[key.lower()], value)}"
        return
    plain = re.sub(r"[\W_]", "", key.lower())
    if close := difflib.get_close_matches(plain, _SPELLINGS, n=1, cutoff=0.85 if not at else 0.74):
        meant = _SPELLINGS[close[0]]
        if meant in _RESTRICTING:
            raise BrokenSettings(place, f"this key means nothing; did you mean {_PLACES[meant]}?")
        yield f"{place} is ignored; did you mean {_PLACES[meant]}?"
    elif at == "permissions":
        yield f"{place} is ignored; rules go in permissions.allow, .ask and .deny"
    elif isinstance(value, dict) and value.keys() & {"permissions", "deny", "ask"}:
        yield f"{place} is ignored, with the rules in it; they go in permissions at the top level"


def _as_rules(tool: str, value: Any) -> str:
    """The right spelling of `{"edit": {"deny": ["*.lock"]}}` and `{"edit": "deny"}`."""
    lists: JsonObject = {}
    for name, entry in value.items() if isinstance(value, dict) else ():
        if name in ("allow", "ask", "deny") and isinstance(entry, list):
            lists.setdefault(name, []).extend(f"{tool}({item})" for item in entry)
        elif entry in ("allow", "ask", "deny"):
            lists.setdefault(entry, []).append(f"{tool}({name})")
    if not lists:
        lists = {value if value in ("allow", "ask") else "deny": [tool]}
    return shorten(json.dumps({"permissions": lists}), 300)
