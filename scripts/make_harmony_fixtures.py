"""Writes tests/fixtures/templates/harmony.json: the messages that openai-harmony finds in turns of gpt-oss,
some of which it has rendered itself. That library downloads o200k_base.tiktoken, unless it is in the folder
that TIKTOKEN_ENCODINGS_BASE names.

Usage: python scripts/make_harmony_fixtures.py
"""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from openai_harmony import HarmonyEncoding, Message, Role, load_harmony_encoding

FIXTURE = Path(__file__).resolve().parent.parent / "tests/fixtures/templates/harmony.json"

NEXT = "<|end|><|start|>assistant"
ANALYSIS = "<|channel|>analysis<|message|>Hm, é < 7.\nSo to=functions.g?"
ARGUMENTS = '{"s":"é\\"}", "n": 7}'


def written_turns() -> Iterator[str]:
    final = "<|channel|>final<|message|> Seven,\n\nI think. "
    yield final + "<|return|>"
    yield f"{ANALYSIS}{NEXT}{final}<|end|>"
    yield f"{ANALYSIS}{NEXT}{ANALYSIS}{NEXT}<|channel|>commentary<|message|>Well.{NEXT}{final}<|return|>"
    yield f"<|channel|>analysis<|message|>{NEXT}<|channel|>final <|constrain|>json<|message|>{{}}<|return|>"
    yield ANALYSIS
    places = [" to=functions.{}<|channel|>{}", "<|channel|>{1} to=functions.{0}"]
    types = ["", " json", " code", " <|constrain|>json", "<|constrain|>json"]
    for place, channel, content_type in itertools.product(places, ["commentary", "analysis"], types):
        yield f"{ANALYSIS}{NEXT}{place.format('a.b-c', channel)}{content_type}<|message|>{ARGUMENTS}<|call|>"


def rendered_turns(encoding: HarmonyEncoding) -> Iterator[str]:
    def say(channel: str, text: str) -> Message:
        return Message.from_role_and_content(Role.ASSISTANT, text).with_channel(channel)

    call = say("commentary", ARGUMENTS).with_recipient("functions.f").with_content_type("<|constrain|>json")
    for messages in ([call], [say("analysis", "Ask."), say("commentary", "I will ask."), call, call]):
        text = "".join(encoding.decode(encoding.render(message)) for message in messages)
        yield text.removeprefix("<|start|>assistant")


def recipient_of(message: dict[str, str]) -> str | None:
    """The library takes a content type that stands alone for a recipient. vLLM undoes that too."""
    recipient = message.get("recipient")
    return None if recipient == "<|constrain|>json" else recipient


def record(encoding: HarmonyEncoding, text: str) -> dict[str, object]:
    tokens = encoding.encode(text, allowed_special="all")
    messages = [
        one.to_dict() for one in encoding.parse_messages_from_completion_tokens(tokens, Role.ASSISTANT)
    ]
    return {
        "text": text,
        "messages": [[one["channel"], recipient_of(one), one["content"][0]["text"]] for one in messages],
    }


def main() -> None:
    encoding = load_harmony_encoding("HarmonyGptOss")
    records = [record(encoding, text) for text in [*written_turns(), *rendered_turns(encoding)]]
    lines = ",\n".join(json.dumps(one, ensure_ascii=False) for one in records)
    FIXTURE.write_text(f"[\n{lines}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
