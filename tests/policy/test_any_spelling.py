"""The rules as they are compiled for a disk that ignores case. No such disk is needed."""

import random

import pytest

from gateway.core.changes import ChangeSet, FileChange, Snapshot, Version
from gateway.core.copies import Approved
from gateway.host import names
from gateway.policy.change_authorizer import ChangeAuthorizer
from tests.support.policy import operator_files, policy_of, read, save, session_in, write
from tests.support.spellings import misspelt

REGO = """package callgate.custom

deny contains "reviewers" if {
	some path in input.writes
	regex.match(`^/workspace/(.*/)?CODEOWNERS$`, path)
}

deny contains "salaries" if startswith(input.args.file_path, "/workspace/Gehälter/")
"""
UNREADABLE = [
    *(".env", "ssh/host.keystore", ".streamlit/secrets.toml", ".state/admin_token"),
    *("Private/Büro/notes.txt", "keys/Straße.KEY2", "by-host/Path", "Gehälter/all"),
]
UNWRITABLE = [
    *(".git/hooks/pre-commit", ".claude/settings.json", ".mcp.json", ".husky/pre-push"),
    *("callgate.toml", "Rules/first.rego", "Locked/Makefile", "asked/Å", "docs/CODEOWNERS"),
    ".state/key",
]


@pytest.fixture
async def judging(tmp_path, monkeypatch, request):
    monkeypatch.setattr(names, "ignores_case", lambda _: request.param)
    folder = tmp_path / "Project"
    own = {"state_dir": folder / ".state", "config_file": folder / "callgate.toml"}
    policies = save(folder / "Rules/first.rego", REGO).parent
    own["state_dir"].mkdir()
    deny = ["Read(Private/Büro/**)", "Read(*.KEY2)", "Read(!Public.KEY2)", "Edit(/Locked/Make*)"]
    deny.append(f"Read(/{folder}/by-host/Path)")
    session = session_in(folder, "bypassPermissions", deny=deny, ask=["Edit(/asked/Å)"])
    async with policy_of(operator_files(tmp_path, policies=policies, **own)) as policy:
        yield policy, session


def spellings(paths, seed, times):
    chance = random.Random(seed)
    return [f"/workspace/{misspelt(path, chance)}" for path in paths for _ in range(times)]


async def passing(policy, session, call, paths):
    reasons = (await policy.objections(session, list(map(call, paths)))).reasons
    return [path for path, reason in zip(paths, reasons, strict=True) if reason is None]


async def lands(policy, session, path):
    change = FileChange(path, None, Version("file", 0o644, "0" * 64))
    snapshot = Snapshot(ChangeSet("set", (change,)), {})
    decision = await ChangeAuthorizer(policy).judge(session, snapshot, Approved(), None)
    return decision.verdict == "allow"


@pytest.mark.parametrize("judging", [True], indirect=True)
async def test_no_spelling_gets_round_a_rule_on_the_way_in_or_out(judging):
    policy, session = judging
    unreadable, unwritable = spellings(UNREADABLE, 1, 15), spellings(UNWRITABLE, 2, 8)
    assert await passing(policy, session, read, unreadable) == []
    hidden = await (await policy.entry_rules(session)).hidden(unreadable, [])
    assert [path for path in unreadable if path not in hidden] == []
    assert [path for path in unwritable if await lands(policy, session, path)] == []
    # The host's tools' files are held only once they have changed.
    named = spellings([each for each in UNWRITABLE if each[:4] not in (".mcp", ".hus")], 3, 10)
    assert await passing(policy, session, write, named) == []

    harmless = ["/workspace/Public.KEY2", "/workspace/Locked/README", "/workspace/.Env.example"]
    assert await passing(policy, session, write, harmless) == harmless
    assert await (await policy.entry_rules(session)).hidden(harmless, []) == {}
    assert await lands(policy, session, "/workspace/Docs/Owners")


@pytest.mark.parametrize("judging", [False], indirect=True)
async def test_where_case_counts_only_the_built_in_lists_ignore_it(judging):
    policy, session = judging
    others = [f"/workspace/{it}" for it in ("locked/Makefile", "a.key2", "codeowners", ".STATE/a")]
    assert await passing(policy, session, write, others) == others
    assert all([await lands(policy, session, path) for path in others])
    for path in spellings([".git/hooks/x", ".claude/settings.json", ".mcp.json"], 4, 5):
        assert not await lands(policy, session, path), ascii(path)
