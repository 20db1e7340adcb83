"""What the tests ask on each protocol."""

from typing import Literal

from pydantic import BaseModel

# The smallest of the checked models that can call tools.
MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"

# Without a system message its template writes the date, and the answers would change from day to day.
INSTRUCTIONS = "You are a helpful assistant."
TOOL_INSTRUCTIONS = (
    "You are a helpful assistant with tools. When a question needs one, respond with <|tool_call|> "
    "followed by a JSON list of the tools used. Once you have the result, tell it to the user."
)

QUESTION = {"role": "user", "content": "What is the capital of France? Answer in one sentence."}

WEATHER_QUESTION = {"role": "user", "content": "What is the weather in Zermatt right now?"}
WEATHER_FUNCTION = {"name": "get_weather", "description": "Get the current weather in a city."}
WEATHER_SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "The name of the city."}},
    "required": ["city"],
}
WEATHER_REPORT = '{"city": "Zermatt", "temperature_celsius": 17, "sky": "sunny"}'


class Capital(BaseModel):
    city: str
    continent: Literal["Africa", "America", "Asia", "Europe", "Oceania"]


def assert_cached(num_cached: int, num_earlier_prompt_tokens: int) -> None:
    """Only whole blocks of 16 are kept."""
    assert num_cached > num_earlier_prompt_tokens - 16 > 0
