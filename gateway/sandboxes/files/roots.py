"""The host folders that a session's sandbox holds, and the guards on each. It blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.core.boundary import BoundaryRules
from gateway.core.errors import Unavailable
from gateway.core.layout import OperatorFiles
from gateway.core.sessions import SANDBOX_HOME, WORKSPACE_ROOT, Session
from gateway.sandboxes.backend import Mount, User
from gateway.sandboxes.config import SandboxConfig, is_reserved
from gateway.sandboxes.files.guards import Guard, literal, protected_guards, within
from gateway.sandboxes.storage import Storage


@dataclass(frozen=True, slots=True)
class Root:
    source: Path
    target: str
    read_only: bool
    guards: tuple[Guard, ...]


@dataclass(frozen=True, slots=True)
class Ground:
    """The part of a sandbox's boundary that does not depend on the files in it."""

    user: User
    roots: tuple[Root, ...]
    identity_mounts: tuple[Mount, ...]
    unenforced: tuple[str, ...]


class GroundFinder:
    def __init__(self, storage: Storage, files: OperatorFiles, secrets: Sequence[Path]) -> None:
        self._storage = storage
        self._files = files
        self._secrets = (files.state_dir, storage.data_dir, *secrets)

    def find(self, session: Session, rules: BoundaryRules, config: SandboxConfig) -> Ground:
        user = self._storage.provide(session.id, session.workspace)
        workspace = self._storage.workspace(session.workspace)
        places = {
            WORKSPACE_ROOT: (workspace, rules.workspace_read_only),
            SANDBOX_HOME: (self._storage.home(session.id), False),
        }
        unenforced = []
        for mount in config.mounts:
            if problem := self._problem(mount.source, workspace):
                raise Unavailable(f"sandbox.mounts: the source for {mount.target} {problem}.")
            places[mount.target] = (mount.source.resolve(), mount.read_only)
        for target in (str(Path(folder)) for folder in rules.additional_directories):
            problem = self._problem(Path(target), workspace)
            if problem or is_reserved(target):
                problem = problem or "would cover the sandbox's own files"
                unenforced.append(f"The additional directory {target} {problem}: not mounted.")
            else:
                places.setdefault(target, (Path(target).resolve(), rules.workspace_read_only))

        guards = [Guard(pattern, hides=True) for pattern in rules.read_denied]
        guards += [Guard(pattern, hides=False) for pattern in rules.edit_denied]
        unenforced += _limits(guards, list(places))
        if session.workspace.host_path:
            guards += protected_guards()
        roots = []
        for target, (source, read_only) in places.items():
            own = self._own_guards(source, target, workspace)
            reaching = (guard for guard in (*guards, *own) if _overlaps(guard, target))
            roots.append(Root(source, target, read_only, tuple(dict.fromkeys(reaching))))
        identity = tuple(self._storage.identity_mounts(user))
        return Ground(user, tuple(roots), identity, tuple(unenforced))

    def _problem(self, source: Path, workspace: Path) -> str | None:
        real = source.resolve()
        if not source.is_absolute() or not real.exists():
            return "does not exist"
        if real.is_relative_to(workspace) or source.is_relative_to(workspace):
            return "is in the workspace, where a second view would go round the masks"
        if real != source and any(map(source.is_relative_to, self._files.workspaces)):
            return "is a link that another workspace's sandboxes can change"
        if real == Path("/") or any(real.is_relative_to(path.resolve()) for path in self._secrets):
            return "holds the gateway's own state or its engine"
        return None

    def _own_guards(self, source: Path, target: str, workspace: Path) -> Iterator[Guard]:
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


def _overlaps(guard: Guard, target: str) -> bool:
    return within(guard.pattern.root, target) or within(target, guard.pattern.root)


def _limits(guards: Sequence[Guard], targets: Sequence[str]) -> Iterator[str]:
    outside = [g for g in guards if not any(within(g.pattern.root, t) for t in targets)]
    if named := _rules([g for g in outside if g.hides or _overlaps(g, "/tmp")]):
        yield f"No mount covers files of the image or in /tmp: {named}."
    patterns = [guard for guard in guards if not guard.is_literal]
    if named := _rules([guard for guard in patterns if guard.pattern.wildcard]):
        yield f"Wildcards skip dependency folders, .git and *.example files: {named}."
    if named := _rules([guard for guard in patterns if not guard.hides]):
        yield f"A program can create new files that match: {named}."
    if any(guard.hides for guard in guards):
        yield "Masks do not cover what is in git's history, or a copy under another name."


def _rules(guards: Sequence[Guard]) -> str:
    return ", ".join(dict.fromkeys(guard.pattern.rule for guard in guards))
