"""The table of what may be installed for a workspace that names nothing. No I/O."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

# The default image has this one already.
IMAGE_PYTHON = "3.11"


@dataclass(frozen=True, slots=True)
class Tool:
    """Packages that are installed together, in a folder of their own."""

    name: str
    specs: tuple[str, ...]
    # Whether its dependencies' programs go on the PATH too, as a metapackage needs.
    whole: bool = False

    @property
    def title(self) -> str:
        return ", ".join(spec.removesuffix(".*") for spec in self.specs)

    @property
    def packages(self) -> tuple[str, ...]:
        return tuple(re.split(r"[^\w.-]", spec, maxsplit=1)[0].lower() for spec in self.specs)

    def folder_name(self, channel: str, machine: str) -> str:
        identity = json.dumps([sorted(self.specs), self.whole, channel, machine])
        return f"{self.name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"


@dataclass(frozen=True, slots=True)
class Entry:
    programs: tuple[str, ...]
    # The manifest to suggest when one of the programs is missing.
    manifest: str
    # Oldest first.
    versions: tuple[str, ...] = ()
    # None for the newest release.
    default: str | None = None
    needs: str | None = None


def _series(major: int, first: int, last: int) -> tuple[str, ...]:
    return tuple(f"{major}.{minor}" for minor in range(first, last + 1))


_NODE_VERSIONS = ("14", "16", "18", "20", "22", "23", "24", "25", "26")
_CARGO = ("cargo", "rustc", "rustfmt", "rustdoc")
# By the package's name on conda-forge.
TABLE: Mapping[str, Entry] = {
    "python": Entry((), "pyproject.toml", _series(3, 8, 15), IMAGE_PYTHON),
    "uv": Entry(("uv", "uvx"), "pyproject.toml"),
    "poetry": Entry(("poetry",), "poetry.lock"),
    "nodejs": Entry(("node", "npm", "npx"), "package.json", _NODE_VERSIONS, "24"),
    "pnpm": Entry(("pnpm", "pnpx"), "pnpm-lock.yaml", needs="nodejs"),
    "yarn": Entry(("yarn",), "yarn.lock", ("1", "3", "4"), "1", needs="nodejs"),
    "bun": Entry(("bun", "bunx"), "bun.lock"),
    "rust": Entry(_CARGO, "Cargo.toml", _series(1, 60, 110)),
    "go": Entry(("go", "gofmt"), "go.mod", _series(1, 18, 32), "1.26"),
    "openjdk": Entry(("java", "javac", "jar"), "pom.xml", ("8", "11", "17", "21", "25"), "21"),
    "maven": Entry(("mvn",), "pom.xml", needs="openjdk"),
    "gradle": Entry(("gradle",), "build.gradle", needs="openjdk"),
}
PACKAGE_OF = {program: name for name, entry in TABLE.items() for program in entry.programs}

# For an image that lacks them.
RUNNER_PYTHON = Tool("runner", ("python 3.12.*",))
RIPGREP = Tool("ripgrep", ("ripgrep",))


def spec_of(package: str, version: str | None) -> str:
    """A version that the table lacks gives the default, so no other text reaches the installer."""
    entry = TABLE[package]
    chosen = version if version in entry.versions else entry.default
    return f"{package} {chosen}.*" if chosen else package


def listed(packages: tuple[str, ...]) -> Tool:
    return Tool("packages", packages, whole=True)
