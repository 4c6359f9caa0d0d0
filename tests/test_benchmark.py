"""What the benchmark's comparisons rest on. `scripts/benchmark --quick` checks the rows."""

from collections import Counter
from statistics import median

import pytest

from benchmarks import projects
from benchmarks.friction import c_session, python_session, shell_session
from benchmarks.friction.player import Player
from benchmarks.friction.steps import bash, job_output, kill_job, start_job
from tests.sandboxes.egress.servers import Server, Site
from tests.upgrade.source import MissingCommit, unpack_commit


def test_a_source_tree_has_the_stated_files_and_bytes_in_folders_of_varied_size(tmp_path):
    paths = projects.source_tree(tmp_path, 1000)
    assert set(paths) == set(filter(lambda path: path.is_file(), tmp_path.rglob("*")))
    contents = {path.read_bytes() for path in paths}
    assert len(contents) == 1000
    assert sum(map(len, contents)) == pytest.approx(7_400_000, rel=0.01)
    in_folders = Counter(path.parent for path in paths).values()
    assert median(in_folders) < 12 and max(in_folders) > 40


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: path.rename(path.with_suffix(".txt")),
        lambda path: path.write_bytes(b"!" + path.read_bytes()[1:]),
    ],
    ids=["missing", "renamed", "one byte"],
)
def test_the_checksum_tells_a_whole_copy_from_one_with_a_wrong_file(tmp_path, spoil):
    original, copy = tmp_path / "original", tmp_path / "copy"
    for base in (original, copy):
        base.mkdir()
        paths = projects.source_tree(base, 30)
    assert projects.checksum(copy) == projects.checksum(original)
    spoil(paths[-1])
    assert projects.checksum(copy) != projects.checksum(original)


def test_a_release_is_unpacked_as_committed_and_a_clone_without_it_is_told_what_to_do(tmp_path):
    (clone := tmp_path / "clone").mkdir()
    [path] = projects.repository(clone, 1)
    committed = path.read_bytes()
    path.write_text("changed since")
    unpack_commit("main", tmp_path / "release", clone)
    assert (tmp_path / "release" / path.relative_to(clone)).read_bytes() == committed
    with pytest.raises(MissingCommit, match="git fetch --unshallow"):
        unpack_commit("1" * 40, tmp_path / "absent", clone)


@pytest.mark.parametrize("session", [python_session, c_session, shell_session])
def test_a_scripted_session_has_sixty_calls_or_more(session):
    assert len(session.STEPS) >= 60


@pytest.fixture(scope="module")
def index():
    with Server(Site) as server:
        yield server


@pytest.fixture(scope="module")
def player(serve, index, tmp_path_factory):
    """With trials off, so that every command prompts and only the evidence tells them apart."""
    settings = {"sandbox": {"trials": False, "network": {"allowedDomains": ["index.test"]}}}
    config = '[egress]\nupstream_proxy = ""\nhosts = { "index.test" = "127.0.0.1" }'
    (base := tmp_path_factory.mktemp("friction") / "workspace").mkdir()
    projects.small_repository(base, dict.fromkeys(("a.txt", "b.txt", "c.txt"), "a\n"))
    with serve(base.parent, settings=settings, config=config) as gateway:
        yield Player(gateway, index)


@pytest.mark.docker
@pytest.mark.parametrize(
    ("command", "needless"),
    [
        ("python3 -c 'print(1)'", True),
        ("touch a.txt && git add a.txt", True),
        ("chmod +x b.txt", False),
        ("git rm -q --cached c.txt", False),
        ("git tag first", False),
        ("curl -fs {url}", False),
    ],
)
def test_a_prompt_is_needless_unless_its_call_did_something(player, index, command, needless):
    played = player.play(bash(command.format(url=index.url("index.test", "/hello"))))
    assert (len(played.prompts), played.needless, played.faults) == (1, needless, ())


@pytest.mark.docker
def test_a_job_needs_its_prompt_and_is_followed_by_its_id(player):
    steps = start_job("python3 -c 'print(6 * 7)'; sleep 600"), job_output("42"), kill_job()
    played = [player.play(step) for step in steps]
    assert [len(each.prompts) for each in played] == [1, 0, 0]
    assert not any(each.needless or each.faults for each in played)


@pytest.mark.docker
@pytest.mark.parametrize(
    "step",
    [
        bash("false"),
        bash("echo one", "two"),
        bash("true", leaves={"a.txt": "b"}),
        bash("true", leaves={"a.txt": None}),
        bash("true", leaves={"absent.txt": ""}),
    ],
)
def test_a_call_that_does_not_do_what_its_script_expects_is_a_fault(player, step):
    assert len(player.play(step).faults) == 1
