import os
import random
import subprocess
import tracemalloc

import pytest

from gateway.sandboxes.git.tracking import tracked, tracked_by
from gateway.sandboxes.mounts.mask_plan import exclude_line

NAMES = ["a", "dir/a b", "dir/sub/é*[x]?", "dir/sub/longer-" + "n" * 200, "#hash", "!bang", "end "]


def tracked_among(git_folder, wanted):
    top = os.path.dirname(git_folder)
    return {path[len(top) + 1 :] for path in tracked([f"{top}/{name}" for name in wanted])}


def _git(folder, *arguments):
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    return subprocess.check_output(["git", *arguments], cwd=folder, env=env, text=True)


def _repository(folder, hashing="sha1"):
    _git(folder, "init", "-q", f"--object-format={hashing}")
    for name in (*NAMES, "untracked"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(("version", "hashing"), [(2, "sha1"), (3, "sha256"), (4, "sha1")])
def test_the_index_is_read_as_git_wrote_it(tmp_path, version, hashing):
    _repository(tmp_path, hashing)
    _git(tmp_path, "--literal-pathspecs", "add", "--", *NAMES)
    if version > 2:
        _git(tmp_path, "update-index", "--skip-worktree", "a")
    _git(tmp_path, "update-index", f"--index-version={version}")
    known = {*NAMES, "dir", "dir/sub"}
    assert tracked_among(f"{tmp_path}/.git", {*known, "untracked", "di"}) == known
    assert tracked_among(f"{tmp_path}/.git", {"di"}) == set()


def test_a_damaged_index_neither_raises_nor_blocks(tmp_path):
    _repository(tmp_path)
    _git(tmp_path, "add", ".")
    _git(tmp_path, "update-index", "--index-version=4")
    index = tmp_path / ".git/index"
    whole, chance = index.read_bytes(), random.Random(4)
    for _ in range(300):
        damaged = bytearray(whole[: chance.randrange(1, len(whole))])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        index.write_bytes(damaged)
        assert tracked_among(f"{tmp_path}/.git", NAMES) <= set(NAMES)
    index.unlink()
    os.mkfifo(index)
    assert tracked_among(f"{tmp_path}/.git", NAMES) == set()


def test_an_exclude_line_matches_just_its_path(tmp_path):
    _repository(tmp_path)
    (tmp_path / "dir/sub/éxxx").touch()
    (tmp_path / ".git/excludes").write_text("\n".join(map(exclude_line, NAMES)))
    left = _git(tmp_path, "ls-files", "-z", "--others", "--exclude-from=.git/excludes")
    assert left.split("\0") == ["dir/sub/éxxx", "untracked", ""]


def test_an_index_of_deep_paths_cannot_fill_the_gateways_memory():
    """Each of these 4 KB names has 2,000 folders, which together take 4 MB."""
    entries = (bytes(60) + (4083).to_bytes(2) + b"%03d" % n + b"/a" * 2040 for n in range(60))
    padded = b"".join(entry + bytes(8 - len(entry) % 8) for entry in entries)
    index = b"DIRC" + (2).to_bytes(4) + (60).to_bytes(4) + padded + bytes(20)
    tracemalloc.start()
    try:
        assert tracked_by(index, {"059/a", "060"}) == {"059/a"}
        assert tracemalloc.get_traced_memory()[1] < 10 * len(padded)
    finally:
        tracemalloc.stop()
