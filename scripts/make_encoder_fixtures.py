"""Writes tests/fixtures/templates/encoders.json: hashes of the prompts that DeepSeek's encoders make, which
moraine's built-in templates must equal. vLLM has a copy of each encoder, in vllm/tokenizers.

Usage: python scripts/make_encoder_fixtures.py FOLDER_OF_THOSE_COPIES
"""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from make_template_fixtures import (
    ANSWER,
    ARGUMENTS,
    ARGUMENTS_TEXT,
    FIXTURES,
    FOLLOW_UP,
    FUNCTION,
    QUESTION,
    SAMPLES,
    SYSTEM,
    TOOLS,
    Object,
    exchange,
    fnv1a,
    render,
    save,
    say,
)

Encoder = Callable[..., str]

TWO_TOOLS = [*TOOLS, {"type": "function", "function": {"name": "now"}}]
REASONED = {**ANSWER, "reasoning": "Clouds."}
CALLING = exchange(ARGUMENTS_TEXT, content=None, reasoning="Look it up.")

CONVERSATIONS: dict[str, Object] = {
    "one message": {"messages": [QUESTION]},
    "two turns": {"messages": [SYSTEM, QUESTION, REASONED, FOLLOW_UP]},
    "two questions": {"messages": [QUESTION, FOLLOW_UP]},
    "tools": {"messages": [SYSTEM, QUESTION], "tools": TWO_TOOLS},
    "tools, no system": {"messages": [QUESTION], "tools": TOOLS},
    "a call": {"messages": CALLING, "tools": TOOLS},
    "a call, no tools": {"messages": CALLING},
    "no arguments": {"messages": exchange({}, content=""), "tools": TOOLS},
    "two calls": {"messages": exchange(ARGUMENTS, 2, content="Checking."), "tools": TOOLS},
    "two steps": {"messages": [*CALLING, *CALLING[1:]], "tools": TOOLS},
    "a question after results": {"messages": [*CALLING, FOLLOW_UP], "tools": TOOLS},
    "a question after an exchange": {"messages": [SYSTEM, *CALLING, REASONED, FOLLOW_UP], "tools": TOOLS},
}
V4_CHATS: dict[str, Object] = {
    "reminder": {"messages": [SYSTEM, say("latest_reminder", "It is May."), QUESTION], "variables": {}},
    "kept reasoning": CONVERSATIONS["two turns"] | {"variables": {"drop_thinking": False}},
    **{
        effort: CONVERSATIONS["tools"] | {"variables": {"reasoning_effort": effort}}
        for effort in ("low", "high", "max")
    },
}


def chats() -> dict[str, Object]:
    return {
        f"{name}, {'thinking' if thinks else 'not thinking'}": chat | {"variables": {"thinking": thinks}}
        for name, chat in CONVERSATIONS.items()
        for thinks in (True, False)
    }


def load_v32(folder: Path) -> Encoder:
    """vLLM's copy has lost the blank lines of DeepSeek's text about tools, which llama.cpp's template keeps."""
    encode: Encoder = runpy.run_path(str(folder / "deepseek_v32_encoding.py"))["encode_messages"]
    sample = (SAMPLES / "current/deepseek-ai-DeepSeek-V3.2.jinja").read_text(encoding="utf-8")
    text = render(sample, messages=[], tools=TOOLS, bos_token="") or ""
    names: dict[str, Any] = encode.__globals__
    assert text.replace("\n\n", "\n") == names["render_tools"]([FUNCTION])
    names["TOOLS_SYSTEM_TEMPLATE"] = text.replace(names["to_json"](FUNCTION), "{tool_schemas}")
    return encode


def prompt_hash(encode: Encoder, chat: Object) -> int | None:
    """The encoders find the tools in the system message."""
    messages, variables = chat["messages"], dict(chat["variables"])
    if "tools" in chat:
        system = messages[0] if messages[0]["role"] == "system" else {"role": "system"}
        messages = [system | {"tools": chat["tools"]}, *(one for one in messages if one is not system)]
    return fnv1a(encode(messages, "thinking" if variables.pop("thinking", True) else "chat", **variables))


def main(folder: Path) -> None:
    v32, v4 = load_v32(folder), runpy.run_path(str(folder / "deepseek_v4_encoding.py"))["encode_messages"]
    sections = {
        "chats": chats() | V4_CHATS,
        "deepseek_v32": {name: prompt_hash(v32, chat) for name, chat in chats().items()},
        "deepseek_v4": {name: prompt_hash(v4, chat) for name, chat in (chats() | V4_CHATS).items()},
    }
    save(FIXTURES / "encoders.json", sections)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
