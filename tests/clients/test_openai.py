"""The openai SDK on chat completions and responses. It checks every reply against its own types."""

import json

import openai
import pytest

from weather import (
    INSTRUCTIONS,
    MODEL,
    QUESTION,
    TOOL_INSTRUCTIONS,
    WEATHER_FUNCTION,
    WEATHER_QUESTION,
    WEATHER_REPORT,
    WEATHER_SCHEMA,
    Capital,
    assert_cached,
)

CHAT = {"model": MODEL, "temperature": 0, "max_tokens": 80}
RESPONSE = {"model": MODEL, "temperature": 0, "max_output_tokens": 80, "instructions": INSTRUCTIONS}
MESSAGES = [{"role": "system", "content": INSTRUCTIONS}, QUESTION]
FUNCTION = {**WEATHER_FUNCTION, "parameters": WEATHER_SCHEMA}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]
RESPONSE_TOOLS = [{"type": "function", **FUNCTION}]


@pytest.fixture(scope="module")
def client(agent_server):
    with openai.OpenAI(
        base_url=f"{agent_server.url}/v1", api_key="none", max_retries=0, _strict_response_validation=True
    ) as opened:
        yield opened


def test_chat_streams_what_it_answers(client):
    assert [model.id for model in client.models.list()] == [MODEL]
    whole = client.chat.completions.create(messages=MESSAGES, **CHAT).choices[0]
    with client.chat.completions.stream(messages=MESSAGES, **CHAT) as stream:
        streamed = stream.get_final_completion().choices[0]
    assert "Paris" in whole.message.content
    assert (streamed.message.content, streamed.finish_reason) == (whole.message.content, "stop")


def test_chat_calls_a_tool_and_uses_its_result(client):
    history = [{"role": "system", "content": TOOL_INSTRUCTIONS}, WEATHER_QUESTION]
    with client.chat.completions.stream(
        messages=history, tools=CHAT_TOOLS, stream_options={"include_usage": True}, **CHAT
    ) as stream:
        first = stream.get_final_completion()
    (call,) = first.choices[0].message.tool_calls
    assert first.choices[0].finish_reason == "tool_calls"
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Zermatt"})

    result = {"role": "tool", "tool_call_id": call.id, "content": WEATHER_REPORT}
    second = client.chat.completions.create(
        messages=[*history, first.choices[0].message, result], tools=CHAT_TOOLS, **CHAT
    )
    assert "17" in second.choices[0].message.content
    assert_cached(second.usage.prompt_tokens_details.cached_tokens, first.usage.prompt_tokens)


def test_chat_parses_into_a_model(client):
    completion = client.chat.completions.parse(messages=MESSAGES, response_format=Capital, **CHAT)
    assert completion.choices[0].message.parsed == Capital(city="Paris", continent="Europe")


def test_responses_stream_what_they_answer(client):
    whole = client.responses.create(input=QUESTION["content"], **RESPONSE)
    with client.responses.stream(input=[QUESTION], **RESPONSE) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        streamed = stream.get_final_response()
    assert "Paris" in whole.output_text
    assert len(deltas) > 1
    assert "".join(deltas) == streamed.output_text == whole.output_text
    assert client.responses.input_tokens.count(input=MESSAGES).input_tokens == whole.usage.input_tokens


def test_responses_call_a_tool_and_use_its_result(client):
    settings = RESPONSE | {
        "instructions": TOOL_INSTRUCTIONS,
        "tools": [*RESPONSE_TOOLS, {"type": "web_search"}],
    }
    with client.responses.stream(input=[WEATHER_QUESTION], **settings) as stream:
        first = stream.get_final_response()
    (call,) = first.output
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Zermatt"})

    result = {"type": "function_call_output", "call_id": call.call_id, "output": WEATHER_REPORT}
    second = client.responses.create(input=[WEATHER_QUESTION, call, result], **settings)
    assert "17" in second.output_text
    assert_cached(second.usage.input_tokens_details.cached_tokens, first.usage.input_tokens)


def test_responses_can_be_made_to_call_a_tool(client):
    response = client.responses.create(
        input=[QUESTION],
        tools=RESPONSE_TOOLS,
        tool_choice={"type": "function", "name": "get_weather"},
        **RESPONSE,
    )
    assert response.output[0].name == "get_weather"
    assert "city" in json.loads(response.output[0].arguments)


def test_responses_parse_into_a_model(client):
    response = client.responses.parse(input=[QUESTION], text_format=Capital, **RESPONSE)
    assert response.output_parsed == Capital(city="Paris", continent="Europe")


def test_a_response_that_is_cut_is_incomplete(client):
    *_, last = client.responses.create(input=[QUESTION], stream=True, **RESPONSE | {"max_output_tokens": 2})
    assert last.type == "response.incomplete"
    assert last.response.incomplete_details.reason == "max_output_tokens"


def test_a_response_is_stored_until_it_is_deleted(client):
    first = client.responses.create(input=QUESTION["content"], **RESPONSE)
    second = client.responses.create(input="And of Italy?", previous_response_id=first.id, **RESPONSE)
    assert "Rome" in second.output_text
    assert client.responses.retrieve(second.id) == second
    assert [item.role for item in client.responses.input_items.list(second.id)] == [
        "user",
        "assistant",
        "user",
    ]

    client.responses.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(first.id)
    with pytest.raises(openai.BadRequestError) as refusal:
        client.responses.create(input="And then?", previous_response_id=first.id, **RESPONSE)
    assert refusal.value.param == "previous_response_id"
