"""Real client libraries drive a call, a denial and an approval through a gateway and a container.

The model is a scripted loopback server that speaks each provider's protocol.
"""

import json

import agent_framework
import agents
import anthropic
import openai
import pytest
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from agent_framework_tools.shell import ShellExecutor

from gateway.client.agent_framework import GatewayTools
from gateway.client.openai_agents import function_tools, shell_tool
from gateway.client.shell_executor import GatewayShell
from tests.support.model import scripted_model, use

pytestmark = [pytest.mark.docker, pytest.mark.extended]

USER = {"role": "user", "content": "Go."}


@pytest.fixture
def script(gateway, file):
    """A model that runs three commands with the named tool. Its end checks what came of each."""

    def turn(tool, command):
        return use(tool, commands=[command]) if tool == "shell" else use(tool, command=command)

    class Script:
        def play(self, tool):
            commands = ("echo in-$PWD", "git push", f"touch {file.name}")
            self.uses = [turn(tool, command) for command in commands]
            return scripted_model(["Looking.", self.uses[0]], self.uses[1:], "Done.")

        def verify(self, model, session):
            last = model.requests[-1]
            answers = [
                json.dumps(block)
                for message in last.get("messages") or last["input"]
                for block in blocks_of(message)
                if block.get("role") == "tool" or block.get("type", "").endswith(("result", "put"))
            ]
            ran, denied, _ = (
                next(text for text in answers if f'"{each.id}"' in text) for each in self.uses
            )
            assert "in-/workspace" in ran and "Permission denied" in denied
            assert file.exists()
            calls = gateway.admin.get("/v1/calls", params={"session_id": session.id}).json()
            asked = [call for call in calls["items"] if call["approval_id"]]
            assert [call["input"]["command"] for call in asked] == [f"touch {file.name}"]

    return Script()


def blocks_of(message):
    return message["content"] if isinstance(message.get("content"), list) else [message]


@pytest.mark.parametrize("tool", ["Bash", "bash"])
def test_anthropic(script, session, tool):
    own = [{"type": "bash_20250124", "name": "bash"}]
    with script.play(tool) as model, anthropic.Anthropic(base_url=model.url, api_key="x") as llm:
        messages = [USER]
        while True:
            tools = own if tool == "bash" else session.tools("anthropic")
            reply = llm.messages.create(model="m", max_tokens=9, messages=messages, tools=tools)
            if not (results := session.respond_all(reply.content)):
                break
            messages.append({"role": "assistant", "content": reply.content})
            messages.append({"role": "user", "content": results})
    script.verify(model, session)
    assert [each["is_error"] for each in messages[-1]["content"]] == [True, False]


def test_openai_chat_completions(script, session):
    with script.play("Bash") as model, openai.OpenAI(base_url=model.url, api_key="x") as llm:
        messages, tools = [USER], session.tools("openai")
        while True:
            reply = llm.chat.completions.create(model="m", messages=messages, tools=tools)
            message = reply.choices[0].message
            if not message.tool_calls:
                break
            messages += [message, *session.respond_all(message.tool_calls)]
    script.verify(model, session)


@pytest.mark.parametrize("tool", ["Bash", "shell"])
def test_openai_responses(script, session, tool):
    tools = [{"type": "shell"}] if tool == "shell" else session.tools("openai-responses")
    with script.play(tool) as model, openai.OpenAI(base_url=model.url, api_key="x") as llm:
        items = [USER]
        while True:
            reply = llm.responses.create(model="m", input=items, tools=tools)
            if not (results := session.respond_all(reply.output)):
                break
            items += [*reply.output, *results]
    script.verify(model, session)


@pytest.mark.parametrize("tool", ["Bash", "shell"])
async def test_openai_agents(script, async_session, tool):
    tools = [shell_tool(async_session)] if tool == "shell" else await function_tools(async_session)
    with script.play(tool) as model:
        llm = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(base_url=model.url, api_key="x"))
        result = await agents.Runner.run(
            agents.Agent("coder", model=llm, tools=tools),
            "Go.",
            run_config=agents.RunConfig(tracing_disabled=True),
        )
    assert result.final_output == "Done."
    script.verify(model, async_session)


def framework_agent(model, session):
    llm = OpenAIChatCompletionClient(model="m", base_url=model.url, api_key="x")
    return agent_framework.Agent(llm, context_providers=[GatewayTools(session)])


async def test_agent_framework_tools(script, async_session):
    with script.play("Bash") as model:
        reply = await framework_agent(model, async_session).run("Go.")
    assert reply.text.endswith("Done.")
    script.verify(model, async_session)


async def test_agent_framework_tells_the_model_what_was_wrong(async_session):
    with scripted_model(use("Read", path="a.txt"), "Done.") as model:
        await framework_agent(model, async_session).run("Go.")
    assert "input.file_path: Field required" in model.requests[-1]["messages"][-1]["content"]


async def test_agent_framework_stops_when_the_gateway_fails_it(async_session):
    with scripted_model(use("Bash", command="pwd"), "Done.") as model:
        llm = OpenAIChatCompletionClient(model="m", base_url=model.url, api_key="x")
        agent = agent_framework.Agent(llm, tools=await GatewayTools(async_session).tools())
        await async_session.end()
        with pytest.raises(agent_framework.MiddlewareFailure):
            await agent.run("Go.")
    assert len(model.requests) == 1


@pytest.mark.filterwarnings("ignore:.*pre-release shell tooling")
async def test_agent_framework_shell_executor(script, async_session):
    shell = GatewayShell(async_session)
    assert isinstance(shell, ShellExecutor)
    with script.play("shell") as model:
        agent = agent_framework.create_harness_agent(
            OpenAIChatClient(model="m", base_url=model.url, api_key="x"),
            shell_executor=shell,
            disable_file_memory=True,
            disable_web_search=True,
            default_options={"store": False},
        )
        await agent.run("Go.", session=agent.create_session())
    script.verify(model, async_session)
    timed_out = await shell.run("sleep 600", timeout=0.1)
    assert (timed_out.timed_out, timed_out.exit_code) == (True, 124)
