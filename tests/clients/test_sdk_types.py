"""Every message, block, item and tool that the SDKs' own types can spell is served."""

import collections.abc
import json
import types
import typing
from collections.abc import Iterator

import anthropic.types.beta
import openai.types.beta
import openai.types.chat
import openai.types.responses
import pydantic
import pytest
import requests
import typing_extensions

QUESTION = {"role": "user", "content": "Hi"}
PLAIN_VALUES = {str: "a", int: 1, float: 1.5, bool: True, object: {}, typing.Any: {}}
WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired)


def fields_of(kind) -> dict[str, tuple[object, bool]]:
    """The type of each, and whether it is required."""
    if typing_extensions.is_typeddict(kind):
        hints = typing_extensions.get_type_hints(kind, include_extras=True)
        return {name: (hint, typing.get_origin(hint) is typing.Required) for name, hint in hints.items()}
    kind.model_rebuild()
    return {
        field.alias or name: (field.annotation, field.is_required())
        for name, field in kind.model_fields.items()
    }


def objects_of(kind, seen) -> Iterator[object]:
    """The least one, and then each other value of one field."""
    is_new = kind not in seen
    seen.add(kind)
    fields = {name: field for name, field in fields_of(kind).items() if is_new or field[1]}
    values = {name: list(values_of(hint, seen)) for name, (hint, _) in fields.items()}
    least = {name: values[name][0] for name, (_, is_required) in fields.items() if is_required}
    yield least
    for name, choices in values.items():
        yield from (least | {name: value} for value in choices[name in least :] if is_new)


def values_of(kind, seen) -> Iterator[object]:
    """Values that take each branch of a type. An object's are taken only where it is first seen."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in WRAPPERS:
        yield from values_of(arguments[0], seen)
    elif origin is typing.Literal:
        yield from arguments
    elif origin in (typing.Union, types.UnionType):
        for branch in arguments:
            yield from values_of(branch, seen)
    elif origin in (dict, collections.abc.Mapping):
        yield {}
    elif arguments and "PathLike" not in str(origin) and origin is not typing.IO:
        yield from ([value] for value in values_of(arguments[0], seen))
    elif kind in PLAIN_VALUES:
        yield PLAIN_VALUES[kind]
    elif typing_extensions.is_typeddict(kind) or issubclass(origin or kind, pydantic.BaseModel):
        yield from objects_of(kind, seen)


def examples_of(kind) -> list[object]:
    examples = [one for one in values_of(kind, set()) if '"lark"' not in json.dumps(one)]  # "a" is no grammar
    assert len(examples) > 20
    return examples


def refusals_of(url, bodies) -> str:
    with requests.Session() as session:
        replies = [(body, session.post(url, json=body, timeout=60)) for body in bodies]
    return "\n".join(f"{json.dumps(body)}: {reply.text}" for body, reply in replies if not reply.ok)


def test_every_message_of_a_chat(agent_server):
    messages = examples_of(openai.types.chat.ChatCompletionMessageParam)
    assert (
        refusals_of(f"{agent_server.url}/tokenize", ({"messages": [one, QUESTION]} for one in messages)) == ""
    )


@pytest.mark.parametrize("kind", [anthropic.types.MessageParam, anthropic.types.beta.BetaMessageParam])
def test_every_block_of_anthropics(agent_server, kind):
    bodies = ({"messages": [one, QUESTION]} for one in examples_of(kind))
    assert refusals_of(f"{agent_server.url}/v1/messages/count_tokens", bodies) == ""


@pytest.mark.parametrize(
    "kind", [openai.types.responses.ResponseInputItemParam, openai.types.beta.BetaResponseInputItemParam]
)
def test_every_item_of_a_response(agent_server, kind):
    def is_reference(item):
        return "role" not in item and item.get("type", "item_reference") == "item_reference"

    bodies = ({"input": [one, QUESTION]} for one in examples_of(kind) if not is_reference(one))
    assert refusals_of(f"{agent_server.url}/v1/responses/input_tokens", bodies) == ""


@pytest.mark.parametrize(
    ("route", "history", "kind"),
    [
        ("/v1/messages/count_tokens", "messages", anthropic.types.beta.BetaToolUnionParam),
        ("/v1/responses/input_tokens", "input", openai.types.responses.ToolParam),
    ],
)
def test_every_tool(agent_server, route, history, kind):
    bodies = ({history: [QUESTION], "tools": [one]} for one in examples_of(kind))
    assert refusals_of(agent_server.url + route, bodies) == ""
