"""What a keeper sends arrives as it was, and can be nothing but data."""

import errno
import pickle
import pkgutil
from pathlib import Path

import pytest

from gateway.core.changes import ChangedMeanwhile, ChangeSet, FileChange, Snapshot, Version
from gateway.core.effects import CopyProgress
from gateway.core.errors import InvalidInput
from gateway.sandboxes.keepers import wire
from gateway.sandboxes.sync.folders import CopyFolder


def test_plain_data_arrives_as_it_was():
    change = FileChange("/workspace/\udcff", None, Version("file", 0o644, "d" * 64, 3, 17))
    snapshot = Snapshot(ChangeSet("", (change,)), {"/workspace": Path("/claim")}, ("note",))
    progress = CopyProgress(files=1, total_files=2, bytes=3, total_bytes=4)
    value = (snapshot, progress, {"a": frozenset({b"b"})}, [None, True, 1.5])
    arrived = wire.decode(wire.encode(value))
    assert arrived == value
    assert arrived[0].changes.files[0].after.mtime_ns == 17


@pytest.mark.parametrize(
    "error", [ChangedMeanwhile("Saved.", ("a", "b")), InvalidInput("paths", "too many")]
)
def test_our_errors_keep_their_type_and_fields(error):
    arrived = wire.decode(wire.encode_error(error))
    assert (type(arrived), vars(arrived), str(arrived)) == (type(error), vars(error), str(error))


def test_an_error_of_the_system_keeps_its_number():
    arrived = wire.decode(wire.encode_error(OSError(errno.ENOENT, "Gone")))
    assert isinstance(arrived, FileNotFoundError) and arrived.strerror == "Gone"


def test_any_other_error_arrives_as_its_traceback():
    arrived = wire.decode(wire.encode_error(KeyError("which")))
    assert isinstance(arrived, RuntimeError) and "KeyError: 'which'" in str(arrived)


@pytest.mark.parametrize("value", [print, object(), Version, iter(())])
def test_what_is_not_data_is_not_sent(value):
    with pytest.raises(TypeError):
        wire.encode(value)


class Calls:
    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize(
    "reply",
    [
        Calls(len, "a function of its choice"),
        Version,
        Calls(wire._class, "gateway.core.changes", "Version"),
        Calls(wire._record, "gateway.core.changes", "Path"),
        Calls(wire._record, "gateway.core.changes", "shown"),
        Calls(wire._record, "gateway.core.changes", "Version", "too few"),
        Calls(wire._record, "this", "s"),
        Calls(wire._record, CopyFolder.__module__, "CopyFolder", "/a/path/for/its/methods"),
        Calls(wire._model, "gateway.core.changes", "Version", {}),
        Calls(wire._error, "builtins", "SystemExit", (), {}),
    ],
)
def test_a_reply_cannot_name_code_to_run_or_a_class_to_change(reply):
    with pytest.raises(wire.Garbled):
        wire.decode(pickle.dumps(reply))


@pytest.mark.parametrize("name", wire._RECORDS[1:])
def test_each_listed_record_exists(name):
    assert wire._is_record(pkgutil.resolve_name(name))
