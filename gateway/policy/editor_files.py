"""The files in which editors keep another file's bytes, beside it. No I/O."""

import re
from collections.abc import Iterator, Sequence

from gateway.policy.path_sets import containing

# In each, `name` is the original's. Vim adds a dot in front, unless the name has one already.
_FORMS = [
    re.compile(form, re.DOTALL)
    for form in (
        r"(?P<name>.+?)(?:\.~\d+)?~",
        r"#(?P<name>.+)#",
        r"\.(?P<name>.+)\.(?:sw[m-p]|un~|kate-swp)",
        r"(?P<name>.+)\.(?:sw[m-p]|un~|kate-swp)",
        r"(?P<name>.+)\.(?:bak|orig|save(?:\.\d+)?|vsctmp|tmp(?:\.[0-9a-f]+)*)",
        r"(?P<name>.+)\.callgate-saved-\d+",
        r"(?P<name>.+)___jb_(?:tmp|old|bak)___",
    )
]
# Each such name contains one of these.
_PIECES = ("~", "#", ".sw", "-swp", ".bak", ".orig", ".save", "tmp", "-saved-", "___jb_")


def originals(paths: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each path that is named like a swap or backup file, with one that it may be of."""
    for path in containing(paths, _PIECES):
        folder, _, name = path.rpartition("/")
        for form in _FORMS:
            if (match := form.fullmatch(name)) and match["name"] not in (".", ".."):
                yield path, f"{folder}/{match['name']}"
