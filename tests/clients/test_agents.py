"""Real agents, each through a conversation of several turns with tools."""

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from weather import MODEL, TOOL_INSTRUCTIONS, WEATHER_QUESTION

pytestmark = pytest.mark.anyio

agents.set_tracing_disabled(True)  # or it sends each run to OpenAI

TEMPERATURES = {"Zermatt": 17, "Oslo": 9}
FIRST_QUESTION = WEATHER_QUESTION["content"]
# So small a model makes this answer up, unless it is made to call.
SECOND_QUESTION = "What is the weather in Oslo right now?"


@pytest.fixture
def asked_cities():
    return []


@pytest.fixture
def get_weather(asked_cities):
    def get_weather(city: str) -> str:
        """Get the current weather in a city.

        Args:
            city: The name of the city.
        """
        asked_cities.append(city)
        return f'{{"city": "{city}", "temperature_celsius": {TEMPERATURES[city]}, "sky": "sunny"}}'

    return get_weather


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def openai_client(agent_server):
    async with openai.AsyncOpenAI(base_url=f"{agent_server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture
async def anthropic_client(agent_server):
    async with anthropic.AsyncAnthropic(base_url=agent_server.url, api_key="none", max_retries=0) as client:
        yield client


def openai_agent(model, tool, **settings):
    return agents.Agent(
        name="Assistant",
        instructions=TOOL_INSTRUCTIONS,
        model=model,
        tools=[tool],
        model_settings=agents.ModelSettings(temperature=0, max_tokens=80, **settings),
    )


@pytest.mark.parametrize("model_type", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
async def test_openai_agents_streams_and_keeps_its_history(
    openai_client, get_weather, asked_cities, model_type
):
    agent = openai_agent(model_type(MODEL, openai_client), agents.function_tool(get_weather))
    first = await agents.Runner.run(agent, FIRST_QUESTION)
    assert "17" in first.final_output

    history = [*first.to_input_list(), {"role": "user", "content": SECOND_QUESTION}]
    agent.model_settings.tool_choice = "required"
    second = agents.Runner.run_streamed(agent, history)
    assert [event async for event in second.stream_events()]
    assert asked_cities == list(TEMPERATURES)
    assert "9" in second.final_output


async def test_openai_agents_leaves_its_history_to_the_server(openai_client, get_weather, asked_cities):
    agent = openai_agent(agents.OpenAIResponsesModel(MODEL, openai_client), agents.function_tool(get_weather))
    first = await agents.Runner.run(agent, FIRST_QUESTION, auto_previous_response_id=True)
    agent.model_settings.tool_choice = "required"
    second = await agents.Runner.run(agent, SECOND_QUESTION, previous_response_id=first.last_response_id)
    assert asked_cities == list(TEMPERATURES)
    assert "9" in second.final_output

    stored = openai_client.responses.input_items.list(second.last_response_id, order="asc", limit=3)
    turn = ["message", "function_call", "function_call_output"]
    assert [item.type async for item in stored] == [*turn, "message", *turn]


async def test_openai_agents_runs_its_shell_tool(openai_client):
    commands = []

    def pretend_to_run(request):
        commands.extend(request.data.action.commands)
        return "glacier.txt"

    model = agents.OpenAIResponsesModel(MODEL, openai_client)
    agent = openai_agent(model, agents.ShellTool(executor=pretend_to_run), tool_choice="required")
    result = await agents.Runner.run(agent, "Which files are in this folder? Use ls.")
    assert any("ls" in command for command in commands)
    assert "glacier.txt" in result.final_output


@pytest.mark.parametrize("model_type", [OpenAIChatModel, OpenAIResponsesModel, AnthropicModel])
async def test_pydantic_ai(openai_client, anthropic_client, get_weather, asked_cities, model_type):
    if model_type is AnthropicModel:
        provider = AnthropicProvider(anthropic_client=anthropic_client)
    else:
        provider = OpenAIProvider(openai_client=openai_client)
    agent = pydantic_ai.Agent(
        model_type(MODEL, provider=provider),
        instructions=TOOL_INSTRUCTIONS,
        tools=[get_weather],
        model_settings={"max_tokens": 80, "extra_body": {"temperature": 0}},
    )
    first = await agent.run(FIRST_QUESTION)
    assert "17" in first.output

    async with agent.run_stream(
        SECOND_QUESTION,
        message_history=first.all_messages(),
        model_settings=lambda context: {"tool_choice": "auto" if "Oslo" in asked_cities else "required"},
    ) as second:
        assert "9" in await second.get_output()
    assert asked_cities == list(TEMPERATURES)
