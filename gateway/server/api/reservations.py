"""Each request's part of the `Budget`, and the reading and sending that it pays for."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Mapping
from contextlib import AbstractContextManager, aclosing, nullcontext

from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.core.errors import InvalidInput, TooLarge, TooSlow
from gateway.core.fair_share import shares
from gateway.core.identity import Principal, Role
from gateway.core.json_limits import MAX_VALUES, VALUE_BYTES, ValueCounter
from gateway.server.api.budget import SMALL_BYTES, Budget

MAX_BODY_BYTES = 32 * 2**20
# A key of the ASGI scope. A request that the console or /mcp makes in process shares theirs.
RESERVATION = "callgate.reservation"
# A body or a large reply gets this long, and more for its size.
PATIENCE_S = 30
_SLOWEST_BYTES_PER_S = 128 * 1024
_PIECE = 256 * 1024
_STREAMED_PIECE = 2**20
# A large request's work is spread over the loop and several threads, and may outlast its reply. So
# its tenant is charged for time by the byte. A page, which is many small values, costs more.
_BYTES_PER_BUSY_S = 40 * 2**20
_PAGE_COST = 8
_DISCARD_DISCOUNT = 8
# What a page of a list is taken to need, until its size is known.
_PAGE_BYTES = 4 * 2**20

# By whether a request was relayed, and whether it is an agent's. One budget would deadlock: two
# replicas could each hold what the other's relayed requests wait for, and a request that waits for
# an approval could hold what its approver needs to answer.
_Budgets = Mapping[tuple[bool, bool], Budget]


class Reservation:
    def __init__(self, budgets: _Budgets) -> None:
        self._budgets, self._budget = budgets, budgets[False, False]
        self._principal: Principal | None = None
        self._held = self._moved = 0
        self._cost_of_sending = 1
        self._closed = False

    async def belongs_to(self, principal: Principal, *, relayed: bool = False) -> None:
        if self._principal is None:
            self._budget = self._budgets[relayed, principal.role is Role.AGENT]
            self._principal = principal
            if self._budget.is_overdrawn(principal):
                # It has left large replies unread, and this request may well earn another.
                await self._budget.take(principal, 0)

    async def make_room(self, size: int) -> None:
        """Only the first large size waits: to wait while holding a reservation could deadlock."""
        if size <= SMALL_BYTES or self._principal is None or self._closed:
            return
        if not self._held:
            await self._budget.take(self._principal, size)
            if self._closed:
                self._budget.give_back(self._principal, size)
                return
            self._held += size
        self.hold(size)

    async def make_room_for_page(self) -> None:
        self._cost_of_sending = _PAGE_COST
        await self.make_room(_PAGE_BYTES)

    def hold(self, size: int) -> None:
        """For bytes that are in memory already."""
        if size > max(self._held, SMALL_BYTES) and self._principal and not self._closed:
            self._budget.add(self._principal, size - self._held)
            self._held = size

    def count_sent(self, size: int) -> None:
        self.hold(size)
        self._moved += size * self._cost_of_sending

    def close(self) -> None:
        self._closed = True
        if self._principal and self._moved > SMALL_BYTES:
            shares.charge(self._principal.tenant, self._moved / _BYTES_PER_BUSY_S)
        if self._principal and self._held:
            self._budget.give_back(self._principal, self._held)

    async def read(self, request: Request, limit: int, *, is_json: bool) -> bytes:
        """The whole body. It is refused as soon as it is known to be too large or too wide."""
        stated = int(request.headers.get("content-length", 0))
        if 0 < stated <= min(limit, SMALL_BYTES):
            return await self._read_small(request)
        await self.make_room(stated if stated <= limit else SMALL_BYTES + 1)
        # Even if it is refused, the rest arrives and has to be thrown away.
        self._moved += min(stated, limit) // _DISCARD_DISCOUNT
        _require_within(stated, limit)
        chunks, size, values = list[bytes](), 0, ValueCounter()
        with self._arriving():
            async with aclosing(_in_time(request, stated or limit)) as stream:
                async for chunk in stream:
                    chunks.append(chunk)
                    self._moved += len(chunk)
                    _require_within(size := size + len(chunk), limit)
                    if size > max(stated, self._held, SMALL_BYTES):
                        await self.make_room(limit)
                    if is_json:
                        values.feed(chunk)
                        if values.count > MAX_VALUES:
                            raise TooLarge(f"A body may hold at most {MAX_VALUES:,} JSON values.")
        self._moved += values.count * VALUE_BYTES
        weight = size + values.count * VALUE_BYTES
        if not stated and self._principal and self._held == limit > weight:
            # Its length was not known, so it took the most.
            self._budget.give_back(self._principal, limit - weight)
            self._held = weight
        self.hold(weight)
        return b"".join(chunks)

    async def _read_small(self, request: Request) -> bytes:
        """Nearly every request comes this way. It needs no share, no counting and one timer."""
        with self._arriving():
            return await _within(PATIENCE_S, request.body())

    def _arriving(self) -> AbstractContextManager[None]:
        return self._budget.arriving(self._principal) if self._principal else nullcontext()


def reservation_of(connection: HTTPConnection) -> Reservation:
    reservation: Reservation = connection.scope[RESERVATION]
    return reservation


class Reservations:
    """Middleware that gives each request a `Reservation` until its reply has been sent."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._budgets: _Budgets = defaultdict(Budget)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or RESERVATION in scope:
            await self._app(scope, receive, send)
            return
        reservation = scope[RESERVATION] = Reservation(self._budgets)

        async def send_in_pieces(message: Message) -> None:
            # A stream, such as a download, goes at its reader's pace and holds one piece at a time.
            small = _STREAMED_PIECE if message.get("more_body") else SMALL_BYTES
            if len(message.get("body", b"")) <= small:
                await send(message)
            else:
                reservation.count_sent(len(message["body"]))
                await _send_large(message, send)

        try:
            await self._app(scope, receive, send_in_pieces)
        except _NotRead:
            pass  # The server closes a connection whose reply is left unfinished.
        finally:
            reservation.close()


class _NotRead(Exception):
    """The client did not read a large reply in time."""


async def _send_large(message: Message, send: Send) -> None:
    """The server would buffer all of one message, for as long as the client cared to wait."""
    body = message["body"]
    try:
        async with asyncio.timeout(_time_for(len(body))):
            for start in range(0, len(body), _PIECE):
                more = start + _PIECE < len(body) or message.get("more_body", False)
                await send({**message, "body": body[start : start + _PIECE], "more_body": more})
    except TimeoutError:
        raise _NotRead from None


async def _in_time(request: Request, size: int) -> AsyncGenerator[bytes]:
    chunks, left_s = request.stream(), _time_for(size)
    while True:
        began = time.monotonic()
        chunk = await _within(min(left_s, PATIENCE_S), anext(chunks, b""))
        if not chunk:
            return
        left_s -= time.monotonic() - began
        yield chunk


async def _within(seconds: float, reading: Awaitable[bytes]) -> bytes:
    try:
        async with asyncio.timeout(seconds):
            return await reading
    except TimeoutError:
        raise TooSlow("The request's body arrived too slowly. Nothing was done.") from None
    except ClientDisconnect:
        raise InvalidInput("body", "it was cut off") from None


def _time_for(size: int) -> float:
    return PATIENCE_S + size / _SLOWEST_BYTES_PER_S


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        shown = f"{limit // 2**20} MiB" if limit >= 2**20 else f"{limit // 1024} KiB"
        raise TooLarge(f"This request's body may hold at most {shown}.")
