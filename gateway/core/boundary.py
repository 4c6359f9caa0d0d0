"""What the rules ask of a sandbox, and what the sandbox really enforces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import Field

from gateway.core.sessions import Session
from gateway.core.values import Frozen

# Files here steer programs that run on the host, or the next session's rules.
PROTECTED_PATHS = (".git/hooks", ".git/config", ".claude")


@dataclass(frozen=True, slots=True)
class PathPattern:
    """A path rule compiled once, so that Rego, the mounts and the runner cannot disagree.

    Every regex is anchored, reads the same in RE2 and Python, and is tried on absolute sandbox
    paths with no trailing slash. It matches the named file or folder and everything below it.
    """

    rule: str
    regex: str
    # Paths that later `!` rules carve out of this one.
    exceptions: tuple[str, ...] = ()
    # The deepest path that holds no wildcard: nothing outside it can match.
    root: str = "/"
    # The rule's text has a wildcard (a bare name that matches at any depth does not count).
    wildcard: bool = False
    # The rule ends in `/**`, and this matches the folders whose whole contents it covers.
    folder_regex: str | None = None


@dataclass(frozen=True, slots=True)
class Unsearched:
    """What Glob or Grep leaves out of a folder, besides the paths that may not be read."""

    denied: tuple[PathPattern, ...] = ()
    # Searched only by a call that names such a path, since that call asks.
    asked: tuple[PathPattern, ...] = ()


@dataclass(frozen=True, slots=True)
class BoundaryRules:
    """The same object is returned until a rule or the mode changes, so `is` is a quick test."""

    read_denied: tuple[PathPattern, ...] = ()
    edit_denied: tuple[PathPattern, ...] = ()
    # By tool.
    unsearched: Mapping[str, Unsearched] = field(default_factory=dict)
    # `plan`, or a bare Edit denial.
    workspace_read_only: bool = False
    # Host directories from the operator's settings, mounted at the same path.
    additional_directories: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    allowed_hosts: tuple[str, ...] = ()
    # What the policy alone knows that mounts cannot cover, such as denials made only in Rego.
    unenforced: tuple[str, ...] = ()


class Boundary(Frozen):
    masked: tuple[str, ...] = Field(description="Paths whose contents no program can see.")
    read_only: tuple[str, ...] = Field(description="Paths that no program can change.")
    hosts: tuple[str, ...] = Field(description="Hosts that the proxy lets through.")
    unenforced: tuple[str, ...] = Field(description="What the rules ask and no mount covers.")


class BoundarySource(Protocol):
    async def boundary_rules(self, session: Session) -> BoundaryRules:
        """Called before every call, so it answers from memory."""
