"""The frames between a gateway and a runner.

Both ends run this file, so it keeps to Python 3.9 and its standard library.

A marker byte comes before and after each frame, and is escaped inside it. A reader can therefore
start anywhere in the stream, and if a writer dies halfway through a frame, only that frame is lost.

A link can outlast its transport. Each end keeps its frames until the other confirms them, and after
a RESUME each sends again what the other has not counted.
"""

from __future__ import annotations

import json
import struct
from binascii import crc32
from collections import deque

# Small enough that a call never waits long behind somebody else's frame.
MAX_BODY = 64 * 1024
# How many bytes of one connection may be on their way, in each direction.
WINDOW = 256 * 1024
# Connections to the proxy, which the runner opens and numbers from 1.
MAX_STREAMS = 128
# Connections to the sandbox's servers, which the gateway asks for and numbers from FIRST_DIALED.
MAX_DIALED = 256
FIRST_DIALED = 2**63

HELLO = 1  # Makes the frame's link the current one, unless its epoch is too low (fencing).
STALE = 2  # This link is not, or is no longer, the current one.
MESSAGE = 3  # A whole request or reply, in JSON.
PART = 4  # A piece of a long message. Only one long message is sent at a time.
LAST_PART = 5
REFUSED = 6  # A reply: nothing was done.
UNKNOWN = 7  # A reply: something may have been done.
STDOUT = 8
STDERR = 9
MOUNT_LOST = 10
OPEN = 11
DATA = 12
EOF = 13
CLOSE = 14
CREDIT = 15
# These two are never counted or sent again. Their number is how many frames have been received.
CONFIRM = 16
RESUME = 17  # Continues a link under a new id, so that stragglers under the old one are ignored.
# The body of the gateway's RESUME: the link of its HELLO, and which try this is.
RESUMPTION = struct.Struct(">IQ")

# In a container that has this variable, the runner also takes a gateway's stream at this socket.
DOOR_VARIABLE, DOOR_ADDRESS = "CALLGATE_DOOR", "\0callgate-door"
# A variable with this prefix has the image's value of one that was changed to start the runner.
IMAGE_VALUE_PREFIX = "CALLGATE_IMAGES_"

# A message that starts with this carries files, and is not JSON. See `trees/batches.py`.
BATCH_MARK = b"\0"

# Neither byte occurs in UTF-8, so text needs no escaping.
_MARK, _ESCAPE = b"\xc0", b"\xc1"
_ESCAPED_MARK, _ESCAPED_ESCAPE = b"\xc1\x01", b"\xc1\x02"
_CHECKSUM_SIZE = 4
_HEADER = struct.Struct(">BIQ")
_BODY_START = _CHECKSUM_SIZE + _HEADER.size
_MAX_ESCAPED = 2 * (_BODY_START + MAX_BODY)
_CONFIRM_EVERY = 128 * 1024
_MAX_UNCONFIRMED = 2 * 1024 * 1024

# The kind, the link (one gateway's attachment), the request's or stream's number, and the body.
Frame = tuple[int, int, int, bytes]


def encode(kind: int, link: int, number: int, body: bytes = b"") -> bytes:
    checked = _HEADER.pack(kind, link, number) + body
    plain = crc32(checked).to_bytes(_CHECKSUM_SIZE, "big") + checked
    return _MARK + plain.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_MARK, _ESCAPED_MARK) + _MARK


def to_json(message: object) -> bytes:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


class Decoder:
    """Holds at most one frame's bytes, whatever it is fed."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> list[Frame | None]:
        """The frames that `data` completes, with None for each one that was damaged."""
        *pieces, rest = (self._unfinished + data).split(_MARK)
        self._unfinished = rest[: _MAX_ESCAPED + 1]
        return [_decode(piece) for piece in pieces if piece]

    @property
    def overrun(self) -> bool:
        return len(self._unfinished) > _MAX_ESCAPED


def _decode(piece: bytes) -> Frame | None:
    if _ESCAPE in piece:
        piece = piece.replace(_ESCAPED_MARK, _MARK).replace(_ESCAPED_ESCAPE, _ESCAPE)
    if not _BODY_START <= len(piece) <= _BODY_START + MAX_BODY:
        return None
    if crc32(memoryview(piece)[_CHECKSUM_SIZE:]) != int.from_bytes(piece[:_CHECKSUM_SIZE], "big"):
        return None
    kind, link, number = _HEADER.unpack_from(piece, _CHECKSUM_SIZE)
    return kind, link, number, piece[_BODY_START:]


class SendQueue:
    """Frames waiting to be written: short ones first, then long messages, then connections."""

    def __init__(self, link: int, *, resumable: bool = False) -> None:
        self.link = link
        self.resumable = resumable
        # How many of the other end's frames have arrived.
        self.received = 0
        self._lanes: tuple[deque[bytes], ...] = (deque(), deque(), deque())
        self._unconfirmed: deque[bytes] = deque()
        self._confirmed = self._unconfirmed_bytes = self._bytes_to_confirm = 0
        # A CONFIRM or a RESUME, which goes first and never waits.
        self._control = b""

    def __len__(self) -> int:
        return sum(map(len, self._lanes))

    def put(self, kind: int, number: int, body: bytes = b"") -> None:
        lane = 2 if kind in (DATA, EOF, CLOSE) else 1 if kind in (PART, LAST_PART) else 0
        self._lanes[lane].append(encode(kind, self.link, number, body))

    def put_message(self, number: int, body: bytes) -> None:
        # Batches must arrive in order, since one may hold the end of a file that another began.
        waits = body.startswith(BATCH_MARK) and self._lanes[1]
        if len(body) <= MAX_BODY and not waits:
            self.put(MESSAGE, number, body)
            return
        for start in range(0, len(body), MAX_BODY):
            end = start + MAX_BODY
            self.put(PART if end < len(body) else LAST_PART, number, body[start:end])

    def take(self) -> bytes:
        """Takes about one frame's worth of the most urgent bytes, or none if nothing is queued."""
        control, self._control = self._control, b""
        if self._unconfirmed_bytes > _MAX_UNCONFIRMED:
            return control
        taken, size = [], 0
        for lane in self._lanes:
            while lane and size < MAX_BODY:
                taken.append(lane.popleft())
                size += len(taken[-1])
        if self.resumable:
            self._unconfirmed += taken
            self._unconfirmed_bytes += size
        return control + b"".join(taken)

    def count_received(self, body: bytes) -> bool:
        """Returns whether there is now a confirmation to send."""
        self.received += 1
        self._bytes_to_confirm += _BODY_START + len(body)
        if not self.resumable or self._bytes_to_confirm < _CONFIRM_EVERY:
            return False
        self._bytes_to_confirm = 0
        self._control += encode(CONFIRM, self.link, self.received)
        return True

    def confirm(self, count: int) -> bool:
        """Forgets the first `count` frames. False if no honest peer could have counted so many."""
        if not 0 <= count - self._confirmed <= len(self._unconfirmed):
            return False
        for _ in range(count - self._confirmed):
            self._unconfirmed_bytes -= len(self._unconfirmed.popleft())
        self._confirmed = count
        return True

    def rewind(self, link: int, *, announce: bool) -> None:
        """Queues the unconfirmed frames again, ahead of the rest, and moves them all to `link`."""
        self._lanes[0].extendleft(reversed(self._unconfirmed))
        self._unconfirmed.clear()
        self.link, self._unconfirmed_bytes, self._bytes_to_confirm = link, 0, 0
        self._lanes = tuple(deque(_moved(frame, link) for frame in lane) for lane in self._lanes)
        self._control = encode(RESUME, link, self.received) if announce else b""


def _moved(encoded: bytes, link: int) -> bytes:
    frame = _decode(encoded[1:-1])
    assert frame
    return encode(frame[0], link, *frame[2:])
