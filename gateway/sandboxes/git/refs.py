"""Refs and reflogs as git stores them. No I/O."""

import os
import re
from collections.abc import Collection

from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.names import is_ref_name

SYMBOLIC = "ref: "
_PACKED = re.compile(rb"([0-9a-f]{40}|[0-9a-f]{64}) ([^\n]+)\n(?:\^[0-9a-f]+\n)?")
# Without the look ahead, a line with no end would be searched again from each `>`.
_REFLOG_LINE = re.compile(rb"(?=[^\0\n]*+\n\Z)([0-9a-f]+) ([0-9a-f]+) .*> \d+ [+-]\d{4}(?:\t.*)?\n")


def parse_ref(content: bytes, id_size: int) -> str:
    text = os.fsdecode(content).rstrip()
    if text.startswith(SYMBOLIC) and is_ref_name(text.removeprefix(SYMBOLIC)):
        return text
    if re.fullmatch(f"[0-9a-f]{{{2 * id_size}}}", text):
        return text
    raise Malformed("a ref is damaged")


def target_of(value: str | None) -> str | None:
    """The ref that a symbolic ref names."""
    return value.removeprefix(SYMBOLIC) if value and value.startswith(SYMBOLIC) else None


def parse_packed(content: bytes) -> dict[str, str]:
    if content.startswith(b"#"):
        content = content.partition(b"\n")[2]
    found, at = {}, 0
    while at < len(content):
        if not (ref := _PACKED.match(content, at)):
            raise Malformed("packed-refs is damaged")
        found[os.fsdecode(ref[2])], at = ref[1].decode(), ref.end()
    return found


def packed_without(content: bytes, names: Collection[str]) -> bytes:
    return _PACKED.sub(lambda ref: b"" if os.fsdecode(ref[2]) in names else ref[0], content)


def lines_of(reflog: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", reflog)


def ids_in_reflog(line: bytes, id_size: int) -> list[bytes]:
    entry = _REFLOG_LINE.fullmatch(line)
    if not entry or {len(entry[1]), len(entry[2])} != {2 * id_size}:
        raise Malformed("a reflog is damaged")
    return [bytes.fromhex(each.decode()) for each in entry.groups() if each.strip(b"0")]
