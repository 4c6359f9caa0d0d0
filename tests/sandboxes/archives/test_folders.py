import io
import os
import random
import subprocess

import pytest

from gateway.core.errors import CallgateError, Conflict, InvalidInput, TooLarge
from gateway.sandboxes.archives import pack, unpack
from tests.support.archives import HOSTILE, contents, folder, hard_link, link, member, snapshot, tar


def unpacked(archive, root, **options):
    return unpack(io.BytesIO(archive), root, **options)


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    (root / "src" / ("é" * 100)).mkdir(parents=True)
    (root / "src/big").write_bytes(random.Random(1).randbytes(600_001))
    (root / "run").write_text("#!/bin/sh\n")
    (root / "run").chmod(0o755)
    os.utime(root / "run", (1000, 1000))
    (root / "src/empty").touch()
    (root / "src/link").symlink_to("../run")
    return root


def test_a_folder_survives_the_round_trip(project, tmp_path):
    result = unpacked(b"".join(pack(project, [])), tmp_path / "copy")
    assert snapshot(tmp_path / "copy") == snapshot(project)
    assert (result.files, result.bytes) == (4, 600_011)
    status = (tmp_path / "copy/run").stat()
    assert (status.st_mode & 0o100, status.st_mtime) == (0o100, 1000)


@pytest.mark.parametrize("style", ["gnu", "pax"])
def test_what_tar_makes_is_read(project, tmp_path, style):
    os.link(project / "run", project / "twin")
    archive = subprocess.check_output(["tar", "-c", f"--format={style}", "-C", project, "."])
    unpacked(archive, tmp_path / "copy")
    assert snapshot(tmp_path / "copy") == snapshot(project)


def test_packing_names_what_cannot_travel_and_honours_exclusions(project):
    os.mkfifo(project / "pipe")
    (project / "python").symlink_to("/usr/bin/python3")
    (project / "caf\udce9").touch()
    left_out = []
    archive = b"".join(pack(project, left_out, ["é*", "./src/big", "empty/"]))
    assert list(contents(archive)) == ["run", "src", "src/link"]
    assert [item.path for item in left_out] == ["caf\\udce9", "pipe", "python"]


@pytest.mark.parametrize("kind", HOSTILE)
def test_a_hostile_archive_changes_nothing(tmp_path, kind):
    with pytest.raises((InvalidInput, TooLarge)):
        unpacked(tar("harmless", *HOSTILE[kind]), tmp_path / "a/b", overwrite=True)
    assert snapshot(tmp_path) == {}


def test_hard_links_cannot_multiply_a_file(tmp_path):
    copies = (hard_link(f"copy{n}", "big") for n in range(9))
    with pytest.raises(TooLarge):
        unpacked(tar(member("big", bytes(100_000)), *copies), tmp_path)


def test_no_set_id_bit_is_written(tmp_path):
    unpacked(tar(member("program", mode=0o6777)), tmp_path)
    assert (tmp_path / "program").stat().st_mode & 0o7122 == 0o100


def test_a_file_is_replaced_only_on_request_and_never_through_a_link(tmp_path):
    outside, root = tmp_path / "outside", tmp_path / "root"
    unpacked(tar("file"), outside)
    root.mkdir()
    (root / "file").symlink_to(outside / "file")
    (root / "folder").symlink_to(outside)
    before = snapshot(tmp_path)
    with pytest.raises(Conflict, match="exists"):
        unpacked(tar("new", "file"), root)
    with pytest.raises(Conflict, match="link"):
        unpacked(tar("new", "folder/file"), root, overwrite=True)
    assert snapshot(tmp_path) == before
    unpacked(tar(member("file", b"new")), root, overwrite=True)
    assert snapshot(tmp_path) == before | {"root/file": b"new"}


@pytest.mark.parametrize(
    "steering",
    [
        ".git/config",
        ".git/hooks/pre-commit",
        "vendor/.GIT/Config",
        ".git/modules/a/hooks/post-checkout",
        ".git/commondir",
        ".claude/settings.json",
        "callgate.toml",
        "sub/.git",
        link("sub/.git", "../planted"),
        link(".git/modules", "../planted"),
    ],
)
def test_what_the_host_would_obey_is_left_out_unless_asked_for(tmp_path, steering):
    archive = tar(".git/refs/heads/config", steering)
    result = unpacked(archive, tmp_path / "safe")
    assert (result.files, result.left_out_count) == (1, 1)
    assert result.left_out[0].path not in snapshot(tmp_path / "safe")
    unpacked(archive, tmp_path / "all", protected=True)
    assert result.left_out[0].path in snapshot(tmp_path / "all")


def test_no_tangle_of_links_leads_outside(tmp_path):
    written = 0
    for seed in range(400):
        rng, root = random.Random(seed), tmp_path / str(seed)

        def name(steps="ab", rng=rng):
            return "/".join(rng.choices(steps, k=rng.randint(1, 3)))

        for _ in range(3):
            makers = [name, lambda: folder(name()), lambda: link(name(), name(["a", "b", ".."]))]
            before = snapshot(root)
            try:
                archive = tar(*(rng.choice(makers)() for _ in range(2)))
                unpacked(archive, root, overwrite=True)
                written += 1
            except CallgateError:
                assert snapshot(root) == before, seed
        for path in root.rglob("*"):
            assert f"{os.path.realpath(path)}/".startswith(f"{root}/"), seed
    assert written > 200 and all(path.name.isdigit() for path in tmp_path.iterdir())


def test_a_damaged_archive_is_refused_or_read_and_never_crashes(tmp_path):
    whole = tar("a", "é" * 60, link("l", "a"), hard_link("h", "a"), member("m", mtime=1.5))
    refused = 0
    for seed in range(600):
        rng, damaged = random.Random(seed), bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(whole) // 512) * 512 + rng.randrange(30)] = rng.choice(
                b"09-./= \n\0\xff"
            )
        try:
            unpacked(damaged[: rng.choice([None, rng.randrange(len(whole))])], tmp_path / str(seed))
        except CallgateError:
            refused += 1
            assert snapshot(tmp_path / str(seed)) == {}, seed
    assert 300 < refused < 600
