"""Tiny random models, and what transformers computes for them. Shared by the scripts that make fixtures."""

import argparse
import copy
import json
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

Model = Any  # transformers' classes are made at run time, so their attributes cannot be checked.

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
NUM_GREEDY_TOKENS = 8
# Gaps between logits that bf16's rounding seldom closes, so that every precision makes the same choices.
MIN_ROUTING_GAP = 0.1
MIN_GREEDY_GAP = 0.1
# About the slope of a sigmoid at the logits that a router chooses between.
SIGMOID_SLOPE = 1 / 8
ROUTER_BIAS = "e_score_correction_bias"
# The fused implementations want aligned sizes.
PLAIN_KERNELS = {"attn_implementation": "eager", "experts_implementation": "eager"}


def is_router(name: str) -> bool:
    return name.removesuffix(".weight").endswith((".gate", ".router"))


def random_parameter(name: str, shape: torch.Size) -> torch.Tensor:
    """Values large enough that leaving any tensor out, or swapping two, changes the answer."""
    noise = torch.randn(shape)
    if name == "model.norm.weight":
        # Scales the logits to a spread of 2. Mixed signs keep a tied model from echoing its input.
        return noise * 2 / math.sqrt(shape[-1])
    if name.endswith("norm.weight"):
        return 1 + 0.3 * noise
    if name.endswith(".bias"):
        return 0.2 * noise
    if name.endswith(("embed_tokens.weight", "lm_head.weight")):
        return noise
    # A gain of 2 spreads the routers' logits, and makes attention prefer some positions.
    gain = 2 if is_router(name) or name.endswith(("q_proj.weight", "q_b_proj.weight")) else 1
    return noise * gain / math.sqrt(shape[-1])


def randomize(model: Model, dtype: torch.dtype) -> Model:
    for name, parameter in model.named_parameters():
        parameter.data = random_parameter(name, parameter.shape)
    model.to(dtype)
    for name, buffer in model.named_buffers():
        if name.endswith(ROUTER_BIAS):
            buffer.data = 0.15 * torch.randn(buffer.shape)
    return model


def new_model(model_type: str, settings: dict[str, Any]) -> Model:
    config = AutoConfig.for_model(model_type, **settings)
    return AutoModelForCausalLM.from_config(config, **PLAIN_KERNELS)  # type: ignore[no-untyped-call]


def random_model(model_type: str, settings: dict[str, Any], dtype: torch.dtype) -> Model:
    """Draws from torch's global generator, which the caller seeds."""
    return randomize(new_model(model_type, settings), dtype)


def load_model(folder: Path, dtype: torch.dtype) -> Model:
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True, **PLAIN_KERNELS
    )
    model, report = loaded
    # transformers expects a draft head only after as many layers as the published model has.
    head = f"model.layers.{model.config.num_hidden_layers}."
    report["unexpected_keys"] = [name for name in report["unexpected_keys"] if not name.startswith(head)]
    if any(report.values()):
        raise ValueError(f"transformers does not load {folder} exactly: {report}")
    return model


@torch.no_grad()
def log_distributions(model: Model, tokens: Sequence[int]) -> torch.Tensor:
    """Row i is the distribution of the token that follows tokens[i]."""
    logits: torch.Tensor = model(torch.tensor([tokens]), use_cache=False).logits[0]
    return logits.float().log_softmax(-1)


def token_logprobs(model: Model, tokens: Sequence[int]) -> torch.Tensor:
    """The log-probability of each token but the first, given those before it."""
    return log_distributions(model, tokens)[torch.arange(len(tokens) - 1), list(tokens[1:])]


@dataclass(frozen=True)
class Prefix:
    """Tokens that a model has read, with its cache and its logits for the next one."""

    tokens: list[int]
    cache: Any = None
    logits: torch.Tensor = field(default_factory=torch.Tensor)


def routing_gap(router: Any, x: torch.Tensor) -> float:
    """By how much, in logits, the last group and the last expert that are chosen for `x` win."""
    scores = router.weight @ x
    bias = getattr(router, ROUTER_BIAS, None)
    if bias is not None:
        scores = (scores.sigmoid() + bias) / SIGMOID_SLOPE
    gaps = []
    if (getattr(router, "num_group", None) or 1) > 1:
        groups = scores.view(router.num_group, -1)
        totals = groups.topk(1 if bias is None else 2).values.sum(-1).sort(descending=True)
        gaps.append(totals.values[router.topk_group - 1] - totals.values[router.topk_group])
        scores = groups[totals.indices[: router.topk_group]].flatten()
    ranked = scores.sort(descending=True).values
    return float(min([*gaps, ranked[router.top_k - 1] - ranked[router.top_k]]))


@torch.no_grad()
def extend(model: Model, prefix: Prefix, token: int) -> Prefix | None:
    """`prefix` and one more token, unless a router nearly sends that token to another expert."""
    gaps: list[float] = []

    def watch(router: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        gaps.append(routing_gap(router, inputs[0].flatten()))

    with ExitStack() as hooks:
        for name, part in model.named_modules():
            if is_router(name):
                hooks.enter_context(part.register_forward_pre_hook(watch))
        output = model(torch.tensor([[token]]), past_key_values=copy.deepcopy(prefix.cache))
    if any(gap < MIN_ROUTING_GAP for gap in gaps):
        return None
    return Prefix([*prefix.tokens, token], output.past_key_values, output.logits[0, -1])


def extend_at_random(model: Model, prefix: Prefix) -> Prefix:
    tokens = torch.randperm(model.config.vocab_size).tolist()
    return next(longer for token in tokens if (longer := extend(model, prefix, token)))


def clear_continuation(model: Model, prefix: Prefix) -> list[int] | None:
    """The greedy tokens after `prefix`, unless they hang on a near tie, stop early or only repeat."""
    for _ in range(NUM_GREEDY_TOKENS):
        best = prefix.logits.topk(2)
        if best.values[0] - best.values[1] < MIN_GREEDY_GAP:
            return None
        if not (longer := extend(model, prefix, int(best.indices[0]))):
            return None
        prefix = longer
    greedy = prefix.tokens[-NUM_GREEDY_TOKENS:]
    stop_tokens = torch.tensor(model.generation_config.eos_token_id)
    if torch.isin(torch.tensor(greedy), stop_tokens).any() or len(set(greedy)) < NUM_GREEDY_TOKENS // 2:
        return None
    return greedy


def draw_prompt(model: Model, length: int) -> tuple[list[int], list[int]]:
    """A random prompt in which no choice is close, and its greedy continuation."""
    stem = Prefix([])
    for _ in range(length - 2):
        stem = extend_at_random(model, stem)
    for _ in range(1000):
        prompt = extend_at_random(model, extend_at_random(model, stem))
        if greedy := clear_continuation(model, prompt):
            return prompt.tokens, greedy
    raise ValueError(f"no prompt of {length} tokens avoids near ties; try another seed")


def rounded(values: torch.Tensor) -> list[float]:
    return [round(value, 5) for value in values.tolist()]


def expected_cases(exact: Model, bf16: Model, lengths: Sequence[int]) -> list[dict[str, Any]]:
    """One case for each prompt length, from the fp32 and the bf16 form of one model."""
    prompts = [draw_prompt(exact, length) for length in lengths]
    return [
        {
            "tokens": tokens,
            "logprobs": rounded(token_logprobs(exact, tokens)),
            "last_logprobs": rounded(log_distributions(exact, tokens)[-1]),
            "greedy": greedy,
            "bf16_logprobs": rounded(token_logprobs(bf16, tokens)),
        }
        for tokens, greedy in prompts
    ]


def write_expected(folder: Path, cases: list[dict[str, Any]]) -> None:
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
    (folder / "expected.json").write_text(f'{{"cases": [\n{lines}\n]}}\n')


def write_chosen(
    names: Collection[str], write: Callable[[str, Path], None], parent: Path, description: str | None
) -> None:
    """The command line of a fixture script: writes each named model, or those given with --only."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="the models to write")
    chosen = parser.parse_args().only
    torch.set_num_threads(1)
    for name in chosen:
        write(name, parent / name)
        print(f"wrote {name}", flush=True)
