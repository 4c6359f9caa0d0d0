"""Interprets a small part of bash. Any other text is refused before any of it runs.

It knows words, quotes, `$NAME`, `;`, `&&`, `||`, `|`, `>`, `>>` and `>&2`.
"""

import posixpath
import re
from dataclasses import dataclass, field, replace

from tests.support.memory.commands import COMMANDS, Exit
from tests.support.memory.unsupported import Unsupported

_VARIABLE = r"\$[A-Za-z_]\w*"
_PIECE = rf"""'[^']*'|"(?:[^"$`\\]|{_VARIABLE})*"|{_VARIABLE}|[^\s'"$`\\;&|<>(){{}}*?\[\]~#!]+"""
_TOKEN = re.compile(
    rf"[ \t]*(?:(?P<joint>&&|\|\||[;|\n])|(?P<redirect>>&2|>>|>)|(?!\d+>)(?P<word>(?:{_PIECE})+))"
)


@dataclass
class _Command:
    # How it is joined to the command before it.
    joint: str = ";"
    words: list = field(default_factory=list)
    redirect: str = ""
    file: str = ""


@dataclass
class Shell:
    files: object
    # The (stdout, stderr, exit code) that the test gave for each argv.
    scripted: dict
    cwd: str
    env: dict
    stdout: object
    stderr: object
    stdin: str = ""
    # As under Landlock, only /tmp can be written.
    confined: bool = False

    async def run(self, text):
        """Returns the exit code."""
        code, piped, skipping = 0, [], False
        commands = _parse(text)
        for command, following in zip(commands, [*commands[1:], _Command()], strict=False):
            if command.joint != "|":
                skipping = command.joint == ("&&" if code else "||")
            if skipping:
                continue
            stdin = "".join(piped) if command.joint == "|" else self.stdin
            piped = []
            stdout = piped.append if following.joint == "|" else self.stdout
            own = replace(self, env=dict(self.env), stdin=stdin, stdout=stdout)
            in_pipeline = "|" in (command.joint, following.joint)
            try:
                code = await own._run_command(command)
            except Exit as ending:
                code = ending.code
                if not in_pipeline:
                    break
            if not in_pipeline:
                self.cwd, self.env = own.cwd, own.env
        return code

    async def execute(self, argv):
        if tuple(argv) in self.scripted:
            stdout, stderr, code = self.scripted[tuple(argv)]
            self.stdout(stdout)
            self.stderr(stderr)
            return code
        if argv[0] not in COMMANDS:
            raise Unsupported(f"the command {argv!r}")
        return await COMMANDS[argv[0]](self, *argv[1:]) or 0

    def path(self, name):
        return posixpath.join(self.cwd, name)

    def require_writable(self, name):
        if self.confined and not self.files.resolve(self.path(name)).startswith("/tmp/"):
            raise PermissionError(13, "Permission denied")

    def writer(self, name, *, append):
        """Creates or empties the file now, and returns what adds text to it."""
        self.require_writable(name)
        place = self.files.target(self.path(name), write=True)
        place.open("a" if append else "w").close()

        def write(text):
            with place.open("a", newline="", errors="surrogateescape") as file:
                file.write(text)

        return write

    async def _run_command(self, command):
        argv = [text for word in command.words for text in self._expand(word)]
        if command.redirect == ">&2":
            self.stdout = self.stderr
        elif command.redirect:
            [name] = self._expand(command.file)
            try:
                self.stdout = self.writer(name, append=command.redirect == ">>")
            except OSError as error:
                self.stderr(f"bash: {name}: {error.strerror}\n")
                return 1
        return await self.execute(argv) if argv else 0

    def _expand(self, word):
        """One argument, or none for a bare variable that is empty."""
        pieces, text = re.findall(_PIECE, word), ""
        for piece in pieces:
            if piece[0] == "'":
                text += piece[1:-1]
                continue
            value = re.sub(_VARIABLE, lambda name: self.env.get(name[0][1:], ""), piece.strip('"'))
            if piece[0] == "$" and re.search(r"[\s*?\[]", value):
                raise Unsupported(f"splitting or globbing the value of {piece}")
            text += value
        return [text] if text or any(piece[0] != "$" for piece in pieces) else []


def _parse(text):
    commands, position, text = [_Command()], 0, text.rstrip()
    while position < len(text):
        token, last = _TOKEN.match(text, position), commands[-1]
        awaits_file = last.redirect in (">", ">>") and not last.file
        if token and token["word"] and awaits_file:
            last.file = token["word"]
        elif token and token["word"]:
            last.words.append(token["word"])
        elif token and token["redirect"] and not last.redirect:
            last.redirect = token["redirect"]
        elif token and token["joint"] and last.words and not awaits_file:
            commands.append(_Command(token["joint"]))
        else:
            raise Unsupported(f"the shell syntax at {text[position:][:40]!r}")
        position = token.end()
    last = commands[-1]
    if not last.words or (last.redirect in (">", ">>") and not last.file):
        raise Unsupported(f"the end of the shell text {text[-40:]!r}")
    return commands
