"""Puts the `apply_patch` program into the sandbox, made from the runner's own modules."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress

from runner import ToolError
from runner.paths import parent_of
from runner.state import PROGRAMS

_LIBRARY = f"{os.path.dirname(PROGRAMS)}/lib"
# Debian's login shells reset PATH. In the default image they then read this file.
_PROFILE = f"{os.path.dirname(PROGRAMS)}/profile"
# A module that the gateway shares imports its neighbours relatively.
_IMPORT = re.compile(r"^from (?:runner)?\.(\w+) import", re.M)
_SCRIPT = f"""\
#!{sys.executable} -ISBXutf8
import sys
sys.path.insert(0, "{_LIBRARY}")
from runner.patch_program import main
sys.exit(main())
"""


def install_programs(quoted_path: str) -> None:
    """A command may have put anything in their way, which must not stop the sandbox."""
    with suppress(OSError, ToolError):
        _place(_PROFILE, f"export PATH={quoted_path}\n", 0o444)
        for name, source in _with_imports("patch_program").items():
            _place(f"{_LIBRARY}/runner/{name}.py", source, 0o444)
        for name in ("apply_patch", "applypatch"):
            _place(f"{PROGRAMS}/{name}", _SCRIPT, 0o555)


def _with_imports(module: str) -> dict[str, str]:
    """The source of the module, and of each of the runner's that it needs."""
    source_of = sys.modules["runner"].__loader__.get_source  # type: ignore[union-attr]
    sources, waiting = {"__init__": source_of("runner")}, [module]
    while waiting:
        if (name := waiting.pop()) not in sources:
            sources[name] = source_of(f"runner.{name}")
            waiting += _IMPORT.findall(sources[name])
    return sources


def _place(path: str, text: str, mode: int) -> None:
    with parent_of(path, create=True) as (folder, name):
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        with open(fd, "wb") as file:
            file.write(text.encode())
