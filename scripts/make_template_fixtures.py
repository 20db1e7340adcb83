"""Records what transformers makes of chat templates, for the tests in tests/text.

corpus.json has its output for each template in corpus.txt. samples.json has only hashes of its prompts for
the templates in ../shared/samples, which may not be copied. A null stands for an exception.
"""

import json
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from jinja2 import TemplateError
from transformers.utils import chat_template_utils

Object = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests/fixtures/templates"
SAMPLES = ROOT.parent / "shared/samples"
NOW = datetime(2025, 3, 7, 14, 5, 9)
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

VARIABLES: Object = {
    "text": "héllo wörld 😀",
    "numbers": [3, 1, 4, 1, 5],
    "nested": [[1, 2], [3, 4]],
    "big": 2**64 - 1,
    "person": {"name": "Ann", "age": 30},
    "people": [
        {"name": "Cy", "age": 30, "home": {"city": "Oslo"}},
        {"name": "bo", "age": 25, "home": {}},
        {"name": "Ann", "age": 30, "home": None},
    ],
    "schema": {"type": "array", "items": {"type": "string"}},
    "wide": {f"k{i}": i for i in range(12)},
    "tree": [{"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]}, {"name": "d"}],
    "data": {"z": [1, -2.0, 1e-7, None, True], "é": 'a "b"\n😀', "a": {}, "list": [[], {"k": "v"}]},
}

PARAMETERS = {
    "city": {"type": "string", "description": "Its name, such as Zürich."},
    "days": {"type": "integer", "description": "How many.", "minimum": 1, "default": 1.0},
    "units": {"type": "array", "description": "Which.", "items": {"type": "string", "enum": ["°C", "mm"]}},
}
FUNCTION = {
    "name": "forecast",
    "description": 'The "official" <forecast>.',
    "parameters": {"type": "object", "properties": PARAMETERS, "required": ["city"]},
}
TOOLS = [{"type": "function", "function": FUNCTION}]
AWKWARD_PARAMETERS = {
    "type": {"type": ["string", "null"], "description": "A list of types."},
    "either": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
    "one": {"oneOf": [{"type": "string", "description": "A name."}, {"type": "number", "default": 1.5}]},
    "Level": {"type": "string", "enum": ["low", "high"], "default": "low", "nullable": True},
    "items": {"type": "array", "items": {"type": "object", "properties": PARAMETERS, "required": ["city"]}},
    "maybe": {"type": ["array", "null"], "items": {"type": ["integer", "boolean"]}},
    "box": {"type": "object", "additionalProperties": {"$ref": "#/$defs/Side"}},
}
AWKWARD_TOOLS = [
    {"type": "function", "function": {"name": "now", "description": "", "parameters": {"type": "object"}}},
    {"type": "function", "function": FUNCTION | {"parameters": {"properties": AWKWARD_PARAMETERS}}},
]
ARGUMENTS = {"city": "Zürich", "days": 2, "units": ["°C"], "exact": False, "near": {"km": 1.5}}
ARGUMENTS_TEXT = json.dumps(ARGUMENTS, ensure_ascii=False)


def say(role: str, content: Any, **fields: Any) -> Object:
    return {"role": role, "content": content, **fields}


def parts(*texts: str) -> list[Object]:
    return [{"type": "text", "text": text} for text in texts]


def chat(*messages: Object, **options: Any) -> Object:
    return {"messages": list(messages), "add_generation_prompt": True, **options}


SYSTEM = say("system", "Be brief.")
QUESTION = say("user", " Will it rain in Zürich? ☔\n")
ANSWER = say("assistant", "Yes, it's likely.")
FOLLOW_UP = say("user", "And tomorrow?")


def exchange(arguments: Any, num_calls: int = 1, **fields: Any) -> list[Object]:
    ids = [f"abcd0123{i}" for i in range(num_calls)]
    function = {"name": "forecast", "arguments": arguments}
    calls = [{"id": call_id, "type": "function", "function": function} for call_id in ids]
    results = [say("tool", '{"rain": true}', tool_call_id=call_id) for call_id in ids]
    return [QUESTION, {"role": "assistant", **fields, "tool_calls": calls}, *results]


CHATS = {
    "plain": chat(SYSTEM, QUESTION, ANSWER, FOLLOW_UP),
    "one message": chat(QUESTION),
    "finished": chat(QUESTION, ANSWER, add_generation_prompt=False),
    "continued": chat(
        QUESTION, say("assistant", "I think "), add_generation_prompt=False, continue_final_message=True
    ),
    "no thinking": chat(QUESTION, variables={"enable_thinking": False, "thinking": False}),
    "thinking": chat(QUESTION, variables={"enable_thinking": True, "thinking": True}),
    "think tags": chat(QUESTION, say("assistant", "<think>\nClouds.\n</think>\n\nYes."), FOLLOW_UP),
    "effort": chat(QUESTION, variables={"enable_thinking": True, "reasoning_effort": "max"}),
    "tools": chat(SYSTEM, QUESTION, tools=TOOLS),
    "tools, no system": chat(QUESTION, tools=TOOLS),
    "awkward tools": chat(QUESTION, tools=AWKWARD_TOOLS),
    "args object": chat(*exchange(ARGUMENTS, content="")),
    "args string": chat(*exchange(ARGUMENTS_TEXT, content="")),
    "content null": chat(*exchange(ARGUMENTS, content=None)),
    "content null, args string": chat(*exchange(ARGUMENTS_TEXT, content=None)),
    "content absent": chat(*exchange(ARGUMENTS)),
    "whole exchange": chat(*exchange(ARGUMENTS, content="Checking."), ANSWER, FOLLOW_UP, tools=TOOLS),
    "two calls": chat(*exchange(ARGUMENTS, 2, content=""), tools=TOOLS),
    "reasoning_content": chat(*exchange(ARGUMENTS, content="", reasoning_content="Look it up.")),
    "reasoning": chat(*exchange(ARGUMENTS, content="", reasoning="Look it up.")),
    "thinking key": chat(*exchange(ARGUMENTS, content="", thinking="Look it up.")),
    "reasoning in two turns": chat(
        *exchange(ARGUMENTS, content="", reasoning_content="Look it up."),
        {**ANSWER, "reasoning_content": "It will."},
        *exchange(ARGUMENTS, content="", reasoning_content="Once more."),
        tools=TOOLS,
        variables={"enable_thinking": True},
    ),
    "empty tool_calls": chat(SYSTEM, QUESTION, {**ANSWER, "tool_calls": []}, FOLLOW_UP),
    "null fields": chat(SYSTEM, QUESTION, {**ANSWER, "tool_calls": None, "reasoning": None}, FOLLOW_UP),
    "content parts": chat(say("user", parts("One.", "Two."))),
    "joined parts": chat(say("user", "One.\nTwo.")),
    "parts in every role": chat(
        *(
            {**message, "content": parts(message["content"])}
            for message in (SYSTEM, QUESTION, ANSWER, FOLLOW_UP)
        )
    ),
    "developer": chat({**SYSTEM, "role": "developer"}, QUESTION, ANSWER, FOLLOW_UP),
    "late system": chat(QUESTION, ANSWER, SYSTEM, FOLLOW_UP),
    "two systems": chat(SYSTEM, QUESTION, ANSWER, say("system", "Be kind."), FOLLOW_UP),
    "joined systems": chat(say("system", "Be brief.\n\nBe kind."), QUESTION, ANSWER, FOLLOW_UP),
}


def render(template: str, **arguments: Any) -> str | None:
    arguments |= arguments.pop("variables", {})
    with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: NOW)):
        try:
            rendered = chat_template_utils.render_jinja_template(
                [arguments.pop("messages")], chat_template=template, **arguments
            )
        except (TemplateError, ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):
            return None
    return str(rendered[0][0])


def fnv1a(text: str | None) -> int | None:
    if text is None:
        return None
    state = 0x811C9DC5
    for byte in text.encode():
        state = (state ^ byte) * 0x01000193 % 2**32
    return state


def record_corpus() -> Object:
    lines = (FIXTURES / "corpus.txt").read_text(encoding="utf-8").split("\n")
    templates = [line.replace("↵", "\n").replace("␍", "\r") for line in lines if line and line[:2] != "##"]
    outputs = {template: render(template, messages=[], **VARIABLES) for template in templates}
    return {"variables": VARIABLES, "outputs": outputs}


def record_hashes(folder: Path) -> Object:
    hashes = {}
    for path in sorted(folder.glob("*.jinja")):
        template = path.read_text(encoding="utf-8")
        hashes[path.stem] = {
            name: fnv1a(render(template, **SPECIAL_TOKENS, **options)) for name, options in CHATS.items()
        }
    if not hashes:
        raise SystemExit(f"there are no templates in {folder}")
    return hashes


def record_samples(folder: Path) -> Object:
    return {
        "special_tokens": SPECIAL_TOKENS,
        "chats": CHATS,
        "hashes": record_hashes(folder / "templates"),
        "current": record_hashes(folder / "current"),
    }


def save(path: Path, sections: Object) -> None:
    """Writes one entry a line, so that a change makes a short diff."""

    def lines(entries: Object) -> str:
        return ",\n".join(
            json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in entries.items()
        )

    body = ",\n".join(f'"{name}": {{\n{lines(entries)}\n}}' for name, entries in sections.items())
    path.write_text(f"{{{body}}}\n", encoding="utf-8")


if __name__ == "__main__":
    save(FIXTURES / "corpus.json", record_corpus())
    save(FIXTURES / "samples.json", record_samples(SAMPLES))
