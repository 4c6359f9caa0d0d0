"""Large inputs and results: stored once, cut in lists, and whole wherever they are acted on."""

import json
import random
from contextlib import contextmanager
from importlib import import_module

import pytest
from pydantic_core import from_json, to_json
from sqlalchemy import Text, cast, func, select, text, update

from gateway.audit.redaction import Redactor
from gateway.client import Callgate
from gateway.core.cutting import KEPT_CHARACTERS, REDACTED_CHARACTERS, cut_freely, is_cut_of
from gateway.store import paging
from gateway.store.engine import database_location, make_engine
from gateway.store.large_values import Split, whole_row
from gateway.store.tables import approvals, calls, large_values
from tests.server.console.visitor import Visitor, words
from tests.support.gateway import Gateway, eventually

MIGRATION = import_module("gateway.store.migrations.versions.0015_large_values")
CONTENT = "".join(f"line {number} é😀\0\n" for number in range(30_000)) + "THE END"
SECRET = "ghp_" + "a1B2" * 9
DENY_THE_END = (
    'package callgate.custom\ndeny contains "no" if endswith(input.args.command, "END")\n'
)


@contextmanager
def database_of(gateway, url=None):
    engine = make_engine(database_location(url, gateway.state_dir))
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def listed(client, kind, session, **query):
    reply = client.get(f"/v1/{kind}", params={"session_id": session.id, **query})
    return reply.raise_for_status().json()


def write(session, content=CONTENT, **options):
    return session.call("Write", file_path=f"{session.id}.txt", content=content, **options)


def test_an_input_is_stored_once_and_runs_whole_after_a_restart(serve, tmp_path, database_url):
    with serve(tmp_path, config=f'database_url = "{database_url}"') as gateway:
        session = gateway.session()
        call = write(session, key="k")
        gateway.stop()
        gateway.start()
        ended = gateway.approve(call)
        assert (ended["input"]["content"], ended["rewritten_input"]) == (CONTENT, None)
        assert (gateway.workspace / f"{session.id}.txt").read_text() == CONTENT
        assert write(gateway.session(), content="other")["status"] == "pending_approval"
        assert write(session, key="k") == ended | {"replayed": True}
        assert gateway.cli("audit", "verify").returncode == 0
        with database_of(gateway, database_url) as connection:
            values = connection.scalars(select(large_values.c.value)).all()
            rows = [
                row for table in (calls, approvals) for row in connection.execute(select(table))
            ]
        assert sum(b"THE END" in value for value in values) == 1
        assert "THE END" not in repr(list(map(tuple, rows)))
        assert repr(list(map(tuple, rows))).count("'content': 'other'") == 2  # With its question.


def test_lists_cut_and_mark_what_the_items_own_route_has_whole(gateway):
    session = gateway.session()
    small, large = write(session, "small"), write(session, key="large")
    for kind, key in (("calls", "id"), ("approvals", "approval_id")):
        first, second = listed(gateway.approver, kind, session)["items"]
        whole = gateway.approver.get(f"/v1/{kind}/{large[key]}").json()
        assert first == gateway.approver.get(f"/v1/{kind}/{small[key]}").json()
        assert "cut" not in first and "cut" not in whole
        assert second["cut"]["input"] == len(to_json(whole["input"]))
        assert whole["input"]["content"] == CONTENT
        rest = len(CONTENT) - KEPT_CHARACTERS
        assert second["input"]["content"] == f"{CONTENT[:KEPT_CHARACTERS]}…[+{rest} characters]"
    assert second["facts"][0]["label"] == "Not all shown"
    with Callgate(gateway.url, gateway.token("approver")) as sdk:
        assert sdk.approvals(session.id)[1].input["content"] == CONTENT
        assert sdk.find_call("large").input["content"] == CONTENT
    printed = json.loads(gateway.cli("approvals", "list", "--json").stdout)
    assert printed["items"][-1] == whole
    session.end()


def test_a_large_result_is_cut_too(gateway):
    gateway.script("cat long", stdout="y" * 20_000)
    session = gateway.session()
    call = session.bash("cat long")
    [item] = listed(gateway.agent, "calls", session)["items"]
    assert list(item["cut"]) == ["result"] and len(item["result"]["stdout"]) < 7000
    assert gateway.get(call) == call


def test_the_queue_offers_no_approve_button_for_what_was_cut(gateway):
    session = gateway.session()
    # Each of its fields is short enough for the console, so only `cut` tells.
    prompts = [{"tool": "Bash", "prompt": "p" * 4000}] * 20
    planning = gateway.session(mode="plan")
    waiting = write(session), planning.call("ExitPlanMode", plan="p", allowedPrompts=prompts)
    with Visitor(gateway.url) as visitor:
        visitor.sign_in(gateway.token("approver"))
        for call in waiting:
            card = visitor.page("/approvals").select_one(f"#{call['approval_id']}")
            assert "Read all of it" in words(card) and not card.select("[value=allow]")
        assert "THE END" in visitor.get(f"/console/approvals/{waiting[0]['approval_id']}").text
        timeline = visitor.get(f"/console/sessions/{session.id}").text
        assert "At least" in timeline and "THE END" not in timeline
    session.end()
    planning.end()


def test_no_cut_shows_an_auditor_part_of_a_secret(gateway):
    session, auditor = gateway.session(), gateway.client_for("eve", "auditor")
    for edge in (REDACTED_CHARACTERS, KEPT_CHARACTERS):
        write(session, f"{'.' * (edge - 15)}{SECRET} {'.' * 40_000}")
    shown = json.dumps(listed(auditor, "calls", session))
    assert "ghp_" not in shown and "a1B2" not in shown and "[redacted]" in shown
    session.end()


def test_a_registered_secret_that_is_longer_than_what_is_kept_is_redacted():
    redactor, secret = Redactor(), "s3cr3t" * 2000
    redactor.add(secret)
    assert "s3cr3t" not in redactor.cut(cut_freely(f"key {secret}"))


def test_a_page_ends_early_when_it_is_full(gateway, monkeypatch):
    session = gateway.session()
    sent = [session.bash(f"echo {number}")["id"] for number in range(5)]
    monkeypatch.setattr(paging, "_BATCH", 2)
    assert [each["id"] for each in listed(gateway.agent, "calls", session)["items"]] == sent
    monkeypatch.setattr(paging, "PAGE_BYTES", 1)
    page = listed(gateway.agent, "calls", session, after=sent[2])
    assert ([each["id"] for each in page["items"]], page["next"]) == ([sent[3]], sent[3])
    printed = gateway.cli("calls", "list", "--session", session.id, "--limit", 3, "--json")
    assert [each["id"] for each in json.loads(printed.stdout)["items"]] == sent[:1:-1]


@pytest.mark.parametrize("place", ["start", "shortened", "whole", "marker"])
def test_verify_notices_an_edit_to_either_half(serve, tmp_path, place):
    with serve(tmp_path) as gateway:
        call = write(gateway.session())
        edit = {
            "start": "UPDATE calls SET input = replace(input, 'line 7 ', 'line 8 ')",
            "shortened": "UPDATE calls SET input = json_remove(input, '$.file_path')",
            "whole": "UPDATE large_values SET value = CAST(replace(value, 'END', 'FIN') AS BLOB)",
            "marker": "UPDATE calls SET large = NULL",
        }
        with database_of(gateway) as connection:
            connection.execute(text(edit[place]))
        assert f"FAILED call {call['id']}" in gateway.cli("audit", "verify").stdout


@pytest.mark.extended
def test_rows_of_the_last_release_are_split_and_still_verify_and_replay(
    serve, tmp_path, database_url
):
    with serve(tmp_path, config=f'database_url = "{database_url}"') as gateway:
        session = gateway.session()
        ended, waiting = session.bash(f"true {'x' * 40_000} END"), write(session)
        gateway.stop()
        with database_of(gateway, database_url) as connection:
            _as_before_the_split(connection)
        (tmp_path / "candidate").mkdir()
        (tmp_path / "candidate/p.rego").write_text(DENY_THE_END)
        for migrated in (False, True):
            if migrated:
                gateway.start()
            assert gateway.cli("audit", "verify").returncode == 0
            replay = Gateway.cli(
                gateway, "policy", "replay", "--policies", tmp_path / "candidate", "--json"
            )
            assert [each["call_id"] for each in json.loads(replay.stdout)["items"]] == [ended["id"]]
        assert all(
            "input" in each["cut"] for each in listed(gateway.agent, "calls", session)["items"]
        )
        assert gateway.get(ended) == ended
        assert gateway.approve(waiting)["input"]["content"] == CONTENT
        assert gateway.cli("audit", "verify").returncode == 0


def _as_before_the_split(connection):
    for table, owner in ((calls, "id"), (approvals, "call_id")):
        for row in connection.execute(select(table)).all():
            whole = whole_row(connection, row, getattr(row, owner))._asdict()
            connection.execute(update(table).where(table.c.id == row.id).values(whole))
        connection.execute(text(f"ALTER TABLE {table.name} DROP COLUMN large"))
    connection.execute(text("DROP TABLE large_values"))
    connection.execute(
        text(f"UPDATE alembic_version SET version_num = '{MIGRATION.down_revision}'")
    )
    assert connection.scalar(select(func.max(func.length(cast(calls.c.judgement, Text))))) > 400_000


@pytest.mark.extended
def test_retention_deletes_the_values_with_their_call(serve, tmp_path):
    with serve(tmp_path, config="calls = {retention_s = 0.01}") as gateway:
        session = gateway.session()
        write(session)
        kept = write(gateway.session())
        session.end()

        def owners():
            with database_of(gateway) as connection:
                return set(connection.scalars(select(large_values.c.owner)))

        eventually(lambda: owners() == {kept["id"]})


def generated(chance, depth):
    if depth == 0:
        return chance.choice(["x" * chance.choice([1, 3000, 9000]), 10**4000, None])
    items = [generated(chance, depth - 1)] * chance.choice([1, 4, 12] if depth < 3 else [4, 60])
    key = "k" * chance.choice([1, 900, 2000])
    return items if chance.random() < 0.5 else {f"{key}{n}": v for n, v in enumerate(items)}


def test_an_input_of_any_shape_leaves_only_a_small_start_in_its_row():
    chance = random.Random(2)
    for _ in range(30):
        given = {"a": generated(chance, chance.randrange(1, 4)), "b": "y" * 40_000}
        start = Split.of({"input": given}).columns["input"]
        assert len(to_json(start)) <= 65_536 and is_cut_of(from_json(to_json(start)), given)


def test_rows_are_still_cut_as_the_migration_cut_them():
    chance = random.Random(3)

    def record():
        width = chance.choice([1, 8, 120])
        depth = chance.randrange(3) if width < 100 else 0
        return {f"field{number}": generated(chance, depth) for number in range(width)}

    for _ in range(30):
        given = record()
        documents = {
            "input": given,
            "judgement": record() | {"call": chance.choice([{}, {"input": record()}])},
            "result": chance.choice([None, record()]),
            "question": record() | {"input": given, "requirement": record()},
        }
        today = Split.of(documents)
        columns, wholes = MIGRATION.split(from_json(to_json(documents)))
        assert columns.pop("large") == today.large
        assert columns == {name: today.columns[name] for name in columns}
        assert wholes.keys() == {each["digest"] for each in today.large.values()}


def test_a_questions_requirement_is_never_cut():
    requirement = {"groups": [{"any_of": [f"team-{number}"]} for number in range(3000)]}
    split = Split.of({"question": {"input": {}, "requirement": requirement}})
    assert split.large and split.columns["question"]["requirement"] == requirement
