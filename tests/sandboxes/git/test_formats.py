"""The index and the config are read and written as real git does."""

import random
import zlib

import pytest

from gateway.sandboxes.git.config import edited, parse_config
from gateway.sandboxes.git.errors import Malformed
from gateway.sandboxes.git.index import SKIP_WORKTREE, Entry, Index, checksum, differences
from gateway.sandboxes.git.index_files import index_file, parse_index
from gateway.sandboxes.git.objects import loose_object
from gateway.sandboxes.git.refs import ids_in_reflog, parse_packed
from tests.support.repositories import run


def random_entries(chance, id_size):
    names = {
        b"%b/%d" % (b"d" * chance.randint(1, 300), n % 40) for n in range(chance.randrange(300))
    }
    flags = (0, 0, SKIP_WORKTREE)
    return {
        Entry(n, 0o100644, chance.randbytes(id_size), chance.choice(flags)) for n in sorted(names)
    }


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize(("algorithm", "id_size"), [("sha1", 20), ("sha256", 32)])
def test_an_index_survives_a_trip_through_git(algorithm, id_size, compact, tmp_path):
    index = Index.of(random_entries(random.Random(1), id_size), id_size)
    run(tmp_path, f"git init -q --object-format={algorithm}")
    file = tmp_path / ".git/index"
    file.write_bytes(index_file(index, compact=compact))
    assert run(tmp_path, "git ls-files").split() == [entry.name.decode() for entry in index]
    run(tmp_path, f"git update-index --index-version {3 if compact else 4}")
    assert list(parse_index(file.read_bytes(), id_size)) == list(index)


@pytest.mark.parametrize("seed", range(20))
def test_differences_are_those_of_the_entries(seed):
    chance = random.Random(seed)
    old = random_entries(chance, 20)
    by_name = {each.name: each for each in sorted(old) if chance.random() < 0.95}
    by_name |= {e.name: e for e in sorted(random_entries(chance, 20)) if chance.random() < 0.05}
    new = set(by_name.values())
    before, after = Index.of(old, 20), Index.of(new, 20)
    refreshed = {n: after.entry(n).encoded(chance.randbytes(40)) for n in range(0, after.size, 7)}
    after = after.replacing(refreshed)
    pairs = list(differences(before, after))
    assert {gone for gone, _ in pairs if gone} == old - new
    assert {come for _, come in pairs if come} == new - old
    assert after.fingerprint == sum(map(checksum, new))


def test_garbage_is_only_ever_malformed():
    chance = random.Random(2)
    index = Index.of(random_entries(chance, 20), 20)
    refused = 0
    for sound in (index_file(index), index_file(index, compact=True)) * 100:
        damaged = bytearray(sound[: chance.randrange(1, len(sound))])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        try:
            list(differences(index, parse_index(bytes(damaged) + bytes(20), 20)))
        except Malformed:
            refused += 1
    assert refused > 100


def test_an_object_cannot_inflate_past_its_stated_size():
    found = loose_object([zlib.compress(b"blob 5\0" + bytes(10 << 20))])
    with pytest.raises(Malformed):
        found.whole()


def listed_by_git(folder, content):
    (folder / "config").write_bytes(content)
    found = {}
    for each in run(folder, "git config -f config --list -z").split("\0")[:-1]:
        key, has_value, value = each.partition("\n")
        found[key] = (*found.get(key, ()), value if has_value else "true")
    return found


def test_a_config_means_what_it_means_to_git(tmp_path):
    content = (
        b'# top\n[Core] Flag\n[a "B.\\"c"] ; note\n k = one  two ; note\n k = "x;y" \\\n z\n'
        b'[a.old]\r\n\tk = "tab\\t" \r\n empty =\n[a "B.\\"c"]\n j=\\\\'
    )
    assert parse_config(content) == listed_by_git(tmp_path, content)


def test_no_value_can_set_another_key(tmp_path):
    chance = random.Random(3)
    alphabet = ['"', "\\", "\n", "#", ";", " ", "\t", "[core]", "pager = x", "a"]
    values = ["".join(chance.choices(alphabet, k=5)) for _ in range(200)]
    content = edited(b"[a]\n\tkept = 1\n[b]\n\tgone = 1", {'a.x"]\\.k': values, "b.gone": ()})
    assert listed_by_git(tmp_path, content) == {"a.kept": ("1",), 'a.x"]\\.k': tuple(values)}
    assert b"[b]" not in content


@pytest.mark.parametrize(
    ("parse", "start", "repeated"),
    [
        (parse_packed, b"", b"a" * 40 + b" "),
        (lambda line: ids_in_reflog(line, 20), b"a a ", b"> 1 +0000\t"),
        (parse_config, b"[a]\nb = ", b'"" '),
        (parse_config, b'[a "%b"]\n' % (b"b" * 5000), b"c\n"),
        (parse_config, b"[a]\n", b"c\n"),
    ],
    ids=["packed refs", "reflog", "empty quotes", "long section", "many keys"],
)
def test_text_that_is_made_to_be_slow_is_refused(parse, start, repeated):
    """Each would take hours if the work grew with the square of its length."""
    with pytest.raises(Malformed):
        parse(start + repeated * (2_000_000 // len(repeated)) + (b"\\x" * (b"=" in start)))
