#!/usr/bin/env python3
"""Write tests/fixtures/msmodelslim: tiny models as `msmodelslim quant` saves them, and what it computes.

See modelslim_command.py for what to install.
"""

import json
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoConfig, AutoModelForCausalLM

from modelslim_command import INT4, INT8, PER_TOKEN, STATIC, Settings, linear_quant, quantize, values
from tiny_models import FIXTURES, MIN_GREEDY_GAP, Model, randomize, rounded, write_chosen, write_expected

DENSE = {
    "vocab_size": 257,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "rope_theta": 500.0,
    "max_position_embeddings": 512,
}
MOE = DENSE | {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
}
PROMPT_LENGTHS = (2, 5, 9)
NUM_GREEDY_TOKENS = 3
# What two orders of summing in fp32 may differ by.
FLOAT_ERROR = 2e-6


@dataclass(frozen=True)
class Recipe:
    steps: list[Settings]
    has_experts: bool = False


def int8_cache(*include: str, symmetric: bool = True) -> Settings:
    qconfig = values("int8", "per_channel", symmetric=symmetric)
    return {"type": "dynamic_cache", "qconfig": qconfig, "include": include}


SMOOTH = {"type": "iter_smooth", "alpha": 0.5, "include": ["*"]}
FLOAT_INPUTS = {"dtype": "float", "scope": "per_tensor", "symmetric": True, "method": "none"}
RECIPES = {
    "w8a8": Recipe([linear_quant(STATIC, INT8, "*")]),
    "w8a8-smoothed-c8": Recipe([SMOOTH, linear_quant(STATIC, INT8, "*"), int8_cache("*")]),
    "w8a8-dynamic-partly-c8": Recipe([linear_quant(PER_TOKEN, INT8, "*"), int8_cache("*layers.1.*")]),
    "w8a16": Recipe([linear_quant(FLOAT_INPUTS, INT8, "*")]),
    "w4a8-experts": Recipe(
        [linear_quant(STATIC, INT8, "*self_attn*"), linear_quant(PER_TOKEN, INT4, "*mlp.experts*")],
        has_experts=True,
    ),
}


def write_source(folder: Path, recipe: Recipe) -> None:
    """With a tokenizer of single bytes, for the calibration text."""
    config = (
        AutoConfig.for_model("qwen3_moe", **MOE)
        if recipe.has_experts
        else AutoConfig.for_model("qwen3", **DENSE)
    )
    model = AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
    randomize(model, torch.float32).save_pretrained(folder)
    pieces = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({piece: index for index, piece in enumerate(pieces)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")


def round_token_by_token(layer: Any) -> None:
    """ModelSlim's simulation of these inputs takes a scale for each column, where its kernels take one for each
    token. So tokens are rounded here, and given to it one at a time, which leaves it nothing to round."""
    forward: Callable[[torch.Tensor], torch.Tensor] = layer.forward

    def by_token(x: torch.Tensor) -> torch.Tensor:
        if x.numel() == 0:
            return x.new_empty(*x.shape[:-1], len(layer.weight))
        scale = x.abs().amax(-1, keepdim=True) / 127
        rows = ((x / scale).round() * scale).flatten(0, -2)
        return torch.cat([forward(row[None]) for row in rows]).view(*x.shape[:-1], -1)

    layer.forward = by_token


def distributions(model: Model, tokens: list[int], noise: float = 0) -> torch.Tensor:
    def disturb(_: Any, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
        return inputs[0] * (1 + noise * torch.randn_like(inputs[0]).sign())

    with ExitStack() as hooks:
        for part in model.modules():
            if "FakeQuant" in type(part).__name__:
                hooks.enter_context(part.register_forward_pre_hook(disturb))
        # The int8 cache is simulated inside transformers' cache.
        logits: torch.Tensor = model(torch.tensor([tokens]), use_cache=True).logits[0]
    return logits.log_softmax(-1)


def draw_case(model: Model, length: int) -> dict[str, Any]:
    """A prompt in which float error tips no rounding to integers, and no choice of a token."""
    while True:
        tokens = torch.randint(256, (length,)).tolist()
        for _ in range(NUM_GREEDY_TOKENS):
            tokens.append(int(distributions(model, tokens)[-1].argmax()))
        exact = distributions(model, tokens[:-1])
        best = exact[length - 1 :].topk(2).values
        if (best[:, 0] - best[:, 1]).min() < MIN_GREEDY_GAP:
            continue
        if all(
            torch.allclose(distributions(model, tokens[:-1], FLOAT_ERROR), exact, 0, 2e-4) for _ in range(24)
        ):
            return {
                "tokens": tokens[:length],
                "logprobs": rounded(exact[torch.arange(length - 1), tokens[1:length]]),
                "last_logprobs": rounded(exact[length - 1]),
                "greedy": tokens[length:],
            }


def write(name: str, folder: Path) -> None:
    recipe = RECIPES[name]
    torch.manual_seed(0)
    prompts = ["".join(map(chr, torch.randint(32, 127, (40,)).tolist())) for _ in range(4)]
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as out:
        write_source(Path(source), recipe)
        model_type = "Qwen3-30B" if recipe.has_experts else "Qwen3-32B"
        model = quantize(model_type, Path(source), Path(out), recipe.steps, prompts)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for file in [Path(out, "config.json"), *Path(out).glob("quant_model*")]:
            shutil.copyfile(file, folder / file.name)
    for part in model.modules():
        if "Dynamic" in type(part).__name__ and "Linear" in type(part).__name__:
            round_token_by_token(part)
    with torch.no_grad():
        write_expected(folder, [draw_case(model, length) for length in PROMPT_LENGTHS])


if __name__ == "__main__":
    write_chosen(RECIPES, write, FIXTURES / "msmodelslim", __doc__)
