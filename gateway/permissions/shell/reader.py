"""Shell text to commands."""

import re

from gateway.core.sessions import ShellState
from gateway.permissions.shell.rules import lookup_keys
from gateway.permissions.shell.script import Command, Script


def read_script(text: str, state: ShellState) -> Script:
    """Reads one command of plain words; anything else is opaque."""
    if not re.fullmatch(r"\w[\w ./-]*", text):
        return Script((), ("only plain words can be read",))
    argv = tuple(text.split())
    line = " ".join(argv)
    facts = {"keys": lookup_keys([line]), "allow": [{"text": line, "skips": []}], "deny": [line]}
    return Script((Command(text, argv[0], argv, exact_specifier=line, facts=facts),))
