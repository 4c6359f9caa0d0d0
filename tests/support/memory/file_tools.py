"""The real runner's file tools, run in this process on an in-memory sandbox's files."""

import importlib.util
import sys
import threading
from importlib import import_module
from unittest.mock import patch

from gateway.core.bundled import SANDBOX_DIR
from gateway.core.sessions import WORKSPACE_ROOT
from tests.support.memory.off_linux import stand_in_for_linux
from tests.support.memory.unsupported import Unsupported

# List a tool only if it starts no program and opens files through `runner.paths` alone.
_READING = {"Read", "Glob", "preview"}
_WRITING = {"Write", "Edit", "apply_patch"}
# The runner's modules are patched while a tool runs, and each gateway has its own thread.
_one_at_a_time = threading.Lock()


def _import_runner():
    stand_in_for_linux()
    spec = importlib.util.spec_from_file_location("runner", SANDBOX_DIR / "runner/__init__.py")
    sys.modules["runner"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["runner"])
    modules = [import_module(f"runner.{name}") for name in ("files", "paths", "transfers")]
    modules[0].WORKSPACE = "."  # It changes to this folder after each tool.
    return modules


_dispatch, _paths, _transfers = _import_runner()
_real_parent_of = _paths.parent_of


def _parent_of(path, **options):
    return _real_parent_of(str(_on_host(path)), **options)


def _on_host(path):
    raise AssertionError("a file tool ran outside FileTools")


# Before the tools are imported, since they import it by name.
_paths.parent_of = _parent_of
import_module("runner.patching").is_usable = lambda path: _on_host(f"{path}/x").parent.is_dir()


class FileTools:
    def __init__(self, files):
        self._files = files
        self._transfers = {}

    def run(self, request):
        if request["tool"] not in _READING | _WRITING:
            raise Unsupported(f"the tool {request['tool']}")
        write = request["tool"] in _WRITING
        return _perform(request, lambda path: self._files.entry(path, write=write))

    def inspect(self, request):
        paths = [(str(self._files.entry(path)), deep) for path, deep in request["paths"]]
        return _perform({**request, "paths": paths}, lambda path: path)

    def transfer(self, request, home):
        with _one_at_a_time:
            if request["first"]:
                with patch.object(_transfers, "WORKSPACE", self._files.target(WORKSPACE_ROOT)):
                    opened = _transfers.OpenTransfer(str(self._files.target(home)))
                self._transfers[request["id"]] = opened
            with patch.object(_transfers, "_transfer", self._transfers[request["id"]]):
                return _transfers.step({**request, "first": False})

    def end_transfer(self, request):
        self._transfers.pop(request["id"], None)


def _perform(request, on_host):
    with _one_at_a_time, patch.object(sys.modules[__name__], "_on_host", on_host):
        return _dispatch.perform(request)
