"""Validates one settings document and compiles it into a layer."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

from gateway.core.near_misses import closest
from gateway.core.sessions import Mode
from gateway.core.text import shorten, visible
from gateway.core.values import JsonObject
from gateway.policy.hooks import Hook, parse_hooks, parse_workspace_hooks
from gateway.policy.rules.domains import domain_pattern
from gateway.policy.rules.grammar import Rule, Subject, apply_negations, read_rule
from gateway.policy.settings.advice import warnings_about
from gateway.policy.settings.document import BrokenSettings
from gateway.policy.settings.spelling import check_keys, rules_by_tool, section

MAX_RULES_IN_A_LIST = 10_000
MAX_NEGATIONS_IN_A_LIST = 100

_MODE_ALIASES = {"manual": Mode.DEFAULT, "auto": Mode.ACCEPT_EDITS}
_AUTO_ALLOW = "sandbox.autoAllowBashIfSandboxed"
_HIDE_SECRETS = "sandbox.hideSecrets"
_DISABLE_AUTO = "permissions.disableAutoMode"
_TRIALS = "sandbox.trials"
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class TooManyRules(BrokenSettings):
    pass


@dataclass(frozen=True, slots=True)
class Layer:
    """A scalar that the document does not set is None, so that a lower layer's value applies."""

    source: str
    deny: tuple[Rule, ...] = ()
    ask: tuple[Rule, ...] = ()
    allow: tuple[Rule, ...] = ()
    default_mode: Mode | None = None
    # Its mode is Claude Code's `auto`, which `disables_auto` in any layer turns into `default`.
    automatic: bool = False
    disables_auto: bool = False
    disables_bypass: bool = False
    disables_trials: bool = False
    auto_allow_bash: bool | None = None
    additional_directories: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    hooks: tuple[Hook, ...] = ()
    hides_secrets: bool | None = None
    # The operator's `Read(!path)` rules, which also make exceptions to the built-in secret files.
    secret_negations: tuple[Rule, ...] = ()
    # Kept out of the sandbox, whichever layer's `env` sets them.
    denied_variables: tuple[str, ...] = ()
    # The file was found in a workspace, so its mode applies only if it is stricter.
    only_restricts: bool = False
    warnings: tuple[str, ...] = ()


def read_restrictions(document: JsonObject, source: str, *, rules_only: bool = False) -> Layer:
    """Reads only the settings that restrict a session.

    Raises BrokenSettings, or ConfigError for a broken hook.
    """
    reader = _Reader(document, source)
    return reader.rules() if rules_only else reader.restrictions()


def read_layer(
    document: JsonObject, source: str, project: Path | None, *, most_weight: float = inf
) -> Layer:
    """Reads all settings. Raises BrokenSettings, or ConfigError for a broken hook.

    Relative directories are resolved against `project`. If it is None, the document may not name a
    host path. `most_weight` limits the sum of its rules' weights.
    """
    return _Reader(document, source, most_weight).everything(project)


class _Reader:
    def __init__(self, document: JsonObject, source: str, most_weight: float = inf) -> None:
        self._room = most_weight
        self._document = document
        self._source = source
        self._warnings = list(check_keys(document))

    def rules(self, *, reopens_secrets: bool = False) -> Layer:
        """A layer with only the deny and ask rules, the denied variables and `sandbox.trials`."""
        restricting = partial(read_rule, source=self._source, restricts=True)
        lists: dict[str, Callable[[str], Rule]] = {
            "deniedTools": restricting,
            "disallowedTools": restricting,
            "ignorePatterns": lambda path: restricting(f"Read({path})"),
            "sandbox.filesystem.denyRead": lambda path: restricting(f"Read({_rooted(path)})"),
            "sandbox.filesystem.denyWrite": lambda path: restricting(f"Edit({_rooted(path)})"),
            "sandbox.network.deniedDomains": partial(self._domain, "deniedDomains", "host"),
        }
        listed = self._checked("permissions.deny", restricting, reopens_secrets=reopens_secrets)
        deny = list(apply_negations(listed))
        for at, read in lists.items():
            deny += apply_negations(self._checked(at, read))
        for at, path in self._fields("sandbox.credentials.files", "path"):
            deny.append(self._rule(at, path, lists["sandbox.filesystem.denyRead"]))
        deny += self._denied_servers(restricting)
        ask = list(apply_negations(self._checked("permissions.ask", restricting)))
        for effect, rules in (("deny", deny), ("ask", ask)):
            others = rules_by_tool(self._document, effect)
            rules += apply_negations([self._rule(at, text, restricting) for at, text in others])
        negations = [rule for rule in listed if rule.is_negation and rule.subject == "read"]
        variables = self._fields("sandbox.credentials.envVars", "name")
        return Layer(
            self._source,
            tuple(deny),
            tuple(ask),
            disables_trials=self._flag(_TRIALS) is False,
            secret_negations=tuple(negations) if reopens_secrets else (),
            denied_variables=tuple(name for _, name in variables),
            warnings=self._named_warnings(),
        )

    def restrictions(self) -> Layer:
        hooks = parse_workspace_hooks(self._document.get("hooks"), self._source)
        check_conditions(hooks.hooks)
        # Claude Code ignores `auto` in a project's files.
        automatic = self._value("permissions.defaultMode") == "auto"
        layer = replace(
            self.rules(),
            default_mode=None if automatic else self._mode("permissions.defaultMode"),
            disables_auto=self._disabled(_DISABLE_AUTO),
            disables_bypass=self._disabled("permissions.disableBypassPermissionsMode"),
            auto_allow_bash=False if self._value(_AUTO_ALLOW) is False else None,
            hides_secrets=True if self._value(_HIDE_SECRETS) is True else None,
            hooks=hooks.hooks,
            only_restricts=True,
        )
        return replace(layer, warnings=(*self._named_warnings(), *hooks.warnings))

    def everything(self, project: Path | None) -> Layer:
        allowing = partial(read_rule, source=self._source, restricts=False)
        allowed_domain = partial(self._domain, "allowedDomains", "proxy")
        hooks = parse_hooks(self._document.get("hooks"), source=self._source)
        check_conditions(hooks.hooks)
        layer = replace(
            # A session's settings have no project. Their `!` rules must not expose secret files.
            self.rules(reopens_secrets=project is not None),
            allow=(
                *self._allowing("permissions.allow", allowing),
                *self._allowing("allowedTools", allowing),
                *self._allowing("sandbox.network.allowedDomains", allowed_domain),
            ),
            default_mode=self._mode("permissions.defaultMode"),
            automatic=self._value("permissions.defaultMode") == "auto",
            disables_auto=self._disabled(_DISABLE_AUTO),
            disables_bypass=self._disabled("permissions.disableBypassPermissionsMode"),
            auto_allow_bash=self._flag(_AUTO_ALLOW),
            hides_secrets=self._flag(_HIDE_SECRETS),
            additional_directories=self._folders("permissions.additionalDirectories", project),
            env=dict(self._variables()),
            hooks=hooks.hooks,
        )
        return replace(layer, warnings=(*self._named_warnings(), *hooks.warnings))

    def _named_warnings(self) -> tuple[str, ...]:
        return tuple(f"{self._source}: {warning}" for warning in self._warnings)

    def _value(self, at: str) -> Any:
        parent, _, key = at.rpartition(".")
        return section(self._document, parent).get(key)

    def _items(self, at: str) -> Iterator[tuple[str, Any]]:
        items = self._value(at)
        if items is None:
            return
        if not isinstance(items, list):
            raise BrokenSettings(at, "expected a list of strings, in square brackets")
        if len(items) > MAX_RULES_IN_A_LIST:
            raise BrokenSettings(at, f"a list may have at most {MAX_RULES_IN_A_LIST:,} entries")
        yield from ((f"{at}[{number}]", item) for number, item in enumerate(items))

    def _rule(self, at: str, item: Any, read: Callable[[str], Rule]) -> Rule:
        try:
            if not isinstance(item, str):
                raise ValueError("expected a string")
            rule = read(item)
        except ValueError as error:
            raise BrokenSettings(at, f"{_quoted(item)}: {error}") from None
        self._spend(at, rule.weight)
        return rule

    def _spend(self, at: str, weight: int) -> None:
        self._room -= weight
        if self._room < 0:
            raise TooManyRules(
                at,
                "the rules are too many or too long, counting each path that braces spell and each "
                "! rule once for every rule before it",
            )

    def _checked(
        self, at: str, read: Callable[[str], Rule], *, reopens_secrets: bool = False
    ) -> list[Rule]:
        rules = [self._rule(place, item, read) for place, item in self._items(at)]
        if sum(len(rule.globs) for rule in rules if rule.is_negation) > MAX_NEGATIONS_IN_A_LIST:
            raise BrokenSettings(at, f"a list may have at most {MAX_NEGATIONS_IN_A_LIST} ! rules")
        for rule in apply_negations(rules):
            self._spend(at, rule.weight if rule.negations else 0)
        warnings = warnings_about(rules, reopens_secrets=reopens_secrets)
        self._warnings += [f"{at}: {warning}" for warning in warnings]
        return rules

    def _fields(self, at: str, name: str) -> Iterator[tuple[str, str]]:
        """Reads credential entries. `mode` is ignored: every mode hides the value from commands."""
        for place, item in self._items(at):
            text = item.get(name) if isinstance(item, dict) else item
            if not isinstance(text, str):
                raise BrokenSettings(place, f'expected {{"{name}": "...", "mode": "deny"}}')
            yield place, text

    def _denied_servers(self, read: Callable[[str], Rule]) -> Iterator[Rule]:
        for place, item in self._items("deniedMcpServers"):
            name = item.get("serverName") if isinstance(item, dict) else item
            if isinstance(name, str):
                yield self._rule(place, "mcp__" + re.sub(r"[^A-Za-z0-9_-]", "_", name), read)
            else:
                self._warnings.append(f"{place} does not apply: a server is known by serverName")

    def _allowing(self, at: str, read: Callable[[str], Rule]) -> Iterator[Rule]:
        """An invalid allow rule is only a warning, since skipping it allows nothing more."""
        for place, item in self._items(at):
            try:
                yield self._rule(place, item, read)
            except TooManyRules:
                raise
            except BrokenSettings as error:
                self._warnings.append(f"{error}; this rule is skipped")

    def _domain(self, key: str, subject: Subject, text: str) -> Rule:
        domain = text.strip()
        return Rule(f"{key} {domain}", self._source, subject, domain, (domain_pattern(domain),))

    def _mode(self, at: str) -> Mode | None:
        name = self._value(at)
        if name is None:
            return None
        if name in (*Mode, *_MODE_ALIASES):
            return _MODE_ALIASES.get(name) or Mode(name)
        ours = [*map(str.lower, Mode), "readonly", "planmode", "planning", "deny"]
        if not isinstance(name, str) or closest(name.lower(), ours, 0.7):
            raise BrokenSettings(at, f"expected one of {', '.join(Mode)}")
        self._warnings.append(f"{at}: there is no such mode, so sessions start in default")
        return Mode.DEFAULT

    def _disabled(self, at: str) -> bool:
        value = self._value(at)
        if value not in ("disable", True, False, None):
            raise BrokenSettings(at, 'expected "disable"')
        return bool(value)

    def _flag(self, at: str) -> bool | None:
        value = self._value(at)
        if value is not None and not isinstance(value, bool):
            raise BrokenSettings(at, "expected true or false, without quotes")
        return value

    def _folders(self, at: str, project: Path | None) -> tuple[str, ...]:
        folders = []
        for place, item in self._items(at):
            if project is None:
                raise BrokenSettings(at, "only the operator's settings files can name a host path")
            if not isinstance(item, str) or not item or not item.isprintable():
                raise BrokenSettings(place, "expected the path of a directory")
            folder = os.path.normpath(project / os.path.expanduser(item))
            if not folder.strip("/"):
                raise BrokenSettings(place, "the host's root directory cannot be mounted")
            if os.path.isdir(folder):
                folders.append("/" + folder.lstrip("/"))
            else:
                self._warnings.append(f"{place}: {folder} is not a directory, so it is skipped")
        return tuple(folders)

    def _variables(self) -> Iterator[tuple[str, str]]:
        for name, value in section(self._document, "env").items():
            if not _VARIABLE_NAME.fullmatch(name):
                raise BrokenSettings("env", f"{shorten(name, 80)!r} is not a variable's name")
            if not isinstance(value, str | int | float) or "\0" in str(value):
                raise BrokenSettings(f"env.{name}", "expected a string with no NUL character")
            yield name, value if isinstance(value, str) else json.dumps(value)


def check_conditions(hooks: Iterable[Hook]) -> None:
    """Raises BrokenSettings for an invalid `if`, since that hook would silently never run."""
    for text in (hook.condition for hook in hooks if hook.condition):
        try:
            read_rule(text, "", restricts=True)
        except ValueError as error:
            raise BrokenSettings("hooks", f"if {_quoted(text)}: {error}") from None


def _quoted(value: Any) -> str:
    return shorten(visible(json.dumps(value, ensure_ascii=False)), 120)


def _rooted(path: str) -> str:
    """Under `sandbox.filesystem`, `/x` is an absolute path, which a rule writes as `//x`."""
    return re.sub(r"^/+", "//", path)
