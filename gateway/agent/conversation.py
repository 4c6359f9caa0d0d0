"""One run of the agent: requests for the model, and picking up after a crash."""

from agent_framework import (
    BackgroundAgentsProvider,
    Content,
    Message,
    MiddlewareFailure,
    todos_remaining_message,
)
from agent_framework.exceptions import AgentFrameworkException
from openai import AsyncOpenAI

from gateway.agent.briefing import Briefing
from gateway.agent.harness import Screen, build_agent
from gateway.agent.history import SavedHistory
from gateway.client import AsyncCallgate, AsyncSession, CallgateError, InvalidInput, Mode
from gateway.client.agent_framework import contents_of
from gateway.client.formats import Outcome
from gateway.core.text import shorten

_FRAMEWORK_TOOLS = ("todos_", "background_agents_")
_NOT_REPEATED = "The run was interrupted here. Look at how things stand, and call again if need be."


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
        self._gate = gate
        self._model = model
        self._screen = screen
        self._briefing = Briefing(session)
        self._agent = build_agent(model, session, history, self._briefing, screen)

    async def work(self, request: str | None, *notes: str) -> None:
        """Carries out the request, or with none, what an earlier process left unfinished."""
        history = self.history
        history.run.working = True
        await self._answer_saved_calls()
        if request is None and history.messages and history.messages[-1].role == "assistant":
            request = "Carry on."
        if said := "\n\n".join(filter(None, (*notes, request))):
            await history.add(Message("user", [said]))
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
        history.run.working = False
        await history.save()

    async def has_open_todos(self) -> bool:
        conversation = self.history.conversation
        return await todos_remaining_message(session=conversation, agent=self._agent) is not None

    async def stop_background_agents(self) -> None:
        for provider in self._agent.context_providers:
            if isinstance(provider, BackgroundAgentsProvider):
                await provider.release_session(self.history.conversation)

    async def note_mode(self) -> None:
        """A later session for this run starts in plan mode only if this one ends in it."""
        self.history.run.planning = (await self.session.describe()).mode is Mode.PLAN
        await self.history.save()

    async def _answer_saved_calls(self) -> None:
        """Each goes out under its saved key, so one that ran already only gives its result."""
        results = []
        for call in self.history.unanswered_calls():
            assert call.name and call.call_id
            contents = [Content.from_text(_NOT_REPEATED)]
            if not call.name.startswith(_FRAMEWORK_TOOLS):
                await self._screen.call(call.name, dict(call.parse_arguments() or {}), False)
                outcome = await self._send_again(call.name, call)
                await self._screen.result(outcome.result.content)
                contents = contents_of(outcome)
            results.append(Content.from_function_result(call.call_id, result=contents))
        if results:
            await self.history.add(Message("tool", results))

    async def _send_again(self, tool: str, call: Content) -> Outcome:
        try:
            return await self.session._attempt(tool, call.arguments or {}, call.id)
        except InvalidInput as conflict:
            # A fresh workspace is named when it is opened again, which makes this another call.
            first = await self._gate.wait(await self._gate.get_call(conflict.context["call_id"]))
            assert first.result is not None
            return Outcome(first.status, first.result)
