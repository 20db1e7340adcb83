#!/usr/bin/env python3
"""Write the tiny checkpoints in tests/fixtures/quantized, with what a simulation of their formulas gives.

Each has expected.json for the whole model, and probes.safetensors with an input and output of each layer.
"""

import copy
import json
import shutil
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask
from transformers.models.llama.modeling_llama import eager_attention_forward

import quantized_layers as schemes
from make_model_fixtures import experts, latents, sizes
from quantized_layers import FP8_BLOCK, GROUP_SIZE, Layer, NoRounder, Rounder, Scheme, Tensor, Tensors
from tiny_models import (
    FIXTURES,
    ROUTER_BIAS,
    Model,
    Prefix,
    clear_continuation,
    extend_at_random,
    log_distributions,
    random_model,
    rounded,
    token_logprobs,
    write_chosen,
    write_expected,
)

PROMPT_LENGTHS = (5, 40)
ROLES = {"q_proj": "qkv", "k_proj": "qkv", "v_proj": "qkv", "o_proj": "o"}
ROLES |= {"gate_proj": "gate_up", "up_proj": "gate_up", "down_proj": "down"}
ROLES |= dict.fromkeys(("q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "wq_b"), "qkv")


@dataclass
class Export:
    """A quantised model on its way to the disk."""

    config: dict[str, Any]
    tensors: Tensors = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, tensor: Tensor, type_: str = "FLOAT") -> None:
        self.tensors[name] = tensor.detach().clone()
        self.types[name] = type_


@dataclass(frozen=True)
class Fixture:
    model_type: str
    settings: dict[str, Any]
    # For each block, the schemes of: q, k and v; o; gate and up; down.
    blocks: list[tuple[Scheme, ...]]
    save: Callable[[Export, Path], None]
    dtype: torch.dtype = torch.bfloat16
    is_smoothed: bool = False
    has_int8_cache: bool = False
    rounder: type[Rounder] = Rounder

    def scheme(self, layer: str) -> Scheme:
        parts = layer.split(".")
        if parts[-1] not in ROLES:
            return schemes.unquantized
        return self.blocks[int(parts[2])][("qkv", "o", "gate_up", "down").index(ROLES[parts[-1]])]


class SimulatedLinear(torch.nn.Module):
    def __init__(self, layer: Layer, rounder: Rounder) -> None:
        super().__init__()
        # A closure, which copying the model or changing its dtype leaves alone.
        self.compute: Callable[[Tensor], Tensor] = lambda x: layer.forward(x, rounder)
        self.weight = torch.empty(0)  # an indexer asks for its dtype

    def forward(self, x: Tensor) -> Tensor:
        return self.compute(x.float()).to(x.dtype)


class SeparateExperts(torch.nn.ModuleList):
    """transformers' stacked experts as linear layers, under the names that checkpoints give them."""

    def __init__(self, stacked: Any) -> None:
        super().__init__()
        for gate_up, down in zip(stacked.gate_up_proj, stacked.down_proj, strict=True):
            expert = torch.nn.ModuleDict()
            for name, weight in zip(
                ("gate_proj", "up_proj", "down_proj"), (*gate_up.chunk(2), down), strict=True
            ):
                expert[name] = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
                expert[name].weight = torch.nn.Parameter(weight.clone())
            self.append(expert)

    def forward(self, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        y = torch.zeros_like(x)
        for index in sorted(set(chosen.flatten().tolist())):
            expert: Any = self[index]
            rows, slots = torch.where(chosen == index)
            hidden = torch.nn.functional.silu(expert.gate_proj(x[rows])) * expert.up_proj(x[rows])
            y[rows] += expert.down_proj(hidden) * weights[rows, slots, None]
        return y


def add_smoothing_biases(model: Model, dtype: torch.dtype) -> None:
    """Asymmetric smoothing gives a bias to each block's norms, and to the layers that read them."""
    for name, module in model.named_modules():
        is_norm = name.endswith("layernorm")
        if is_norm or ROLES.get(name.split(".")[-1]) in ("qkv", "gate_up"):
            module.bias = torch.nn.Parameter((0.2 * torch.randn(len(module.weight))).to(dtype))
        if is_norm:
            module.register_forward_hook(lambda norm, _, output: output + norm.bias)


def use_int8_cache(model: Model, export: Export, rounder: Rounder) -> None:
    """The keys share one scale and offset; the values have one for each channel."""
    for index, block in enumerate(model.model.layers):
        for name, size in (("k_proj", 1), ("v_proj", block.self_attn.v_proj.out_features)):
            prefix = f"model.layers.{index}.self_attn.{name}.kv_cache_"
            export.add(prefix + "scale", (1 + torch.rand(size)) / 60, "C8")
            export.add(prefix + "offset", torch.randint(-9, 10, (size,)).float(), "C8")

    def cached(x: Tensor, prefix: str) -> Tensor:
        heads, head_dim = x.shape[1], x.shape[3]
        scale, offset = (
            export.tensors[prefix + part].expand(heads * head_dim).view(heads, 1, head_dim)
            for part in (".kv_cache_scale", ".kv_cache_offset")
        )
        return ((rounder(x.float() / scale + offset) - offset) * scale).to(x.dtype)

    def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any) -> Any:
        prefix = f"model.layers.{module.layer_idx}.self_attn."
        key, value = cached(key, prefix + "k_proj"), cached(value, prefix + "v_proj")
        return eager_attention_forward(module, query, key, value, *args, **options)

    AttentionInterface.register("int8_cache", attend)
    AttentionMaskInterface.register("int8_cache", eager_mask)
    model.set_attn_implementation("int8_cache")


def probe(layer: Layer, inputs: int) -> tuple[Tensor, Tensor]:
    while True:
        x, rounder = 2 * torch.randn(1, inputs), Rounder()
        y = layer.forward(x, rounder).float()
        if not rounder.saw_tie:
            return x, y


@torch.no_grad()
def quantize_model(fixture: Fixture, rounder: Rounder) -> tuple[Model, Export, Tensors]:
    """The simulated model in fp32, its export, and the probes of its layers."""
    model = random_model(fixture.model_type, fixture.settings, torch.float32).eval()
    for parameter in model.parameters():  # not model.to(), which would also round the rope frequencies
        parameter.data = parameter.data.to(fixture.dtype)
    config = {"architectures": [type(model).__name__], "dtype": str(fixture.dtype).removeprefix("torch.")}
    export = Export(model.config.to_diff_dict() | config)
    for block in model.model.layers:
        if hasattr(block.mlp, "experts"):
            block.mlp.experts = SeparateExperts(block.mlp.experts)
    if fixture.is_smoothed:
        add_smoothing_biases(model, fixture.dtype)
    if fixture.has_int8_cache:
        use_int8_cache(model, export, rounder)

    probes: Tensors = {}
    for name, module in list(model.named_modules()):
        if not isinstance(module, torch.nn.Linear) or name == "lm_head":
            continue
        layer = fixture.scheme(name)(module.weight, module.bias)
        for part, tensor in layer.tensors.items():
            export.add(f"{name}.{part}", tensor, "FLOAT" if part == "bias" else layer.type)
        probes[f"{name}.input"], probes[f"{name}.output"] = probe(layer, module.in_features)
        # An engine that caches latents folds this layer into the queries, so its inputs are never rounded.
        is_folded = name.endswith("kv_b_proj")
        model.set_submodule(name, SimulatedLinear(layer, NoRounder() if is_folded else rounder))
    for name, parameter in model.named_parameters():
        export.add(name, parameter)
    for name, buffer in model.named_buffers():
        if name.endswith(ROUTER_BIAS):
            export.add(name, buffer)
    return model.float(), export, probes


def draw_prompt(model: Model, rounder: Rounder, length: int) -> tuple[Prefix, list[int]]:
    """A prompt and its greedy continuation in which no activation is near a tie, nor any choice close."""

    def extend_without_tie(prefix: Prefix) -> Prefix:
        for _ in range(1000):
            rounder.saw_tie = False
            longer = extend_at_random(model, prefix)
            if not rounder.saw_tie:
                return longer
        raise ValueError("every token brings a tie; try another seed")

    stem = Prefix([])
    for _ in range(length - 2):
        stem = extend_without_tie(stem)
    for _ in range(1000):
        prompt = extend_without_tie(extend_without_tie(stem))
        if (greedy := clear_continuation(model, prompt)) and not rounder.saw_tie:
            return prompt, greedy
    raise ValueError(f"no prompt of {length} tokens avoids near ties; try another seed")


def expected_case(model: Model, rounder: Rounder, length: int) -> dict[str, Any]:
    prompt, greedy = draw_prompt(model, rounder, length)
    last = log_distributions(model, prompt.tokens)[-1]
    # Token by token and all at once sum in different orders, so one flipped rounding would show here.
    torch.testing.assert_close(last, prompt.logits.log_softmax(-1), atol=1e-4, rtol=0)
    return {
        "tokens": prompt.tokens,
        "logprobs": rounded(token_logprobs(model, prompt.tokens)),
        "last_logprobs": rounded(last),
        "greedy": greedy,
        "bf16_logprobs": rounded(token_logprobs(in_bf16(model), prompt.tokens)),
    }


def in_bf16(model: Model) -> Model:
    narrow = copy.deepcopy(model)
    for parameter in narrow.parameters():
        parameter.data = parameter.data.bfloat16()
    return narrow


def write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def save_shards(export: Export, folder: Path, stem: str) -> None:
    """Two shards that alternate, so that each layer's tensors are in both."""
    shards = [f"{stem}-0000{number}-of-00002.safetensors" for number in (1, 2)]
    index = {name: shards[position % 2] for position, name in enumerate(export.tensors)}
    for shard in shards:
        save_file({name: t for name, t in export.tensors.items() if index[name] == shard}, folder / shard)
    write_json(folder / f"{stem}.safetensors.index.json", {"weight_map": index})


def new_description(export: Export) -> dict[str, Any]:
    settings = {"version": "1.0.0", "model_quant_type": "W8A8", "group_size": GROUP_SIZE, "metadata": {}}
    return export.types | settings


def save_new_modelslim(export: Export, folder: Path) -> None:
    save_shards(export, folder, "quant_model_weights")
    write_json(folder / "quant_model_description.json", new_description(export))


def save_modelslim_with_indexer(export: Export, folder: Path) -> None:
    """As the exports of GLM-5 that allow an indexer in int8 are."""
    size = export.config["index_head_dim"]
    for name in [name for name in export.tensors if name.endswith("indexer.wk.weight")]:
        indexer = name.removesuffix("wk.weight")
        rotation = torch.linalg.qr(torch.randn(size, size)).Q.contiguous()
        export.add(indexer + "q_rot", rotation)
        export.add(indexer + "k_rot", rotation)
        export.types[indexer + "quant_type"] = "INT8_DYNAMIC"
    export.types["indexer_quant_type"] = "INT8_DYNAMIC"
    save_new_modelslim(export, folder)


def save_old_modelslim(export: Export, folder: Path) -> None:
    for name, tensor in list(export.tensors.items()):
        if "layernorm." in name:
            export.add(name.replace("layernorm.", "layernorm.module."), tensor, "W8A8")
    save_file(export.tensors, folder / "quant_model_weight_w8a8.safetensors")
    settings = {"model_quant_type": "W8A8", "kv_cache_type": None, "fa_quant_type": None}
    write_json(folder / "quant_model_description_w8a8.json", settings | export.types)


def save_embedded_modelslim(export: Export, folder: Path) -> None:
    save_shards(export, folder, "quant_model_weight_w8a8_dynamic")
    export.config["quantization_config"] = new_description(export)


def save_modelslim_with_c8(export: Export, folder: Path) -> None:
    save_file(export.tensors, folder / "quant_model_weights.safetensors")
    settings = {"group_size": 0, "kv_cache_type": "C8", "kv_quant_type": "C8"}
    write_json(folder / "quant_model_description.json", new_description(export) | settings)


def save_compressed_tensors(export: Export, folder: Path) -> None:
    def group(targets: list[str], strategy: str, *, dynamic: bool, symmetric: bool = True) -> dict[str, Any]:
        int8 = {"num_bits": 8, "type": "int", "symmetric": True, "dynamic": False}
        inputs = {"strategy": "token" if dynamic else "tensor", "dynamic": dynamic, "symmetric": symmetric}
        return {
            "targets": targets,
            "weights": int8 | {"strategy": strategy},
            "input_activations": int8 | inputs,
        }

    save_file(export.tensors, folder / "model.safetensors")
    export.config["quantization_config"] = {
        "quant_method": "compressed-tensors",
        "format": "int-quantized",
        "kv_cache_scheme": None,
        "ignore": ["lm_head", r"re:.*\.1\.mlp\.down_proj$"],
        "config_groups": {
            "group_0": group(["Linear"], "channel", dynamic=True),
            "group_1": group([r"re:.*\.0\.self_attn\."], "channel", dynamic=False, symmetric=False),
            "group_2": group([r"re:.*\.0\.mlp\.(gate|up)_proj$"], "tensor", dynamic=False),
            "group_3": group(["model.layers.0.self_attn.o_proj"], "tensor", dynamic=True),
        },
    }


def save_fp8(export: Export, folder: Path) -> None:
    save_file(export.tensors, folder / "model.safetensors")
    export.config["quantization_config"] = {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": FP8_BLOCK,
    }


def save_fp4_experts(export: Export, folder: Path) -> None:
    save_fp8(export, folder)
    export.config["expert_dtype"] = "fp4"
    export.config["quantization_config"] |= {"fmt": "float8_e4m3fn", "scale_fmt": "ue8m0"}


def packed_group(target: str, **weights: Any) -> dict[str, Any]:
    usual = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group"}
    return {"targets": [target], "weights": usual | weights, "input_activations": None}


PACKED_GROUPS = {
    "usual": packed_group("Linear", group_size=32),
    "asymmetric": packed_group(r"re:.*\.0\.self_attn\.[qkv]_proj", group_size=16, symmetric=False),
    "channels": packed_group(r"re:.*\.0\.self_attn\.o_proj", strategy="channel"),
    "bytes": packed_group(r"re:.*\.1\.self_attn\.o_proj", num_bits=8, group_size=14, symmetric=False),
    "floats": packed_group(
        r"re:.*\.1\.mlp.*down_proj", type="float", group_size=32, scale_dtype="torch.uint8"
    )
    | {"format": "mxfp4-pack-quantized"},
}


def packed_as(*groups: str) -> tuple[Scheme, ...]:
    return tuple(partial(schemes.packed, group=PACKED_GROUPS[group]) for group in groups)


def save_packed(export: Export, folder: Path) -> None:
    save_file(export.tensors, folder / "model.safetensors")
    export.config["quantization_config"] = {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "ignore": ["lm_head"],
        "config_groups": PACKED_GROUPS,
    }


DENSE = sizes(vocab=101, hidden=54, mlp=90, layers=2, heads=3, kv_heads=1)
MOE = DENSE | {"head_dim": 14, "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 36}
MOE_IN_GROUPS = MOE | {"hidden_size": 64, "moe_intermediate_size": 32}
DEEPSEEK = (
    sizes(vocab=101, hidden=54, mlp=36, layers=2, heads=3, kv_heads=3)
    | latents(queries=18, keys=36, plain=12, rotary=6, values=6)
    | experts(count=4, top_k=2, size=18, shared=1, groups=(1, 1), scale=2.5, dense=1)
)
FLOAT, STATIC, DYNAMIC, FP8 = schemes.unquantized, schemes.w8a8, schemes.w8a8_dynamic, schemes.block_fp8
FP8_UE8M0 = partial(FP8, scale_name="scale", ue8m0=True)
OLD_STATIC = partial(schemes.w8a8, old=True)
PACKED = partial(schemes.w4a8_dynamic, packed=True)
UNPACKED = partial(schemes.w4a8_dynamic, packed=False)
COMPRESSED = partial(schemes.compressed_int8, strategy="channel", inputs="dynamic")


def grouped(scheme: Callable[..., Layer]) -> Scheme:
    return partial(scheme, group_size=GROUP_SIZE)


MODELS = {
    "modelslim": Fixture(
        "qwen2",
        DENSE,
        [
            (STATIC, schemes.w8a16, schemes.w8a8_mix, DYNAMIC),
            (PACKED, FLOAT, grouped(schemes.w8a16), grouped(DYNAMIC)),
        ],
        save_new_modelslim,
    ),
    "modelslim-old": Fixture(
        "llama",
        DENSE | {"tie_word_embeddings": True},
        [
            (OLD_STATIC, OLD_STATIC, partial(STATIC, type_="W8A8S"), FLOAT),
            (DYNAMIC, UNPACKED, FLOAT, grouped(UNPACKED)),
        ],
        save_old_modelslim,
        dtype=torch.float16,
        is_smoothed=True,
    ),
    "modelslim-moe": Fixture(
        "qwen3_moe",
        MOE,
        [(STATIC, STATIC, DYNAMIC, DYNAMIC), (FLOAT, DYNAMIC, grouped(PACKED), PACKED)],
        save_embedded_modelslim,
    ),
    "modelslim-c8": Fixture(
        "qwen3",
        DENSE | {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 14},
        [(STATIC, FLOAT, DYNAMIC, DYNAMIC)],
        save_modelslim_with_c8,
        has_int8_cache=True,
    ),
    "compressed-tensors": Fixture(
        "qwen2",
        DENSE | {"intermediate_size": 61},
        [
            (
                partial(COMPRESSED, inputs="asymmetric"),
                partial(COMPRESSED, strategy="tensor"),
                partial(COMPRESSED, strategy="tensor", inputs="symmetric"),
                COMPRESSED,
            ),
            (COMPRESSED, COMPRESSED, COMPRESSED, FLOAT),
        ],
        save_compressed_tensors,
    ),
    "fp8-moe": Fixture(
        "qwen3_moe", MOE | {"moe_intermediate_size": 37}, [(FP8, FP8, FP8, FP8)] * 2, save_fp8
    ),
    "fp4-moe": Fixture(
        "qwen3_moe", MOE_IN_GROUPS, [(FP8_UE8M0, FP8_UE8M0, schemes.fp4, schemes.fp4)] * 2, save_fp4_experts
    ),
    "packed-moe": Fixture(
        "qwen3_moe",
        MOE_IN_GROUPS,
        [
            packed_as("asymmetric", "channels", "usual", "usual"),
            packed_as("usual", "bytes", "usual", "floats"),
        ],
        save_packed,
    ),
    "fp8-deepseek": Fixture("deepseek_v3", DEEPSEEK, [(FP8, FP8, FP8, FP8)] * 2, save_fp8),
    "modelslim-deepseek": Fixture(
        "deepseek_v3",
        DEEPSEEK,
        [(STATIC, STATIC, DYNAMIC, DYNAMIC), (grouped(PACKED), FLOAT, DYNAMIC, PACKED)],
        save_new_modelslim,
        is_smoothed=True,
    ),
    "modelslim-glm-5": Fixture(
        "glm_moe_dsa",
        DEEPSEEK | {"index_n_heads": 6, "index_head_dim": 12, "index_topk": 9, "num_nextn_predict_layers": 0},
        [(STATIC, STATIC, DYNAMIC, DYNAMIC), (DYNAMIC, DYNAMIC, PACKED, PACKED)],
        save_modelslim_with_indexer,
    ),
}


def write_fixture(name: str, folder: Path, models: Mapping[str, Fixture] = MODELS) -> None:
    torch.manual_seed(zlib.crc32(name.encode()))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    rounder = models[name].rounder()
    model, export, probes = quantize_model(models[name], rounder)
    models[name].save(export, folder)
    write_json(folder / "config.json", export.config)
    save_file(probes, folder / "probes.safetensors")
    cases = [expected_case(model, rounder, length) for length in PROMPT_LENGTHS]
    write_expected(folder, cases)

    rounder.saw_lowest = False
    log_distributions(model, cases[-1]["tokens"])
    if "W8A8" in export.types.values() and not rounder.saw_lowest:
        raise ValueError(f"no static input of {name} reaches -128; try another seed")


if __name__ == "__main__":
    write_chosen(MODELS, write_fixture, FIXTURES / "quantized", __doc__)
