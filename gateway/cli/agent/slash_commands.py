"""Slash commands. None of them calls the model."""

import json
import re
from collections.abc import Awaitable, Callable

from agent_framework import ToolResultCompactionStrategy, apply_compaction, included_messages

from gateway.cli.agent.briefing import MEMORY_FILE, read_memory
from gateway.cli.agent.conversation import Conversation
from gateway.client import InvalidInput, Mode

# Must not match a request that starts with a path, such as /etc/hosts.
_COMMAND = re.compile(r"(/[a-z]+)(?:\s+(.*))?", re.S)
_CHARACTERS_PER_TOKEN = 4


async def _plan(conversation: Conversation) -> str:
    await conversation.session.set_mode(Mode.PLAN)
    await conversation.note_mode()
    return "Plan mode: the gateway allows only reading until you approve a plan."


async def _compact(conversation: Conversation) -> str:
    history = conversation.history
    before = _history_size(conversation)
    strategy = ToolResultCompactionStrategy(keep_last_tool_call_groups=1)
    history.messages[:] = await apply_compaction(history.messages, strategy=strategy)
    await history.save()
    return f"The history went from {before:,} to {_history_size(conversation):,} characters."


async def _memory(conversation: Conversation) -> str:
    return await read_memory(conversation.session) or f"{MEMORY_FILE} is empty or cannot be read."


async def _context(conversation: Conversation) -> str:
    session = conversation.session
    context = await session.context()
    sizes = {
        **{part.name: part.characters for part in context.parts},
        "memory": len(await read_memory(session)),
        "tool schemas": len(json.dumps(await session.tools("openai"))),
        "history": _history_size(conversation),
    }
    tokens = sum(sizes.values()) // _CHARACTERS_PER_TOKEN
    window = conversation.history.run.context_window
    rows = (f"{name:<14}{size:>9,} characters" for name, size in sizes.items())
    return "\n".join((*rows, f"About {tokens:,} of {window:,} tokens, in {context.mode} mode."))


def _history_size(conversation: Conversation) -> int:
    return sum(
        len(str(content.text or content.arguments or content.result or ""))
        for message in included_messages(conversation.history.messages)
        for content in message.contents
    )


_COMMANDS: dict[str, Callable[[Conversation], Awaitable[str]]] = {
    "/plan": _plan,
    "/compact": _compact,
    "/memory": _memory,
    "/context": _context,
}


async def run_command(conversation: Conversation, line: str) -> tuple[str | None, str | None]:
    """Returns the text to show and the request for the model, either of which may be None.

    A line that is not a slash command is returned whole as the request.
    """
    match = _COMMAND.fullmatch(line)
    if match is None:
        return None, line
    name, rest = match.groups()
    if name not in _COMMANDS:
        raise InvalidInput(name, f"the commands are {', '.join(_COMMANDS)}")
    if rest and name != "/plan":
        raise InvalidInput(name, "it takes nothing after it")
    return await _COMMANDS[name](conversation), rest
