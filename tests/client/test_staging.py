import pytest

from gateway.client import AsyncCallgate, Forbidden


def test_an_approver_applies_what_an_agent_staged(gate, approver, file):
    with gate.session(staged=True) as session:
        session.call("Write", {"file_path": file.name, "content": "one"})
    assert session.id in [each.id for each in approver.staged_sessions()] and not file.exists()
    with pytest.raises(Forbidden):
        gate.apply(session.id)
    applied = approver.apply(session.id, revision=approver.diff(session.id).revision)
    assert file.read_text() == "one"
    approver.undo(applied)
    assert not file.exists()


async def test_an_agent_discards_what_it_staged(gateway, file):
    async with AsyncCallgate(state_dir=gateway.state_dir) as gate, gate.session(staged=True) as own:
        await own.call("Write", {"file_path": file.name, "content": "one"})
        assert (await own.discard([file.name])).effects.state == "discarded"
        assert (await own.diff()).changes == ()
