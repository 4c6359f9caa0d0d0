"""Finds the host folders to bind mount for a session, and the rules for each. It blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import Unavailable
from gateway.core.operator_files import OperatorFiles
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT, Session
from gateway.sandboxes.backends.base import Mount, User
from gateway.sandboxes.config import SandboxConfig, is_reserved
from gateway.sandboxes.mounts.rules import MountRule, literal, protected_rules, within
from gateway.sandboxes.mounts.storage import Storage
from gateway.store.trust import TrustStore

_MAX_LINKS = 40
_FIXTURES = (
    "The built-in list of secret files goes by name, and skips what git tracks, examples and "
    "dependency folders."
)
_NESTED = (
    "Protected paths are mounted read-only at the top of the workspace and in .git/modules, "
    "not in repositories below it."
)


@dataclass(frozen=True, slots=True)
class Root:
    """A host folder that is bind mounted in the sandbox."""

    source: Path
    # Tells this folder from another that later takes its name.
    inode: int
    target: str
    read_only: bool
    mount_rules: tuple[MountRule, ...]


@dataclass(frozen=True, slots=True)
class BaseMounts:
    """The part of a sandbox's boundary that does not depend on the files in it."""

    user: User
    roots: tuple[Root, ...]
    identity_mounts: tuple[Mount, ...]
    unenforced: tuple[str, ...]


class BaseMountFinder:
    """`configs` has every profile's config: no source may be inside any one's writable mount."""

    def __init__(
        self,
        storage: Storage,
        files: OperatorFiles,
        secrets: Sequence[Path],
        configs: Sequence[SandboxConfig] = (),
    ) -> None:
        self._storage = storage
        self._files = files
        self._secrets = (*files.private, storage.data_dir, *secrets)
        self._configs = configs

    def find(self, session: Session, rules: BoundaryRules, config: SandboxConfig) -> BaseMounts:
        workspace = self._storage.workspace(session.workspace)
        if _follow(workspace) != [workspace]:
            raise Unavailable("The workspace's folder, or one above it, has become a link.")
        user = self._storage.provide(session.id, session.workspace)
        places = {
            WORKSPACE_ROOT: (workspace, rules.workspace_read_only),
            SANDBOX_HOME: (self._storage.home(session.id), False),
        }
        additional = [Path(folder) for folder in rules.additional_directories]
        mounts = [mount for each in (config, *self._configs) for mount in each.mounts]
        writable = [*self._files.workspaces, *additional]
        writable += [mount.source for mount in mounts if not mount.read_only]
        writable = [_follow(folder)[-1] for folder in writable]
        for mount in config.mounts:
            way = _follow(mount.source)
            if problem := self._problem(way, workspace, writable):
                raise Unavailable(f"sandbox.mounts: the source for {mount.target} {problem}.")
            places[mount.target] = (way[-1], mount.read_only)
        unenforced = []
        for folder in sorted(additional):
            way, target = _follow(folder), str(folder)
            if any(above in additional and str(above) in places for above in folder.parents):
                continue
            problem = self._problem(way, workspace, writable)
            if problem or is_reserved(target):
                problem = problem or "would hide the sandbox's own files"
                unenforced.append(f"The additional directory {target} {problem}: not mounted.")
            else:
                places.setdefault(target, (way[-1], rules.workspace_read_only))

        mount_rules = [MountRule(pattern, hides=True) for pattern in rules.read_denied]
        mount_rules += [MountRule(pattern, hides=False) for pattern in rules.edit_denied]
        unenforced += _limits(mount_rules, list(places))
        mount_rules += [
            MountRule(pattern, hides=True, built_in=True, unlinked=rules.operators_files)
            for pattern in rules.secrets
        ]
        if rules.secrets:
            unenforced.append(_FIXTURES)
        if session.workspace.host_path:
            mount_rules += protected_rules()
            unenforced.append(_NESTED)
        roots = []
        for target, (source, read_only) in places.items():
            own = self._own_rules(source, target, workspace)
            reaching = (rule for rule in (*mount_rules, *own) if _overlaps(rule, target))
            root_rules = tuple(dict.fromkeys(reaching))
            kept = source.is_relative_to(self._storage.data_dir)
            roots.append(Root(source, source.lstat().st_ino, target, read_only, root_rules))
            if self._files.trust_dir and not kept and not read_only:
                TrustStore(self._files.trust_dir).note_exposed(source)
        identity = tuple(self._storage.identity_mounts(user))
        return BaseMounts(user, tuple(roots), identity, tuple(unenforced))

    def _problem(
        self, way: Sequence[Path], workspace: Path, writable: Sequence[Path]
    ) -> str | None:
        real = way[-1]
        if not real.is_absolute() or real.is_symlink() or not real.exists():
            return "does not exist"
        if real.is_relative_to(workspace):
            return "is in the workspace, where a second mount would bypass the masks"
        if any(step.parent.is_relative_to(folder) for step in way for folder in writable):
            return "is in a folder that sandboxes can write, so one could point it anywhere"
        if real == Path("/") or any(real.is_relative_to(path.resolve()) for path in self._secrets):
            return "holds the gateway's own state or the container engine's socket"
        return None

    def _own_rules(self, source: Path, target: str, workspace: Path) -> Iterator[MountRule]:
        wanted = [(path, "the gateway's own file", False) for path in self._files.trusted]
        wanted += [(path, "the gateway's state", True) for path in self._secrets]
        if source != workspace:
            wanted.append((workspace, "the workspace, seen through another mount", True))
        for path, rule, hides in wanted:
            for form in (path, path.resolve()):
                if form.is_relative_to(source) and ".." not in form.parts:
                    yield literal(rule, str(target / form.relative_to(source)), hides=hides)
                elif not hides and source.is_relative_to(form):
                    yield literal(rule, target, hides=False)


def _follow(path: Path) -> list[Path]:
    """Each symlink on the way, then the real path. One pass finds both, to avoid a race."""
    real, links, names = Path(), list[Path](), list(reversed(path.parts))
    while names:
        name = names.pop()
        step = real.parent if name == ".." else real / name
        try:
            names += reversed(step.readlink().parts)
        except OSError:
            real = step
            continue
        links.append(step)
        if len(links) > _MAX_LINKS:
            return links
    return [*links, real]


def _overlaps(mount_rule: MountRule, target: str) -> bool:
    return within(mount_rule.pattern.root, target) or within(target, mount_rule.pattern.root)


def _limits(mount_rules: Sequence[MountRule], targets: Sequence[str]) -> Iterator[str]:
    outside = [
        rule for rule in mount_rules if not any(within(rule.pattern.root, t) for t in targets)
    ]
    if named := _rules([rule for rule in outside if rule.hides or _overlaps(rule, "/tmp")]):
        yield f"Mounts do not protect files in the image or in /tmp: {named}."
    patterns = [rule for rule in mount_rules if not rule.is_literal]
    if named := _rules([rule for rule in patterns if rule.pattern.wildcard]):
        yield f"Wildcards skip dependency folders, .git and *.example files: {named}."
    if named := _rules([rule for rule in patterns if not rule.hides]):
        yield f"A program can create new files that match: {named}."
    if any(rule.hides for rule in mount_rules):
        yield "Masks do not hide git's history, or a renamed copy of a file."


def _rules(mount_rules: Sequence[MountRule]) -> str:
    return ", ".join(dict.fromkeys(rule.pattern.rule for rule in mount_rules))
