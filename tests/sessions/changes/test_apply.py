import random

import pytest

from gateway.sessions.changes.writing import renames
from tests.support.bases import Base, random_tree, whole


@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_any_set_lands_and_its_inverse_restores_exactly(tmp_path, monkeypatch, seed, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(renames, "rename_with", lambda *_: False)
    chance = random.Random(seed)
    base, after = Base(tmp_path, random_tree(chance)), random_tree(chance)
    changes = base.changes(after)
    assert base.writer.changed_since(changes, base.bases) == []
    base.apply(changes)
    assert base.read() == whole(after)
    base.apply(changes.inverse("undo"))
    assert base.read() == base.first
