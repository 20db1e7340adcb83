#!/usr/bin/env python3
"""Write a tiny model of each family in the format that it is published in, into tests/fixtures/quantized.

The values in expected.json are those of transformers on the dequantised weights.
"""

import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import quantized_layers as schemes
from make_model_fixtures import MODELS as FLOAT_MODELS
from make_model_fixtures import write_checkpoint
from quantized_layers import FP8_BLOCK, NoRounder, Scheme, Tensor
from stored_tensors import Tensors, prefixed, save_tensors
from tiny_models import FIXTURES, expected_cases, load_model, write_chosen, write_expected, write_json

PROMPT_LENGTHS = (5, 70)

# From a float tensor and its name: the tensors that are stored for it, and the weights that they stand for.
Storage = Callable[[str, Tensor], tuple[Tensors, Tensor]]


@dataclass(frozen=True)
class Release:
    source: str  # in tests/fixtures/models
    quantization: dict[str, Any]
    storage: dict[str, Storage]  # by a pattern for names; the first that fits counts
    settings: dict[str, Any] = field(
        default_factory=dict
    )  # of the language model, that differ from the source's
    is_in_text_config: bool = False


def layer_in(scheme: Scheme) -> Storage:
    def store(name: str, weight: Tensor) -> tuple[Tensors, Tensor]:
        layer = scheme(weight, None)
        real = layer.forward(torch.eye(weight.shape[1]), NoRounder()).T
        return prefixed(name.removesuffix("weight"), layer.tensors), real

    return store


def mxfp4_stack(name: str, stack: Tensor) -> tuple[Tensors, Tensor]:
    values, scales = schemes.fp4_bytes(stack.transpose(1, 2))
    blocks = torch.unflatten(values, -1, (scales.shape[-1], -1))
    real = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return {f"{name}_blocks": blocks, f"{name}_scales": scales}, real


def fp8_shard(name: str, shard: Tensor) -> tuple[Tensors, Tensor]:
    scale = torch.tensor([0.013])
    values = (shard / scale).to(torch.float8_e4m3fn)
    return {name: values, re.sub(r"shard_\d+\.weight", "weight_scale", name): scale}, values.float() * scale


def fp8(**settings: Any) -> dict[str, Any]:
    return {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": FP8_BLOCK, **settings}


FP8 = layer_in(schemes.block_fp8)
MLPS = r"(gate|up|down)_proj\.weight"
KIMI_GROUP = {
    "targets": ["Linear"],
    "weights": {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 32},
    "input_activations": None,
}

MODELS = {
    "gpt-oss-mxfp4": Release(
        "gpt-oss",
        {
            "quant_method": "mxfp4",
            "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"],
        },
        {r"experts\.(gate_up|down)_proj$": mxfp4_stack},
        {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2}
        | {"layer_types": ["sliding_attention", "full_attention"]},
    ),
    "deepseek-v4-fp4": Release(
        "deepseek-v4",
        fp8(fmt="e4m3", scale_fmt="ue8m0"),
        {
            r"\.experts\.\d+\.w\d\.weight": layer_in(schemes.fp4),
            r"(attn\.wkv|wq_[ab]|wo_[ab]|\.w\d|[eh]_proj)\.weight": layer_in(
                partial(schemes.block_fp8, scale_name="scale", ue8m0=True)
            ),
        },
        {"hidden_size": 32, "moe_intermediate_size": 32, "expert_dtype": "fp4"},
    ),
    "kimi-k25-int4": Release(
        "kimi-k25",
        {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "config_groups": {"group_0": KIMI_GROUP},
            "ignore": [
                "lm_head",
                "re:.*self_attn.*",
                "re:.*shared_experts.*",
                r"re:.*mlp\.(gate|up|down)_proj",
            ],
        },
        {r"\.experts\.": layer_in(partial(schemes.packed, group=KIMI_GROUP))},
        {"hidden_size": 64, "moe_intermediate_size": 32},
        is_in_text_config=True,
    ),
    "minimax-m2-fp8": Release(
        "minimax-m2",
        fp8(fmt="float8_e4m3fn", modules_to_not_convert=["gate", "e_score_correction_bias", "lm_head"]),
        {r"(_proj|\.w\d)\.weight": FP8},
    ),
    "deepseek-v32-fp8": Release(
        "deepseek-v32",
        fp8(fmt="e4m3", scale_fmt="ue8m0"),
        {rf"{MLPS}|([abo]_proj|with_mqa|wq_b|wk)\.weight": FP8},
    ),
    "glm5-next-fp8": Release(
        "glm5-next",
        fp8(
            fmt="e4m3",
            modules_to_not_convert=[
                *("visual", "indexer", "kv_b_proj"),
                *(f"model.layers.{layer}.self_attn" for layer in (0, 2)),
            ],
        ),
        {rf"language_model.*({MLPS}|[13]\.self_attn\.(q_[ab]_proj|kv_a_proj_with_mqa|o_proj))": FP8},
    ),
    "qwen3-next-fp8": Release("qwen3-next", fp8(), {r"(_proj|_qkvz)\.weight": FP8}),
    "qwen4-exp-fp8": Release(
        "qwen4-exp",
        fp8(modules_to_convert=["ngram_embedding"]),
        {r"ngram_embedding\.": fp8_shard, r"(_proj|_qkv|_z)\.weight": FP8},
    ),
}


def write_floats(release: Release, folder: Path) -> None:
    fixture = FLOAT_MODELS[release.source]
    text = fixture.settings.get("text_config")
    changes = {"text_config": text | release.settings} if text else release.settings
    write_checkpoint(replace(fixture, settings=fixture.settings | changes), folder)
    for step in fixture.finishing_steps:
        step(folder)


def quantize(release: Release, floats: Tensors) -> tuple[Tensors, Tensors]:
    """What is stored, and what that stands for."""
    stored: Tensors = {}
    real = dict(floats)
    for name, tensor in floats.items():
        storage = next((way for pattern, way in release.storage.items() if re.search(pattern, name)), None)
        if storage is None:
            stored[name] = tensor
            continue
        tensors, weights = storage(name, tensor)
        stored |= {part: values.contiguous() for part, values in tensors.items()}
        real[name] = weights.float().contiguous()
    return stored, real


def write_fixture(name: str, folder: Path) -> None:
    release = MODELS[name]
    torch.manual_seed(zlib.crc32(name.encode()))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        floats = Path(scratch)
        write_floats(release, floats)
        stored, real = quantize(release, load_file(floats / "model.safetensors"))
        save_tensors(folder, stored)
        save_tensors(floats, real)
        exact, bf16 = load_model(floats, torch.float32), load_model(floats, torch.bfloat16)
        write_expected(folder, expected_cases(exact, bf16, PROMPT_LENGTHS))
        config = json.loads((floats / "config.json").read_text())
    owner = config["text_config"] if release.is_in_text_config else config
    owner["quantization_config"] = release.quantization
    write_json(folder / "config.json", config)


if __name__ == "__main__":
    write_chosen(MODELS, write_fixture, FIXTURES / "quantized", __doc__)
