"""Finds misspelled or misplaced keys, which would otherwise be silently ignored.

Settings files have many keys for Claude Code itself, so an unknown key alone is not an error.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from gateway.core.near_misses import closest, letters
from gateway.core.text import shorten
from gateway.core.tools.builtin import TOOLS
from gateway.core.values import JsonObject
from gateway.policy.settings.document import BrokenSettings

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
        "deniedMcpServers",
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
    "sandbox": (
        "network",
        "filesystem",
        "credentials",
        "autoAllowBashIfSandboxed",
        "hideSecrets",
        "trials",
    ),
    "sandbox.network": ("allowedDomains", "deniedDomains"),
    "sandbox.filesystem": ("denyRead", "denyWrite"),
    "sandbox.credentials": ("files", "envVars"),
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
    "permissionmode": "defaultMode",
    "pretooluse": "hooks",
    "permissionrequest": "hooks",
}
# A typo in one of these keys is only a warning: it loses no rule or hook that blocks something.
_HARMLESS = frozenset(
    {"env", "allow", "allowedTools", "allowedDomains", "additionalDirectories", "hideSecrets"}
    | {"autoAllowBashIfSandboxed", "files", "envVars"}
)
# Claude Code's own keys that resemble Callgate's, or contain words such as `deny`.
_CLAUDE_CODE_KEYS = frozenset(
    {"allowRead", "allowWrite", "allowManagedDomainsOnly", "disableAutoMode", "autoMode"}
    | {"mcpServers", "pluginConfigs", "allowedMcpServers", "disabledMcpServers"}
    | {"enabledMcpServers", "disabledMcpjsonServers", "enabledMcpjsonServers"}
)
_FORBIDDING = re.compile(r"(?i)deny|denied|block|disallow|forbid|prohibit|never|^ask")
_OUR_SUBJECTS = re.compile(r"(?i)path|file|director|folder|command|tool|domain|host|read|write")
_ABOUT_TRIALS = re.compile(r"(?i)tr(ia|ai)ls?$")
_EFFECTS = ("allow", "ask", "deny")
_TOOLS = {tool.lower(): tool for tool, spec in TOOLS.items() if not spec.is_loader}


def check_keys(document: JsonObject) -> Iterator[str]:
    """Yields warnings. Raises BrokenSettings where a restriction would be lost."""
    if document.get("allowManagedPermissionRulesOnly"):
        yield "allowManagedPermissionRulesOnly is ignored: the rules of every layer apply"
    for at, known in _KEYS.items():
        for key, value in section(document, at).items():
            if key not in known and _ABOUT_TRIALS.search(key):
                place = shorten(f"{at}.{key}".lstrip("."), 80)
                raise BrokenSettings(place, "this key is unknown; did you mean sandbox.trials?")
            if key not in known and key not in _CLAUDE_CODE_KEYS and value:
                yield from _stray_key(at, key, value)


def section(document: JsonObject, at: str) -> JsonObject:
    """The object at a dotted path, or an empty one if it is absent. Raises BrokenSettings."""
    found = document
    for key in filter(None, at.split(".")):
        found = {} if found.get(key) is None else found[key]
        if not isinstance(found, dict):
            raise BrokenSettings(at, "expected an object, in braces")
    return found


def rules_by_tool(document: JsonObject, effect: str) -> Iterator[tuple[str, str]]:
    """The place and text of each rule in another product's format, such as `"edit": "deny"`."""
    for key, value in section(document, "permissions").items():
        if tool := _TOOLS.get(key.lower()):
            lists, _ = _as_rules(tool, value)
            yield from ((f"permissions.{key}", text) for text in lists.get(effect, ()))


def _stray_key(at: str, key: str, value: Any) -> Iterator[str]:
    place = shorten(f"{at}.{key}".lstrip("."), 80)
    if at == "permissions" and key.lower() in _TOOLS:
        yield _other_shape(place, _TOOLS[key.lower()], value)
        return
    close = closest(letters(key), _SPELLINGS, 0.85 if not at else 0.74)
    meant = _SPELLINGS[close] if close else None
    if meant and _restricts_as(meant, value):
        raise BrokenSettings(place, f"this key is unknown; did you mean {_PLACES[meant]}?")
    # At the top level a forbidding name is not enough, since Claude Code has lists of its own
    # there, such as blockedMarketplaces.
    by_name = bool(at or _OUR_SUBJECTS.search(key))
    if _holds_restriction({key: value} if by_name else value, by_name=by_name):
        raise BrokenSettings(place, "its rules would be lost; put them in permissions.deny or .ask")
    if meant in _HARMLESS or meant == "defaultMode":
        yield f"{place} is ignored; did you mean {_PLACES[meant]}?"
    elif at == "permissions":
        yield f"{place} is ignored; rules go in permissions.allow, .ask and .deny"
    elif isinstance(value, dict) and "permissions" in value:
        yield f"{place} is ignored, with the rules in it; they go in permissions at the top level"
    elif at == "sandbox.filesystem" or (at and _FORBIDDING.search(key)):
        yield f"{place} does not apply to Callgate's sandbox"


def _restricts_as(meant: str, value: Any) -> bool:
    if meant == "defaultMode":
        return value in ("plan", "dontAsk")
    # A boolean such as `disabled` is not a list of rules, however close its spelling.
    is_switch = isinstance(value, bool) and meant != "disableBypassPermissionsMode"
    return meant not in _HARMLESS and not is_switch


def _holds_restriction(value: Any, *, by_name: bool) -> bool:
    """Whether a restriction is nested anywhere in `value`.

    With `by_name`, any key that sounds forbidding counts. Without it, only `deny` and `ask` do.
    """
    waiting = [value]
    while waiting:
        match waiting.pop():
            case "deny" | "ask":
                return True
            case list(items):
                waiting += items
            case dict(fields):
                for key, item in fields.items():
                    named = _FORBIDDING.search(key) if by_name else key in ("deny", "ask")
                    if named and item and not isinstance(item, bool):
                        return True
                    waiting += [item] if by_name or not isinstance(item, str) else []
    return False


def _other_shape(place: str, tool: str, value: Any) -> str:
    lists, unread = _as_rules(tool, value)
    right = shorten(json.dumps({"permissions": lists or {"deny": [f"{tool}(...)"]}}), 300)
    if not isinstance(unread, dict) or _holds_restriction(unread, by_name=True):
        raise BrokenSettings(place, f"this cannot be read as rules; write {right}")
    return f"only the deny and ask rules in {place} apply; write {right}"


def _as_rules(tool: str, value: Any) -> tuple[dict[str, list[str]], Any]:
    """Converts `{"edit": {"deny": ["*.lock"]}}` or `{"edit": "deny"}` to lists of rules.

    Also returns whatever could not be converted.
    """
    if value in _EFFECTS or value is True:
        return {"allow" if value is True else value: [tool]}, {}
    if not isinstance(value, dict):
        return ({"deny": [tool]}, {}) if value is False else ({}, value)
    lists: dict[str, list[str]] = {}
    unread = {}
    for name, entry in value.items():
        if name in _EFFECTS and isinstance(entry, list) and all(isinstance(e, str) for e in entry):
            lists.setdefault(name, []).extend(f"{tool}({item})" for item in entry)
        elif entry in _EFFECTS:
            lists.setdefault(entry, []).append(tool if name == "default" else f"{tool}({name})")
        else:
            unread[name] = entry
    return lists, unread
