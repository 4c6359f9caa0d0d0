"""Builtins that change the shell itself, or that evaluate their arguments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gateway.policy.shell.arguments import Argument, Kind, Piece
from gateway.policy.shell.expansion import arithmetic_names, subscripted, value_of
from gateway.policy.shell.flow import Flow, Vague, Value, either, is_number
from gateway.policy.shell.options import split_options
from gateway.policy.shell.script import change_directory
from gateway.policy.shell.syntax import Text, Word

DECLARATIONS = frozenset({"export", "declare", "typeset", "local", "readonly"})
ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(\[[0-9]+\])?(\+?)=")

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LIST = re.compile(r"\w+\+?=\(")
# Arrays that bash itself defines.
_OWN_ARRAYS = re.compile(r"BASH_\w+|COMP\w+|DIRSTACK|FUNCNAME|GROUPS|MAPFILE|PIPESTATUS")
# Bash runs what is assigned to these, or evaluates it as arithmetic.
_EVALUATED = re.compile(
    r"PS4|BASH_(ENV|CMDS|ALIASES|FUNC_.*)|SHELLOPTS|BASHOPTS|S?RANDOM|OPTIND|HISTCMD|SECONDS"
)
_REDEFINING_OPTIONS = frozenset({"expand_aliases", "lastpipe", "cdable_vars", "extdebug"})
_SAFE_SET = re.compile(
    r"[-+][euxvfCEo]+|--|pipefail|errexit|nounset|xtrace|errtrace|noglob|noclobber"
)
_FIXES = {
    **dict.fromkeys(("test", "["), "quote each variable, and write the operators and names out"),
    "printf": "write the format out, as in `printf '%s' …`",
    "wait": "write `wait -- …`",
}
_READ_VALUED = "-a -d -i -n -N -p -t -u"
_MAPFILE_VALUED = "-d -n -O -s -u -C -c"


@dataclass(slots=True)
class StateChange:
    """What a command does to the shell that runs it."""

    flow: Flow
    assigns: list[str] = field(default_factory=list)
    exports: list[str] = field(default_factory=list)
    # False if the arguments could make the builtin do more than these fields show.
    inert: bool = True
    opaque_reason: str | None = None

    def set(self, name: str, value: Value) -> None:
        if not _NAME.fullmatch(name):
            self.opaque_reason = "sets a variable whose name can run code; give a plain name"
            return
        if is_evaluated(name) and not is_number(value):
            self.opaque_reason = f"sets {name}, whose value bash runs as code"
        self.assigns.append(name)
        self.flow = self.flow.assign(name, value)

    def assign(self, assignment: Argument, *, certain: bool = True) -> None:
        found = ASSIGNMENT.match(assignment.head)
        if not found:
            self.set(assignment.text, Vague.ANYTHING)
            return
        name, subscript, appends = found.groups()
        value = value_of(assignment.after(found.end()))
        if subscript or appends:
            value = Vague.ANYTHING
        if subscript or _LIST.match(assignment.source):
            self.flow = self.flow.with_arrays([name])
        self.set(name, value if certain else either(value, self.flow.value(name)))


def is_evaluated(variable: str) -> bool:
    return bool(_EVALUATED.fullmatch(variable))


def change_of(name: str, arguments: Sequence[Argument], flow: Flow) -> StateChange:
    change = StateChange(flow)
    texts = [argument.text for argument in arguments]
    match name:
        case "cd" | "pushd" | "popd":
            change.flow = _cd(name, arguments, flow)
        case "exit" if len(arguments) <= 1 and not any(a.spreads for a in arguments):
            change.flow = flow.at(())
        case "source" | ".":
            change.flow = flow.forget_all()
        case "test" | "[" | "printf" | "wait" if _may_run_subscript(name, arguments, flow):
            change.inert = False
            change.opaque_reason = f"can run code held in a value; {_FIXES[name]}"
        case "read" | "mapfile" | "readarray" | "getopts" | "unset" | "printf" | "wait":
            _set_by_name(change, name, arguments)
        case "let":
            _let(change, arguments)
        case "set":
            flags = texts[: texts.index("--")] if "--" in texts else texts
            change.inert = all(_SAFE_SET.fullmatch(flag) for flag in flags)
        case "alias" if any("=" in a.text or not a.known for a in arguments):
            change.opaque_reason = "changes what a name runs; write the command out"
        case "hash" if split_options(arguments).has("-p") or split_options(arguments).unsure:
            change.opaque_reason = "changes what a name runs; write the command out"
        case "shopt" if any(a.text in _REDEFINING_OPTIONS or not a.known for a in arguments):
            change.opaque_reason = "changes how later commands are read"
        case "enable" | "fc" | "compgen" | "bind" | "jobs" if _runs_text(name, arguments):
            change.opaque_reason = "can run text that cannot be seen"
        case _ if name in DECLARATIONS:
            _declare(change, name, arguments)
    return change


def _runs_text(name: str, arguments: Sequence[Argument]) -> bool:
    options = split_options(arguments)
    return name in ("enable", "fc") or options.unsure or options.has("-x -C -F -W")


def _cd(name: str, arguments: Sequence[Argument], flow: Flow) -> Flow:
    options = split_options(arguments, mixed=False)
    operands, home = options.operands, flow.value("HOME")
    if name == "cd" and not operands and isinstance(home, str):
        operands = [Argument.literal(home)]
    if name == "popd" or not operands or operands[0].text[:1] in ("-", "+"):
        return flow.at({None})
    places = change_directory(flow.directories, operands[0])
    searched = "CDPATH" in flow.values and not operands[0].text.startswith("/")
    return flow.at(places | {None} if searched or options.has("-P -n") else places)


def _set_by_name(change: StateChange, name: str, arguments: Sequence[Argument]) -> None:
    valued = {"read": _READ_VALUED, "printf": "-v", "wait": "-p", "unset": "", "getopts": ""}
    options = split_options(arguments, valued.get(name, _MAPFILE_VALUED), mixed=False)
    if name in ("printf", "wait"):
        names = options.values("-v -p")
        # `printf "$line"` is common, and sets a variable only if the line begins with `-v`.
        change.inert = not options.unsure or name == "wait"
    elif name == "getopts":
        names = options.operands[1:2]
    else:
        names = options.operands + options.values("-a")
        if options.unsure or options.has("-C"):
            change.opaque_reason = "can run code through its arguments; give plain names"
    if name == "unset":
        change.flow = replace(
            change.flow, functions=change.flow.functions - {a.text for a in names}
        )
    if name in ("mapfile", "readarray") or options.has("-a"):
        change.flow = change.flow.with_arrays(variable.text for variable in names)
    for variable in names:
        change.set(variable.text, Vague.ANYTHING)


def _let(change: StateChange, arguments: Sequence[Argument]) -> None:
    for argument in arguments:
        text = argument.sample or "$"
        names = arithmetic_names(Word(text, (Text(text, True),)), change.flow)
        if names is None:
            change.opaque_reason = (
                "evaluates text that may hold code; use numbers that the script sets"
            )
        change.flow = change.flow.with_arrays(subscripted(text))
        for name in names or ():
            change.set(name, either(change.flow.value(name), Vague.NUMBER))


def _declare(change: StateChange, name: str, arguments: Sequence[Argument]) -> None:
    options = split_options(arguments, mixed=False)
    letters = {flag[1:] for flag, _ in options.flags}
    if letters & set("fF"):
        change.inert = name != "export" and "x" not in letters
        return
    if letters - set("xrgpaA") - ({"n"} if name == "export" else set()):
        change.opaque_reason = "gives a variable an attribute that changes or evaluates its values"
    for operand in options.operands:
        if _NAME.fullmatch(operand.text):
            certain = name in ("export", "readonly")
            change.set(operand.text, change.flow.value(operand.text) if certain else Vague.ANYTHING)
            continue
        # To a name that is an array already, `declare a="$x"` assigns a list just as `-a` does.
        relists = name not in ("export", "readonly") and _may_fill_array(operand, change.flow)
        change.assign(operand, certain=name == "export")
        listed = (letters & set("aA") or relists) and not _LIST.match(operand.source)
        quoted_list = "=(" in operand.head or listed
        if quoted_list or operand.has(Kind.WORDS):
            change.opaque_reason = (
                "assigns text that bash may evaluate; quote the value, or list an array"
            )
    if letters & set("aA"):
        change.flow = change.flow.with_arrays(change.assigns)
    if name == "readonly" or "r" in letters:
        change.flow = replace(change.flow, read_only=change.flow.read_only | set(change.assigns))
    if name == "export" or "x" in letters:
        change.exports = change.assigns


def _may_fill_array(assignment: Argument, flow: Flow) -> bool:
    found = ASSIGNMENT.fullmatch(assignment.head)
    if not found or not assignment.has(Kind.UNKNOWN):
        return False
    return found[1] in flow.arrays or bool(_OWN_ARRAYS.fullmatch(found[1]))


def _may_run_subscript(builtin: str, arguments: Sequence[Argument], flow: Flow) -> bool:
    """Whether an argument could become a variable name with a subscript, which can run code.

    For `test`, `[`, `printf` and `wait`, which take a variable name only after a flag.
    """
    words = [_as_split(argument, flow) for argument in arguments]
    if builtin in ("test", "["):
        # A number is neither a flag nor a name. It is dropped because it may be empty, which would
        # make its neighbours adjacent.
        return _tests_subscript([word for word in words if not _is_number(word)])
    valued = "-v" if builtin == "printf" else "-p"
    rest = split_options(words, valued, mixed=False).operands
    before = words[: len(words) - len(rest)]
    if not all(word.known for word in before):
        return True
    if before and before[-1].text == "--":
        return False
    for position, word in enumerate(rest):
        if word.splits:
            return True
        # `wait -npNAME` needs no further argument, but `printf -vNAME` needs a format.
        enough = builtin == "wait" or word.several or position + 1 < len(rest)
        if enough and word.may_be_any_option and _may_end_in_name(word):
            return True
        if not (_is_number(word) or word.several):
            return False
    return False


def _tests_subscript(words: Sequence[Argument]) -> bool:
    after_flag = False
    for word in words:
        flag = _may_be_dash_v(word)
        if word.splits or ((after_flag or (flag and word.several)) and _may_be_subscript(word)):
            return True
        # With `nullglob`, a glob can vanish.
        after_flag = flag or (after_flag and word.several)
    return False


def _as_split(argument: Argument, flow: Flow) -> Argument:
    """If the script sets `IFS`, it may hold a digit, so a number may split the word around it."""
    cut = "IFS" in flow.values and argument.has(Kind.NUMBER) and not _is_number(argument)
    if cut and not re.fullmatch(r'"[^"]*"', argument.source):
        return Argument.of(argument.source, [Piece(Kind.WORDS, argument.text)])
    return argument


def _is_number(word: Argument) -> bool:
    return not word.known and all(kind is Kind.NUMBER for kind, text in word.pieces if text)


def _may_be_dash_v(word: Argument) -> bool:
    if word.known:
        return word.text == "-v"
    written = "".join(text for kind, text in word.pieces if kind is Kind.LITERAL)
    return written in "-v" and not word.has(Kind.PATH)


def _may_end_in_name(word: Argument) -> bool:
    return word.tail.endswith("]") or bool(re.fullmatch(r"\w*", word.tail))


def _may_be_subscript(word: Argument) -> bool:
    return "[" in word.text if word.known else word.tail[-1:] in ("", "]")
