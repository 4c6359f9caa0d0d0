"""Runs `opa parse`, which takes one file at a time, on the files that have changed."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gateway.core.errors import Unavailable
from gateway.core.values import JsonObject
from gateway.policy.opa.bundle import staged
from gateway.policy.opa.lint.syntax import RegoModule, RegoPath, read_module
from gateway.policy.opa.programs import OpaOutput, find_opa, run_opa

_PROCESSES = 4
_PARSE = ("parse", "--format=json", "--json-include=locations,-comments")
# `rego.parse_module` is the same parser. It takes many files in one process, but gives no lines.
_IN_OTHER_PACKAGES = """[file |
    some file, text in input.files
    module := rego.parse_module(file, text)
    [term.value | some term in module["package"].path] != input["package"]
]"""


@dataclass(frozen=True, slots=True)
class ParsedFiles:
    modules: list[RegoModule]
    # A `file:line: problem` message for each file that is not valid Rego.
    errors: list[str]
    # The text of those files, by name.
    unparsed: dict[str, str]


class RegoParser:
    """Remembers the files of its last call, so that an edit costs one run of `opa parse`."""

    def __init__(self, scratch: Path | None) -> None:
        self._scratch = scratch
        # By file and text: the module, or the message of its syntax error.
        self._cache: dict[tuple[str, str], RegoModule | str] = {}

    async def parse(self, files: Mapping[str, str]) -> ParsedFiles:
        """`files` maps the name to use in messages to the file's text. Raises Unavailable."""
        results = {key: self._cache[key] for key in files.items() if key in self._cache}
        if new := {f"{n}.rego": key for n, key in enumerate(files.items()) if key not in results}:
            outputs = await self._run({name: text for name, (_, text) in new.items()})
            for key, output in zip(new.values(), outputs, strict=True):
                results[key] = await asyncio.to_thread(_read_output, key[0], output)
        self._cache = results
        ordered = [results[key] for key in files.items()]
        return ParsedFiles(
            modules=[each for each in ordered if isinstance(each, RegoModule)],
            errors=[each for each in ordered if isinstance(each, str)],
            unparsed=dict(key for key in files.items() if isinstance(results[key], str)),
        )

    async def parse_package(self, files: Mapping[str, str], package: RegoPath) -> ParsedFiles:
        """Like `parse`, but spends no process on a valid file that is in another package."""
        if not files:
            return await self.parse(files)
        question = {"input.json": json.dumps({"files": files, "package": package})}
        query = ("eval", "--format=raw", "--input=input.json", _IN_OTHER_PACKAGES)
        async with staged(question, self._scratch) as folder:
            output = await run_opa(await find_opa(), *query, cwd=folder)
        others = set(json.loads(output.stdout) if output.exit_code == 0 else ())
        return await self.parse({file: files[file] for file in files if file not in others})

    async def _run(self, files: Mapping[str, str]) -> list[OpaOutput]:
        opa, slots = await find_opa(), asyncio.Semaphore(_PROCESSES)

        async def run(folder: Path, name: str) -> OpaOutput:
            async with slots:
                return await run_opa(opa, *_PARSE, name, cwd=folder)

        async with staged(files, self._scratch) as folder:
            return await asyncio.gather(*(run(folder, name) for name in files))


def _read_output(file: str, output: OpaOutput) -> RegoModule | str:
    try:
        printed = json.loads(output.stderr if output.exit_code else output.stdout)
    except RecursionError:
        return f"{file}: nested too deeply to be checked; split up its longest rule or expression"
    except ValueError:
        raise Unavailable(f"opa parse failed on {file}: {output.stderr.strip()}") from None
    if output.exit_code == 0:
        return read_module(file, printed)
    return "\n".join(_describe_syntax_error(file, error) for error in printed["errors"])


def _describe_syntax_error(file: str, error: JsonObject) -> str:
    """Adds the line of source and a caret under the mistake, if OPA gives them."""
    row = (error.get("location") or {}).get("row")
    message = f"{file}:{row or 1}: {error['message']}"
    match error.get("details"):
        case {"line": str(line), "idx": int(column)} if shown := line.lstrip().replace("\t", " "):
            indent = len(line) - len(shown)
            return f"{message}\n    {shown}\n    {' ' * (min(column, len(line) - 1) - indent)}^"
    return message
