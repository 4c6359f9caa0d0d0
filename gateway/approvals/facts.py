"""What an approver is told besides the call's input: the same lines wherever they answer."""

from collections.abc import Iterator

from gateway.approvals.question import Question
from gateway.core.binding import Binding, NamedFile
from gateway.core.views import Fact

_FILES_SHOWN = 12
_NAMES_SHOWN = 30
_LABELS = {"remove": "Removes", "write": "Writes", "read": "Reads", "name": "Uses"}


def facts_about(question: Question, cwd: str) -> tuple[Fact, ...]:
    """The text is as the agent gave it, so whoever shows it spells out hidden characters."""
    return tuple(Fact(label=label, text=text) for label, text in _lines(question, cwd))


def _lines(question: Question, cwd: str) -> Iterator[tuple[str, str]]:
    tool, binding = question.tool, question.binding or Binding()
    if tool == "Bash":
        yield "Runs in", cwd + ", in the background" * bool(question.input.get("run_in_background"))
    elif question.target and not binding.files:
        yield "Path", question.target
    for name, value in binding.variables.items():
        yield "Variable", f"${name} is unset" if value is None else f"{name}={value}"
    if others := binding.other_variables:
        more = f" and {len(others) - _NAMES_SHOWN} more" if len(others) > _NAMES_SHOWN else ""
        yield "Also exported", ", ".join(others[:_NAMES_SHOWN]) + more
    # `cp a b` may write b/a or b, and only the text cannot tell which.
    files = [
        each
        for each in binding.files
        if each.state.kind != "missing" or each.path != each.leads_to or tool != "Bash"
    ]
    files.sort(key=lambda each: each.path == each.leads_to)
    for each in files[:_FILES_SHOWN]:
        yield _LABELS[each.use], _about(each)
    if len(files) > _FILES_SHOWN:
        yield "Other files", f"{len(files) - _FILES_SHOWN:,}"


def _about(file: NamedFile) -> str:
    kind, size = file.state.kind, file.state.size
    plural = "s" * (size != 1)
    state = {
        "missing": "new" if file.use == "write" else "missing",
        "file": f"{size:,} byte{plural}",
        "folder": f"a folder of {size:,} file{plural}" if file.use == "remove" else "a folder",
        "link": "a link",
        "other": "not a regular file",
    }[kind]
    leads = f", which leads to {file.leads_to}" * (file.path != file.leads_to)
    return f"{file.path}{leads} ({state})"
