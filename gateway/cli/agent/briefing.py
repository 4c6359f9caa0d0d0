"""Adds the session's context and the agent's memory file to the model's instructions."""

import re
from collections.abc import Awaitable, Callable

from agent_framework import ChatContext, ChatMiddleware

from gateway.client import AsyncSession, Mode

MEMORY_FILE = "/workspace/MEMORY.md"
_MEMORY_LINES = 200
_LINE_NUMBER = re.compile(r"(?m)^ *\d+\t")

INSTRUCTIONS = f"""\
You are a software agent. You work in a sandbox, and a gateway judges each of your tool calls.
Look before you change anything, check your work by running it, and end with a short account.
A refusal is final: take a permitted way, or say what you need.
If a call's outcome is unknown, find out what happened before you repeat it.
{MEMORY_FILE} is your memory between runs. Keep lasting facts about the project there, briefly,
with Write and Edit."""


async def read_memory(session: AsyncSession) -> str:
    """The memory file's text. Empty if it is missing, or reading it is denied or needs approval."""
    read = {"file_path": MEMORY_FILE, "limit": _MEMORY_LINES}
    if (await session.check("Read", read)).verdict != "allow":
        return ""
    result = (await session.call("Read", read)).result
    if result is None or not _LINE_NUMBER.match(result.content):
        return ""
    return _LINE_NUMBER.sub("", result.content)


class Briefing(ChatMiddleware):
    """Appends the context and memory to the instructions of each model request.

    The text is refreshed only for a new user request or a change of mode, so that the model
    server's prompt cache stays valid.
    """

    def __init__(self, session: AsyncSession) -> None:
        self._session = session
        self._mode: Mode | None = None
        self._text = ""

    def forget(self) -> None:
        self._mode = None

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        mode = (await self._session.describe()).mode
        if mode is not self._mode:
            memory = await read_memory(self._session)
            text = (await self._session.context()).text
            self._mode = mode
            self._text = f"{text}\n\n# {MEMORY_FILE}\n{memory}" if memory else text
        options = dict(context.options or {})
        context.options = {**options, "instructions": f"{options['instructions']}\n\n{self._text}"}
        await call_next()
