import pytest

from gateway.client import Conflict

pytestmark = pytest.mark.docker


def test_a_call_is_diffed_undone_and_redone(gate, session, file):
    call = session.bash(f"echo one | tee {file.name}")
    assert [(each.path, each.kind) for each in call.effects.changes] == [(file.name, "added")]
    assert gate.diff(call).diff.endswith("+one\n")
    undone = gate.undo(call)
    assert not file.exists()
    assert gate.diff(undone).diff.endswith("-one\n")
    gate.undo(undone)
    assert file.read_text() == "one\n"
    file.write_text("saved")
    with pytest.raises(Conflict) as refusal:
        gate.undo(session.id)
    assert refusal.value.context["paths"] == [file.name]
    assert session.undo(skip_changed=True).skipped == (file.name,)


async def test_a_session_goes_back_to_a_call(async_session, file):
    first = await async_session.bash(f"echo one | tee {file.name}")
    await async_session.bash(f"echo two | tee {file.name}")
    assert (await async_session.diff()).diff.endswith("+two\n")
    await async_session.undo(to=first)
    assert file.read_text() == "one\n"
