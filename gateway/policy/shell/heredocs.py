"""Where a here-document ends."""

import re

from gateway.policy.shell.limits import Unreadable
from gateway.policy.shell.syntax import Redirect, Text

_CONTINUATION = re.compile(r"(\\\\)|\\\n")
_MAX_DELIMITER = 200


def is_quoted(redirect: Redirect) -> bool:
    """Whether the body is data, with nothing in it expanded."""
    return redirect.target.bare is None


def cut_body(text: str, start: int, redirect: Redirect, *, enclosed: bool) -> tuple[str, int]:
    """The body that begins at `start`, and the position after its closing line."""
    tabs = r"\t*+" if redirect.operator == "<<-" else ""
    opening = f"^{tabs}{re.escape(_delimiter(redirect))}"
    closing = re.compile(rf"{opening}(?:\n|\Z)", re.M)
    found = closing.search(text, start)
    body = text[start : found.start()] if found else text[start:]
    if not is_quoted(redirect) and "\\\n" in body:
        body = _CONTINUATION.sub(r"\1", body)
        if closing.search(body) or (found and not body.endswith("\n")):
            raise Unreadable("a continued line runs into the end of a here-document")
    # Inside `$(…)`, bash also ends the body at a line such as `END)`.
    if enclosed and re.search(rf"{opening}.*\)", body, re.M):
        raise Unreadable("a here-document inside `$(…)` must end on a line of its own")
    return body, found.end() if found else len(text)


def _delimiter(redirect: Redirect) -> str:
    word = redirect.target
    if re.search(r"[$`\n]|[<>]\(", word.source) or len(word.source) > _MAX_DELIMITER:
        raise Unreadable("a here-document's delimiter is not a plain word")
    return "".join(part.value for part in word.parts if isinstance(part, Text))
