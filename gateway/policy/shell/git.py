"""git's global options, which stand between the program and the subcommand that rules name."""

from collections.abc import Sequence
from typing import NamedTuple

from gateway.core.sessions import WORKSPACE_ROOT
from gateway.policy.shell.arguments import Argument
from gateway.policy.shell.options import split_options
from gateway.policy.shell.paths import Directories, change_directory

_VALUED = "-C -c --git-dir --work-tree --namespace --config-env --super-prefix --attr-source"
_HARMLESS = frozenset({"-C", "-P", "--no-pager", "--no-optional-locks", "--literal-pathspecs"})
_HARMLESS_CONFIG = ("color.", "core.quotepath=", "advice.")


class GitCall(NamedTuple):
    # From the subcommand on.
    arguments: list[Argument]
    directories: Directories
    # The options change nothing that an allow rule's author would mind.
    harmless: bool
    defines_alias: bool


def read_git(arguments: Sequence[Argument], directories: Directories) -> GitCall:
    options = split_options(arguments, _VALUED, mixed=False)
    for place in options.values("-C"):
        directories = change_directory(directories, place)
    harmless = all(
        flag in _HARMLESS or (flag == "-c" and value is not None and _is_harmless_config(value))
        for flag, value in options.flags
    )
    if options.has("-C"):
        harmless &= None not in directories and in_workspace(directories)
    aliases = any(v.text.lower().startswith("alias.") for v in options.values("-c --config-env"))
    return GitCall(options.operands, directories, harmless, aliases)


def in_workspace(directories: Directories) -> bool:
    """A repository's config can name programs to run, and only the workspace's is protected."""
    return all(f"{place}/".startswith(f"{WORKSPACE_ROOT}/") for place in directories if place)


def _is_harmless_config(setting: Argument) -> bool:
    text = setting.text.lower()
    return setting.known and (text == "core.pager=cat" or text.startswith(_HARMLESS_CONFIG))
