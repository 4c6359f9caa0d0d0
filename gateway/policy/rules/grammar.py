"""Reads the text of one rule: `Tool` or `Tool(specifier)`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gateway.core.automaton import fits
from gateway.core.bounded import MB, memoized
from gateway.core.fair_share import checkpoint
from gateway.core.path_pattern import glob_forms
from gateway.core.tools.builtin import TOOLS, action_of
from gateway.core.tools.call import UPSTREAM_PREFIX
from gateway.core.tools.spec import Action
from gateway.policy.pattern_index import Pattern
from gateway.policy.rules.domains import domain_pattern
from gateway.policy.rules.names import (
    check_tool_name,
    is_foreign_tool,
    literal_name,
    name_pattern,
)
from gateway.policy.rules.paths import PathGlob, read_globs

MAX_RULE_CHARACTERS = 20_000
# What a pattern costs besides its text, in characters.
_PATTERN_WEIGHT = 50

# What a rule is matched against: "tool", "command", "read", "edit", "host", "proxy" (a host that
# only the shell may reach), or a tool's name such as "Grep" (the paths that this tool reads).
Subject = str

# Rules such as `Grep(src/**)` apply to that tool alone, and `Read(src/**)` to all that read.
_PATH_TOOLS: dict[str, Subject] = {
    name: "edit" if spec.action is Action.EDIT else name if spec.governed_by else "read"
    for name, spec in TOOLS.items()
    if spec.path_field
} | {"MultiEdit": "edit", "NotebookEdit": "edit"}
# `Tool(text)` is matched against the main field of these, so that field is no parameter.
_WITH_SPECIFIER = (Action.SHELL, Action.READ, Action.EDIT, Action.FETCH)
_RULE = re.compile(r"([\w*.-]+)\s*(?:\((.*)\))?", re.DOTALL | re.ASCII)
_PARAMETER = re.compile(r"([\w-]+):\s*(.*)", re.DOTALL)
_QUOTED_OR_ESCAPED = re.compile(r"""\\.|'[^']*'|"[^"]*\"""")


@dataclass(frozen=True, slots=True)
class Rule:
    text: str
    source: str
    subject: Subject
    # None for a rule about a whole tool.
    specifier: str | None = None
    # Empty for commands, which the shell package compiles, and for paths, which have `globs`.
    patterns: tuple[Pattern, ...] = ()
    globs: tuple[PathGlob, ...] = ()
    # The `!` rules that follow it in its list.
    negations: tuple[PathGlob, ...] = ()
    # The input field that `Tool(param:value)` looks at.
    parameter: str | None = None
    # The standing approval that the rule came from. With `literal`, its specifier is plain text.
    grant_id: str | None = None
    literal: bool = False

    @property
    def is_negation(self) -> bool:
        return bool(self.globs) and (self.specifier or "").startswith("!")

    @property
    def weight(self) -> int:
        """Roughly its characters once its braces are expanded and its exceptions are spelt out."""
        if not self.globs:
            return _PATTERN_WEIGHT + len(self.text)
        return _weight_of(self.globs) + len(self.globs) * _weight_of(self.negations)

    def names_whole(self, tool: str) -> bool:
        if self.specifier is not None:
            return False
        pattern = self.patterns[0]
        return all(piece in tool for piece in pattern.pieces) and fits(pattern.regex, tool)

    def exceptions(self, glob: PathGlob) -> tuple[str, ...]:
        """Regexes for the paths that later `!` rules exclude from `glob`."""
        checkpoint()
        return tuple(_exactly(each) for each in self.negations if glob.is_reopened_by(each))


def _weight_of(globs: Sequence[PathGlob]) -> int:
    return sum(_PATTERN_WEIGHT + sum(map(len, glob.names)) for glob in globs)


@memoized(MB)
def _exactly(negation: PathGlob) -> str:
    """Every rule before a `!` rule shares its regex."""
    return negation.exactly().regex


def read_rule(text: str, source: str, *, restricts: bool) -> Rule:
    """`restricts` means a deny or ask rule. Raises ValueError, with the cause and a fix."""
    checkpoint()
    text = text.strip()
    named = re.match(r"\w+(?=\(.*\)\Z)", text, re.ASCII | re.DOTALL)
    if named and named[0] not in _PATH_TOOLS and is_foreign_tool(named[0]):
        # A rule for a tool that Callgate lacks. Its specifier has another program's grammar, and
        # matches no call here.
        _require_one_rule(text)
        return Rule(text, source, "tool", text[named.end() + 1 : -1], (literal_name(text),))
    tool, specifier = _split(text, restricts)
    check_tool_name(tool, restricts=restricts)
    if specifier is None:
        return Rule(text, source, "tool", patterns=(name_pattern(tool, restricts=restricts),))
    rule = Rule(text, source, "tool", specifier)
    if parameter := _parameter(tool, specifier):
        if not restricts:
            raise ValueError("only a deny or ask rule can test a parameter")
        pattern = name_pattern(tool, f"{parameter[1]}:{parameter[2]}", restricts=True)
        return replace(rule, patterns=(pattern,), parameter=parameter[1])
    if action_of(tool) is Action.SHELL:
        return replace(rule, subject="command")
    if action_of(tool) is Action.FETCH:
        return _host_rule(rule, specifier)
    if (subject := _PATH_TOOLS.get(tool)) and (restricts or tool != "NotebookEdit"):
        return _path_rule(replace(rule, subject=subject), specifier, restricts)
    takes_no_text = tool in TOOLS and not (TOOLS[tool].is_loader or TOOLS[tool].name_field)
    if takes_no_text or tool.startswith(UPSTREAM_PREFIX) or "*" in tool:
        raise ValueError(f"write {tool} alone, or {tool}(parameter:value) to deny or ask")
    return replace(rule, patterns=(name_pattern(tool, specifier, restricts=restricts),))


def apply_negations(rules: Sequence[Rule]) -> tuple[Rule, ...]:
    """Removes the `!` rules from one list, and attaches each to the rules before it."""
    kept: list[Rule] = []
    later: dict[Subject, tuple[PathGlob, ...]] = {}
    for rule in reversed(rules):
        negations = later.get(rule.subject, ())
        if rule.is_negation:
            later[rule.subject] = negations + rule.globs
        else:
            kept.append(replace(rule, negations=negations) if negations else rule)
    return tuple(reversed(kept))


def _split(text: str, restricts: bool) -> tuple[str, str | None]:
    if len(text) > MAX_RULE_CHARACTERS:
        raise ValueError(f"it is longer than {MAX_RULE_CHARACTERS:,} characters")
    if not text.replace("\n", "").replace("\t", "").isprintable():
        raise ValueError("it contains an invisible character; type it again")
    parsed = _RULE.fullmatch(text)
    if not parsed:
        unclosed = "(" in text and not text.endswith(")")
        raise ValueError("it must end with )" if unclosed else "write Tool or Tool(specifier)")
    if parsed[2] is None or (specifier := parsed[2].strip()) == "*":
        return parsed[1], None
    if specifier in ("", ":*", "!"):
        raise ValueError(f"the parentheses name nothing; write {parsed[1]} for the whole tool")
    if restricts and _closes_early(specifier):
        raise ValueError("a parenthesis closes too early; give each rule a string of its own")
    # Claude Code escapes parentheses, and with them backslashes, in the rules that it saves.
    escaped = re.search(r"\\[()]", specifier)
    return parsed[1], re.sub(r"\\([()\\])", r"\1", specifier) if escaped else specifier


def _require_one_rule(text: str) -> None:
    if len(text) > MAX_RULE_CHARACTERS or re.search(r"\)[\s,;]+[A-Z]\w*\(", text):
        raise ValueError("give each rule a string of its own")


def _closes_early(specifier: str) -> bool:
    depth = 0
    for bracket in re.findall(r"[()]", _QUOTED_OR_ESCAPED.sub("", specifier)):
        depth += 1 if bracket == "(" else -1
        if depth < 0:
            return True
    return False


def _parameter(tool: str, specifier: str) -> re.Match[str] | None:
    parsed = _PARAMETER.fullmatch(specifier)
    # `timeout` and `command` are programs as well as fields of Bash.
    if not parsed or (tool == "Bash" and specifier in ("timeout:*", "command:*")):
        return None
    if tool not in TOOLS or TOOLS[tool].is_loader:
        return parsed if tool.startswith(UPSTREAM_PREFIX) or "*" in tool else None
    spec = TOOLS[tool]
    if parsed[1] not in spec.fields:
        return None
    if parsed[1] == spec.main_field and spec.action in _WITH_SPECIFIER:
        right = "domain:example.com" if spec.action is Action.FETCH else parsed[2]
        raise ValueError(f"{parsed[1]} cannot be tested as a parameter; write {tool}({right})")
    return parsed


def _host_rule(rule: Rule, specifier: str) -> Rule:
    if not specifier.startswith("domain:"):
        raise ValueError("write WebFetch(domain:example.com)")
    domain = specifier.removeprefix("domain:").strip()
    return replace(rule, subject="host", specifier=domain, patterns=(domain_pattern(domain),))


def _path_rule(rule: Rule, specifier: str, restricts: bool) -> Rule:
    if specifier.startswith("!"):
        if not restricts:
            raise ValueError("a ! rule is valid only in a deny or ask list")
        forms = (read_globs(form, restricts=False) for form in glob_forms(specifier[1:]))
        return replace(rule, globs=tuple(glob for globs in forms for glob in globs))
    if specifier.endswith(":*"):
        raise ValueError("a path cannot end in :*; write folder/** for everything in a folder")
    return replace(rule, globs=read_globs(specifier, restricts=restricts))
