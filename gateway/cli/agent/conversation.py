"""One run of the agent: sends the user's requests to the model and streams its replies."""

from agent_framework import (
    BackgroundAgentsProvider,
    Message,
    MiddlewareFailure,
    todos_remaining_message,
)
from agent_framework.exceptions import AgentFrameworkException
from openai import AsyncOpenAI

from gateway.cli.agent.briefing import Briefing
from gateway.cli.agent.harness import Screen, build_agent
from gateway.cli.agent.history import SavedHistory
from gateway.cli.agent.pending_calls import PendingCalls
from gateway.client import AsyncCallgate, AsyncSession, CallgateError, Mode
from gateway.core.text import shorten


class Conversation:
    def __init__(
        self,
        gate: AsyncCallgate,
        session: AsyncSession,
        model: AsyncOpenAI,
        history: SavedHistory,
        screen: Screen,
    ) -> None:
        self.session = session
        self.history = history
        self._pending_calls = PendingCalls(gate, session, history, screen)
        self._model = model
        self._screen = screen
        self._briefing = Briefing(session)
        self._agent = build_agent(model, session, history, self._briefing, screen)

    async def work(self, request: str | None, *notes: str) -> None:
        """Carries out the request. With None, resumes what an earlier process left unfinished."""
        history = self.history
        history.run.working = history.run.has_request = True
        # A user who resumes with a new request may no longer want the unsent calls to run.
        await self._pending_calls.answer_saved_calls(send=request is None)
        notes += await self._pending_calls.background_work()
        if request is None and history.messages and history.messages[-1].role == "assistant":
            request = "Carry on."
        if said := "\n\n".join(filter(None, (*notes, request))):
            await history.add(Message("user", [said]))
        history.run.background_keys = []
        self._briefing.forget()
        try:
            async for update in self._agent.run(session=history.conversation, stream=True):
                if update.role != "user" and update.text:
                    await self._screen.text(update.text)
        except MiddlewareFailure as failure:
            cause = failure.__cause__
            raise cause if isinstance(cause, CallgateError) else failure from None
        except AgentFrameworkException as error:
            why = shorten(str(error.__cause__ or error), 500)
            raise CallgateError(f"The model at {self._model.base_url} failed: {why}") from None
        history.run.working, history.run.background_keys = False, []
        await history.save()

    async def has_open_todos(self) -> bool:
        conversation = self.history.conversation
        return await todos_remaining_message(session=conversation, agent=self._agent) is not None

    async def stop_background_agents(self) -> None:
        for provider in self._agent.context_providers:
            if isinstance(provider, BackgroundAgentsProvider):
                await provider.release_session(self.history.conversation)

    async def note_mode(self) -> None:
        """Saves whether the session is in plan mode, so that a resumed run starts the same way."""
        self.history.run.planning = (await self.session.describe()).mode is Mode.PLAN
        await self.history.save()
