"""The layer that arrives with a request to open a session."""

import json
from collections.abc import Iterator
from math import inf

from gateway.core.errors import ConfigError, Forbidden, InvalidInput
from gateway.core.revisions import PolicySource
from gateway.core.text import shorten
from gateway.core.values import JsonObject
from gateway.policy.settings.document import BrokenSettings
from gateway.policy.settings.layer import Layer, read_layer
from gateway.policy.settings.user.registry import USER_SETTINGS, is_name

SESSION_SOURCE = "the session's settings"
# Of its rules: about 20,000 of usual length.
MAX_WEIGHT = 1_500_000

_OPEN_TO_AGENTS = frozenset(
    {
        ("$schema",),
        ("permissions", "deny"),
        ("permissions", "ask"),
        ("deniedTools",),
        ("disallowedTools",),
        ("sandbox", "network", "deniedDomains"),
        # No layer can turn them back on.
        ("sandbox", "trials"),
        ("permissions", "disableBypassPermissionsMode"),
        ("permissions", "disableAutoMode"),
        # It only names what the operator has registered.
        (USER_SETTINGS,),
    }
)
_SECTIONS = frozenset({("permissions",), ("sandbox",), ("sandbox", "network")})


def read_session_layer(document: JsonObject, *, is_new: bool = False) -> Layer:
    """Raises InvalidInput. A stored layer has no limit, so that its session keeps working."""
    try:
        return read_layer(
            document, SESSION_SOURCE, project=None, most_weight=MAX_WEIGHT if is_new else inf
        )
    except BrokenSettings as error:
        raise InvalidInput(f"settings.{error.place}", error.problem) from None
    except ConfigError as error:
        raise InvalidInput("settings.hooks", error.detail) from None


def user_settings_named(document: JsonObject) -> str | None:
    """Raises InvalidInput."""
    if (name := document.get(USER_SETTINGS)) and not is_name(name):
        raise InvalidInput(f"settings.{USER_SETTINGS}", "expected the name that the CLI registered")
    return name or None


def session_source(document: JsonObject) -> PolicySource:
    """Without the name of the user's settings, which lets whoever knows it use them.

    Also without `$schema`. Nothing checks it, and indenting a nested one could take gigabytes.
    """
    own = {key: value for key, value in document.items() if key not in (USER_SETTINGS, "$schema")}
    files = (("session.json", json.dumps(own, indent=2, ensure_ascii=False)),) if own else ()
    needs_admin = any(True for _ in _other_places(own, ()))
    return PolicySource("session_settings", files, rationed=not needs_admin)


def require_restrictions_only(document: JsonObject) -> None:
    """Raises Forbidden unless the settings only deny or ask.

    A `!` rule is safe, because it makes exceptions only to its own list.
    """
    for place in _other_places(document, ()):
        key = shorten(".".join(place), 80)
        raise Forbidden(
            f"only an admin may send settings other than deny and ask rules; remove {key}"
        )


def _other_places(section: JsonObject, at: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for key, value in section.items():
        place = (*at, key)
        if place in _SECTIONS:
            yield from _other_places(value, place) if isinstance(value, dict) else ()
        elif place not in _OPEN_TO_AGENTS and value not in (None, [], {}):
            yield place
