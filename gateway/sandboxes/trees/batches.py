"""The messages that carry files over the channel: a JSON header, then raw bytes."""

from __future__ import annotations

import json
from typing import Any

# No JSON message starts with this.
BATCH_MARK = b"\0"
# About how many bytes of files, and of paths, go into one message.
DATA_SIZE = 1 << 20
PATHS_SIZE = 1 << 18
# A path that is not ASCII takes up to twelve times its length.
MAX_HEADER_SIZE = 16 * PATHS_SIZE
# What a stamp and its punctuation add to a path.
PER_PATH = 100
# In place of an expected stamp: write whatever the path holds now.
ANY = "*"


def pack(header: object, *data: bytes) -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    return b"".join((BATCH_MARK, len(text).to_bytes(4, "big"), text, *data))


def unpack(message: bytes) -> tuple[Any, memoryview]:
    """Raises ValueError."""
    size = int.from_bytes(message[1:5], "big")
    if message[:1] != BATCH_MARK or size > MAX_HEADER_SIZE:
        raise ValueError("not a batch")
    try:
        return json.loads(message[5 : 5 + size]), memoryview(message)[5 + size :]
    except RecursionError:
        raise ValueError("nested too deeply") from None
