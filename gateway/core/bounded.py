"""Caches with a limit in bytes. A limit on entries would let whoever fills them choose its size."""

import sys
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from functools import cache, wraps
from gc import get_referents
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Generic, TypeVar, cast

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])

MB = 1 << 20
# What the cache itself needs for an entry.
_ENTRY_BYTES = 200
_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType)


def size_of(*values: object) -> int:
    """The bytes of these objects and of all that they hold. It takes time in proportion."""
    size, seen = 0, set[int]()
    waiting = list(values)
    while waiting:
        each = waiting.pop()
        if id(each) not in seen and not isinstance(each, _SHARED):
            seen.add(id(each))
            size += sys.getsizeof(each)
            waiting += get_referents(each)
            if isinstance(each, dict):
                waiting += each  # The collector is not told of keys that are all strings.
    return size


class BoundedCache(Generic[Key, Value]):
    """Forgets what was used longest ago. It may be used from any thread.

    The newest entry stays even if it alone is too large, since whoever made it is using it.
    """

    def __init__(self, most_bytes: int) -> None:
        self.bytes = 0
        self._most = most_bytes
        self._entries = OrderedDict[Key, tuple[Value, int]]()
        self._lock = threading.Lock()

    def __contains__(self, key: Key) -> bool:
        return key in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Key) -> Value | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def keep(self, key: Key, value: Value, size: int | None = None) -> Value:
        """Pass `size` if it is known, or if `value` is large or refers to shared objects."""
        size = _ENTRY_BYTES + (size_of(key, value) if size is None else size)
        with self._lock:
            self.bytes += size - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, size
            while self.bytes > self._most and len(self._entries) > 1:
                self.bytes -= self._entries.popitem(last=False)[1][1]
        return value

    def pop(self, key: Key) -> Value | None:
        with self._lock:
            value, size = self._entries.pop(key, (None, 0))
            self.bytes -= size
            return value

    def items(self) -> list[tuple[Key, Value]]:
        with self._lock:
            return [(key, value) for key, (value, _) in self._entries.items()]


def memoized(most_bytes: int, size: Callable[..., int] = size_of) -> Callable[[Function], Function]:
    """For a pure function that is called too often for a BoundedCache. When full, it starts afresh.

    `size` is given the result, and then the arguments.
    """

    def decorate(function: Function) -> Function:
        held = 0

        @cache
        @wraps(function)
        def remembered(*arguments: Hashable) -> object:
            nonlocal held
            result = function(*arguments)
            added = _ENTRY_BYTES + size(result, *arguments)
            if (held := held + added) > most_bytes:
                remembered.cache_clear()
                held = added
            return result

        return cast(Function, remembered)

    return decorate


def add_to(counts: Counter[Key], key: Key, amount: int) -> None:
    """A count that comes to zero is dropped, so that keys do not pile up."""
    counts[key] += amount
    if not counts[key]:
        del counts[key]
