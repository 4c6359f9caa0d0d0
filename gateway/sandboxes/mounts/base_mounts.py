"""Finds the host folders that a session's sandbox mounts or has a copy of. It blocks."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import Unavailable
from gateway.core.operator_files import OperatorFiles
from gateway.core.path_pattern import PathPattern
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT, Session
from gateway.host.names import as_stored, ignores_case, real_path
from gateway.sandboxes.backends.base import Mount, User
from gateway.sandboxes.config import CACHE_DIR, SandboxConfig, is_reserved
from gateway.sandboxes.mounts.rules import MountRule, literal, overlaps, protected_below, within
from gateway.sandboxes.mounts.storage import Storage, sandbox_user
from gateway.sandboxes.sync.base_tree import Base
from gateway.store.trust import TrustStore

_MAX_LINKS = 40
_FIXTURES = (
    "The built-in list of secret files goes by name, and skips what git tracks, examples and "
    "dependency folders."
)
# Here the workspace's host path is a link, which no rule of Landlock's for the folder above opens.
_WRITABLE = ("/tmp", SANDBOX_HOME)
_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/sbin", "/etc")


@dataclass(frozen=True, slots=True)
class Root:
    """A host folder that is bind mounted in the sandbox."""

    source: Path
    # Tells this folder from another that later takes its name.
    inode: int
    target: str
    read_only: bool
    mount_rules: tuple[MountRule, ...]
    # A mask covers only one spelling of a name, so such a folder can have none.
    ignores_case: bool = False


@dataclass(frozen=True, slots=True)
class HomeMask:
    """A mount that hides a path in $HOME, or else makes it read-only, even before it exists."""

    path: str
    hides: bool
    # What to make, if nothing is there.
    is_dir: bool


@dataclass(frozen=True, slots=True)
class BaseMounts:
    """The part of a sandbox's boundary that does not depend on the files in it."""

    user: User
    roots: tuple[Root, ...]
    # The mounts that need no masks: the copy, its cache and the user's account.
    fixed_mounts: tuple[Mount, ...]
    unenforced: tuple[str, ...]
    # What the copy is of. Empty if the sandbox mounts the workspace itself.
    bases: tuple[Base, ...] = ()
    # The workspace's path on the host, if the sandbox has it as a link, or else as a second mount.
    workspace_link: str | None = None
    workspace_mount: str | None = None
    # Only if $HOME is not among `roots`, since the gateway cannot watch it.
    home_masks: tuple[HomeMask, ...] = ()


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
        self._secrets = (*files.private, storage.root.parent, *secrets)
        self._configs = configs

    def find(self, session: Session, rules: BoundaryRules, config: SandboxConfig) -> BaseMounts:
        bases, direct, unenforced = self._layout(session, rules, config)
        workspace, copied = bases[0].host_folder, [base.top for base in bases]
        user = sandbox_user(bases[0].user)
        self._storage.provide_home(session.id, user)
        unenforced += limits_of_rules(rules, copied, list(direct))
        roots = tuple(self._root(each, *direct[each], rules, workspace) for each in direct)
        copy = self._storage.copies.of(session.id)
        fixed = [*self._storage.identity_mounts(user), Mount(str(copy.cache), CACHE_DIR, False)]
        fixed += [Mount(str(copy.tree(top)), top, read_only=False) for top in copied]
        others = [*copied, *(each for each in direct if each != SANDBOX_HOME)]
        host_path = _host_path(session, others)
        linked = host_path is not None and _can_be_a_link(host_path, others)
        if host_path and not linked:
            fixed.append(Mount(str(copy.tree(WORKSPACE_ROOT)), host_path, read_only=False))
        link, mount_point = (host_path, None) if linked else (None, host_path)
        return BaseMounts(user, roots, tuple(fixed), tuple(unenforced), bases, link, mount_point)

    def bases(
        self, session: Session, rules: BoundaryRules, config: SandboxConfig
    ) -> tuple[Base, ...]:
        """It makes no folder for the session, which may have ended."""
        return self._layout(session, rules, config)[0]

    def _layout(
        self, session: Session, rules: BoundaryRules, config: SandboxConfig
    ) -> tuple[tuple[Base, ...], dict[str, tuple[Path, bool]], list[str]]:
        """The bases, each direct mount's source and whether it is read-only, and any remarks."""
        workspace = self._storage.workspace(session.workspace)
        if _follow(workspace) != [workspace]:
            raise Unavailable("The workspace's folder, or one above it, has become a link.")
        user = self._storage.provide_workspace(session.workspace)
        additional = [Path(folder) for folder in rules.additional_directories]
        mounts = [mount for each in (config, *self._configs) for mount in each.mounts]
        writable = [*self._files.workspaces, *additional]
        writable += [mount.source for mount in mounts if not mount.read_only]
        writable = [_follow(folder)[-1] for folder in writable]
        direct = {SANDBOX_HOME: (self._storage.home(session.id), False)}
        for mount in config.mounts:
            way = _follow(mount.source)
            in_place = way == [workspace / os.path.relpath(mount.target, WORKSPACE_ROOT)]
            if problem := self._problem(way, workspace, writable, in_place=in_place):
                raise Unavailable(f"sandbox.mounts: the source for {mount.target} {problem}.")
            # A write to a mount could not be staged.
            direct[mount.target] = (way[-1], mount.read_only or session.staged)
        copied, unenforced = {WORKSPACE_ROOT: workspace}, []
        for folder in sorted(additional):
            way, target = _follow(folder), str(folder)
            if any(within(target, each) for each in (*copied, *direct) if each != SANDBOX_HOME):
                continue
            problem = self._problem(way, workspace, writable)
            if problem or is_reserved(target) or not way[-1].is_dir():
                problem = problem or "is no folder, or would hide the sandbox's own files"
                unenforced.append(f"The additional directory {target} {problem}: not mounted.")
            else:
                copied[target] = way[-1]
        bases = tuple(
            self._base(top, folder, user, session, workspace, direct, config)
            for top, folder in copied.items()
        )
        return bases, direct, unenforced

    def _root(
        self, target: str, source: Path, read_only: bool, rules: BoundaryRules, workspace: Path
    ) -> Root:
        mount_rules = [MountRule(pattern, hides=True) for pattern in rules.read_denied]
        mount_rules += [MountRule(pattern, hides=False) for pattern in rules.edit_denied]
        mount_rules += [
            MountRule(pattern, hides=True, built_in=True, unlinked=rules.operators_files)
            for pattern in rules.secrets
        ]
        mount_rules += self._own_rules(source, target, workspace)
        if not read_only:
            self._note_exposed(source)
            mount_rules += [protected_below(target)] if within(target, WORKSPACE_ROOT) else []
        reaching = dict.fromkeys(rule for rule in mount_rules if overlaps(rule.pattern, target))
        loose = bool(reaching) and ignores_case(source)
        return Root(source, source.lstat().st_ino, target, read_only, tuple(reaching), loose)

    def _base(
        self,
        top: str,
        folder: Path,
        user: User,
        session: Session,
        workspace: Path,
        direct: Iterable[str],
        config: SandboxConfig,
    ) -> Base:
        self._note_exposed(folder)
        own = self._own_rules(folder, top, workspace)
        mounted = frozenset(target for target in direct if within(target, top))
        excluded = mounted | {rule.pattern.root for rule in own if rule.hides}
        base = Base(folder, top, user, config.scratch_names, excluded, config.max_files, mounted)
        return seen_by(session, base, self._storage)

    def _note_exposed(self, folder: Path) -> None:
        if self._files.trust_dir and not folder.is_relative_to(self._storage.root.parent):
            TrustStore(self._files.trust_dir).note_exposed(folder)

    def _problem(
        self,
        way: Sequence[Path],
        workspace: Path,
        writable: Sequence[Path],
        *,
        in_place: bool = False,
    ) -> str | None:
        """A folder of the workspace may be mounted `in_place` of its copy."""
        real = way[-1]
        if not real.is_absolute() or real.is_symlink() or not real.exists():
            return "does not exist"
        if real.is_relative_to(workspace) and not in_place:
            place = WORKSPACE_ROOT / real.relative_to(workspace)
            return f"is in the workspace, where the rules know it as {place}: make that the target"
        if not in_place and any(
            step.parent.is_relative_to(folder) for step in way for folder in writable
        ):
            return "is in a folder that sandboxes can write, so one could point it anywhere"
        if real == Path("/") or any(real.is_relative_to(real_path(path)) for path in self._secrets):
            return "holds the gateway's own state or the container engine's socket"
        return None

    def _own_rules(self, source: Path, target: str, workspace: Path) -> Iterator[MountRule]:
        wanted = [(path, "the gateway's own file", False) for path in self._files.trusted]
        wanted += [(path, "the gateway's state", True) for path in self._secrets]
        if source != workspace:
            wanted.append((workspace, "the workspace, seen through another mount", True))
        for path, rule, hides in wanted:
            for form in (as_stored(path), real_path(path)):
                if form.is_relative_to(source) and ".." not in form.parts:
                    yield literal(rule, str(target / form.relative_to(source)), hides=hides)
                elif not hides and source.is_relative_to(form):
                    yield literal(rule, target, hides=False)


def seen_by(session: Session, base: Base, storage: Storage) -> Base:
    """A staged session has a stage in its place, and a kept workspace keeps its scratch folders."""
    if session.staged:
        stage = storage.workspace(session.destination)
        if base.top != WORKSPACE_ROOT:
            stage = storage.additional_stage(session.id, base.top, base.folder)
        return replace(base, folder=stage, origin=base.folder)
    kept = base.top == WORKSPACE_ROOT and session.workspace.host_path is None
    return replace(base, scratch_names=None) if kept else base


def _host_path(session: Session, others: Sequence[str]) -> str | None:
    """A bound workspace's path on the host, if the sandbox can have it there as well."""
    path = str(session.workspace.host_path or "/")
    shadows = any(within(path, each) for each in _SYSTEM) and not within(path, "/usr/src")
    collides = any(within(path, each) or within(each, path) for each in others)
    return None if is_reserved(path) or shadows or collides or not path.isprintable() else path


def _can_be_a_link(path: str, mounted: Sequence[str]) -> bool:
    """Not in a folder that leads to a mount, which the engine makes as root."""
    for top in _WRITABLE:
        if within(path, top):
            first = f"{top}/{path.removeprefix(top).lstrip('/').partition('/')[0]}"
            return not any(within(each, first) for each in mounted)
    return False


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
    return [*map(as_stored, links), as_stored(real)]


def limits_of_rules(
    rules: BoundaryRules, copied: Sequence[str], direct: Sequence[str]
) -> Iterator[str]:
    """What the rules ask and nothing enforces. `direct` are the mounts that can have masks."""

    def is_outside(pattern: PathPattern) -> bool:
        root = pattern.spelt(pattern.root)
        return not any(
            within(root, pattern.spelt(target)) for target in (*copied, *direct, SANDBOX_HOME)
        )

    def is_mounted(pattern: PathPattern) -> bool:
        return any(overlaps(pattern, target) for target in direct)

    in_tmp = [pattern for pattern in rules.edit_denied if overlaps(pattern, "/tmp")]
    if named := _rules(filter(is_outside, (*rules.read_denied, *in_tmp))):
        yield f"Rules do not protect files in the image or in /tmp: {named}."
    if SANDBOX_HOME not in direct:
        yield from unmasked_in_home((*rules.read_denied, *rules.edit_denied))
    if named := _rules(pattern for pattern in rules.read_denied if pattern.wildcard):
        yield f"Wildcards skip dependency folders, .git and *.example files: {named}."
    patterns = [MountRule(each, hides=False) for each in filter(is_mounted, rules.edit_denied)]
    if named := _rules(each.pattern for each in patterns if not each.is_literal):
        yield f"In $HOME and sandbox.mounts, a program can create new files that match: {named}."
    if rules.read_denied:
        yield "Hiding a file does not hide git's history, or a renamed copy of the file."
    if rules.secrets:
        yield _FIXTURES


def unmasked_in_home(patterns: Iterable[PathPattern]) -> Iterator[str]:
    if named := _rules(pattern for pattern in patterns if overlaps(pattern, SANDBOX_HOME)):
        yield f"In $HOME, which holds only what the session wrote, a program can ignore: {named}."


def _rules(patterns: Iterable[PathPattern]) -> str:
    return ", ".join(dict.fromkeys(pattern.rule for pattern in patterns))
