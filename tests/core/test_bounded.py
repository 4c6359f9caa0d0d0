import tracemalloc
from dataclasses import dataclass

from gateway.core.bounded import MB, BoundedCache, memoized, size_of


def test_it_forgets_what_was_used_longest_ago():
    cache = BoundedCache(2 * MB + 1000)
    for key in "ab":
        cache.keep(key, key, MB)
    cache.get("a")
    cache.keep("c", "c", MB)
    assert cache.items() == [("a", "a"), ("c", "c")]


def test_large_keys_and_values_count():
    cache = BoundedCache(MB)
    for number in range(20):
        cache.keep((str(number) * 50_000,), {"text": [str(number) * 50_001]})
    assert size_of(cache.items()) <= MB < 2 * cache.bytes


def test_replacing_or_removing_an_entry_gives_its_room_back():
    cache = BoundedCache(MB)
    cache.keep("a", "x" * 1000)
    cache.keep("a", "y" * 9000)
    assert cache.pop("a") == "y" * 9000
    assert (cache.bytes, cache.pop("a")) == (0, None)


def test_an_entry_that_is_too_large_stays_only_until_the_next():
    cache = BoundedCache(1000)
    cache.keep("large", "x" * 2000)
    assert "large" in cache
    cache.keep("small", "")
    assert cache.items() == [("small", "")]


def test_a_size_is_what_was_allocated():
    @dataclass(slots=True)
    class Entry:
        names: tuple

    tracemalloc.start()
    value = {f"key {n}" * 9: Entry((f"name {n}" * 9, [n])) for n in range(2000)}
    allocated = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.8 < size_of(value) / allocated < 1.25


def test_a_memoized_function_starts_afresh_when_it_is_full():
    asked = []

    @memoized(MB)
    def doubled(text):
        asked.append(text[0])
        return text * 2

    for letter in "aabcda":
        assert doubled(letter * 100_000) == letter * 200_000
    assert asked == list("abcda")
