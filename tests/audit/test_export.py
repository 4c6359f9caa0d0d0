import json
import random

from gateway.audit.chain import Head
from gateway.audit.export import verify_export
from gateway.audit.keys import Keyring


async def test_an_export_verifies_with_the_key_alone(filled):
    lines = filled.export()
    assert verify_export(lines, filled.keyring) == filled.verify()
    assert verify_export([line.replace("\n", "\r\n") for line in lines] + [""], filled.keyring).ok
    assert verify_export(lines, Keyring("another key")).problems[0].line == 1


async def test_each_dropped_event_is_named(filled):
    lines = filled.export()
    for index, line in enumerate(lines[:-1]):
        (problem,) = verify_export(lines[:index] + lines[index + 1 :], filled.keyring).problems
        event = json.loads(line)
        assert (problem.writer, problem.seq) == (event["writer"], event["seq"])
        assert problem.line == index + 1


async def test_any_changed_character_names_its_line(filled):
    original, dice = filled.export(), random.Random(6)
    for _ in range(200):
        lines = list(original)
        index = dice.randrange(len(lines))
        at = dice.randrange(len(lines[index]) - 1)
        lines[index] = f"{lines[index][:at]}~{lines[index][at + 1 :]}"
        assert verify_export(lines, filled.keyring).problems[0].line == index + 1


async def test_moving_repeating_or_cutting_lines_fails_with_or_without_a_filter(filled):
    for lines in (filled.export(), filled.export(event="call.*")):
        for at in range(len(lines) - 1):
            swapped = [*lines[:at], lines[at + 1], lines[at], *lines[at + 2 :]]
            repeated = lines[: at + 1] + lines[at:]
            for bad in (swapped, repeated, lines[: at + 1], lines[:at] + lines[at + 1 :]):
                assert not verify_export(bad, filled.keyring).ok
    assert not verify_export([], filled.keyring).ok


async def test_a_filtered_export_verifies_and_signs_its_filter(filled):
    lines = filled.export(call_id="call_7")
    assert json.loads(lines[-1])["filter"] == {"call_id": "call_7"}
    report = verify_export(lines, filled.keyring, [Head.parse(filled.verify().heads[2])])
    assert (report.ok, report.events) == (True, 1)


async def test_an_export_does_not_vouch_for_a_tampered_database(filled):
    filled.sql("UPDATE events SET call_id = 'hidden' WHERE call_id = 'call_7'")
    (problem,) = verify_export(filled.export(call_id="call_7"), filled.keyring).problems
    assert "already failed" in problem.reason


async def test_an_export_older_than_a_head_is_cut(filled):
    (problem,) = verify_export(filled.export(), filled.keyring, [Head(3, 6, "0" * 64)]).problems
    assert (problem.writer, problem.seq) == (3, 6)
