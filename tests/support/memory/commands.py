"""The commands that an in-memory sandbox knows. An option that is not handled is refused."""

import asyncio
import os
import re
import shutil
from dataclasses import replace

from tests.support.memory.unsupported import Unsupported

# Each takes the shell and its arguments, and returns its exit code, or None for 0.
COMMANDS = {}


class Exit(Exception):
    def __init__(self, code):
        self.code = code


def _command(name, takes=r"[^-].*", count=(0, None)):
    """`takes` must match each argument, and `count` gives the fewest and the most."""

    def register(function):
        async def checked(shell, *arguments):
            fits = count[0] <= len(arguments) and arguments[: count[1]] == arguments
            if not (fits and all(re.fullmatch(takes, each, re.DOTALL) for each in arguments)):
                raise Unsupported(f"the arguments of {[name, *arguments]!r}")
            return await function(shell, *arguments)

        COMMANDS[name] = checked
        return function

    return register


def _for_each(shell, names, act, complaint):
    code = 0
    for name in names:
        try:
            act(name)
        except OSError as error:
            shell.stderr(f"{complaint.format(name)}: {error.strerror}\n")
            code = 1
    return code


@_command("true")
async def _true(shell, *_):
    return 0


@_command("false")
async def _false(shell, *_):
    return 1


@_command("exit", r"\d{1,2}", (1, 1))
async def _exit(shell, code):
    raise Exit(int(code))


@_command("sleep", r"\d+(\.\d+)?", (1, 1))
async def _sleep(shell, seconds):
    await asyncio.sleep(float(seconds))


@_command("echo", r"(?!-[neE]+$).*")
async def _echo(shell, *words):
    shell.stdout(" ".join(words) + "\n")


@_command("printf", r"(?!-)[^%\\]*", (1, 1))
async def _printf(shell, text):
    shell.stdout(text)


@_command("pwd", count=(0, 0))
async def _pwd(shell):
    shell.stdout(f"{shell.cwd}\n")


@_command("cd", count=(1, 1))
async def _cd(shell, folder):
    def enter(name):
        path = os.path.normpath(shell.path(name))
        shell.files.names_in(path)
        shell.cwd = shell.env["PWD"] = path

    return _for_each(shell, [folder], enter, "bash: cd: {}")


@_command("export", r"[A-Za-z_]\w*=.*", (1, None))
async def _export(shell, *assignments):
    shell.env.update(each.split("=", 1) for each in assignments)


@_command("sh", r"-c|[^-].*", (2, 2))
async def _sh(shell, option, text):
    if option != "-c":
        raise Unsupported(f"running the script {option}")
    return await replace(shell).run(text)


@_command("cat")
async def _cat(shell, *names):
    def show(name):
        content = shell.files.target(shell.path(name)).read_bytes()
        shell.stdout(content.decode(errors="surrogateescape"))

    if not names:
        shell.stdout(shell.stdin)
    return _for_each(shell, names, show, "cat: {}")


@_command("ls", count=(0, 1))
async def _ls(shell, name="."):
    def show(name):
        path = shell.path(name)
        if shell.files.target(path).is_file():
            shell.stdout(f"{name}\n")
        else:
            shell.stdout("".join(f"{n}\n" for n in shell.files.names_in(path) if n[0] != "."))

    return 2 * _for_each(shell, [name], show, "ls: cannot access '{}'")


@_command("tee", r"-a|[^-].*")
async def _tee(shell, *arguments):
    def copy(name):
        shell.writer(name, append="-a" in arguments)(shell.stdin)

    shell.stdout(shell.stdin)
    return _for_each(shell, [each for each in arguments if each != "-a"], copy, "tee: {}")


@_command("touch", count=(1, None))
async def _touch(shell, *names):
    def touch(name):
        shell.require_writable(name)
        shell.files.target(shell.path(name), write=True).touch()

    return _for_each(shell, names, touch, "touch: cannot touch '{}'")


@_command("mkdir", count=(1, None))
async def _mkdir(shell, *names):
    def make(name):
        shell.require_writable(name)
        shell.files.entry(shell.path(name), write=True).mkdir()

    return _for_each(shell, names, make, "mkdir: cannot create directory \u2018{}\u2019")


@_command("rm", r"-(r|f|rf)|[^-].*", (1, None))
async def _rm(shell, *arguments):
    options = "".join(each for each in arguments if each[0] == "-")

    def remove(name):
        shell.require_writable(name)
        place = shell.files.entry(shell.path(name), write=True)
        if "r" in options and not place.is_symlink() and place.is_dir():
            shutil.rmtree(place)
        else:
            place.unlink(missing_ok="f" in options)

    names = [each for each in arguments if each[0] != "-"]
    return _for_each(shell, names, remove, "rm: cannot remove '{}'")
