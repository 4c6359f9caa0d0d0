"""Idempotency keys, and what makes two calls the same call."""

import hashlib
import json
import re

from gateway.core.errors import InvalidInput
from gateway.core.sessions import Workspace
from gateway.core.tools.builtin import TOOLS
from gateway.core.tools.call import ToolCall

KEY_FIELD = "Idempotency-Key"
MAX_KEY_CHARACTERS = 255
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')


def parse_key(header: str) -> str:
    """`abc` and the structured-field string `"abc"` are one key."""
    key = header.strip()
    if key.startswith('"'):
        quoted = _QUOTED.fullmatch(key)
        if quoted is None:
            raise InvalidInput(KEY_FIELD, "it opens a quote and is not one well-formed string")
        key = re.sub(r"\\(.)", r"\1", quoted[1])
    if not 0 < len(key) <= MAX_KEY_CHARACTERS:
        raise InvalidInput(KEY_FIELD, f"a key has 1 to {MAX_KEY_CHARACTERS} characters")
    if not (key.isascii() and key.isprintable()):
        raise InvalidInput(KEY_FIELD, "a key is printable ASCII; percent-encode anything else")
    return key


def fingerprint(call: ToolCall, workspace: Workspace) -> str:
    """Leaves out what a restarted agent cannot repeat: its description, and a fresh workspace."""
    effect = dict(call.input)
    # For an upstream tool, a field called `description` may be the whole point of the call.
    if call.tool in TOOLS:
        effect.pop("description", None)
    place = None if workspace.fresh else workspace.identity
    canonical = json.dumps([call.tool, effect, place], sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()
