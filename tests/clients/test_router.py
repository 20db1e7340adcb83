"""moraine behind vllm-router, as it comes from PyPI."""

import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import anthropic
import openai
import pytest
import requests

from server_process import MORAINE, Server, free_port, serve, start

MODEL = str(MORAINE.parent.parent / "tests" / "fixtures" / "models" / "qwen3")
STORY = "The quick brown fox jumps over the lazy dog, and then it does so once more."


@contextmanager
def router(*flags: str) -> Iterator[Server]:
    local = ["--host", "127.0.0.1", "--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    command = [sys.executable, "-m", "vllm_router.launch_router", "--worker-startup-check-interval", "1"]
    with start(*command, *local, *flags) as running:
        yield running


def with_role(role: str, *flags: str):
    return serve(MODEL, "--threads", "1", "--kv-transfer-config", f'{{"kv_role": "{role}"}}', *flags)


def client_of(server: Server) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def metric(server: Server, name: str) -> float:
    text = requests.get(f"{server.url}/metrics", timeout=10).text
    return float(re.findall(rf"^{name}\S* (\S+)$", text, re.MULTILINE)[0])


def ask(server: Server, question: str, **more):
    messages = [{"role": "user", "content": question}]
    return client_of(server).chat.completions.create(
        model=MODEL, messages=messages, max_completion_tokens=8, seed=1, logprobs=True, **more
    )


def bits_of(reply):
    """In float32, as they are computed: the router reads JSON numbers to all but a double's last digit."""
    return [(token.bytes, struct.pack("f", token.logprob)) for token in reply.choices[0].logprobs.content]


@pytest.fixture(scope="module")
def alone() -> Iterator[Server]:
    with serve(MODEL, "--threads", "1") as running:
        yield running


@pytest.fixture(scope="module")
def consumer() -> Iterator[Server]:
    with with_role("kv_consumer") as running:
        yield running


@pytest.fixture(scope="module")
def apart(consumer) -> Iterator[Server]:
    with (
        with_role("kv_producer", "-tp", "2") as producer,
        router("--vllm-pd-disaggregation", "--prefill", producer.url, "--decode", consumer.url) as front,
    ):
        yield front


@contextmanager
def receiving(consumer: Server) -> Iterator[None]:
    """The router puts the producer's cached_tokens into its replies, so this asks the consumer."""
    names = ("vllm:prompt_tokens_total", "vllm:prefix_cache_hits_total")
    before = [metric(consumer, name) for name in names]
    yield
    num_tokens, num_cached = (metric(consumer, name) - old for name, old in zip(names, before, strict=True))
    assert num_cached == (num_tokens - 1) // 16 * 16 > 0


def test_prefill_and_decode_apart_give_the_answer_of_one_server(apart, consumer, alone):
    with receiving(consumer):
        assert bits_of(ask(apart, f"A {STORY}")) == bits_of(ask(alone, f"A {STORY}"))


def test_a_stream_comes_from_the_consumer(apart, consumer, alone):
    with receiving(consumer):
        chunks = list(ask(apart, f"B {STORY}", stream=True))
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
    assert text == ask(alone, f"B {STORY}").choices[0].message.content


def test_completions_responses_and_messages_are_split_too(apart, consumer):
    with receiving(consumer):
        client_of(apart).completions.create(model=MODEL, prompt=f"C {STORY}", max_tokens=4)
    with receiving(consumer):
        client_of(apart).responses.create(model=MODEL, input=f"D {STORY}", max_output_tokens=4)
    with receiving(consumer):
        anthropic.Anthropic(base_url=apart.url, api_key="none", max_retries=0).messages.create(
            model=MODEL, messages=[{"role": "user", "content": f"E {STORY}"}], max_tokens=4
        )


def test_cache_aware_routing_sends_a_prompt_back_to_its_replica(alone):
    with (
        serve(MODEL, "--threads", "1") as first,
        serve(MODEL, "--threads", "1") as second,
        router("--policy", "cache_aware", "--worker-urls", first.url, second.url) as front,
    ):
        for letter in "abcdef":
            for turn in range(3):
                request = {"model": MODEL, "prompt": letter * 70 + str(turn), "max_tokens": 4, "seed": 1}
                reply = client_of(front).completions.create(**request)
                assert reply.choices == client_of(alone).completions.create(**request).choices
                assert (reply.usage.prompt_tokens_details.cached_tokens > 0) == (turn > 0)
        assert ask(front, STORY).choices == ask(alone, STORY).choices
