"""Standing approvals: what one would grant, and those in force as allow rules. No I/O."""

import hashlib
import json
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gateway.core.grants import Grant, GrantRule
from gateway.core.hosts import join_host_port
from gateway.policy.analysis import Effect, subject_name
from gateway.policy.binding import variables_named
from gateway.policy.request import PolicyRequest
from gateway.policy.rules.grammar import Rule, read_rule
from gateway.policy.rules.names import literal_name
from gateway.policy.rules.paths import escape_glob, literal_path, read_globs, specifier_for
from gateway.policy.shell import Command
from gateway.policy.shell.arguments import Kind

# An approver must be able to read what they grant.
MAX_INPUT_CHARACTERS = 2000

_Offer = tuple[GrantRule, ...]
# The exact rule for one thing that asks, and a wider one if there is any.
_Choice = tuple[GrantRule, GrantRule | None]


def offer_grants(request: PolicyRequest, asking: Iterable[Effect]) -> tuple[_Offer, _Offer]:
    """The exact and the wider grant. Both are empty unless they would allow every part."""
    definition = request.definition
    choices: list[_Choice] = []
    for part in asking:
        if not (found := list(_choices(request, part))):
            return (), ()
        choices += found
    exact = tuple(dict.fromkeys(narrow for narrow, _ in choices))
    wider = tuple(dict.fromkeys(wide or narrow for narrow, wide in choices))
    if definition:
        exact, wider = (
            tuple(rule.model_copy(update={"definition": definition}) for rule in rules)
            for rules in (exact, wider)
        )
    return exact, wider if wider != exact else ()


def granted_rules(grants: Sequence[Grant]) -> Iterator[Rule]:
    for grant in grants:
        giver = grant.granted_by + (f" for {grant.on_behalf_of}" if grant.on_behalf_of else "")
        source = f"the standing approval {grant.id} from {giver}"
        for rule in grant.rules:
            yield replace(_as_rule(rule, source), grant_id=grant.id)


def exact_command(command: Command, request: PolicyRequest) -> GrantRule | None:
    """The exact grant that would allow the command in this folder with these variables, if any."""
    text = command.exact_specifier
    if text is None or None in command.directories:
        return None
    # A word that is computed at run time depends on the whole command line, so bind to all of it.
    computed = command.program in ("xargs", "parallel") or any(
        word.has(Kind.UNKNOWN, Kind.WORDS, Kind.PATH) for word in command.arguments
    )
    context = request.analyses[0].call.input["command"] if computed else text
    values = variables_named(context, request.session.shell.env)
    inputs = json.dumps([context, values]).encode() if computed or values else None
    return GrantRule(
        tool="Bash",
        specifier=text,
        folders=tuple(
            sorted({request.resolved_paths.real(str(each)) for each in command.directories})
        ),
        context=hashlib.sha256(inputs).hexdigest() if inputs else None,
    )


def exact_key(rule: GrantRule) -> str:
    """What Rego looks an exact command up by."""
    return json.dumps([rule.specifier, rule.folders, rule.context])


def _choices(request: PolicyRequest, part: Effect) -> Iterator[_Choice]:
    call, resolved_paths = request.analyses[0].call, request.resolved_paths
    if part.command:
        if exact := exact_command(part.command, request):
            wider = part.command.wider_specifier
            yield exact, _rule("Bash", wider, exact=False) if wider else None
    elif part.kind in ("edit", "redirect"):
        for access, target in part.paths:
            for names in resolved_paths.spellings(access, target):
                yield from map(_path_choice, names)
    elif part.kind == "fetch" and part.host:
        host, port = part.host
        domain = join_host_port(host, None if port in (80, 443) else port)
        yield _rule("WebFetch", f"domain:{domain}"), None
    elif part.kind == "other":
        subject = subject_name(call)
        if subject is not None and len(subject) <= MAX_INPUT_CHARACTERS:
            yield _rule(call.tool, subject), _rule(call.tool, None, exact=False)


def _path_choice(path: str) -> _Choice:
    folder = posixpath.dirname(path)
    readable = folder != "/" and folder.isprintable()
    below = specifier_for(f"{escape_glob(folder)}/**")
    return _rule("Edit", specifier_for(path)), _rule("Edit", below, False) if readable else None


def _rule(tool: str, specifier: str | None, exact: bool = True) -> GrantRule:
    return GrantRule(tool=tool, specifier=specifier, exact=exact)


def _as_rule(rule: GrantRule, source: str) -> Rule:
    text, specifier = rule.text, rule.specifier
    if specifier is not None and rule.tool == "Bash":
        matched = exact_key(rule) if rule.exact else specifier
        return Rule(text + rule.place, source, "command", matched, literal=rule.exact)
    if specifier is not None and rule.tool == "Edit":
        if rule.exact:
            return Rule(text, source, "edit", specifier, (literal_path(specifier),))
        return Rule(text, source, "edit", specifier, globs=read_globs(specifier, restricts=False))
    if rule.tool == "WebFetch":
        return read_rule(text, source, restricts=False)
    return Rule(text, source, "tool", specifier, (literal_name(text),))
