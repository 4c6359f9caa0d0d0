"""A byte stream in memory."""


class Scripted:
    """Gives these pieces one at a time, and keeps what is sent."""

    def __init__(self, *pieces):
        self.pieces = list(reversed(pieces))
        self.sent = b""

    async def receive(self):
        return self.pieces.pop() if self.pieces else b""

    async def send(self, data):
        self.sent += data

    async def send_eof(self):
        pass

    def close(self):
        pass


def cut_up(data, rng, longest):
    while data:
        size = rng.randint(1, longest)
        yield data[:size]
        data = data[size:]


async def each_of(pieces):
    for piece in pieces:
        yield piece
