"""The layers that apply to one session, joined into what Rego and the sandbox need."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gateway.core.boundary import BoundaryRules, Unsearched
from gateway.core.operator_files import OperatorFiles
from gateway.core.path_pattern import PathPattern
from gateway.core.revisions import PolicySource
from gateway.core.sessions import WORKSPACE_ROOT, Mode, Workspace
from gateway.core.tools.builtin import TOOLS
from gateway.host import names
from gateway.policy.compiled_paths import CompiledPaths, path_set
from gateway.policy.hooks import Hook
from gateway.policy.hooks.definitions import CommandHandler
from gateway.policy.opa import Document
from gateway.policy.opa.bundle import digest
from gateway.policy.protected import compile_guards
from gateway.policy.pushes import push_specifiers
from gateway.policy.rules.grammar import Rule, Subject
from gateway.policy.rules.lists import (
    compile_lists,
    globs_in_sandbox,
    in_any_spelling,
    with_host_paths,
)
from gateway.policy.secret_files import secret_patterns
from gateway.policy.settings.advice import shadowed_domains
from gateway.policy.settings.layer import Layer
from gateway.policy.settings.session_layer import SESSION_SOURCE

_SHELL_STILL_CAN = {
    "Read": "a program can still read files; deny Read(path) to hide one",
    "Write": "a program can still write files; deny Edit to stop every change",
}
_SEARCH_TOOLS = [name for name, spec in TOOLS.items() if spec.searches]


@dataclass(frozen=True, slots=True)
class CompiledSettings:
    # What Rego reads.
    document: Document
    # The input fields that some `Tool(param:value)` rule looks at.
    parameters: frozenset[str]
    # The specifiers of the deny and ask rules about `git push`.
    push_rules: tuple[str, ...]
    default_mode: Mode
    disables_bypass: bool
    trials: bool
    hooks: tuple[Hook, ...]
    boundary: BoundaryRules
    paths: CompiledPaths
    # The same for equal `paths`, whatever else the settings hold.
    paths_digest: str
    host_path: Path | None = field(compare=False)
    # `SettingsCache` sets these three. The texts that it was compiled from, and their digest.
    sources: tuple[PolicySource, ...] = field(default=(), compare=False)
    digest: str = field(default="", compare=False)
    # The same for sessions that the same files and layers apply to, whatever those files hold.
    scope: str = field(default="", compare=False)
    _boundaries: dict[object, BoundaryRules] = field(default_factory=dict, compare=False)

    def boundary_for(self, *, planning: bool, rego_judges: tuple[str, ...]) -> BoundaryRules:
        """Cached, because a sandbox detects new rules by the object's identity."""
        if (planning, rego_judges) not in self._boundaries:
            base = self.boundary
            self._boundaries[planning, rego_judges] = replace(
                base,
                workspace_read_only=base.workspace_read_only or planning,
                rego_judges=rego_judges,
            )
        return self._boundaries[planning, rego_judges]


def join_layers(
    layers: Sequence[Layer], workspace: Workspace, files: OperatorFiles
) -> CompiledSettings:
    """Lists are joined, and a scalar comes from the last layer that sets it. Blocks."""
    folders = tuple(dict.fromkeys(path for each in layers for path in each.additional_directories))
    mounted = [*filter(None, [workspace.host_path]), *map(Path, folders)]
    deny = [with_host_paths(rule, mounted) for layer in layers for rule in layer.deny]
    ask = [with_host_paths(rule, mounted) for layer in layers for rule in layer.ask]
    disks = (workspace.host_path or files.state_dir, *mounted, *files.mounted)
    if ignores_case := any(map(names.ignores_case, disks)):
        deny = [in_any_spelling(rule, workspace.host_path, mounted) for rule in deny]
        ask = [in_any_spelling(rule, workspace.host_path, mounted) for rule in ask]
    allow = [rule for layer in layers for rule in layer.allow]
    for_shell = list(_shell_hosts(allow, deny))
    allow = [rule for rule in allow if rule.subject != "proxy"] + for_shell
    secrets = _secrets(layers, workspace, folders)
    denied_variables = {name for layer in layers for name in layer.denied_variables}
    disables_bypass = any(layer.disables_bypass for layer in layers)
    trials = not any(layer.disables_trials for layer in layers)
    auto_allow = [layer.auto_allow_bash for layer in layers if layer.auto_allow_bash is not None]
    guards, trusted = compile_guards(files, workspace, folders, ignores_case)
    hooks = tuple(hook for layer in layers for hook in layer.hooks)
    edit_denied = tuple(_for_mounts(deny, "edit", workspace))
    untrusted = {SESSION_SOURCE, *(layer.source for layer in layers if layer.only_restricts)}
    operators_files = (
        guards["protected"],
        *(each.regex for each, source in edit_denied if source != SESSION_SOURCE),
    )
    # A hidden script cannot object, so a rule about reading could silence another layer's hook.
    sparing = {source for source in untrusted if any(hook.source != source for hook in hooks)}
    spared = dict.fromkeys(sparing, operators_files)
    paths = CompiledPaths(
        read_denied=path_set(deny, "read", workspace.host_path, spared),
        read_asked=path_set(ask, "read", workspace.host_path, spared),
        edit_denied=path_set(deny, "edit", workspace.host_path),
        edit_asked=path_set(ask, "edit", workspace.host_path),
        secrets=secrets,
        guards=tuple(guards.items()),
        trusted=trusted,
        hooks_files=operators_files if hooks else (),
        ignores_case=ignores_case,
    )
    never_reached = shadowed_domains(for_shell, deny)
    data = {
        **compile_lists({"deny": deny, "ask": ask, "allow": allow}, workspace.host_path),
        "guards": guards,
        "secrets": [
            {"rule": each.rule, "regex": each.regex, "spared": each.spared} for each in secrets
        ],
        "auto_allow_bash": bool(auto_allow and auto_allow[-1]),
        "disables_bypass": disables_bypass,
        "trials": trials,
        "ignores_case": ignores_case,
    }
    return CompiledSettings(
        document=Document.of(
            data, weight=sum(rule.weight for rule in (*deny, *ask) if rule.source in untrusted)
        ),
        parameters=frozenset(rule.parameter for rule in (*deny, *ask) if rule.parameter),
        push_rules=push_specifiers((*deny, *ask)),
        default_mode=_default_mode(layers, disables_bypass),
        disables_bypass=disables_bypass,
        trials=trials,
        hooks=hooks,
        paths=paths,
        host_path=workspace.host_path,
        paths_digest=digest(ascii(paths)),
        boundary=BoundaryRules(
            read_denied=paths.read_denied.patterns,
            read_asked=paths.read_asked.patterns,
            operators_files=operators_files,
            edit_denied=tuple(pattern for pattern, _ in edit_denied),
            secrets=secrets,
            unsearched={tool: _unsearched(tool, deny, ask, workspace) for tool in _SEARCH_TOOLS},
            workspace_read_only=any(rule.names_whole("Edit") for rule in deny),
            additional_directories=folders,
            env={
                name: value
                for layer in layers
                for name, value in layer.env.items()
                if name not in denied_variables
            },
            allowed_hosts=tuple(
                dict.fromkeys(str(r.specifier) for r in for_shell if r not in never_reached)
            ),
            unenforced=tuple(_unenforced(deny, sparing)),
            hook_commands=tuple(
                " ".join((hook.handler.command, *(hook.handler.args or ())))
                for hook in hooks
                if isinstance(hook.handler, CommandHandler)
            ),
        ),
    )


def _default_mode(layers: Sequence[Layer], disables_bypass: bool) -> Mode:
    no_auto = any(each.disables_auto for each in layers)
    chosen = [
        Mode.DEFAULT if each.automatic and no_auto else each.default_mode
        for each in layers
        if each.default_mode and not each.only_restricts
    ]
    limits = [each.default_mode for each in layers if each.default_mode and each.only_restricts]
    mode = min((chosen[-1] if chosen else Mode.DEFAULT, *limits), key=list(Mode).index)
    return Mode.DEFAULT if disables_bypass and mode is Mode.BYPASS_PERMISSIONS else mode


def _secrets(
    layers: Sequence[Layer], workspace: Workspace, folders: Sequence[str]
) -> tuple[PathPattern, ...]:
    choices = [layer.hides_secrets for layer in layers if layer.hides_secrets is not None]
    if choices and not choices[-1]:
        return ()
    carved = [
        glob.allow_pattern().regex
        for layer in layers
        for rule in layer.secret_negations
        for glob in globs_in_sandbox(rule, workspace.host_path)
    ]
    return tuple(secret_patterns((WORKSPACE_ROOT, *folders), carved))


def _shell_hosts(allow: Sequence[Rule], deny: Sequence[Rule]) -> Iterator[Rule]:
    """With WebFetch switched off, its domains must not stay open to `curl`."""
    fetches = not any(rule.names_whole("WebFetch") for rule in deny)
    for rule in allow:
        if rule.subject == "proxy" or (rule.subject == "host" and fetches):
            yield replace(rule, subject="proxy")


_Mount = tuple[PathPattern, str]


def _for_mounts(rules: Sequence[Rule], subject: Subject, workspace: Workspace) -> Iterator[_Mount]:
    for rule in rules:
        if rule.subject == subject:
            for glob in globs_in_sandbox(rule, workspace.host_path):
                yield glob.restricting(rule.text, rule.exceptions(glob)), rule.source


def _unsearched(
    tool: Subject, deny: Sequence[Rule], ask: Sequence[Rule], workspace: Workspace
) -> Unsearched:
    """The files that a search must skip. Rego judges only the folder that the search names."""
    # Names stay visible under `ask Read(...)`: a model cannot ask for a file that it cannot find.
    asked_by = (tool, "read") if TOOLS[tool].searches == "contents" else (tool,)
    return Unsearched(
        denied=tuple(pattern for pattern, _ in _for_mounts(deny, tool, workspace)),
        asked=tuple(pattern for by in asked_by for pattern, _ in _for_mounts(ask, by, workspace)),
    )


def _unenforced(deny: Sequence[Rule], sparing: Collection[str]) -> Iterator[str]:
    if any(rule.names_whole("Bash") for rule in deny):
        return
    read_only = any(rule.names_whole("Edit") for rule in deny)
    for rule in deny:
        for tool, gap in _SHELL_STILL_CAN.items():
            if rule.names_whole(tool) and not (read_only and tool == "Write"):
                yield f"{rule.text}: {gap}"
        if rule.subject in TOOLS:
            yield f"{rule.text}: binds that tool alone; deny Read({rule.specifier}) to hide it"
        if rule.subject == "read" and rule.source in sparing:
            yield f"{rule.text}: hides no file that the operator made read-only, as hooks need them"
