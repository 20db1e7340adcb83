"""Log-probabilities and peak memory of published models."""

import re

import pytest
import requests
import torch

import oracle
from conftest import Published
from server_process import Server, serve

PASSAGE = """\
A glacier moves a few centimetres a day, and it carries whatever falls on it. Where the ice melts, \
the stones are left behind in a ridge called a moraine. By dating the ridges in a valley, geologists \
can tell how far the ice reached in 1650, in 1850 and today.

Der Gletscher ist heute drei Kilometer kürzer als damals.

def retreat_per_year(lengths: dict[int, float]) -> float:
    first, last = min(lengths), max(lengths)
    return (lengths[first] - lengths[last]) / (last - first)
"""

W8A8 = ("--quantization", "w8a8-dynamic")


@pytest.fixture
def tokens(model: Published) -> list[int]:
    return model.encode(PASSAGE)


def served_logprobs(server: Server, tokens: list[int]) -> torch.Tensor:
    reply = server.post("/v1/completions", prompt=tokens, echo=True, logprobs=1, max_tokens=1, temperature=0)
    return torch.tensor(reply["choices"][0]["logprobs"]["token_logprobs"][1:-1])


def errors(model: Published, tokens: list[int], logprobs: torch.Tensor) -> torch.Tensor:
    return (logprobs - oracle.logprobs(model.folder, tokens, "float32")).abs()


def mean_error_of_transformers(model: Published, tokens: list[int], precision: oracle.Precision) -> float:
    return errors(model, tokens, oracle.logprobs(model.folder, tokens, precision)).mean().item()


def test_float32_equals_transformers(model: Published, tokens: list[int]) -> None:
    with serve(model.id, "--dtype", "float32") as server:
        logprobs = served_logprobs(server, tokens)
    assert errors(model, tokens, logprobs).max().item() <= 1e-3


def test_default_precision_is_no_worse_than_bf16(model: Published, server: Server, tokens: list[int]) -> None:
    error = errors(model, tokens, served_logprobs(server, tokens)).mean().item()
    assert error <= mean_error_of_transformers(model, tokens, "bfloat16")


def test_w8a8_loses_less_than_plain_rounding(model: Published, tokens: list[int]) -> None:
    with serve(model.id, *W8A8) as server:
        error = errors(model, tokens, served_logprobs(server, tokens)).mean().item()
    assert error <= mean_error_of_transformers(model, tokens, "w8a8")


@pytest.mark.parametrize(("flags", "bytes_per_weight"), [((), 2), (W8A8, 1)], ids=["bf16", "w8a8"])
def test_peak_memory_is_little_more_than_the_weights(
    model: Published, tokens: list[int], flags: tuple[str, ...], bytes_per_weight: int
) -> None:
    with serve(model.id, *flags) as server:
        usage = server.post("/v1/completions", prompt=tokens * 4, max_tokens=8, ignore_eos=True)["usage"]
        peak_bytes = server.peak_memory_bytes()
    weight_bytes = bytes_per_weight * oracle.num_parameters(model.folder)
    cache_bytes = 2 * oracle.num_cached_values_per_token(model.folder) * usage["total_tokens"]
    assert peak_bytes <= 1.15 * weight_bytes + cache_bytes + 200e6


@pytest.mark.parametrize("flags", ["-tp 2", "-dp 2 --enable-expert-parallel"])
def test_two_ranks_equal_transformers(model: Published, tokens: list[int], flags: str) -> None:
    with serve(model.id, "--dtype", "float32", *flags.split()) as server:
        logprobs = served_logprobs(server, tokens)
    assert errors(model, tokens, logprobs).max().item() <= 1e-3


def test_ngram_drafts_are_accepted_and_change_no_bit(model: Published, server: Server) -> None:
    body = {"prompt": f"{PASSAGE}\nOnce more:\nA glacier moves", "max_tokens": 40, "logprobs": 2, "seed": 3}
    with serve(model.id, "--speculative-config", '{"method":"ngram","num_speculative_tokens":4}') as drafting:
        for temperature in (0, 0.7):
            replies = [
                one.post("/v1/completions", temperature=temperature, **body) for one in (server, drafting)
            ]
            assert replies[0]["choices"] == replies[1]["choices"]
        metrics = requests.get(f"{drafting.url}/metrics", timeout=60).text
    assert re.search(r"vllm:spec_decode_num_accepted_tokens_total\S* [1-9]\d", metrics)
