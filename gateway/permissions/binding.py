"""Takes down the state that a call depends on, for an approval to be bound to."""

import re
import shlex
from collections.abc import Iterator, Mapping

from gateway.audit.secret_shapes import names_a_secret
from gateway.core.binding import Binding, FileUse, NamedFile
from gateway.core.sandbox import Sandboxes
from gateway.core.sessions import WORKSPACE_ROOT, Session
from gateway.core.tools import ToolCall
from gateway.permissions.links import MAX_PATHS, follow_links
from gateway.permissions.outline import Access, Outline, outline_aside
from gateway.permissions.shell import Target
from gateway.permissions.shell.mentions import mentioned_paths

# Programs read these without being told to: they choose what runs, or what it acts on.
_STEERING = re.compile(
    r"PATH|HOME|SHELL|TMPDIR|VIRTUAL_ENV|EDITOR|VISUAL|PAGER|DATABASE_URL|(?i:\w+_proxy)"
    r"|(AWS_|AZURE_|BASH_|CARGO_|CLOUDSDK_|CURL_|DOCKER_|GH_|GIT_|GOOGLE_|HELM_|JAVA_|KUBE|LD_"
    r"|MAKE|NODE_|(?i:npm_config_)|PERL5|PG|PIP_|PYTEST_|PYTHON|RUBY|SSL_|TF_|UV_|XDG_)\w*"
)
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")
_USES: tuple[FileUse, ...] = ("remove", "write", "read", "name")


def variables_named(text: str, environment: Mapping[str, str | None]) -> dict[str, str | None]:
    """Wherever the name stands, since `python -c` and arithmetic need no `$`."""
    words = set(re.findall(r"[A-Za-z_][A-Za-z0-9_]*", text)) if environment else set()
    return {name: environment[name] for name in sorted(words.intersection(environment))}


async def bind(
    sandboxes: Sandboxes, session: Session, outline: Outline, starting_env: Mapping[str, str]
) -> Binding:
    """`starting_env` is what the settings give every shell. Raises Unavailable or InvalidInput."""
    if outline.call.tool != "Bash":
        return Binding(files=await _files(sandboxes, session, list(_uses(outline))))
    text, exported = outline.call.input["command"], session.shell.env
    named = variables_named(text, {**starting_env, **exported})
    used = named | {
        name: value
        for name, value in exported.items()
        if outline.opaque or (_STEERING.fullmatch(name) and not names_a_secret(name))
    }
    uses = list(_uses(await _with_values(outline, session, used)))
    cwd = session.shell.cwd
    words = (
        word for value in named.values() if " " in (value or "") for word in str(value).split()
    )
    uses += [("name", Target(word if word[0] == "/" else f"{cwd}/{word}")) for word in words]
    uses += [("name", Target(cwd))] * (cwd != WORKSPACE_ROOT)
    # An approver is not always one who may read the operator's settings.
    private = [name for name in used if name not in exported and names_a_secret(name)]
    return Binding(
        variables=used | dict.fromkeys(private, "[redacted]"),
        other_variables=tuple(sorted(exported.keys() - used.keys())),
        files=await _files(sandboxes, session, uses),
    )


async def _with_values(
    outline: Outline, session: Session, values: Mapping[str, str | None]
) -> Outline:
    """A decision never sees an exported value. Here it must, to tell which file `./$D` is."""
    if not values:
        return outline
    assignments = " ".join(f"{name}={shlex.quote(value or '')}" for name, value in values.items())
    text = f"{assignments}\n{outline.call.input['command']}"
    return await outline_aside(ToolCall(tool="Bash", input={"command": text}), session.shell)


def _uses(outline: Outline) -> Iterator[tuple[FileUse, Target]]:
    for part in outline.parts:
        yield from part.paths
        if part.command:
            yield from (("name", target) for target in mentioned_paths(part.command))


async def _files(
    sandboxes: Sandboxes, session: Session, uses: list[tuple[FileUse, Target]]
) -> tuple[NamedFile, ...]:
    uses = sorted(dict.fromkeys(uses), key=lambda use: _USES.index(use[0]))[:MAX_PATHS]
    if not uses:
        return ()
    async with sandboxes.use(session) as sandbox:
        links = await follow_links(sandbox, [(_access(use), target) for use, target in uses])
        # A glob that has matched is no path itself. Each path keeps its weightiest use.
        found: dict[str, tuple[str, FileUse]] = {}
        for use, target in uses:
            for names in list(links.spellings(_access(use), target))[target.glob :]:
                if not names[-1].startswith(_SYSTEM_FOLDERS):
                    found.setdefault(names[0], (names[-1], use))
        states = await sandbox.inspect([(real, use == "remove") for real, use in found.values()])
    return tuple(
        NamedFile(path=path, leads_to=real, use=use, state=state)
        for (path, (real, use)), state in zip(found.items(), states, strict=True)
        # Most words are no file, and `npm run build` does not depend on a folder `build`.
        if use != "name" or state.kind == "file" or path != real
    )


def _access(use: FileUse) -> Access:
    return "read" if use == "name" else use
