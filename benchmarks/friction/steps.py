"""One call of a scripted session, and what it must do. No step says whether it may prompt."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Step:
    tool: str
    input: Mapping[str, object]
    # Text that the result must have.
    shows: str = ""
    exit_code: int | None = None
    # Text that each of these files must then have in the base. None means that it must be absent.
    leaves: Mapping[str, str | None] = field(default_factory=dict)

    def __str__(self):
        first, *more = str(next(iter(self.input.values()), "")).splitlines() or [""]
        return f"{self.tool}({first}{' ...' if more else ''})"


def bash(command, shows="", *, exit_code=0, leaves=None):
    return Step("Bash", {"command": command}, shows, exit_code, leaves or {})


def start_job(command):
    return Step("Bash", {"command": command, "run_in_background": True})


def job_output(shows):
    """Of the latest job."""
    return Step("BashOutput", {}, shows)


def kill_job():
    return Step("KillShell", {})


def read(path, shows):
    return Step("Read", {"file_path": f"/workspace/{path}"}, shows)


def glob(pattern, shows):
    return Step("Glob", {"pattern": pattern}, shows)


def grep(pattern, shows, **options):
    return Step("Grep", {"pattern": pattern, "output_mode": "content", **options}, shows)


def edit(path, old, new):
    change = {"file_path": f"/workspace/{path}", "old_string": old, "new_string": new}
    return Step("Edit", change, leaves={path: new})


def write(path, content):
    if path.startswith("/"):
        return Step("Write", {"file_path": path, "content": content})
    tool_input = {"file_path": f"/workspace/{path}", "content": content}
    return Step("Write", tool_input, leaves={path: content})
