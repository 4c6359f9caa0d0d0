"""Adds the SDK's part of `gateway/` to a build.

Symlinks would be shorter, but Git on Windows checks them out as text files by default.
"""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PARTS = ("gateway/__init__.py", "gateway/py.typed", "gateway/client", "gateway/core")


class IncludeSdk(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            raise ValueError(
                "callgate-client cannot be installed with -e, because its files are copied. "
                "To work on the SDK, run `pip install -e .` in the repository's root."
            )
        here = Path(self.root)
        # A source distribution holds its own copy; a checkout has the package at its root.
        source = here if (here / "PKG-INFO").exists() else here.parents[1]
        build_data["force_include"].update({str(source / part): part for part in _PARTS})
