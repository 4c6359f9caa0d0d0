"""Checks that a TLS ClientHello names the allowed host (SNI).

The format is in RFC 8446 sections 4.1.2 and 5.1, and RFC 6066 section 3.
"""

from gateway.core.hosts import normalise_host
from gateway.core.network import ByteStream
from gateway.core.text import shorten
from gateway.sandboxes.egress.errors import Refused
from gateway.sandboxes.egress.streams import Rewound

# A hello with post-quantum keys and a session ticket is under 10 KB.
MAX_HELLO_BYTES = 64 * 1024

_RECORD_TYPES = range(20, 25)
_HANDSHAKE = 22
_CLIENT_HELLO = 1
_SERVER_NAME = 0
_UNREADABLE = "its TLS hello cannot be read"


async def check_sni(stream: ByteStream, host: str) -> tuple[ByteStream, bool]:
    """Reads the client's first bytes, and raises Refused if they are TLS for another host.

    Returns the stream with those bytes put back, and whether it is TLS.
    """
    reader = _HelloReader(stream, await stream.receive())
    is_tls = bool(reader.seen) and reader.seen[0] in _RECORD_TYPES
    if is_tls:
        for name in _server_names(await reader.hello()):
            if name != host:
                raise Refused(f"its TLS hello names another host, {shorten(name, 100)}")
    return Rewound(stream, bytes(reader.seen)), is_tls


class _HelloReader:
    def __init__(self, stream: ByteStream, first: bytes) -> None:
        self._stream = stream
        self.seen = bytearray(first)
        self._position = 0

    async def hello(self) -> bytes:
        """The first handshake message's body, however it is split into records and packets."""
        message = bytearray()
        while len(message) < (end := 4 + int.from_bytes(message[1:4])):
            header = await self._take(5)
            # Refused because some servers skip an alert or empty record and read a hello after it.
            if header[0] != _HANDSHAKE or not (length := int.from_bytes(header[3:])):
                raise Refused(_UNREADABLE)
            message += await self._take(length)
        if message[0] != _CLIENT_HELLO or len(message) > end:
            raise Refused(_UNREADABLE)
        return bytes(message[4:])

    async def _take(self, count: int) -> bytearray:
        start, self._position = self._position, self._position + count
        if self._position > MAX_HELLO_BYTES:
            raise Refused(_UNREADABLE)
        while len(self.seen) < self._position:
            if not (data := await self._stream.receive()):
                raise ConnectionResetError
            self.seen += data
        return self.seen[start : self._position]


class _Fields:
    def __init__(self, data: bytes | memoryview) -> None:
        self.rest = memoryview(data)

    def take(self, count: int) -> memoryview:
        if count > len(self.rest):
            raise Refused(_UNREADABLE)
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def vector(self, length_bytes: int) -> "_Fields":
        return _Fields(self.take(int.from_bytes(self.take(length_bytes))))


def _server_names(hello: bytes) -> list[str]:
    """Every SNI name in the hello, since servers differ on which of several they use."""
    fields = _Fields(hello)
    fields.take(2 + 32)  # version and random
    for length_bytes in (1, 2, 1):  # session id, cipher suites, compression methods
        fields.vector(length_bytes)
    extensions = fields.vector(2) if fields.rest else fields
    if fields.rest:
        raise Refused(_UNREADABLE)
    names = []
    while extensions.rest:
        kind, data = int.from_bytes(extensions.take(2)), extensions.vector(2)
        while kind == _SERVER_NAME and data.rest:
            entries = data.vector(2)
            while entries.rest:
                entries.take(1)
                names.append(_host(bytes(entries.vector(2).rest)))
    return names


def _host(name: bytes) -> str:
    try:
        return normalise_host(name.decode("ascii"))
    except ValueError:
        raise Refused(_UNREADABLE) from None
