"""The anthropic SDK. It checks every reply against its own types."""

import anthropic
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

GREEDY = {"model": MODEL, "max_tokens": 80, "system": INSTRUCTIONS, "extra_body": {"temperature": 0}}
TOOLS = [{**WEATHER_FUNCTION, "input_schema": WEATHER_SCHEMA}]


@pytest.fixture(scope="module")
def client(agent_server):
    with anthropic.Anthropic(
        base_url=agent_server.url, api_key="none", max_retries=0, _strict_response_validation=True
    ) as opened:
        yield opened


def prompt_size(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_streams_what_it_answers(client):
    whole = client.messages.create(messages=[QUESTION], **GREEDY)
    with client.messages.stream(messages=[QUESTION], **GREEDY | {"max_tokens": 64000}) as stream:
        pieces = list(stream.text_stream)
        streamed = stream.get_final_message()
    assert "Paris" in whole.content[0].text
    assert len(pieces) > 1
    assert "".join(pieces) == whole.content[0].text
    assert streamed.stop_reason == whole.stop_reason == "end_turn"
    assert streamed.usage.output_tokens == whole.usage.output_tokens
    count = client.messages.count_tokens(model=MODEL, system=INSTRUCTIONS, messages=[QUESTION])
    assert count.input_tokens == prompt_size(whole)


def test_continues_a_prefill_up_to_a_stop_sequence(client):
    prefill = {"role": "assistant", "content": "The capital of France is"}
    message = client.beta.messages.create(messages=[QUESTION, prefill], stop_sequences=["."], **GREEDY)
    assert message.content[0].text == " Paris"
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", ".")


def test_calls_a_tool_and_uses_its_result(client):
    def billed(value):
        texts = [f"x-anthropic-billing-header: cch={value}", TOOL_INSTRUCTIONS]
        return GREEDY | {"system": [{"type": "text", "text": text} for text in texts]}

    with client.messages.stream(messages=[WEATHER_QUESTION], tools=TOOLS, **billed(1)) as stream:
        first = stream.get_final_message()
    (call,) = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "get_weather", {"city": "Zermatt"})

    result = {"type": "tool_result", "tool_use_id": call.id, "content": WEATHER_REPORT}
    history = [
        WEATHER_QUESTION,
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    second = client.messages.create(messages=history, tools=TOOLS, **billed(2))
    assert "17" in second.content[0].text
    assert_cached(second.usage.cache_read_input_tokens, prompt_size(first))


def test_can_be_made_to_call_a_tool(client):
    message = client.messages.create(messages=[QUESTION], tools=TOOLS, tool_choice={"type": "any"}, **GREEDY)
    assert message.stop_reason == "tool_use"
    assert "city" in message.content[0].input


def test_calls_its_own_bash_tool(client):
    message = client.messages.create(
        messages=[{"role": "user", "content": "Which files are in this folder? Use ls."}],
        tools=[{"type": "bash_20250124", "name": "bash"}],
        tool_choice={"type": "tool", "name": "bash"},
        **GREEDY,
    )
    assert "ls" in message.content[0].input["command"]


def test_parses_into_a_model(client):
    message = client.messages.parse(messages=[QUESTION], output_format=Capital, **GREEDY)
    assert message.parsed_output == Capital(city="Paris", continent="Europe")


def test_errors_become_its_exceptions(client):
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        client.messages.create(messages=[{"role": "user", "content": "snow " * 3000}], **GREEDY)
    with pytest.raises(anthropic.NotFoundError) as refusal:
        client.messages.create(messages=[QUESTION], **GREEDY | {"model": "another"})
    assert refusal.value.body["error"]["type"] == "not_found_error"
