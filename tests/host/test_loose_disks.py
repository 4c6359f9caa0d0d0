"""A gateway whose workspaces are on real file systems that ignore case or Unicode's forms."""

import itertools
import json
import random
import sys
from types import SimpleNamespace
from unicodedata import normalize

import pytest

from gateway.core.changes import ChangedMeanwhile, NotApplied
from gateway.host.names import are_one_name, ignores_case, real_path
from gateway.policy import compiled_settings
from tests.sessions.changes.test_apply_crashes import crash
from tests.support.archives import tar
from tests.support.bases import Base, Link, whole
from tests.support.changes import undone
from tests.support.copies import (
    Projects,
    changed,
    copy_of,
    git,
    program,
    read,
    refusal,
    rules,
    write,
)
from tests.support.loose_disk import loose_disk
from tests.support.staging import applied, refused

if sys.platform != "darwin":  # Where mounting one may need root.
    pytestmark = pytest.mark.extended

TAKEN = "cannot tell"
NFD = normalize("NFD", "Büro")


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    with loose_disk(tmp_path_factory.mktemp("disk") / "mount") as mount:
        yield mount


def serving(serve, top, folders):
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    config = "".join(
        f"[workspaces.{each.parent.name}]\npath = {json.dumps(str(each))}\n" for each in folders
    )
    return serve(top, config=config, bind=False)


@pytest.fixture(scope="module")
def _served(serve, disk, tmp_path_factory):
    folders = [disk / f"p{number}/work" for number in range(25)]
    with serving(serve, tmp_path_factory.mktemp("gateway"), folders) as gateway:
        yield Projects(gateway, folders)


@pytest.fixture
def projects(_served):
    yield _served
    _served.end_sessions()


@pytest.mark.parametrize(("kind", "case"), [("HFS+", True), ("case-sensitive APFS", False)])
def test_each_kind_of_disk_is_told_apart_and_keeps_the_users_file(serve, tmp_path, kind, case):
    with loose_disk(tmp_path / "mount", kind) as mount:
        assert ignores_case(mount) == are_one_name(str(mount), "a", "A") == case
        with serving(serve, tmp_path / "gateway", [folder := mount / "p/work"]) as gateway:
            project = Projects(gateway, [folder]).new({NFD: "the user's", "notes": "1"})
            session = project.open()
            assert TAKEN in refusal(program(session, {"Büro": "mine"}))
            assert changed(program(session, {"Tür/a": "1"})) == {"Tür/a": "added"}
            assert read(copy_of(session)) == project.read()
            for other in ("NOTES", "no\u200ctes"):
                assert bool(program(session, {other: "2"})["result"]["is_error"]) == case
            assert [project.read()[name] for name in (NFD, "notes")] == ["the user's", "1"]


def test_a_path_is_given_the_disks_own_spelling(disk):
    write(disk, {"Spelt/Büro/": None})
    assert real_path(disk / f"SPELT/{NFD.lower()}/New") == disk / "Spelt/Büro/New"


def test_a_file_is_hidden_however_the_disk_a_rule_or_a_link_spells_it(projects):
    links = {".env": Link("CONF/Real"), "open": Link("CONF/OTHER")}
    files = {"PRIVATE/a": "1", "conf/real": "2", "conf/other": "3", "Key.TXT": "4"}
    session = projects.new(files | links).open(**rules(deny=["Read(private/**)", "Read(kEY.txt)"]))
    assert read(copy_of(session)) == {"conf/other": "3", "open": links["open"]}


@pytest.mark.parametrize(
    "name", [".ENV", "HIDDEN", "Src/b", "\u017frc/b", "README", "NODE_MODULES/a"]
)
def test_no_other_spelling_replaces_or_joins_what_the_base_has(projects, name):
    files = {".env": "1", "hidden": "2", "src/a": "3", "readme": "4", "node_modules/a": "5"}
    project = projects.new(files)
    program(project.open(**rules(deny=["Read(hidden)"])), {name: "mine"})
    assert project.read() == files


def test_two_new_names_that_collide_are_refused_whole(projects):
    project = projects.new()
    session = project.open()
    for pair in (("a", "A"), ("d/one", "D/two"), ("Büro", NFD)):
        assert TAKEN in refusal(program(session, dict.fromkeys((*pair, "other"), "same")))
        assert project.read() == read(copy_of(session)) == {}


def test_no_spelling_of_gits_folder_gives_the_user_a_hook(projects):
    project = projects.new().commit({"a": "1"})
    session = project.open()
    for folder in (".Git", ".g\u200cit", "in/.GIT"):
        program(session, {f"{folder}/hooks/pre-commit": "evil"})
    assert not list(project.path.rglob("pre-commit"))


def test_a_protected_link_guards_a_target_that_is_made_in_another_spelling(projects):
    project = projects.new({".claude/settings.json": Link("../Conf/Claude.json")})
    assert "protected" in refusal(program(project.open(), {"conf/claude.JSON": "{}"}))


@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize(("old", "new"), [("readme", "README"), ("Src", "src")])
def test_a_rename_that_changes_only_case_lands_and_can_be_undone(projects, old, new, staged):
    project = projects.new(files := {"readme": "1", "Src/a": "2", "Src/in/b": "3"})
    session = project.open(staged=staged)
    call = program(session, lambda copy: (copy / old).rename(copy / new))
    if staged:
        applied(session)
    renamed = {name.replace(old, new): text for name, text in files.items()}
    assert project.read() == read(copy_of(session)) == renamed
    if not staged:
        undone(projects.gateway.approver, call)
        assert project.read() == read(copy_of(session)) == files


def test_a_folder_with_a_hidden_file_is_not_renamed_in_part(projects):
    project = projects.new(files := {"app/.env": "1", "app/a": "2"})
    call = program(project.open(), lambda copy: (copy / "app").rename(copy / "App"))
    assert TAKEN in refusal(call)
    assert project.read() == files


def test_staged_work_does_not_merge_into_what_the_user_has_since_made(projects):
    project = projects.new()
    session = project.open(staged=True)
    program(session, {"notes": "same"})
    project.write({"NOTES": "same"})
    assert TAKEN in json.dumps(refused(session))


def test_a_ref_cannot_stand_in_for_another_that_differs_in_case(projects):
    project = projects.new().commit({"a": "1"})
    project.git("branch", "topic/one")
    project.git("pack-refs", "--all")
    session, refs = project.open(), project.git("show-ref")
    for name in ("heads/Main", "heads/Topic/two", f"Replace/{'1' * 40}", "heads/main.LOCK"):
        call = program(session, lambda copy, ref=f"refs/{name}": git(copy, "update-ref", ref, "@"))
        assert TAKEN in call["result"]["content"]
        assert project.git("show-ref") == refs
    program(session, lambda copy: git(copy, "branch", "Other"))
    assert "refs/heads/Other" in project.git("show-ref")


def test_the_gateways_own_files_are_found_under_any_spelling(serve, disk, tmp_path):
    write(folder := disk / "own/Work", {"Data/": None})
    config = f"[workspaces.default]\npath = {json.dumps(str(disk / 'OWN/work'))}\n"
    with serve(disk / "own/WORK/DATA", config=config, bind=False) as gateway:
        session = gateway.session(mode="bypassPermissions")
        assert not (copy_of(session) / "Data/state").exists()
        assert "protected" in refusal(program(session, {"Data/settings.json": "x"}))
        assert (folder / "Data/settings.json").read_text() == "{}"


@pytest.mark.parametrize("known", [True, False])
def test_a_kept_workspace_there_refuses_a_colliding_upload(serve, tmp_path, monkeypatch, known):
    """The copy stays on a disk that minds case. In a cluster, the rules cannot see the volume."""
    monkeypatch.setattr(compiled_settings, "names", SimpleNamespace(ignores_case=lambda _: known))
    with serve(tmp_path) as gateway, loose_disk(*gateway.state_dir.glob("sandboxes/*/workspaces")):
        session = gateway.session(workspace="kept")
        first = gateway.admin.put(f"{session.path}/files", content=tar("notes"))
        if not known:
            assert "ignores letter case" in first.text
            return
        assert TAKEN in gateway.admin.put(f"{session.path}/files", content=tar("NOTES")).text
        assert read(copy_of(session)) == {"notes": "notes"}


def test_a_folder_that_alone_ignores_case_stays_out_of_the_copy(serve, tmp_path):
    with serve(tmp_path) as gateway, loose_disk(gateway.workspace / "share") as share:
        session = gateway.session(mode="bypassPermissions")
        refusal(program(session, {"share/new": "1"}))
        write(share, {"there": "1"})
        assert not (copy_of(session) / "share/there").exists()


def test_a_direct_mount_that_would_need_a_mask_is_refused(serve, disk, tmp_path):
    write(disk, {"data/open": "1"})
    config = f'[[sandbox.mounts]]\nsource = {json.dumps(str(disk / "data"))}\ntarget = "/data"\n'
    with serve(tmp_path, config=config, **rules(deny=["Read(//data/in/secret)"])) as gateway:
        assert gateway.session().bash("true")["status"] == "completed"
        write(disk, {"data/IN/Secret": "1"})
        assert "another spelling" in gateway.session().post("Bash", command="true").text


@pytest.mark.parametrize("seed", range(10))
def test_any_change_set_lands_exactly_and_is_undone_or_changes_nothing(disk, tmp_path, seed):
    chance = random.Random(seed)

    def tree(*, may_collide):
        found, folders = {}, [""]
        for folder in folders:
            names = [chance.choice([it, it.upper()]) for it in chance.sample("abc", 2)]
            for name in sorted({*names, *(["a"] if may_collide and chance.random() < 0.2 else [])}):
                if folder.count("/") < 2 and chance.random() < 0.5:
                    folders.append(f"{folder}{name}/")
                else:
                    found[folder + name] = chance.choice("12")
        return found

    base = Base(tmp_path, tree(may_collide=False), disk / f"random{seed}")
    changes = base.changes(after := tree(may_collide=True))
    paths = whole(after)
    if len({path.lower() for path in paths}) < len(paths):
        with pytest.raises((NotApplied, ChangedMeanwhile)):
            base.apply(changes)
    else:
        base.apply(changes)
        assert base.read() == paths
        base.apply(changes.inverse("undo"))
    assert base.read() == base.first


def test_a_rename_that_changes_only_case_is_finished_after_a_crash_at_any_step(disk, tmp_path):
    before, after = {"readme": "1", "Src/a": "2"}, {"README": "1", "src/a": "2"}
    for number in itertools.count():
        base = Base(tmp_path / str(number), before, disk / f"crash{number}")
        crashed = crash(base, changes := base.changes(after), number)
        base.apply(changes)
        assert base.read() == whole(after)
        if not crashed:
            break
    assert number > 10
