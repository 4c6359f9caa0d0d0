"""A copy whose files went while no sandbox had it is made afresh, and deletes nothing."""

import shutil

import pytest

from tests.support.copies import changed, copy_of, program, read, runner_of, write
from tests.support.gateway import eventually
from tests.support.sandboxes import ran

FILES = {"a": "1", "src/b": "2", ".hidden": "3", "node_modules/c": "4"}


def stop(session, runner):
    runner.kill()
    eventually(lambda: runner not in [each.runner for each in session.gateway.containers()])


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


@pytest.mark.parametrize("lose", [empty, shutil.rmtree])
def test_a_copy_that_lost_everything_is_made_afresh(projects, lose):
    project = projects.new().commit(FILES)
    copy = copy_of(session := project.open())
    stop(session, runner_of(session))
    lose(copy)
    assert changed(call := program(session, {"new": "5"})) == {"new": "added"}
    assert "The copy was made afresh" in ran(call)["content"]
    assert read(copy) == project.read() == FILES | {"new": "5"}
    assert (copy / ".git/HEAD").exists()
    assert project.git("log", "--format=%s") == "By the user"


def test_a_copy_that_lost_some_files_while_no_call_had_written_is_made_afresh(projects):
    project = projects.new(FILES)
    ran((session := project.open()).call("Read", file_path="a"))
    (runner,) = [c.runner for c in projects.gateway.containers() if session.id in c.labels.values()]
    stop(session, runner)
    write(runner.locate("/workspace"), {"a": None, "src/b": None})
    assert changed(program(session, {"new": "5"})) == {"new": "added"}
    assert read(copy_of(session)) == project.read() == FILES | {"new": "5"}


def test_what_a_job_deleted_before_its_sandbox_stopped_still_lands(projects):
    project = projects.new({"a": "1", "b": "2"})
    copy = copy_of(session := project.open())
    stop(session, runner_of(session))
    write(copy, {"a": None})
    ran(session.bash("true"))
    eventually(lambda: project.read() == {"b": "2"})


def test_an_idle_copy_that_was_emptied_is_made_afresh_for_its_heir(projects):
    project = projects.new(FILES)
    copy_of(first := project.open())
    idle = set(projects.gateway.state_dir.glob("sandboxes/*/idle-copies/*/tree-*"))
    first.end()
    (tree,) = set(projects.gateway.state_dir.glob("sandboxes/*/idle-copies/*/tree-*")) - idle
    empty(tree)
    assert read(copy_of(project.open())) == project.read() == FILES
