"""The frames between the gateway and a keeper in another process. No I/O.

The gateway sends work as a pickle. A keeper may share a node with sandboxes, so what it sends is
plain data: reading that runs no code of its choosing, and changes no class.
"""

import dataclasses
import io
import pickle
import struct
import sys
import traceback
from enum import Enum, IntEnum
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import BaseModel

# The kind, the number of the request, and the size of the body.
HEADER = struct.Struct("<BQQ")
# Enough for a change set of a million files.
MAX_BODY_BYTES = 512 << 20
PING_S = 10
# Either end gives up on the other after this long without a frame.
SILENCE_S = 90
# The frozen dataclasses that a keeper may send. Most others are services, whose methods do I/O.
_RECORDS = (
    "gateway.core.",
    "gateway.calls.staging.planning.Plan",
    "gateway.sandboxes.git.folders.Spot",
    "gateway.sandboxes.git.places.Place",
    "gateway.sandboxes.stages.origins.Origins",
    "gateway.sandboxes.sync.marks.Marks",
    "gateway.sandboxes.sync.reach.Reach",
    "gateway.sandboxes.sync.worker.Status",
)


class Kind(IntEnum):
    # From the gateway. The number of a HOLD names its object, until a RELEASE.
    RUN = 1
    TELL = 2
    HOLD = 3
    RELEASE = 4
    # From the keeper. FORGET has the number of a callback that it no longer needs.
    CALL_BACK = 5
    FORGET = 6
    # From either.
    RESULT = 7
    ERROR = 8
    PING = 9


class Garbled(Exception):
    """What the other end sent is not plain data."""


def frame(kind: Kind, number: int, body: bytes = b"") -> bytes:
    return HEADER.pack(kind, number, len(body)) + body


def encode(value: object) -> bytes:
    """Raises TypeError for what is not plain data."""
    _Encoder(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


def encode_error(error: BaseException) -> bytes:
    try:
        return encode(error)
    except Exception:
        return encode(RuntimeError("".join(traceback.format_exception(error))))


def encode_for_keeper(error: BaseException) -> bytes:
    """As a pickle that also imports the error's module, which a keeper may not have needed."""
    module = type(error).__module__ if _is_ours(type(error)) else __name__
    return pickle.dumps(partial(_import_and_decode, module, encode_error(error)))


def _import_and_decode(module: str, body: bytes) -> Any:
    import_module(module)
    return decode(body)


def decode(body: bytes) -> Any:
    try:
        return _Decoder(io.BytesIO(body)).load()
    except Exception as error:
        raise Garbled(type(error).__name__) from error


class _Encoder(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle does not ask about built-in values."""
        if any(value is builder for builder in _BUILDERS.values()):
            return NotImplemented
        kind = type(value)
        name = kind.__module__, kind.__qualname__
        if _is_record(kind):
            return _record, (*name, *(getattr(value, each) for each in _fields(kind)))
        if isinstance(value, Path):
            return _path, (str(value),)
        if isinstance(value, BaseModel):
            return _model, (*name, {key: _plain(each) for key, each in value})
        if isinstance(value, OSError):
            return _os_error, (value.errno, value.strerror or str(value))
        if isinstance(value, Exception) and _is_ours(kind):
            return _error, (*name, value.args, vars(value))
        if kind is RuntimeError:
            return _error, (*name, (str(value),), {})
        raise TypeError(f"{kind.__qualname__} is not plain data")


class _Decoder(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A new object each time, since a pickle can set attributes on whatever it is given.
        return partial(_BUILDERS[name if module == __name__ else ""])


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("gateway.")


def _is_record(kind: type) -> bool:
    options = getattr(kind, "__dataclass_params__", None)
    name = f"{kind.__module__}.{kind.__qualname__}"
    return bool(options and options.frozen and name.startswith(_RECORDS))


def _fields(kind: type) -> list[str]:
    if kind not in _FIELDS:
        _FIELDS[kind] = [each.name for each in dataclasses.fields(kind)]
    return _FIELDS[kind]


def _plain(value: object) -> object:
    """A model makes its own enums again."""
    return value.value if isinstance(value, Enum) else value


def _class(module: str, name: str) -> type:
    """It imports nothing."""
    kind = vars(sys.modules[module])[name]
    if not (isinstance(kind, type) and (_is_ours(kind) or kind is RuntimeError)):
        raise TypeError(name)
    return kind


def _record(module: str, name: str, *values: object) -> object:
    if not _is_record(kind := _class(module, name)):
        raise TypeError(name)
    record: object = object.__new__(kind)
    for field, value in zip(_fields(kind), values, strict=True):
        object.__setattr__(record, field, value)
    return record


def _model(module: str, name: str, values: dict[str, object]) -> BaseModel:
    if not (
        module.startswith("gateway.core.") and issubclass(kind := _class(module, name), BaseModel)
    ):
        raise TypeError(name)
    return kind.model_validate(values)


def _path(text: str) -> Path:
    return Path(text)


def _os_error(number: int | None, text: str) -> OSError:
    return OSError(number, text)


def _error(module: str, name: str, args: tuple[Any, ...], values: dict[str, Any]) -> Exception:
    if not issubclass(kind := _class(module, name), Exception):
        raise TypeError(name)
    error = kind.__new__(kind, *args)
    vars(error).update(values)
    return error


_FIELDS: dict[type, list[str]] = {}
_BUILDERS: dict[str, Any] = {
    each.__name__: each for each in (_record, _model, _path, _os_error, _error)
}
