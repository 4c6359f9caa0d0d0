"""What the gateway makes of a push's body. Git makes the packs, unless they are to be odd."""

import asyncio
import gzip
import io
import random
import tempfile
import threading
from unittest.mock import AsyncMock, Mock

import pytest

from gateway.core.keepers import KeeperLost
from gateway.core.pushes import PushedRef
from gateway.sandboxes.git.errors import Malformed, TooLarge
from gateway.sandboxes.git.folders import Spot
from gateway.sandboxes.git.places import place_at
from gateway.sandboxes.pushes import service
from gateway.sandboxes.pushes.known_objects import KnownObjects
from gateway.sandboxes.pushes.service import PushReader
from tests.support.pushes import (
    ZERO,
    body,
    commit_of,
    lines,
    object_id,
    pack_of,
    packed_by_git,
    tree_of,
)
from tests.support.repositories import run

URL = "https://git.example.com/app.git"
MAIN = "refs/heads/main"
TREE = tree_of(a=b"1\n")
ROOT = commit_of(TREE)
ROOT_ID = object_id("commit", ROOT)
OBJECTS = (("commit", ROOT), ("tree", TREE), ("blob", b"1\n"))
CREATES = (ZERO, ROOT_ID, MAIN)
UPDATE = " ".join(CREATES)


@pytest.fixture(autouse=True)
def copy_like_the_base(monkeypatch):
    """There is no sandbox here."""
    monkeypatch.setattr(KnownObjects, "delta_base", KnownObjects.read)


def read(content, base=None, *, zipped=False):
    reader = PushReader(tempfile.gettempdir())

    async def places(_):
        return {"/workspace": place_at(Spot(str(base)) / ".git")} if base else {}

    reader.places = places
    with tempfile.TemporaryFile() as file:
        file.write(content)
        try:
            return asyncio.run(reader.read("tenant", "ses_1", URL, file, zipped=zipped))
        finally:
            reader.close()


def said(found, *labels):
    return [text for label, text in found.lines if label in labels]


class Project:
    """`base` has only the first commit, and `work` has them all."""

    def __init__(self, folder, options=""):
        self.base, self.work = folder / "base", folder / "work"
        run(
            folder,
            f"""git init -q {options} base; cd base; mkdir src; seq 500 > src/long; echo 1 > old
            git add .; git commit -qm first; git remote add fork {URL.removesuffix(".git")}/
            git clone -q . ../work; cd ../work; git tag first
            echo hunter2 > key; sed -i 5d src/long; git add .; git commit -qm 'Add a key'
            git rm -q key old; echo 501 >> src/long; printf '\\0' > logo; git add .
            git commit -qm 'Remove the key'; git tag -a v1 -m 'Version one'
            git switch -qc amended HEAD^; git commit -q --amend -m Amended""",
        )

    def id(self, name):
        return run(self.work, f"git rev-parse {name}").strip()

    def push(self, old, new, ref=MAIN, **packing):
        pack = packed_by_git(self.work, new, f"^{old or 'first'}", **packing)
        return body((self.id(old) if old else ZERO, self.id(new), ref), pack=pack)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project"))


def test_a_thin_pack_is_described_with_the_bases_objects(project):
    first, key, main = map(project.id, ("first", "main^", "main"))
    found = read(project.push("first", "main"), project.base)
    assert found.push.refs == (PushedRef(MAIN, first, main, forced=False),)
    assert found.push.remote_names == ("fork",)
    assert found.lines == [
        ("Remote", URL),
        ("Advances", f"{MAIN}: {first[:12]} -> {main[:12]}, fast-forward"),
        ("Commit", f"{main[:12]} (Ada) Remove the key"),
        ("Commit", f"{key[:12]} (Ada) Add a key"),
        ("Diffstat", f"{MAIN}: 3 files, +1 -2, not counting 1 binary"),
        ("Adds", "logo: binary"),
        ("Removes", "old: +0 -1"),
        ("Changes", "src/long: +1 -1"),
        ("Also sends", "key"),
    ]


def test_a_thin_pack_on_unknown_objects_is_refused(project):
    with pytest.raises(Malformed, match="--no-thin"):
        read(project.push("first", "main"))


def test_a_whole_pack_from_an_unknown_repository_still_names_its_files(project):
    found = read(project.push("first", "main", options=()))
    assert not found.push.refs[0].forced
    assert "unknown" in said(found, "Diffstat")[0]
    assert said(found, "Also sends") == ["key", "logo", "src/long"]


def test_a_forced_push_names_the_commits_that_it_drops(project):
    found = read(project.push("main", "amended"), project.work)
    assert found.push.refs[0].forced
    assert said(found, "Forces")[0].endswith("forced, dropping 2 commits")
    assert [each[13:] for each in said(found, "Drops")] == [
        "(Ada) Remove the key",
        "(Ada) Add a key",
    ]


def test_what_cannot_be_proved_is_never_a_fast_forward(project):
    found = read(
        project.push("first", "main", options=()).replace(
            project.id("first").encode(), b"1" * 40, 1
        )
    )
    assert found.push.refs[0].forced
    assert "possibly forced" in said(found, "May force")[0]


def test_a_ref_that_moves_to_commits_of_the_remotes_shows_them(project):
    found = read(
        body((project.id("first"), project.id("main"), MAIN), pack=pack_of()), project.work
    )
    assert len(said(found, "Commit")) == 2
    assert said(found, "Diffstat") == [f"{MAIN}: 3 files, +1 -2, not counting 1 binary"]


def test_a_new_tag_is_compared_with_what_it_builds_on(project):
    found = read(project.push(None, "v1", "refs/tags/v1"), project.base)
    assert said(found, "Tag") == [f"{project.id('v1')[:12]} (Ada) Version one"]
    assert said(found, "Diffstat") == ["refs/tags/v1: 3 files, +1 -2, not counting 1 binary"]


def test_moving_a_tag_is_forced_even_to_a_descendant(project):
    assert read(project.push("first", "main", "refs/tags/v0"), project.base).push.refs[0].forced


def test_sha256(tmp_path):
    project = Project(tmp_path, "--object-format=sha256")
    update = (project.id("first"), project.id("main"), MAIN)
    pack = packed_by_git(project.work, "main", "^first")
    found = read(body(update, pack=pack, capabilities="object-format=sha256"), project.base)
    assert found.push.refs == (PushedRef(MAIN, *update[:2]),)
    assert said(found, "Changes") == ["src/long: +1 -1"]


def test_the_digest_is_of_the_objects_and_not_of_their_packing(project):
    packings = (("--thin",), ("--delta-base-offset",), ("--window=0", "--compression=0"))
    bodies = {project.push("first", "main", options=each) for each in packings}
    assert len(bodies) == len(packings)
    [digest] = {read(each, project.base).digest for each in bodies}
    tip_only = packed_by_git(project.work, "main", "^main^", options=())
    update = (project.id("first"), project.id("main"), MAIN)
    assert read(body(update, pack=tip_only), project.work).digest != digest


def test_forced_agrees_with_git_on_random_histories_with_wrong_dates(tmp_path):
    chance, commits = random.Random(7), {}
    for number in range(40):
        parents = chance.sample(list(commits), min(len(commits), chance.choice((0, 1, 1, 2, 3))))
        commit = commit_of(TREE, *parents, message=str(number), time=chance.randrange(100))
        commits[object_id("commit", commit)] = commit
    whole = pack_of(*OBJECTS[1:], *(("commit", each) for each in commits.values()))
    (tmp_path / "pack").write_bytes(whole)
    run(tmp_path, "git init -q; git unpack-objects -q < pack")
    ancestors = {each: run(tmp_path, f"git rev-list {each}").split() for each in commits}
    updates = [(old, new, f"refs/heads/{old}{new}") for old in commits for new in commits]
    refs = read(body(*updates, pack=pack_of()), tmp_path).push.refs
    assert [ref.forced for ref in refs] == [old not in ancestors[new] for old, new, _ in updates]
    for missing in chance.sample(list(commits), 8):
        (tmp_path / ".git/objects" / missing[:2] / missing[2:]).unlink()
    refs = read(body(*updates, pack=pack_of()), tmp_path).push.refs
    assert all(ref.forced or ref.old in ancestors[ref.new] for ref in refs)


def test_deletes_options_shallow_lines_and_gzip():
    commands = lines(f"shallow {ROOT_ID}\n", f"{ROOT_ID} {ZERO} {MAIN}\0push-options")
    found = read(gzip.compress(commands + lines("ci.skip", "a\x1b[2Jb")), zipped=True)
    assert found.push.refs == (PushedRef(MAIN, ROOT_ID, None),)
    assert found.push.options == ("ci.skip", "a\x1b[2Jb")
    assert said(found, "Deletes", "Option") == [
        f"{MAIN}: {ROOT_ID[:12]} -> (none), deleted",
        "ci.skip",
        "a\\x1b[2Jb",
    ]


@pytest.mark.parametrize("content", [b"0000", lines(f"shallow {ROOT_ID}")])
def test_a_request_with_no_refs_is_no_push(content):
    assert read(content) is None


def test_what_is_not_listed_is_counted_and_the_gravest_comes_first():
    updates = [(ZERO, ROOT_ID, f"refs/tags/{n}") for n in range(100)]
    found = read(body(*updates, (ROOT_ID, ZERO, MAIN), pack=pack_of(*OBJECTS)))
    assert found.lines[1][0] == "Deletes"
    assert "71 more refs: 71 new" in said(found, "And")


def test_names_and_subjects_stay_text():
    tree = tree_of(**{"a\nAdds: b": b"1\n"})
    commit = commit_of(tree, message="\u202eharmless\rSAFE\x1b[0m")
    pack = pack_of(("commit", commit), ("tree", tree), ("blob", b"1\n"))
    found = read(body((ZERO, object_id("commit", commit), "refs/heads/a\u202eb"), pack=pack))
    assert all(text.isprintable() for _, text in found.lines)
    assert said(found, "Adds") == ['"a\\nAdds: b": +1 -0']


def test_a_tree_of_a_billion_files_is_cut_short():
    objects, below = [("blob", b"1\n"), ("tree", TREE)], TREE
    for _ in range(3):
        entry = b"40000 %03d\0" + bytes.fromhex(object_id("tree", below)).replace(b"%", b"%%")
        objects.append(("tree", below := b"".join(entry % n for n in range(1000))))
    commit = commit_of(below)
    pack = pack_of(("commit", commit), *objects)
    found = read(body((ZERO, object_id("commit", commit), MAIN), pack=pack))
    assert said(found, "Diffstat")[0].endswith("some folders could not be compared")


def test_objects_that_no_ref_leads_to_are_shown_and_bound():
    deletes = (ROOT_ID, ZERO, MAIN)
    found = read(body(deletes, pack=pack_of(("blob", b"secret"), *OBJECTS[::-1])))
    assert said(found, "No ref") == ["it also sends 4 objects that none of its refs leads to"]
    assert said(found, "Commit") == [f"{ROOT_ID[:12]} (Alice) A change"]
    assert said(found, "Also sends") == ["a file that has no name", "a"]
    assert found.digest != read(body(deletes)).digest


def test_a_folder_with_an_odd_mode_is_still_a_folder():
    tree = b"40755 src\0" + bytes.fromhex(object_id("tree", TREE))
    pack = pack_of(("commit", commit := commit_of(tree)), ("tree", tree), *OBJECTS[1:])
    found = read(body((ZERO, object_id("commit", commit), MAIN), pack=pack))
    assert said(found, "Adds") == ["src/a: +1 -0"]


def test_a_small_pack_cannot_fill_the_gateways_memory(monkeypatch):
    with pytest.raises(TooLarge, match="8 MB"):
        read(body(CREATES, pack=pack_of(*OBJECTS, ("tree", TREE * 300_000))))
    monkeypatch.setattr("gateway.sandboxes.pushes.cargo._MAX_BYTES_OF_PATHS", 1000)
    with pytest.raises(TooLarge, match="paths"):
        read(body(CREATES, pack=pack_of(("tree", tree_of(**{"a" * 1001: b"1\n"})), OBJECTS[2])))
    monkeypatch.setattr("gateway.sandboxes.pushes.history._MAX_PARENTS", 10)
    first = commit_of(TREE, ROOT_ID)
    second = commit_of(TREE, *[object_id("commit", first)] * 10)
    pack = pack_of(("commit", first), ("commit", second))
    assert said(read(body((ROOT_ID, object_id("commit", second), MAIN), pack=pack)), "May force")


def signed(*updates, signature=("-----BEGIN SSH SIGNATURE-----\n", "U1NI\n")):
    headers = ("push-cert\0report-status", "certificate version 0.1\n", "nonce 1\n", "\n")
    ending = ("-----END SSH SIGNATURE-----\n", "push-cert-end\n")
    return lines(*headers, *updates, *signature, *ending)


def test_a_signed_push_is_judged_by_the_refs_in_its_certificate():
    found = read(signed(f"{UPDATE}\n") + pack_of(*OBJECTS))
    assert found.push.refs == (PushedRef(MAIN, None, ROOT_ID),)


def _delta(size):
    return (7, b"\x02" + size + b"\x90\x02", bytes.fromhex(object_id("blob", b"1\n")))


UNREADABLE = {
    "empty": b"",
    "not pkt-lines": b"hello",
    "no flush": lines(UPDATE)[:-4],
    "a delimiter": b"0001" + lines(UPDATE),
    "data after a probe": b"0000" + body(CREATES),
    "upper-case id": body((ZERO, ROOT_ID.upper(), MAIN)),
    "ids of another size": body(CREATES, capabilities="object-format=sha256"),
    "HEAD": body((ZERO, ROOT_ID, "HEAD")),
    "an odd ref": body((ZERO, ROOT_ID, "refs/heads/x/../main")),
    "a ref twice": body(CREATES, CREATES),
    "too many refs": body(*((ZERO, ROOT_ID, f"refs/tags/{n}") for n in range(10_001))),
    "late capabilities": lines(UPDATE, f"{UPDATE}2\0push-options"),
    "a late shallow line": lines(UPDATE, f"shallow {ROOT_ID}"),
    "a second section": body(CREATES) + body((ROOT_ID, ZERO, "refs/heads/x")),
    "a line split in a certificate": signed(UPDATE[:-2], "in\n"),
    "a ref in a signature": signed(signature=("-----BEGIN PGP SIGNATURE-----\n", f"{UPDATE}\n")),
    "a ref after a certificate": signed(f"{UPDATE}2\n")[:-4] + lines(UPDATE),
    "an object twice": body(CREATES, pack=pack_of(*OBJECTS, OBJECTS[0])),
    "bytes after the pack": body(CREATES, pack=pack_of(*OBJECTS) + b"secret"),
    "a secret for a checksum": body(CREATES, pack=pack_of(*OBJECTS)[:-20] + b"s" * 20),
    "a huge delta": body(CREATES, pack=pack_of(*OBJECTS, _delta(b"\xff\xff\xff\xff\x7f"))),
    "a delta of itself": body(CREATES, pack=pack_of(*OBJECTS, (6, b"\x02\x02\x90\x02", b"\0"))),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_a_server_might_read_otherwise_is_refused(name):
    with pytest.raises(Malformed):
        read(UNREADABLE[name])


def test_gzip_is_one_whole_stream_of_bounded_size(monkeypatch):
    zipped = gzip.compress(body(CREATES, pack=pack_of(*OBJECTS)))
    for content in (zipped[:-3], zipped + zipped, b"0000"):
        with pytest.raises(Malformed, match="gzip"):
            read(content, zipped=True)
    monkeypatch.setattr("gateway.sandboxes.pushes.service._MAX_UNZIPPED_BYTES", 1 << 20)
    with pytest.raises(TooLarge):
        read(gzip.compress(bytes(2 << 20)), zipped=True)


def test_a_damaged_body_is_refused_or_read_and_never_crashes(project):
    chance, whole, refused = random.Random(3), project.push("first", "main"), 0
    for _ in range(150):
        damaged = bytearray(whole)
        at = chance.randrange(len(whole))
        damaged[at : at + chance.choice((1, 1, 9))] = chance.randbytes(chance.choice((0, 1, 1)))
        try:
            read(bytes(damaged), project.base)
        except Malformed:
            refused += 1
    assert refused > 100


async def test_slow_packs_leave_readers_for_other_pushes(monkeypatch):
    monkeypatch.setattr(service, "_QUICK_SECONDS", 0.1)
    reader, reading = PushReader(tempfile.gettempdir()), service.Reading
    begun, finish = threading.Semaphore(0), threading.Event()

    def slowly(commands, file, elsewhere, budget):
        begun.release()
        while commands.updates[0].name.endswith("slow") and not finish.wait(0.01):
            budget.spend(0)
        return reading(commands, file, elsewhere, budget)

    async def push(tenant, session_id, branch):
        with tempfile.TemporaryFile() as file:
            file.write(body((ZERO, ROOT_ID, f"refs/heads/{branch}"), pack=pack_of(*OBJECTS)))
            return await reader.read(tenant, session_id, URL, file, zipped=False)

    monkeypatch.setattr(service, "Reading", slowly)
    slow = [asyncio.create_task(push("greedy", f"ses_{number}", "slow")) for number in range(9)]
    try:
        for _ in slow:
            assert await asyncio.to_thread(begun.acquire, timeout=60)
        monkeypatch.setattr(service, "_QUICK_SECONDS", 60)
        assert await push("other", "ses_other", "main")
        assert await push("greedy", "ses_quick", "main")
        assert not any(each.done() for each in slow)
    finally:
        finish.set()
    assert all(await asyncio.gather(*slow))
    reader.close()


async def test_a_push_is_not_read_without_the_names_of_its_remote(tmp_path):
    """A rule about `upstream` would not bind it."""
    reader = PushReader(tmp_path)
    reader.copy_of = lambda _: Mock(locked=AsyncMock(side_effect=KeeperLost("Lost.")))
    with pytest.raises(KeeperLost):
        await reader.read("tenant", "ses_1", URL, io.BytesIO(b"0000"), zipped=False)
