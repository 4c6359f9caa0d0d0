"""Wrappers: programs such as `sudo`, `xargs` and `bash -c`, which run their arguments."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from gateway.policy.shell.arguments import Argument, Kind, Piece
from gateway.policy.shell.options import Options, names, split_options
from gateway.policy.shell.programs import name_and_version


class AllowScope(Enum):
    """Which command an allow rule must match. Deny and ask rules always apply to both."""

    # The inner command is judged as if it stood alone: `timeout 9 make`.
    INNER = auto()
    # The inner command is allowed if it is read-only, or if a rule names the outer:
    # `xargs -0 grep`.
    INNER_IF_READ_ONLY = auto()
    # Only the outer command can be allowed: `sudo make`.
    OUTER = auto()


@dataclass(slots=True)
class Wrapping:
    scope: AllowScope
    commands: list[list[Argument]] = field(default_factory=list)
    scripts: list[Argument] = field(default_factory=list)
    assignments: list[Argument] = field(default_factory=list)
    # Where the inner command starts, if not in the current directory.
    directory: Argument | None = None
    # The outer command's own arguments, if it also does work itself, as `find` does.
    own: list[Argument] | None = None
    opaque_reason: str | None = None


SHELLS = frozenset({"bash", "sh", "dash", "ash", "zsh", "ksh", "fish", "csh", "tcsh"})
# A rule with a wildcard does not allow these, since their arguments can be any command.
NEED_LITERAL_RULE = frozenset({"watch", "setsid", "ionice", "flock"})
FIND_ACTIONS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})

_UNKNOWN_DIRECTORY = Argument.of("…", [Piece(Kind.UNKNOWN, "…")])
_FROM_INPUT = Argument.of("$ARGUMENTS", [Piece(Kind.WORDS, "$ARGUMENTS")])
_UNCLEAR = "runs a command that depends on a variable; write it out"
_FIND_SWITCH = re.compile(
    r"-([ao]|and|or|not|print0?|prune|empty|depth|ls|xdev|follow|(read|writ|execut)able|[0-9.]+\w?)"
)
_STREAM = re.compile(r"^<\(|(^|/)(stdin|fd/+[0-9]+)$")
_BASH_ONLY = re.compile(r"\[\[|(?<!\$)\(\(|\$['\"]|&>|\bfunction\b")
# For each program: its scope, its flags that take a value, and how many operands precede the
# command.
_PREFIXES = {
    "timeout": (AllowScope.INNER, "-k -s --kill-after --signal", 1),
    "time": (AllowScope.INNER, "-f -o --format --output", 0),
    "nice": (AllowScope.INNER, "-n --adjustment", 0),
    "nohup": (AllowScope.INNER, "", 0),
    "stdbuf": (AllowScope.INNER, "-i -o -e --input --output --error", 0),
    "command": (AllowScope.INNER, "", 0),
    "builtin": (AllowScope.INNER, "", 0),
    "noglob": (AllowScope.INNER, "", 0),
    "exec": (AllowScope.OUTER, "-a", 0),
    "setsid": (AllowScope.OUTER, "", 0),
    "ionice": (AllowScope.OUTER, "-c -n -p --class --classdata", 0),
    "taskset": (AllowScope.OUTER, "", 1),
    "chrt": (AllowScope.OUTER, "", 1),
    "chroot": (AllowScope.OUTER, "--userspec --groups", 1),
    "doas": (AllowScope.OUTER, "-u -C", 0),
    "busybox": (AllowScope.OUTER, "", 0),
    "nocorrect": (AllowScope.OUTER, "", 0),
    "unbuffer": (AllowScope.OUTER, "", 0),
    "fakeroot": (AllowScope.OUTER, "-i -s -l", 0),
    "unshare": (AllowScope.OUTER, "-S -G -R -w", 0),
    "strace": (AllowScope.OUTER, "-e -o -p -s -u -E -P -a", 0),
    "ltrace": (AllowScope.OUTER, "-e -o -p -s -u", 0),
    "xvfb-run": (AllowScope.OUTER, "-n -s -e -f --server-args", 0),
}
_LAUNCHERS = names("""
    uv:run poetry:run pipenv:run pdm:run hatch:run pixi:run conda:run devbox:run bundle:exec
    npm:exec pnpm:exec pnpm:dlx yarn:exec yarn:dlx mise:exec npx uvx bunx
""")
_LAUNCHER_VALUED = (
    "-n -p --name --with --python --project --directory --package --extra --group --from"
)


def unwrap(program: str, arguments: Sequence[Argument]) -> Wrapping | None:
    """None if the command runs no other, as far as is known."""
    if program in _PREFIXES:
        return _prefix(program, arguments)
    if program in SHELLS:
        return _shell(program, arguments)
    if program in _HANDLERS:
        return _HANDLERS[program](arguments)
    if name_and_version(program)[0] == "python":
        return _python(arguments)
    if arguments and f"{program}:{arguments[0].text}" in _LAUNCHERS:
        return _launcher(arguments[1:])
    return _launcher(arguments) if program in _LAUNCHERS else None


def _running(
    scope: AllowScope, arguments: Sequence[Argument], command: list[Argument]
) -> Wrapping | None:
    """Wraps `command`, which is the tail of `arguments`.

    The result is opaque if an earlier argument may expand to several, since that would change where
    the command starts.
    """
    if any(argument.spreads for argument in arguments[: len(arguments) - len(command)]):
        return Wrapping(AllowScope.OUTER, [command] if command else [], opaque_reason=_UNCLEAR)
    return Wrapping(scope, [command]) if command else None


def _prefix(program: str, arguments: Sequence[Argument]) -> Wrapping | None:
    scope, valued, skipped = _PREFIXES[program]
    options = split_options(arguments, valued, mixed=False)
    if program == "command" and options.has("-v -V"):
        return None
    if program == "time" and options.has("-o --output"):
        scope = AllowScope.OUTER
    return _running(scope, arguments, options.operands[skipped:])


def _with_assignments(
    scope: AllowScope, arguments: Sequence[Argument], options: Options
) -> Wrapping | None:
    operands = options.operands
    count = next(
        (i for i, a in enumerate(operands) if "=" not in a.head and a.text != "-"), len(operands)
    )
    if any(operand.text == "-" for operand in operands[:count]):
        scope = AllowScope.OUTER
    if wrapping := _running(scope, arguments, operands[count:]):
        wrapping.assignments = [operand for operand in operands[:count] if operand.text != "-"]
    return wrapping


def _env(arguments: Sequence[Argument]) -> Wrapping | None:
    valued = "-u -C -S -a --unset --chdir --split-string --argv0"
    options = split_options(arguments, valued, mixed=False)
    if split := options.values("-S --split-string"):
        reason = "splits a string by rules of its own; write the command out"
        return Wrapping(
            AllowScope.OUTER,
            scripts=[_line([*split, *options.operands])],
            opaque_reason=reason,
        )
    wrapping = _with_assignments(
        AllowScope.OUTER if options.flags else AllowScope.INNER, arguments, options
    )
    if wrapping and (places := options.values("-C --chdir")):
        wrapping.directory = places[-1]
    return wrapping


def _sudo(arguments: Sequence[Argument]) -> Wrapping | None:
    valued = "-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir"
    options = split_options(arguments, valued, mixed=False)
    if options.has("-s -i --shell") and not options.operands:
        return _shell("sh", [])
    return _with_assignments(AllowScope.OUTER, arguments, options)


def _shell(program: str, arguments: Sequence[Argument]) -> Wrapping | None:
    letters, plain, rest = "", program in ("bash", "sh", "dash"), list(arguments)
    while rest and rest[0].known and rest[0].text.startswith(("-", "+")):
        flag = rest.pop(0).text
        if flag in ("--version", "--help"):
            return None
        if flag in ("-", "--"):
            break
        if flag.startswith("--"):
            plain &= flag in ("--login", "--norc", "--noprofile")
            values = int(flag in ("--rcfile", "--init-file"))
        else:
            letters += flag[1:]
            values = flag.count("o") + flag.count("O")
        plain &= all(a.text in ("pipefail", "errexit", "nounset", "xtrace") for a in rest[:values])
        del rest[:values]
    if "c" in letters and rest:
        scope = AllowScope.INNER if plain and set(letters) <= set("cleuxvo") else AllowScope.OUTER
        wrapping = Wrapping(scope, scripts=rest[:1])
        if program != "bash" and _BASH_ONLY.search(rest[0].text):
            wrapping.opaque_reason = "uses syntax that shells read differently; run it with bash"
        return wrapping
    if "s" in letters or not rest or _is_stream(rest[0]):
        return Wrapping(
            AllowScope.OUTER, opaque_reason="runs whatever it is fed; run the commands themselves"
        )
    if len(rest) > 1 and rest[0].has(Kind.UNKNOWN) and rest[0].may_be_any_option:
        return Wrapping(AllowScope.OUTER, opaque_reason=_UNCLEAR)
    return None


def _is_stream(file: Argument) -> bool:
    return file.has(Kind.WORDS) or bool(_STREAM.search(file.text))


def _source(arguments: Sequence[Argument]) -> Wrapping | None:
    files = split_options(arguments, mixed=False).operands
    if files and (_is_stream(files[0]) or files[0].has(Kind.UNKNOWN)):
        return Wrapping(
            AllowScope.OUTER, opaque_reason="runs text that cannot be seen; name a file"
        )
    return None


def _xargs(arguments: Sequence[Argument]) -> Wrapping | None:
    valued = "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"
    options = split_options(
        arguments, f"{valued} --process-slot-var", attached="-e -i -l", mixed=False
    )
    command = options.operands or [Argument.literal("echo")]
    if options.has("-I -i --replace"):
        marker = (options.values("-I -i --replace") or [Argument.literal("{}")])[-1]
        if not (marker.known and marker.text):
            return Wrapping(AllowScope.OUTER, [command], opaque_reason=_UNCLEAR)
        command = [_filled(argument, marker.text, Kind.UNKNOWN) for argument in command]
    else:
        command = [*command, _FROM_INPUT]
    scope = AllowScope.INNER_IF_READ_ONLY if options.flags else AllowScope.INNER
    if options.has("-a --arg-file --process-slot-var"):
        scope = AllowScope.OUTER
    shifts = any(value.spreads for _, value in options.flags if value)
    return Wrapping(scope, [command], opaque_reason=_UNCLEAR if shifts else None)


def prints_only_paths(pipeline: str) -> bool:
    text = re.sub(r"['\"\\]", "", pipeline)
    return text.startswith("find ") and not re.search(r"\||-(printf|fprint|exec|ok|f?ls)", text)


def as_path(argument: Argument) -> Argument:
    """The argument, given that what `xargs` substitutes into it is a path and so not a flag."""
    filled = (*_FROM_INPUT.pieces, Piece(Kind.UNKNOWN, "{}"))
    if argument.known or (argument.has(Kind.WORDS) and argument is not _FROM_INPUT):
        return argument
    pieces = (Piece(Kind.PATH, p.text) if p in filled else p for p in argument.pieces)
    return Argument.of(argument.source, pieces)


def _find(arguments: Sequence[Argument]) -> Wrapping | None:
    wrapping = Wrapping(AllowScope.INNER_IF_READ_ONLY)
    own: list[Argument] = []
    rest = iter(arguments)
    for argument in rest:
        if argument.text not in FIND_ACTIONS:
            own.append(argument)
            continue
        if argument.text.endswith("dir"):
            wrapping.directory = _UNKNOWN_DIRECTORY
        # In `-name -exec`, the action is a value, and what follows is find's own.
        if own and own[-1].text.startswith("-") and not _FIND_SWITCH.fullmatch(own[-1].text):
            wrapping.scope = AllowScope.OUTER
        command: list[Argument] = []
        for word in rest:
            if word.text == ";" or (word.text == "+" and command and "{}" in command[-1].text):
                break
            if word.may_be_any_option and word.has(Kind.UNKNOWN, Kind.WORDS):
                wrapping.scope = AllowScope.OUTER  # It may be the `;` that ends the command.
            command.append(_filled(word, "{}", Kind.PATH))
        else:
            word = argument
        if word.text == "+":
            command.append(command[-1])  # Stands for the further files.
        wrapping.commands += [command] if command else []
    wrapping.own = own
    return wrapping if wrapping.commands else None


def _filled(argument: Argument, marker: str, kind: Kind) -> Argument:
    """The argument with each `marker` standing for a value that comes at run time."""
    pieces = []
    for piece in (Piece(Kind.LITERAL, argument.text),) if argument.known else argument.pieces:
        chunks = piece.text.split(marker, 16) if piece.kind is Kind.LITERAL else [piece.text]
        for index, chunk in enumerate(chunks):
            pieces += [Piece(kind, marker)] * bool(index) + [Piece(piece.kind, chunk)]
    return Argument.of(argument.source, pieces)


def _line(words: Sequence[Argument]) -> Argument:
    space = Piece(Kind.LITERAL, " ")
    pieces = [piece for word in words for piece in (*word.pieces, space)]
    return Argument.of(" ".join(word.source for word in words), pieces[:-1])


def _scripts(*scripts: Argument) -> Wrapping | None:
    return (
        Wrapping(AllowScope.OUTER, scripts=list(scripts)) if any(s.text for s in scripts) else None
    )


def _eval(arguments: Sequence[Argument]) -> Wrapping | None:
    return _scripts(_line(split_options(arguments, mixed=False).operands))


def _trap(arguments: Sequence[Argument]) -> Wrapping | None:
    action = split_options(arguments, mixed=False).operands[:1]
    return _scripts(*(script for script in action if script.text != "-"))


def _watch(arguments: Sequence[Argument]) -> Wrapping | None:
    options = split_options(arguments, "-n -q --interval --equexit", mixed=False)
    if options.has("-x --exec"):
        return _running(AllowScope.OUTER, arguments, options.operands)
    return _scripts(_line(options.operands))


def _flock(arguments: Sequence[Argument]) -> Wrapping | None:
    valued = "-w -E --wait --timeout --conflict-exit-code"
    command = split_options(arguments, valued, mixed=False).operands[1:]
    if command and command[0].text in ("-c", "--command"):
        return _scripts(*command[1:2])
    return _running(AllowScope.OUTER, arguments, command)


def _dash_c(arguments: Sequence[Argument]) -> Wrapping | None:
    scripts = split_options(arguments, "-c --command").values("-c --command")
    return _scripts(*scripts) if scripts else _shell("sh", [])


def _parallel(arguments: Sequence[Argument]) -> Wrapping:
    words = split_options(arguments, "-j -n -N -I -a -P --jobs", mixed=False).operands
    reason = "builds commands from its input; use a loop or xargs"
    return Wrapping(AllowScope.OUTER, scripts=[_line(words)], opaque_reason=reason)


def _launcher(arguments: Sequence[Argument]) -> Wrapping | None:
    command = split_options(arguments, _LAUNCHER_VALUED, mixed=False).operands
    return Wrapping(AllowScope.OUTER, [command]) if command and command[0].known else None


def _python(arguments: Sequence[Argument]) -> Wrapping | None:
    """Treats `python -m module …` as a wrapper that runs `module …`."""
    for count in range(1, min(len(arguments), 8) + 1):
        options = split_options(arguments[:count], "-c -m -W -X", mixed=False)
        if options.operands or options.has("-c"):
            break
        if modules := options.values("-m"):
            module = Argument.literal(modules[0].text)
            return (
                Wrapping(AllowScope.OUTER, [[module, *arguments[count:]]])
                if modules[0].known
                else None
            )
    return None


def unwrap_git(arguments: Sequence[Argument]) -> Wrapping | None:
    """Like `unwrap`, for git. `arguments` start at the subcommand."""
    match [argument.text for argument in arguments[:2]]:
        case ["bisect", "run"]:
            return _running(AllowScope.OUTER, [], list(arguments[2:]))
        case ["submodule", "foreach"]:
            return _eval(arguments[2:])
        case ["rebase", _]:
            return _scripts(*split_options(arguments, "-x --exec").values("-x --exec"))
    return None


_HANDLERS: dict[str, Callable[[Sequence[Argument]], Wrapping | None]] = {
    "env": _env,
    "sudo": _sudo,
    "xargs": _xargs,
    "find": _find,
    "eval": _eval,
    "trap": _trap,
    "source": _source,
    ".": _source,
    "watch": _watch,
    "flock": _flock,
    "su": _dash_c,
    "script": _dash_c,
    "parallel": _parallel,
}
