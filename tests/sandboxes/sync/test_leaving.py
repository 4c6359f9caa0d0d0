"""When a copy's changes land, and which stay in the sandbox."""

import shutil

import pytest

from tests.support.bases import Link
from tests.support.copies import (
    changed,
    copy_of,
    git,
    program,
    read,
    refusal,
    rules,
    runner_of,
    write,
)
from tests.support.gateway import eventually


def test_a_call_that_timed_out_has_its_changes_judged(projects):
    call = projects.new().open().bash("echo x > made; sleep 600", timeout=200)
    assert (call["status"], changed(call)) == ("timed_out", {"made": "added"})


def test_what_no_call_took_lands_when_the_session_ends(projects):
    project = projects.new()
    copy = copy_of(session := project.open())
    program(session, {"first": "1"})
    write(copy, {"last": "2"})
    session.end()
    assert project.read() == {"first": "1", "last": "2"}


def test_a_new_file_that_may_not_be_read_stays_in_the_sandbox(projects):
    project = projects.new()
    session = project.open()
    assert changed(program(session, {".env": "mine", "a": "1"})) == {"a": "added"}
    project.write({".env": "the user's"})
    assert read(copy_of(session))[".env"] == "mine"
    assert changed(program(session, {".env": "mine again"})) == {}
    assert changed(program(session, {".env": None})) == {}
    assert project.read() == {".env": "the user's", "a": "1"}
    assert read(copy_of(session)) == {"a": "1"}


def test_removing_a_folder_spares_the_hidden_files_in_it(projects):
    project = projects.new({"app/.env": "secret", "app/main.py": "1"})
    call = program(project.open(), lambda copy: shutil.rmtree(copy / "app"))
    assert changed(call) == {"app/main.py": "deleted"}
    assert "kept for the hidden files in them: app" in call["result"]["content"]
    assert project.read() == {"app/.env": "secret"}


def test_two_sessions_see_each_others_changes_and_the_later_writer_must_redo(projects):
    project = projects.new({"shared": "0"})
    first, second = project.open(), project.open()
    program(first, {"a": "1"})
    assert read(copy_of(second)) == {"shared": "0", "a": "1"}

    def race(copy):
        write(copy, {"shared": "second", "b": "2"})
        first.bash("printf first > shared")

    assert "Somebody else changed shared" in refusal(program(second, race))
    assert project.read() == read(copy_of(second)) == {"shared": "first", "a": "1"}


def test_one_session_does_not_see_what_another_wrote_to_a_file_that_it_may_not_read(projects):
    project = projects.new()
    free, bound = project.open(), project.open(**rules(deny=["Read(notes)"]))
    copy_of(bound)
    program(free, {"notes": "1", "other": "2"})
    assert read(copy_of(bound)) == {"other": "2"}


class TestScratchFolders:
    @pytest.mark.parametrize(
        "files",
        [
            {"a/node_modules/x": "old"},
            {"a/target/x": "old", "a/target/CACHEDIR.TAG": ""},
            {"a/build/x": "old"},
        ],
        ids=["built in", "marked", "configured"],
    )
    def test_they_are_seeded_and_never_go_back(self, projects, files):
        project, file = projects.new(files), next(iter(files))
        session = project.open(profile="limited")
        assert read(copy_of(session)) == files
        assert changed(program(session, {file: "new", f"{file}2": Link("/etc")})) == {}
        assert read(copy_of(session))[file] == "new"
        assert changed(program(session, lambda copy: shutil.rmtree((copy / file).parent))) == {}
        session.end()
        assert project.read() == files

    def test_a_repository_in_one_is_seeded_without_its_git_folder(self, projects):
        config = '[remote "origin"]\nurl = https://me:password@example.test/tool\n'
        project = projects.new({".venv/src/tool/a": "1", ".venv/src/tool/.git/config": config})
        seeded = copy_of(project.open()) / ".venv/src/tool"
        assert [path.name for path in seeded.iterdir()] == ["a"]

    def test_new_ones_stay_but_other_build_products_land(self, projects):
        made = {"__pycache__/a": "", "env/pyvenv.cfg": "", "env/lib": "", "build/report.pdf": ""}
        assert changed(program(projects.new().open(), made)) == {"build/report.pdf": "added"}

    def test_the_model_is_told_once_of_a_new_folder_that_a_marker_makes_one(self, projects):
        session = projects.new({"old/pyvenv.cfg": ""}).open()
        quiet = {".mypy_cache/CACHEDIR.TAG": "", "node_modules/a": "", "old/a": ""}
        assert "reaches the user" not in program(session, quiet)["result"]["content"]
        call = program(session, {"app/pyvenv.cfg": "", "app/main.py": ""})
        assert "reaches the user: app." in call["result"]["content"]
        assert "reaches the user" not in program(session, {"app/b": ""})["result"]["content"]

    @pytest.mark.parametrize("folder", [".venv", "node_modules", "big"])
    def test_the_model_is_told_once_of_a_write_into_one(self, projects, folder):
        files = {".venv/a": "", "big/CACHEDIR.TAG": "", "big/a": "x" * 2_000_000}
        session = projects.new(files).open(profile="limited")
        calls = [
            session.call("Write", file_path=path, content="x")
            for path in ("src/a", f"{folder}/lib/b", f"{folder}/c")
        ]
        told = [f"reaches the user: {folder}." in each["result"]["content"] for each in calls]
        assert told == [False, True, False]

    def test_one_that_is_too_large_is_left_out_and_named(self, projects):
        project = projects.new({".venv/big": "x" * 2_000_000, "node_modules/small": "x"})
        session = project.open(profile="limited")
        assert ".venv was not copied" in session.bash("true")["result"]["content"]
        assert read(copy_of(session)) == {"node_modules/small": "x"}

    def test_a_marker_cannot_make_one_of_a_folder_of_the_base(self, projects):
        project = projects.new({"src/a": "1"})
        session = project.open()
        call = program(session, {"src/CACHEDIR.TAG": "", "src/a": "2"})
        assert changed(call) == {"src/a": "modified"}
        assert "scratch folder: src/CACHEDIR.TAG" in call["result"]["content"]
        assert changed(program(session, {"src/b": "3"})) == {"src/b": "added"}
        assert project.read() == {"src/a": "2", "src/b": "3"}

    def test_a_folder_that_is_renamed_into_one_is_a_deletion(self, projects):
        project = projects.new({"src/a": "1"})
        session = project.open(**rules(deny=["Edit(src/**)"]))
        refusal(program(session, lambda copy: (copy / "src").rename(copy / ".venv")))
        assert project.read() == {"src/a": "1"}
        assert read(copy_of(session))["src/a"] == "1"

    def test_a_kept_workspace_keeps_them_unlisted_but_not_past_a_rule(self, projects):
        body = {"workspace": "kept-scratch", "mode": "bypassPermissions"}
        kept = {".venv/python": Link("/usr/bin/python3"), ".venv/lib": "1", "a": "2"}
        session = projects.gateway.session(**body, **rules(deny=["Edit(.venv/x.pth)"]))
        assert changed(program(session, kept | {".venv/x.pth": "3"})) == {"a": "added"}
        session.end()
        later = projects.gateway.session(**body)
        assert read(copy_of(later)) == kept
        later.end()

    def test_in_a_kept_workspace_a_marker_gets_nothing_past_an_ask(self, projects):
        body = {"workspace": "kept-ask", "mode": "bypassPermissions"}
        program(later := projects.gateway.session(**body), {"db/": ""})
        session = projects.gateway.session(**body, **rules(ask=["Edit(db/**)"]))
        made = [".vscode/CACHEDIR.TAG", ".vscode/tasks.json", "db/x/CACHEDIR.TAG", "db/x/1"]
        call = program(session, dict.fromkeys(made, ""))
        assert (call["status"], changed(call)) == ("completed", {})
        assert f"need approval: {', '.join(sorted(made[1:]))}." in call["result"]["content"]
        session.end()
        assert list(read(copy_of(later))) == made[:1]
        later.end()

    def test_in_a_kept_workspace_one_does_not_become_ordinary_with_files_in_it(self, projects):
        body = {"workspace": "kept-marker", "mode": "bypassPermissions"}
        session, files = projects.gateway.session(**body), {"x/CACHEDIR.TAG": "", "x/unjudged": ""}
        program(session, files)
        assert "keeps its marker" in program(session, {"x/CACHEDIR.TAG": None})["result"]["content"]
        session.end()
        later = projects.gateway.session(**body, **rules(deny=["Read(notes)"]))
        assert read(copy_of(later)) == files
        assert changed(program(later, lambda copy: shutil.rmtree(copy / "x"))) == {}
        later.end()
        last = projects.gateway.session(**body)
        assert read(copy_of(last)) == {}
        last.end()

    def test_in_a_kept_workspace_one_does_not_replace_a_file_unjudged(self, projects):
        session = projects.gateway.session(workspace="kept-file", mode="bypassPermissions")
        program(session, {"notes": "1"})
        call = program(session, {"notes": None, "notes/CACHEDIR.TAG": ""})
        assert changed(call)["notes"] == "modified"
        session.end()

    def test_in_a_kept_workspace_a_rule_reaches_into_one_through_a_link(self, projects):
        body = {"workspace": "kept-link", "mode": "bypassPermissions"}
        files = {"node_modules/tool/run": "1", "locked": Link("node_modules/tool")}
        program(free := projects.gateway.session(**body), files)
        bound = projects.gateway.session(**body, **rules(deny=["Edit(locked/**)"]))
        program(bound, {"locked/run": "2"})
        bound.end()
        assert read(copy_of(free)) == files
        free.end()

    def test_a_marker_that_git_tracks_for_now_cannot_make_one_either(self, projects):
        project = projects.new().commit({"src/a": "1"})

        def mark(copy):
            write(copy, {"src/CACHEDIR.TAG": ""})
            git(copy, "add", "src")

        program(project.open(), mark)
        assert project.read() == {"src/a": "1"}

    def test_one_that_git_tracks_is_ordinary(self, projects):
        project = projects.new().commit({"a/node_modules/x": "1"})
        project.write({"b/node_modules/x": "1"})
        session, both = project.open(), {"a/node_modules/x": "2", "b/node_modules/x": "2"}
        assert changed(program(session, both)) == {"a/node_modules/x": "modified"}
        project.commit()
        eventually(lambda: read(copy_of(session)) == project.read())
        call = program(session, {"b/node_modules/x": "3"})
        assert changed(call) == {"b/node_modules/x": "modified"}


class TestLimits:
    @pytest.mark.parametrize(
        ("files", "key"),
        [
            ({f"data/{number}": "" for number in range(60)}, "sandbox.max_files"),
            ({f"data/{number}": "" for number in range(200)}, "sandbox.max_files"),
            ({"data/big": "x" * 3_000_000}, "sandbox.max_copy_mb"),
        ],
        ids=["files", "far too many files", "bytes"],
    )
    @pytest.mark.parametrize("side", ["base", "copy"])
    def test_past_one_it_names_the_folder_and_deleting_recovers(self, projects, files, key, side):
        project = projects.new({"src/a": "1"})
        copy_of(session := project.open(profile="limited"))
        if side == "base":
            project.write(files)
            told = session.post("Bash", command="true").text
            shutil.rmtree(project.path / "data")
        else:
            told = refusal(program(session, files | {"src/a": "2"}))
            assert project.read() == {"src/a": "1"}
            assert changed(session.bash("rm -r data")) == {"src/a": "modified"}
        assert all(each in told for each in (key, "/workspace/data", "sandbox.mounts")), told
        assert changed(program(session, {"b": "3"})) == {"b": "added"}

    def test_many_small_changes_cannot_creep_past_it(self, projects):
        project = projects.new({"big": "x" * ((2 << 20) - 30_000)})
        session = project.open(profile="limited")
        calls = [program(session, {f"more{number}": "x" * 15_000}) for number in range(5)]
        assert changed(calls[0])
        assert "sandbox.max_copy_mb" in refusal(calls[-1])

    def test_links_cannot_multiply_the_paths_to_judge_without_end(self, projects):
        project = projects.new({f"src/{number}": "" for number in range(20)})
        session, links = project.open(profile="limited"), [f"l{number}" for number in range(20)]
        program(session, dict.fromkeys(links, Link("src")))
        assert "Remove some of the links" in session.post("Bash", command="true").text
        project.write(dict.fromkeys(links))
        assert changed(program(session, {"src/0": "new"})) == {"src/0": "modified"}
        assert read(copy_of(session)) == project.read()

    def test_links_with_too_many_chains_to_judge_refuse_calls(self, projects):
        project = projects.new()
        copy_of(session := project.open())
        links = {f"p{a}/to{b}": Link(f"../p{b}") for a in range(6) for b in range(6) if a != b}
        project.write(links)
        for _ in range(2):
            assert "in too many ways" in session.post("Bash", command="true").text
        project.write(dict.fromkeys(links))
        assert changed(program(session, {"a": ""})) == {"a": "added"}

    def test_a_sandbox_cannot_land_links_with_too_many_chains(self, projects):
        session = (project := projects.new()).open()
        links = {f"p{a}/to{b}": Link(f"../p{b}") for a in range(6) for b in range(6) if a != b}
        assert "in too many ways" in program(session, links)["result"]["content"]
        assert project.read() == {}
        assert changed(program(session, dict.fromkeys(links) | {"a": ""}))["a"] == "added"

    def test_packages_that_link_to_each_other_are_kept(self, projects):
        body = {"workspace": "kept-packages", "mode": "bypassPermissions"}
        pairs = [(a, b) for a in range(9) for b in range(9) if a != b]
        files = {f"p{a}/node_modules/p{b}": Link(f"../../p{b}") for a, b in pairs}
        program(session := projects.gateway.session(**body), files | {"p1/key": "1"})
        session.end()
        later = projects.gateway.session(**body, **rules(deny=["Read(p0/node_modules/p1/key)"]))
        assert read(copy_of(later)) == files
        later.end()

    @pytest.mark.parametrize("order", [1, -1], ids=["links last", "files last"])
    def test_links_in_a_dependency_folder_cannot_stop_a_kept_workspace(self, projects, order):
        body = {"workspace": f"kept-crowd{order}", "mode": "bypassPermissions"}
        session = projects.gateway.session(**body, profile="limited")
        files = {f"src/{number}": "" for number in range(20)}
        links = {f"node_modules/{number}": Link("../src") for number in range(20)}
        first, second = [files, links][::order]
        program(session, first)
        assert "those that lead to /workspace/src" in refusal(program(session, second))
        program(session, dict.fromkeys(links))
        session.end()
        later = projects.gateway.session(**body, profile="limited")
        assert read(copy_of(later)) == files
        later.end()

    def test_a_copy_too_full_to_list_is_made_afresh_with_its_next_sandbox(self, projects):
        project = projects.new({"src/a": "1", ".venv/lib": "2"})
        session = project.open(profile="limited")
        refusal(program(session, {f"data/{number}": "" for number in range(200)}))
        runner_of(session).kill()
        eventually(lambda: projects.gateway.events(event="sandbox.stopped", session_id=session.id))
        assert "made afresh" in session.bash("true")["result"]["content"]
        assert read(copy_of(session)) == project.read() == {"src/a": "1", ".venv/lib": "2"}


@pytest.mark.slow
def test_a_change_that_is_too_large_to_undo_asks(serve, tmp_path):
    write(tmp_path / "workspace", {"big": "x" * 2_000_000, "small": "x"})
    with serve(tmp_path, config="[undo]\nmax_mb = 1") as gateway:
        session = gateway.session(mode="bypassPermissions")
        assert changed(program(session, {"small": None})) == {"small": "deleted"}
        call = program(session, {"big": None})
        assert (gateway.workspace / "big").exists()
        assert changed(gateway.approve(call)) == {"big": "deleted"}
        assert read(copy_of(session)) == read(gateway.workspace) == {}


def test_a_diff_withholds_a_file_that_is_hidden_under_another_name(serve, tmp_path):
    write(tmp_path / "workspace", {"store/key": "old", "secrets": Link("store")})
    with serve(tmp_path) as gateway:
        call = program(gateway.session(mode="bypassPermissions"), {"store/key": "hunter2"})

        def diff():
            return gateway.admin.get(f"/v1/calls/{call['id']}/diff").json()["diff"]

        assert "hunter2" in diff()
        gateway.change_settings({"permissions": {"deny": ["Read(secrets/key)"]}})
        assert "do not allow reading" in diff()
        assert "hunter2" not in diff()
