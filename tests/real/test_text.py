"""Tokens, chat templates and a streamed answer, from published models."""

from typing import Any

import pytest
from openai import OpenAI

from conftest import Published
from server_process import Server

TEXTS = {
    "prose": "The glacier's snout retreated; we'd measured it twice, and THEY'LL measure it again.",
    "numbers": "In 1850 it was 12,345.678 m long, or 1.2e4;  7 of 2024's were\n\n  42 ½ ²",
    "spaces": "  two before,\ttab,\r\nCRLF,\n\n\nblank lines,\u00a0no break, three after   ",
    "code": 'def area(r):\n    return 3.14 * r ** 2  # "circle"\n\n\tx = {"a": [1, 2]}\n',
    "scripts": "冰川が溶ける。 Ледник тает. النهر الجليدي हिमनद 빙하 ธารน้ำแข็ง",
    "list": "a\n\n1. b\n\n  22. c",
    "new": "a\U00031350 1\U00011f50 x\u1c89's a\u1df9\u0301\u0323 \U00011935\U00011930",
    "runs": "-" * 20_001 + " " * 20_001 + "7" * 20_001 + "\n" * 20_001,
    "marks": "caf\u00e9 cafe\u0301 \ufb01rn 🏔️ 👩🏽‍🔬 \U0010fffd",
}

SYSTEM = {"role": "system", "content": "Answer briefly."}
QUESTION = {"role": "user", "content": "How cold is it in Zermatt?"}
WEATHER_TOOL = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'Today\'s weather, in °C, for a "place" <name>.',
        "parameters": {"type": "object", "properties": {"place": {"type": "string"}}, "required": ["place"]},
    },
}
CHATS = {
    "question": {"messages": [QUESTION]},
    "system": {"messages": [SYSTEM, QUESTION]},
    "turns": {"messages": [QUESTION, {"role": "assistant", "content": " −4 °C.\n"}, QUESTION]},
    "tools": {"messages": [SYSTEM, QUESTION], "tools": [WEATHER_TOOL]},
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_tokens_equal_tokenizers(model: Published, server: Server, text: str) -> None:
    tokens = model.encode(text)
    assert server.post("/tokenize", prompt=text)["tokens"] == tokens
    decoded = model.tokenizer.decode(tokens, skip_special_tokens=False)
    assert server.post("/detokenize", tokens=tokens)["prompt"] == decoded


def test_added_tokens_equal_tokenizers(model: Published, server: Server) -> None:
    text = "".join(f"{token}Maple {token} " for token in model.renderer.get_added_vocab())
    assert server.post("/tokenize", prompt=text)["tokens"] == model.encode(text)


@pytest.mark.parametrize("chat", CHATS.values(), ids=CHATS)
def test_chat_template_equals_transformers(model: Published, server: Server, chat: dict[str, Any]) -> None:
    def expected() -> list[int]:
        text = model.renderer.apply_chat_template(
            chat["messages"], tools=chat.get("tools"), add_generation_prompt=True, tokenize=False
        )
        return model.encode(str(text), add_special_tokens=False)

    # A template may print the date, and midnight may pass.
    before = expected()
    assert server.post("/tokenize", **chat)["tokens"] in (before, expected())


def test_openai_client_streams_a_sensible_answer(model: Published, server: Server) -> None:
    request = {
        "model": model.id,
        "messages": [SYSTEM, {"role": "user", "content": "What is the capital of France? Use a sentence."}],
        "temperature": 0,
        "max_tokens": 100,
        "extra_body": {"chat_template_kwargs": {"enable_thinking": False}},
    }
    with OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        choices = [chunk.choices[0] for chunk in client.chat.completions.create(**request, stream=True)]
        whole = client.chat.completions.create(**request).choices[0].message.content

    pieces = [choice.delta.content for choice in choices if choice.delta.content]
    assert len(pieces) > 1
    assert "".join(pieces) == whole
    assert "Paris" in whole
    assert choices[-1].finish_reason == "stop"
