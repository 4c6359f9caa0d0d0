"""What an ended session takes with it from a workspace's claim, and what it must leave."""

import fcntl
import subprocess
import sys
from contextlib import aclosing
from unittest.mock import AsyncMock, Mock

import pytest

from gateway.core.errors import Unavailable
from gateway.core.sessions import Workspace
from gateway.sandboxes.backends.kubernetes import claim_files, manifests
from gateway.sandboxes.backends.kubernetes.cleanup import NOTES_LABEL, Cleanup
from gateway.sandboxes.config import SandboxConfig
from gateway.sandboxes.mounts.storage import Storage


def claim(*sessions, fresh=True):
    made = manifests.claim("gw", Workspace("ws", "default", fresh=fresh), SandboxConfig())
    made["metadata"]["labels"] |= {NOTES_LABEL + each: "" for each in sessions}
    return made


async def ended(listed, latest, *, empty=True, failure=None):
    """Returns the API that the end of the session `ses` used."""
    api = AsyncMock(**{"find.return_value": latest, "delete_if.side_effect": failure})
    api.select.side_effect = lambda _, selector: [listed] if NOTES_LABEL in selector else []
    keepers = AsyncMock(of=Mock(**{"return_value.run.return_value": empty}))
    async with aclosing(Cleanup(api, keepers, "gw")) as cleanup:
        await cleanup.delete_session("ses")
        await cleanup.wait_for("ses")
    return api


@pytest.mark.parametrize("failure", [None, Unavailable("no answer")])
async def test_an_unused_fresh_claim_keeps_its_label_until_it_is_deleted(failure):
    api = await ended(claim("ses"), claim("ses"), failure=failure)
    api.delete_if.assert_awaited_once()
    api.set_labels.assert_not_called()


@pytest.mark.parametrize(
    ("listed", "latest", "empty"),
    [
        (claim("ses"), claim("ses"), False),
        (claim("ses", fresh=False), claim("ses", fresh=False), True),
        (claim("ses"), claim("ses", "joined"), True),
        (claim("ses", "may-have-written"), claim("ses"), True),
    ],
)
async def test_any_other_claim_only_loses_the_label(listed, latest, empty):
    api = await ended(listed, latest, empty=empty)
    api.delete_if.assert_not_called()
    api.set_labels.assert_awaited_once()


def test_a_released_home_that_cannot_be_removed_does_not_hold_up_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(claim_files, "BASE", base := tmp_path / "workspace")
    monkeypatch.setattr(claim_files, "STORAGE", Storage(tmp_path / "own", only_workspace=base))
    monkeypatch.setattr(claim_files, "RELEASED_HOMES", tmp_path)
    claim_files.make_folders()
    (tmp_path / "ses").touch()  # No user can remove it as a folder.
    assert claim_files.delete_session("ses")


def test_a_home_is_moved_by_one_pod_at_a_time(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    (old / "note").write_text("kept")
    with open(f"{new}.lock", "w") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        moving = subprocess.Popen([sys.executable, *manifests.program("move_home", old, new)[1:]])
        with pytest.raises(subprocess.TimeoutExpired):
            moving.wait(0.3)
        assert not new.exists()
    assert moving.wait() == 0
    assert (new / "note").read_text() == "kept"
    assert not old.exists()
