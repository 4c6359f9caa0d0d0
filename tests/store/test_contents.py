import hashlib
import os

import pytest

from gateway.store.contents import Contents

SIZES = pytest.mark.parametrize("pieces", [[], [b"a", b"b"], [bytes(700_000)] * 3], ids=len)


@pytest.fixture
def contents(tmp_path):
    return Contents(tmp_path / "contents")


@SIZES
def test_content_is_kept_once_and_privately(contents, tmp_path, pieces):
    content = b"".join(pieces)
    digest, size = contents.add(pieces)
    first = os.stat(contents.path(digest))
    assert (digest, size) == (hashlib.sha256(content).hexdigest(), len(content))
    assert contents.add(pieces)[0] == contents.add_bytes(content) == digest
    assert os.path.samestat(first, os.stat(contents.path(digest)))
    assert (contents.read(digest), first.st_mode & 0o077) == (content, 0)
    assert set(os.listdir(tmp_path / "contents")) == {digest, "lock"}


@SIZES
def test_damaged_content_is_not_read_and_adding_mends_it(contents, pieces):
    digest, size = contents.add(pieces)
    os.truncate(contents.path(digest), 1)
    assert not contents.has(digest, size)
    with pytest.raises(OSError, match="damaged"):
        contents.read(digest)
    contents.add(pieces)
    assert contents.read(digest) == b"".join(pieces)


def test_a_source_that_fails_leaves_no_draft(contents, tmp_path):
    def pieces():
        yield bytes(2 << 20)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        contents.add(pieces())
    assert os.listdir(tmp_path / "contents") == []


def test_only_a_digest_names_content(contents, tmp_path):
    contents.add_bytes(b"")
    (tmp_path / "other").write_text("")
    assert not contents.has("../other")


def test_only_what_is_old_and_unwanted_is_removed(contents, tmp_path):
    wanted, old, again = (contents.add_bytes(each) for each in (b"wanted", b"old", b"again"))
    folder = tmp_path / "contents"
    (folder / "draft-stale").touch()
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    (folder / "draft-in-use").touch()
    contents.add_bytes(b"again")
    contents.remove_except([wanted], spare_newer_than_s=60)
    assert set(os.listdir(folder)) == {wanted, again, "draft-in-use", "lock"}
    assert not contents.has(old)
