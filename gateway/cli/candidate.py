"""Evaluates past calls under a candidate policy, in an OPA process separate from the gateway's."""

import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection, select

from gateway.audit.redaction import Redactor
from gateway.audit.telemetry.logs import configure_logging
from gateway.calls.history.replay import Replayed, made_since, past_calls, replay
from gateway.calls.history.suggestions import Suggestions, suggest
from gateway.cli.event_feed import open_database
from gateway.cli.output import say
from gateway.policy.engine import PolicyEngine, open_policy
from gateway.server.config import Config
from gateway.server.state_dir import StateDirectory
from gateway.store.tables import sessions


@asynccontextmanager
async def _open_history(config: Config) -> AsyncIterator[tuple[PolicyEngine, Connection]]:
    configure_logging(Redactor(), sys.stderr)
    # A remote OPA serves the live gateway, so the candidate must never be loaded into it.
    opa = config.opa.model_copy(update={"url": None})
    with open_database(config) as connection:
        bound = select(sessions.c.host_path).where(sessions.c.host_path.is_not(None)).distinct()
        workspaces = tuple(map(Path, connection.scalars(bound)))
        served = StateDirectory(config).served_rules()
        replaced = map(Path, filter(None, [*served.get("settings", ()), served.get("policies")]))
        files = replace(config.operator_files(), workspaces=workspaces, replaced=tuple(replaced))
        used = [*files.settings, *filter(None, [files.policies])]
        say(f"Judging by {', '.join(map(str, used)) or 'the built-in policy alone'}.")
        remote_data = bool(config.opa.url)
        async with open_policy(files, opa, config.hooks, remote_data=remote_data) as policy:
            yield policy, connection


async def changed_verdicts(
    config: Config, since: datetime | None, limit: int
) -> tuple[Counter[tuple[str, str]], list[Replayed]]:
    transitions, changes, redactor = Counter[tuple[str, str]](), list[Replayed](), Redactor()
    async with _open_history(config) as (policy, connection):
        for past in past_calls(connection, *made_since(since)):
            again = await replay(policy, past)
            transitions[again.was, again.now] += 1
            if again.was != again.now and len(changes) < limit:
                shown = redactor.fields({"input": again.input, "reason": again.reason})
                changes.append(again.model_copy(update=shown))
    return transitions, changes


async def suggested_rules(config: Config, since: datetime | None, least: int) -> Suggestions:
    async with _open_history(config) as (policy, connection):
        return await suggest(policy, connection, Redactor(), since, least)
