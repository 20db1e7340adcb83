"""Pydantic writes the schemas, and judges what a published model writes for them."""

import datetime
import enum
import ipaddress
import uuid
from typing import Annotated, Literal

import pytest
from openai import OpenAI, pydantic_function_tool
from pydantic import BaseModel, ConfigDict, Field, HttpUrl

Word = Annotated[str, Field(min_length=1, max_length=12)]


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    weight: float = Field(gt=0.5, lt=80)


class Owner(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: Word
    nickname: Word | None = None
    colour: Colour = Field(description="The favourite one.")
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(min_length=1, max_length=2)
    place: tuple[int, bool]
    scores: dict[Colour, Annotated[int, Field(multiple_of=5)]] = Field(max_length=2)


class Record(BaseModel):
    id: uuid.UUID
    day: datetime.date
    at: datetime.datetime
    took: datetime.timedelta
    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    code: str = Field(pattern=r"^[A-Z]{2}-\d{3}$")
    link: HttpUrl


class Tree(BaseModel):
    value: int
    children: list["Tree"] = Field(default=[], max_length=1)


def question(model_class):
    return [{"role": "user", "content": f"Make up a short {model_class.__name__} as JSON."}]


@pytest.mark.parametrize("model_class", [Owner, Record, Tree])
def test_answers_are_valid(server, model_class):
    reply = server.post(
        "/v1/chat/completions",
        messages=question(model_class),
        response_format={"type": "json_schema", "json_schema": {"schema": model_class.model_json_schema()}},
        chat_template_kwargs={"enable_thinking": False},
        n=4,
        seed=1,
        max_tokens=400,
    )
    finished = [choice for choice in reply["choices"] if choice["finish_reason"] == "stop"]
    assert finished
    for choice in finished:
        model_class.model_validate_json(choice["message"]["content"])


def test_the_sdk_parses_an_answer_and_a_forced_call(server, model):
    client = OpenAI(base_url=f"{server.url}/v1", api_key="none")
    request = {
        "model": model.id,
        "messages": question(Cat),
        "temperature": 0,
        "extra_body": {"chat_template_kwargs": {"enable_thinking": False}},
    }
    answer = client.chat.completions.parse(response_format=Cat, **request).choices[0].message
    assert isinstance(answer.parsed, Cat)

    tools = [pydantic_function_tool(Cat), pydantic_function_tool(Dog)]
    choice = {"type": "function", "function": {"name": "Dog"}}
    called = client.chat.completions.parse(tools=tools, tool_choice=choice, **request).choices[0].message
    assert [type(call.function.parsed_arguments) for call in called.tool_calls] == [Dog]
