"""Tiny random models, and what transformers computes for them. Shared by the scripts that make fixtures."""

# ruff: noqa: PLC0414 (other scripts import the aliased names from here)

import argparse
import copy
import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from close_choices import FLOAT32, SIXTEEN_BITS, CloseChoice, Margins, clear_choices
from random_weights import ROUTER_BIAS as ROUTER_BIAS
from random_weights import is_router as is_router
from random_weights import randomize as randomize

Model = Any  # transformers' classes are made at run time, so their attributes cannot be checked.

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
NUM_GREEDY_TOKENS = 8
# A gap between logits that bf16's rounding seldom closes, so that every precision makes the same choices.
MIN_GREEDY_GAP = 0.1
# Eight tokens in a row hardly ever clear an indexer's wide margin, and tests compare them only in fp32.
GREEDY_MARGINS = replace(SIXTEEN_BITS, indexing=FLOAT32.indexing)
# Where a model that hashes n-grams is offered its eos token, which ends them: alone, and twice in a row.
EOS_PLACES = (1, 17, 18, 40, 63, 64, 127, 200)
PLACEHOLDER_KEYS = ("image_token_id", "video_token_id", "audio_token_id")
# The fused implementations want aligned sizes.
PLAIN_KERNELS = {"attn_implementation": "eager", "experts_implementation": "eager"}


def model_class(config: Any) -> Any:
    return AutoModelForImageTextToText if "vision_config" in config else AutoModelForCausalLM


def new_model(model_type: str, settings: dict[str, Any]) -> Model:
    config = AutoConfig.for_model(model_type, **copy.deepcopy(settings))
    return model_class(config).from_config(config, **PLAIN_KERNELS)


def random_model(model_type: str, settings: dict[str, Any], dtype: torch.dtype) -> Model:
    """Draws from torch's global generator, which the caller seeds."""
    return randomize(new_model(model_type, settings), dtype)


def load_model(folder: Path, dtype: torch.dtype) -> Model:
    model, report = model_class(AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=dtype, output_loading_info=True, **PLAIN_KERNELS
    )
    # transformers expects a draft head only after as many layers as the published model has.
    head = f".layers.{model.config.get_text_config().num_hidden_layers}."
    report["unexpected_keys"] = [name for name in report["unexpected_keys"] if head not in name]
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


@torch.no_grad()
def extend(model: Model, prefix: Prefix, token: int, margins: Margins = SIXTEEN_BITS) -> Prefix | None:
    """`prefix` and one more token, unless that stands for an image or brings a close choice."""
    if any(token == getattr(model.config, key, None) for key in PLACEHOLDER_KEYS):
        return None
    with suppress(CloseChoice), clear_choices(model, margins):
        output = model(torch.tensor([[token]]), cache=copy.deepcopy(prefix.cache), use_cache=True)
        return Prefix([*prefix.tokens, token], output.cache, output.logits[0, -1])
    return None


def extend_at_random(model: Model, prefix: Prefix) -> Prefix:
    config = model.config.get_text_config()
    tokens = torch.randperm(config.vocab_size).tolist()
    if getattr(config, "ple_layer_ids", None) and len(prefix.tokens) in EOS_PLACES:
        tokens.insert(0, int(torch.tensor(config.eos_token_id).flatten()[0]))
    return next(longer for token in tokens if (longer := extend(model, prefix, token)))


def clear_continuation(model: Model, prefix: Prefix) -> list[int] | None:
    """The greedy tokens after `prefix`, unless they hang on a near tie, stop early or only repeat."""
    for _ in range(NUM_GREEDY_TOKENS):
        best = prefix.logits.topk(2)
        if best.values[0] - best.values[1] < MIN_GREEDY_GAP:
            return None
        if not (longer := extend(model, prefix, int(best.indices[0]), GREEDY_MARGINS)):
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


def expected_case(exact: Model, bf16: Model, tokens: list[int], greedy: list[int]) -> dict[str, Any]:
    """From the fp32 and the bf16 form of one model."""
    return {
        "tokens": tokens,
        "logprobs": rounded(token_logprobs(exact, tokens)),
        "last_logprobs": rounded(log_distributions(exact, tokens)[-1]),
        "greedy": greedy,
        "bf16_logprobs": rounded(token_logprobs(bf16, tokens)),
    }


def expected_cases(
    exact: Model,
    bf16: Model,
    lengths: Sequence[int],
    drafts: Callable[[list[int]], dict[str, Any]] | None = None,
) -> list[dict[str, Any]]:
    """One case for each prompt length. A prompt for which `drafts` raises CloseChoice is drawn again."""

    def draw_case(length: int) -> dict[str, Any]:
        for _ in range(10):
            tokens, greedy = draw_prompt(exact, length)
            with suppress(CloseChoice):
                return expected_case(exact, bf16, tokens, greedy) | (drafts(tokens) if drafts else {})
        raise ValueError(f"the draft head has a close choice in every prompt of {length} tokens")

    return [draw_case(length) for length in lengths]


def write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2, sort_keys=True) + "\n")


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
