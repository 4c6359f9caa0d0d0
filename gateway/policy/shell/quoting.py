"""Words as shell text, and as regular expressions."""

import re

# In the text that allow rules see, a space inside an argument. No command can hold a NUL.
INNER_SPACE = "\0"

_REGEX_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")
_PLAIN = re.compile(r"[\w@%+=:,./^-]+")


def escape(text: str) -> str:
    """Like `re.escape`, whose output RE2 does not always accept."""
    return _REGEX_SPECIAL.sub(r"\\\g<0>", text)


def wildcards(pattern: str, star: str = ".*") -> str:
    return star.join(map(escape, pattern.split("*")))


def is_plain(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text))


def quote(text: str) -> str:
    """The one spelling of a literal word that both rules and commands are brought to."""
    return text if is_plain(text) else "'" + text.replace("'", "'\\''") + "'"
