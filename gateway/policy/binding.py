"""Snapshots the files and variables that a call depends on, so that its approval is for those."""

import glob
import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import get_args

from gateway.audit.secret_shapes import names_a_secret
from gateway.core.binding import Binding, FileState, FileUse, NamedFile
from gateway.core.errors import InvalidInput
from gateway.core.sandbox import Sandbox, Sandboxes
from gateway.core.sessions import WORKSPACE_ROOT, Session
from gateway.core.tools.call import ToolCall
from gateway.policy.analysis import Access, CallAnalysis, analyse_off_loop
from gateway.policy.request import PolicyRequest
from gateway.policy.resolved_paths import MAX_PATHS, ResolvedPaths, resolve_paths
from gateway.policy.shell import Target
from gateway.policy.shell.mentions import mentioned_paths, only_appends, overwrites_folders
from gateway.policy.shell.script import MAX_PATH

# Programs read these without being told to: they choose what runs, or what it acts on.
_STEERING = re.compile(
    r"PATH|HOME|SHELL|TMPDIR|VIRTUAL_ENV|EDITOR|VISUAL|PAGER|DATABASE_URL|(?i:\w+_proxy)"
    r"|(AWS_|AZURE_|BASH_|CARGO_|CLOUDSDK_|CURL_|DOCKER_|GH_|GIT_|GOOGLE_|HELM_|JAVA_|KUBE|LD_"
    r"|MAKE|NODE_|(?i:npm_config_)|PERL5|PG|PIP_|PYTEST_|PYTHON|RUBY|SSL_|TF_|UV_|XDG_)\w*"
)
# These resolve differently for each process.
_OWN_PROCESS = ("/proc/self/", "/proc/thread-self/")
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")

Use = tuple[FileUse, Target]


def variables_named(text: str, environment: Mapping[str, str | None]) -> dict[str, str | None]:
    """The variables whose names appear in `text`. `python -c` and arithmetic need no `$`."""
    words = set(re.findall(r"[A-Za-z_][A-Za-z0-9_]*", text)) if environment else set()
    return {name: environment[name] for name in sorted(words.intersection(environment))}


async def bind(
    sandboxes: Sandboxes, session: Session, request: PolicyRequest, starting_env: Mapping[str, str]
) -> Binding:
    """`starting_env` is what the settings give every shell. Raises Unavailable or InvalidInput."""
    analysis = request.analyses[0]
    if analysis.call.tool != "Bash":
        return await _bind_files(sandboxes, session, list(_uses(analysis)), request.resolved_paths)
    text, exported, cwd = analysis.call.input["command"], session.shell.env, session.shell.cwd
    environment = {**starting_env, **exported}
    named = variables_named(text, environment)
    if analysis.opaque:
        # `eval "$A"` uses whatever A's value names.
        named |= variables_named(" ".join(filter(None, named.values())), environment)
    steering = (name for name in exported if _STEERING.fullmatch(name) and not names_a_secret(name))
    used = named | {name: exported[name] for name in (*steering, *session.shell.unapproved)}
    analysis = await _with_values(analysis, session, used)
    commands = [part.command for part in analysis.parts if part.command]
    removes_unknown = any(command.unknown_remove for command in commands)
    uses = [*_uses(analysis), *_split_values(named, cwd, "remove" if removes_unknown else "name")]
    uses += [("name", Target(cwd))] * (cwd != WORKSPACE_ROOT)
    files = await _bind_files(sandboxes, session, uses)
    unknown = any(part.writes_unknown for part in analysis.parts)
    return Binding(
        variables={name: value for name, value in used.items() if name in exported},
        settings_variables={n: _digest(v) for n, v in used.items() if n not in exported},
        other_variables=tuple(sorted(exported.keys() - used.keys())),
        files=files.files,
        partial=files.partial or unknown or any(None in each.directories for each in commands),
    )


def _digest(value: str | None) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


async def _with_values(
    analysis: CallAnalysis, session: Session, values: Mapping[str, str | None]
) -> CallAnalysis:
    """Analyses the command again with its variables' values, to tell which file `./$D` is.

    Decisions never see exported values; only the snapshot does.
    """
    if not values:
        return analysis
    assignments = " ".join(f"{name}={shlex.quote(value or '')}" for name, value in values.items())
    text = f"{assignments}\n{analysis.call.input['command']}"
    return await analyse_off_loop(
        session.tenant, ToolCall(tool="Bash", input={"command": text}), session.shell
    )


def _uses(analysis: CallAnalysis) -> Iterator[Use]:
    appended: tuple[Target, ...] = ()
    for part in analysis.parts:
        if command := part.command:
            # Its redirects are the parts that follow it.
            appended = command.redirects if only_appends(command) else ()
            use: FileUse = "overwrite" if overwrites_folders(command) else "name"
            yield from ((use, target) for target in mentioned_paths(command))
        for access, target in part.paths:
            yield "append" if part.kind == "redirect" and target in appended else access, target


def _split_values(values: Mapping[str, str | None], cwd: str, use: FileUse) -> Iterator[Use]:
    """Unquoted, a value with a space or a wildcard becomes several operands."""
    for value in filter(None, values.values()):
        for word in value.split() if re.search(r"[\s*?\[]", value) else ():
            is_glob = glob.has_magic(word)
            start = "" if word[0] == "/" else f"{glob.escape(cwd) if is_glob else cwd}/"
            if len(word) <= MAX_PATH:
                yield use, Target(start + word, is_glob)


async def _bind_files(
    sandboxes: Sandboxes, session: Session, uses: list[Use], judged: ResolvedPaths | None = None
) -> Binding:
    """`judged` is for a file tool, which acts on the paths that its verdict was about."""
    uses = sorted(dict.fromkeys(uses), key=lambda use: get_args(FileUse).index(use[0]))
    if not uses:
        return Binding()
    kept = [use for use in uses[:MAX_PATHS] if not use[1].path.startswith(_OWN_PROCESS)]
    async with sandboxes.use(session) as sandbox:
        try:
            files = await _files(sandbox, session.tenant, kept, judged)
        except InvalidInput:
            # Its globs match too many paths to inspect.
            kept = [use for use in kept if not use[1].glob]
            files = await _files(sandbox, session.tenant, kept)
    return Binding(files=files, partial=len(kept) < len(uses))


async def _files(
    sandbox: Sandbox, tenant: str, uses: list[Use], judged: ResolvedPaths | None = None
) -> tuple[NamedFile, ...]:
    accesses = [(_access(use), target) for use, target in uses]
    resolved_paths = judged or await resolve_paths(sandbox, accesses, tenant=tenant)
    # A glob counts only by its matches. Each path keeps its most destructive use.
    found: dict[str, tuple[str, FileUse]] = {}
    for use, target in uses:
        for names in list(resolved_paths.spellings(_access(use), target))[target.glob :]:
            if not names[-1].startswith(_SYSTEM_FOLDERS):
                found.setdefault(names[0], (names[-1], use))
    deep = ("remove", "overwrite")
    states = await sandbox.inspect([(real, use in deep) for real, use in found.values()])
    reals = [real for real, _ in found.values()]
    withheld = await sandbox.copy.inspect_withheld(reals) if sandbox.copy else {}
    states = [withheld.get(real, state) for real, state in zip(reals, states, strict=True)]
    files = []
    for (path, (real, use)), state in zip(found.items(), states, strict=True):
        if use == "append":
            # Appending loses nothing, so a change to the file meanwhile does not matter.
            state = FileState(kind="file")
        # Most words are not paths: `npm run build` does not depend on a folder called `build`.
        is_word = state.kind == "missing" or (use == "name" and path == real)
        if use not in ("name", "overwrite") or state.kind == "file" or not is_word:
            files.append(NamedFile(path=path, leads_to=real, use=use, state=state))
    return tuple(files)


def _access(use: FileUse) -> Access:
    return "remove" if use == "remove" else "read"
