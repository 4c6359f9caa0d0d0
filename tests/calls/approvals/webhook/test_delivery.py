"""The outbox on each kind of database, with a real receiver on loopback."""

import asyncio
import random
import threading
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta

import pytest
from sqlalchemy import select

from gateway.audit.config import AuditConfig
from gateway.audit.log import open_audit_log
from gateway.audit.redaction import Redactor
from gateway.calls.approvals.config import ApprovalsConfig
from gateway.calls.approvals.webhook import outbox
from gateway.calls.approvals.webhook.delivery import DeliveryWorker, retry_delay_s
from gateway.calls.approvals.webhook.messages import Message
from gateway.calls.approvals.webhook.outbox import Outbox, enqueue
from gateway.calls.approvals.webhook.receiver import open_receiver
from gateway.core.values import now
from gateway.server.tasks import in_background
from gateway.store.database import open_database
from gateway.store.engine import database_location
from gateway.store.tables import deliveries
from tests.support.gateway import PATIENCE_S, eventually
from tests.support.receiver import running_receiver

HOUR = timedelta(hours=1)


@pytest.fixture
def receiver():
    with running_receiver() as receiver:
        yield receiver


@pytest.fixture
def connect(database_url, tmp_path):
    audit_log = open_audit_log(AuditConfig(), tmp_path, Redactor())
    return lambda: open_database(database_location(database_url, tmp_path), audit_log)


@pytest.fixture
async def database(connect):
    async with connect() as database:
        yield database


@pytest.fixture
def delivery(receiver, tmp_path):
    @asynccontextmanager
    async def running(database):
        config = ApprovalsConfig(webhook_url=receiver.url)
        async with (
            open_receiver(config, tmp_path, Redactor()) as far_side,
            in_background(DeliveryWorker(database, far_side).run()),
        ):
            yield

    return running


async def queue(database, subject, kind="first", lifetime=HOUR):
    message = Message(subject, {"type": kind, "subject": subject}, now() + lifetime)
    await database.write(lambda transaction: enqueue(transaction, message))


async def waiting(database, condition):
    """The outbox's rows, once they meet the condition."""
    async with asyncio.timeout(PATIENCE_S):
        while not condition(rows := await database.rows(select(deliveries))):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return rows


async def emptied(database):
    await waiting(database, lambda rows: not rows)


async def test_a_message_is_kept_only_if_its_change_commits(database):
    def fail(transaction):
        enqueue(transaction, Message("apr_1", {"type": "first"}, now() + HOUR))
        raise RuntimeError

    with pytest.raises(RuntimeError):
        await database.write(fail)
    assert not await Outbox(database).upcoming(10)


async def test_three_replicas_deliver_each_message_once_and_in_order(
    connect, database, delivery, receiver
):
    subjects = [f"apr_{number}" for number in range(25)]
    for kind in ("first", "second"):
        await asyncio.gather(*(queue(database, subject, kind) for subject in subjects))
    async with AsyncExitStack() as stack:
        replicas = [await stack.enter_async_context(connect()) for _ in range(3)]
        await asyncio.gather(*(stack.enter_async_context(delivery(each)) for each in replicas))
        await emptied(database)
    for subject in subjects:
        kinds = [post.json["type"] for post in receiver.posts if post.json["subject"] == subject]
        assert kinds == ["first", "second"]


async def test_order_holds_when_a_replicas_clock_is_behind(
    database, delivery, receiver, monkeypatch
):
    ids = iter(["msg_3", "msg_2", "msg_1"])
    monkeypatch.setattr(outbox, "new_id", lambda prefix: next(ids))
    kinds = ["first", "second", "third"]
    for kind in kinds:
        await queue(database, "apr_1", kind)
    async with delivery(database):
        await emptied(database)
    assert [post.json["type"] for post in receiver.posts] == kinds


async def test_one_replica_wins_a_claim_and_a_dead_ones_claim_runs_out(connect, database):
    await queue(database, "apr_1")
    async with connect() as other_database:
        one, other = Outbox(database), Outbox(other_database)
        [seen] = await one.upcoming(10)
        claims = await asyncio.gather(one.claim(seen, now()), other.claim(seen, now()))
        [lapsed] = [claim for claim in claims if claim]
        taken = await other.claim(lapsed, now() + HOUR)
        assert taken.attempts == 2
        await one.remove(lapsed)
        assert await one.claim(taken, now() + HOUR) is None
        assert await one.upcoming(10) == [taken]


async def test_a_failure_is_retried_under_the_same_id(database, delivery, receiver):
    statuses = iter([500, 200])
    receiver.reply = lambda post: (next(statuses), {}, None)
    async with delivery(database):
        await queue(database, "apr_1")
        await emptied(database)
    assert list(Counter(post.headers["webhook-id"] for post in receiver.posts).values()) == [2]


@pytest.mark.parametrize(
    ("status", "lifetime"), [(410, HOUR), (500, timedelta(seconds=0.5))], ids=["gone", "expired"]
)
async def test_a_message_is_given_up(database, delivery, receiver, status, lifetime):
    receiver.answer_with(status)
    async with delivery(database):
        await queue(database, "apr_1", lifetime=lifetime)
        await emptied(database)
    assert len(receiver.posts) == 1


async def test_retry_after_is_heeded_until_news_replaces_the_message(database, delivery, receiver):
    receiver.answer_with(429, {"retry-after": 250})
    async with delivery(database):
        await queue(database, "apr_1")
        [row] = await waiting(database, lambda rows: rows[0].attempts and not rows[0].sending)
        assert row.due_at.timestamp() >= receiver.posts[0].at + 250
        receiver.answer_with(200)
        await queue(database, "apr_1", "second")
        await emptied(database)
    assert [post.json["type"] for post in receiver.posts] == ["first", "second"]


async def test_stopping_hands_back_what_was_on_its_way(database, delivery, receiver):
    released = threading.Event()
    receiver.reply = lambda post: (released.wait(PATIENCE_S) and 200, {}, None)
    async with delivery(database):
        await queue(database, "apr_1")
        await asyncio.to_thread(eventually, lambda: receiver.posts)
    released.set()
    [row] = await Outbox(database).upcoming(10)
    assert not row.sending and row.due_at <= now()


def test_the_first_retry_is_within_a_second_and_later_ones_back_off():
    random.seed(7)
    for _ in range(100):
        delays = [retry_delay_s(attempts) for attempts in range(1, 8)]
        assert delays[0] <= 1 and delays == sorted(delays)
        assert 48 <= retry_delay_s(100_000) <= 60
    assert retry_delay_s(1, retry_after_s=10**8) == 300


async def test_a_message_does_not_wait_for_a_clock_that_was_set_back(
    database, delivery, monkeypatch
):
    with monkeypatch.context() as before_the_jump:
        before_the_jump.setattr(outbox, "now", lambda: now() + 3 * HOUR)
        await queue(database, "a", lifetime=4 * HOUR)
    async with delivery(database):
        await emptied(database)
