"""The conversation, saved after each of the model's turns and before its calls are sent."""

import asyncio
from collections.abc import Sequence
from typing import Any

from agent_framework import AgentSession, Content, InMemoryHistoryProvider, Message

from gateway.cli.agent.runs import Run, Runs
from gateway.core.values import new_id


class History(InMemoryHistoryProvider):
    def __init__(self) -> None:
        super().__init__(skip_excluded=True)

    async def save_messages(
        self, session_id: str | None, messages: Sequence[Message], **options: Any
    ) -> None:
        # Some servers reuse a reply's id, and compaction would merge the turns that share it.
        for message in messages:
            if message.role == "assistant":
                message.message_id = new_id("msg")
            for content in message.contents:
                # Some servers give a call no id, but its result has to refer to one.
                if content.type == "function_call":
                    content.call_id = content.call_id or content.id
        await super().save_messages(session_id, messages, **options)


class SavedHistory(History):
    def __init__(self, runs: Runs, run: Run) -> None:
        super().__init__()
        self._runs = runs
        self.run = run
        self.conversation = (
            AgentSession.from_dict(run.conversation) if run.conversation else AgentSession()
        )
        # The ids of the calls that are on disk, and so may be sent.
        self.saved_calls: set[str | None] = set()

    @property
    def messages(self) -> list[Message]:
        state = self.conversation.state.setdefault(self.source_id, {})
        messages: list[Message] = state.setdefault("messages", [])
        return messages

    def unanswered_calls(self) -> list[Content]:
        """Results are stored with the model's next turn, so only the last turn can lack them."""
        last = self.messages[-1].contents if self.messages else ()
        return [content for content in last if content.type == "function_call"]

    async def save_messages(
        self, session_id: str | None, messages: Sequence[Message], **options: Any
    ) -> None:
        await super().save_messages(session_id, messages, **options)
        await self.save()

    async def add(self, message: Message) -> None:
        self.messages.append(message)
        await self.save()

    async def save(self) -> None:
        self.run.conversation = self.conversation.to_dict()
        calls = {call.id for call in self.unanswered_calls()} | set(self.run.background_keys)
        await asyncio.to_thread(self._runs.save, self.run)
        self.saved_calls |= calls
