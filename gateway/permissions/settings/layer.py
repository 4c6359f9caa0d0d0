"""One settings document, checked and compiled."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from gateway.core.sessions import Mode
from gateway.core.text import shorten
from gateway.core.values import JsonObject
from gateway.permissions.hooks import Hook, parse_hooks
from gateway.permissions.rules.domains import domain_pattern
from gateway.permissions.rules.grammar import Rule, Subject, apply_carvings, read_rule
from gateway.permissions.settings.advice import doubts_about
from gateway.permissions.settings.document import BrokenSettings
from gateway.permissions.settings.spelling import check_keys, section

MAX_RULES_IN_A_LIST = 10_000
MAX_CARVINGS_IN_A_LIST = 100

_MODE_ALIASES = {"manual": Mode.DEFAULT, "auto": Mode.DEFAULT}
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True, slots=True)
class Layer:
    """A scalar that the document does not set is None, so that a lower layer's survives."""

    source: str
    deny: tuple[Rule, ...] = ()
    ask: tuple[Rule, ...] = ()
    allow: tuple[Rule, ...] = ()
    default_mode: Mode | None = None
    disables_bypass: bool = False
    auto_allow_bash: bool | None = None
    additional_directories: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    hooks: tuple[Hook, ...] = ()
    warnings: tuple[str, ...] = ()


def read_restrictions(document: JsonObject, source: str) -> Layer:
    """Only what denies or asks. Raises BrokenSettings."""
    return _Reader(document, source).restrictions()


def read_layer(document: JsonObject, source: str, project: Path | None) -> Layer:
    """Relative directories start at `project`; with none, no host path may be named.

    Raises BrokenSettings, or ConfigError for a broken hook.
    """
    return _Reader(document, source).everything(project)


class _Reader:
    def __init__(self, document: JsonObject, source: str) -> None:
        self._document = document
        self._source = source
        self._warnings = list(check_keys(document))

    def restrictions(self) -> Layer:
        restricting = partial(read_rule, source=self._source, restricts=True)
        lists: dict[str, Callable[[str], Rule]] = {
            "permissions.deny": restricting,
            "deniedTools": restricting,
            "disallowedTools": restricting,
            "ignorePatterns": lambda path: restricting(f"Read({path})"),
            "sandbox.filesystem.denyRead": lambda path: restricting(f"Read({_rooted(path)})"),
            "sandbox.filesystem.denyWrite": lambda path: restricting(f"Edit({_rooted(path)})"),
            "sandbox.network.deniedDomains": partial(self._domain, "deniedDomains", "host"),
        }
        deny = tuple(rule for at, read in lists.items() for rule in self._restricting(at, read))
        ask = self._restricting("permissions.ask", restricting)
        return Layer(self._source, deny, ask, warnings=self._named_warnings())

    def everything(self, project: Path | None) -> Layer:
        allowing = partial(read_rule, source=self._source, restricts=False)
        allowed_domain = partial(self._domain, "allowedDomains", "proxy")
        hooks = parse_hooks(self._document.get("hooks"), source=self._source)
        check_conditions(hooks.hooks)
        layer = replace(
            self.restrictions(),
            allow=(
                *self._allowing("permissions.allow", allowing),
                *self._allowing("allowedTools", allowing),
                *self._allowing("sandbox.network.allowedDomains", allowed_domain),
            ),
            default_mode=self._mode("permissions.defaultMode"),
            disables_bypass=self._disabled("permissions.disableBypassPermissionsMode"),
            auto_allow_bash=self._flag("sandbox.autoAllowBashIfSandboxed"),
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
            raise BrokenSettings(at, f"a list holds at most {MAX_RULES_IN_A_LIST:,} entries")
        yield from ((f"{at}[{number}]", item) for number, item in enumerate(items))

    def _rule(self, at: str, item: Any, read: Callable[[str], Rule]) -> Rule:
        try:
            if not isinstance(item, str):
                raise ValueError("expected a string")
            return read(item)
        except ValueError as error:
            raise BrokenSettings(at, f"{shorten(json.dumps(item), 120)}: {error}") from None

    def _restricting(self, at: str, read: Callable[[str], Rule]) -> tuple[Rule, ...]:
        rules = [self._rule(place, item, read) for place, item in self._items(at)]
        if sum(len(rule.globs) for rule in rules if rule.carves) > MAX_CARVINGS_IN_A_LIST:
            raise BrokenSettings(at, f"a list holds at most {MAX_CARVINGS_IN_A_LIST} ! rules")
        self._warnings += [f"{at}: {doubt}" for doubt in doubts_about(rules)]
        return apply_carvings(rules)

    def _allowing(self, at: str, read: Callable[[str], Rule]) -> Iterator[Rule]:
        for place, item in self._items(at):
            try:
                yield self._rule(place, item, read)
            except BrokenSettings as error:
                self._warnings.append(f"{error}; this rule is skipped")

    def _domain(self, key: str, subject: Subject, text: str) -> Rule:
        domain = text.strip()
        return Rule(f"{key} {domain}", self._source, subject, domain, (domain_pattern(domain),))

    def _mode(self, at: str) -> Mode | None:
        name = self._value(at)
        if name is None:
            return None
        if name == "auto":
            self._warnings.append(f"{at}: there is no auto mode, so sessions start in default")
        if name not in (*Mode, *_MODE_ALIASES):
            raise BrokenSettings(at, f"expected one of {', '.join(Mode)}")
        return _MODE_ALIASES.get(name) or Mode(name)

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
    """Raises BrokenSettings, since a guard whose `if` cannot be read would never run."""
    for text in (hook.condition for hook in hooks if hook.condition):
        try:
            read_rule(text, "", restricts=True)
        except ValueError as error:
            raise BrokenSettings("hooks", f"if {shorten(json.dumps(text), 120)}: {error}") from None


def _rooted(path: str) -> str:
    """Under `sandbox.filesystem`, one leading slash is the root, as it is everywhere else."""
    return re.sub(r"^/+", "//", path)
