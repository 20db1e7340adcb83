#!/usr/bin/env python3
"""Write a tiny Qwen3-MoE in each of the 4-bit formats, into tests/fixtures/quantized.

Scales and groups are chosen by plain rounding, and each format's own package packs every layer and unpacks it
again. The values in expected.json are those of transformers on the unpacked weights.

Beside compressed-tensors it needs autoawq 0.2.7, gptqmodel 7.7 and nvidia-modelopt 0.49, with what they import.
"""

import re
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

import make_published_fixtures as published
from make_published_fixtures import Release
from quantized_layers import Tensor
from stored_tensors import Tensors, prefixed
from tiny_models import FIXTURES, write_chosen

SIZES = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
SIZES |= {"vocab_size": 67, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
PROJECTIONS = r"_proj\.weight"


def stored(name: str, tensors: Tensors, weight: Tensor) -> tuple[Tensors, Tensor]:
    return prefixed(name.removesuffix("weight"), tensors), weight


def act_order(name: str, inputs: int, group_size: int) -> Tensor:
    """The same for the projections that share their input, as it goes by that."""
    module = re.sub(r"(q|k|v|gate|up)_proj\.weight", "", name)
    generator = torch.Generator().manual_seed(sum(map(ord, module)))
    return (torch.randperm(inputs, generator=generator) // group_size).int()


def rounded(weight: Tensor, groups: Tensor, bits: int, sym: bool) -> tuple[torch.nn.Linear, Tensor, Tensor]:
    """A layer whose weights lie on a grid, with its scales and zero points as [outputs, groups]."""
    members = [weight.float()[:, groups == group] for group in range(int(groups.max()) + 1)]
    low = torch.stack([part.amin(1).clamp(max=0) for part in members], 1)
    high = torch.stack([part.amax(1).clamp(min=0) for part in members], 1)
    top = 2**bits - 1
    scales = ((2 * torch.maximum(-low, high) if sym else high - low) / top).half().float()
    zeros = torch.full_like(scales, 2 ** (bits - 1)) if sym else (-low / scales).round()
    if not sym:
        zeros[1, 0] = 0  # which GPTQ's first format cannot hold in its own field
    steps, points = scales[:, groups.long()], zeros[:, groups.long()]
    layer = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight.data = ((weight / steps + points).round().clamp(0, top) - points) * steps
    return layer, scales, zeros


def awq(name: str, weight: Tensor) -> tuple[Tensors, Tensor]:
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    layer, scales, zeros = rounded(weight, torch.arange(weight.shape[1]) // 32, 4, sym=False)
    packed = WQLinear_GEMM.from_linear(layer, 4, 32, scales=scales.T.contiguous(), zeros=zeros.T.contiguous())
    return stored(
        name,
        packed.state_dict(),
        dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, 32).T,
    )


def gptq(
    name: str,
    weight: Tensor,
    *,
    bits: int = 4,
    group_size: int = 32,
    sym: bool,
    desc_act: bool = False,
    v1: bool,
) -> tuple[Tensors, Tensor]:
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    outputs, inputs = weight.shape
    size = inputs if group_size == -1 else group_size
    groups = act_order(name, inputs, size) if desc_act else (torch.arange(inputs) // size).int()
    layer, scales, zeros = rounded(weight, groups, bits, sym)
    packed = TorchLinear(bits, group_size, sym, desc_act, inputs, outputs)
    packed.pack_original(layer, scales, zeros, groups)
    tensors = {part: tensor.clone() for part, tensor in packed.state_dict().items()}
    packed.post_init()
    packed.scales = packed.scales.float()
    real = packed.dequantize_weight().T.clone()
    torch.testing.assert_close(real, layer.weight.data)
    if v1:
        convert_gptq_v2_to_v1_format_module(packed, SimpleNamespace(bits=bits, pack_dtype=torch.int32))
        tensors["qzeros"] = packed.qzeros
    return stored(name, tensors, real)


def modelopt_nvfp4(name: str, weight: Tensor) -> tuple[Tensors, Tensor]:
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    values, scales, global_scale = NVFP4QTensor.quantize(weight.float(), 16)
    real = values.dequantize(torch.float32, scale=scales, double_scale=global_scale, block_sizes={-1: 16})
    tensors = {"weight": values._quantized_data, "weight_scale": scales, "weight_scale_2": global_scale}
    return stored(name, tensors | {"input_scale": torch.tensor(0.01)}, real)


def modelopt_fp8(name: str, weight: Tensor) -> tuple[Tensors, Tensor]:
    from modelopt.torch.quantization.qtensor import FP8QTensor

    values, scale = FP8QTensor.quantize(weight.float())
    tensors = {"weight": values._quantized_data, "weight_scale": scale, "input_scale": torch.tensor(0.01)}
    if name.endswith(("k_proj.weight", "v_proj.weight")):
        tensors[name.split(".")[-2].replace("proj", "scale")] = torch.tensor(1.0)
    return stored(name, tensors, values.dequantize(torch.float32, scale=scale))


def compressed(
    name: str, weight: Tensor, *, group: dict[str, Any], desc_act: bool = False
) -> tuple[Tensors, Tensor]:
    """compressed-tensors has dropped act-order, so for that the inputs are sorted by group around its rounding."""
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
    from compressed_tensors.quantization import QuantizationScheme, dequantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = QuantizationScheme(
        **group | {"weights": {k: v for k, v in group["weights"].items() if k != "actorder"}}
    )
    arguments, weight = scheme.weights, weight.float()
    size = arguments.group_size or weight.shape[1]
    groups = act_order(name, weight.shape[1], size) if desc_act else torch.arange(weight.shape[1]) // size
    order = groups.argsort(stable=True)
    state = {"weight": weight[:, order]}
    if arguments.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    parts = torch.unflatten(state["weight"], 1, (-1, size))
    state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
        parts.amin(2), parts.amax(2), arguments, state.get("weight_global_scale")
    )
    compressor = BaseCompressor.get_value_from_registry(group["format"])
    tensors = compressor.compress(state, scheme)
    if arguments.strategy == "tensor_group":  # which its compressor would round to bf16
        values = unpack_fp4_from_uint8(tensors["weight_packed"], *weight.shape, dtype=torch.float32)
        real = dequantize(
            values,
            tensors["weight_scale"].float(),
            args=arguments,
            global_scale=tensors["weight_global_scale"],
            dtype=torch.float32,
        )
        tensors["input_global_scale"] = torch.tensor([100.0])
    else:
        real = compressor.decompress(tensors, scheme)["weight"]
    if desc_act:
        values = unpack_from_int32(tensors["weight_packed"], 4, weight.shape)[:, order.argsort()]
        tensors |= {"weight_packed": pack_to_int32(values, 4), "weight_g_idx": groups}
    return stored(name, tensors, real[:, order.argsort()])


def group_of(
    target: str, layout: str, weights: dict[str, Any], inputs: dict[str, Any] | None = None
) -> dict[str, Any]:
    return {
        "targets": [target],
        "format": f"{layout}-quantized",
        "weights": weights,
        "input_activations": inputs,
    }


NVFP4 = {
    "num_bits": 4,
    "type": "float",
    "strategy": "tensor_group",
    "group_size": 16,
    "scale_dtype": "torch.float8_e4m3fn",
}
MXFP4 = {"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
FP8 = {"num_bits": 8, "type": "float", "strategy": "channel"}
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32, "actorder": "group"}
GROUPS = {
    "nvfp4": group_of(r"re:.*experts", "nvfp4-pack", NVFP4, NVFP4 | {"dynamic": "local"}),
    "act_order": group_of(r"re:.*\.[qo]_proj", "pack", INT4),
    "mxfp4": group_of(r"re:.*\.k_proj", "mxfp4-pack", MXFP4, MXFP4 | {"dynamic": True}),
    "fp8": group_of(r"re:.*\.v_proj", "float", FP8, FP8 | {"strategy": "token", "dynamic": True}),
}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
MODELOPT_LAYERS = {
    f"model.layers.{layer}.{module}": {"quant_algo": "W4A16_NVFP4" if "experts" in module else "FP8"}
    for layer in range(2)
    for module in ["mlp.experts", *(f"self_attn.{part}_proj" for part in "qkvo")]
} | {"lm_head": {"quant_algo": "NVFP4"}}


def release(quantization: dict[str, Any], storage: dict[str, Any], **sizes: int) -> Release:
    return Release("qwen3-moe-wide", quantization, storage, SIZES | sizes)


MODELS = {
    "awq-moe": release(
        {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": True},
        {PROJECTIONS: awq},
    ),
    "gptq-act-order-moe": release(
        GPTQ
        | {
            "sym": False,
            "desc_act": True,
            "checkpoint_format": "gptq",
            "dynamic": {r"+:.*\.o_proj": {"bits": 8}},
        },
        {
            r"o_proj\.weight": partial(gptq, bits=8, sym=False, desc_act=True, v1=True),
            PROJECTIONS: partial(gptq, sym=False, desc_act=True, v1=True),
        },
    ),
    "gptq-v2-moe": release(
        GPTQ
        | {
            "sym": True,
            "desc_act": False,
            "checkpoint_format": "gptq_v2",
            "dynamic": {r"-:.*\.[kv]_proj": {}, r"model.*attn": {"group_size": -1, "sym": False}},
        },
        {
            r"[qo]_proj\.weight": partial(gptq, group_size=-1, sym=False, v1=False),
            r"experts\.": partial(gptq, sym=True, v1=False),
        },
    ),
    # Its down projections have a width that no block divides.
    "modelopt-nvfp4-moe": release(
        {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": MODELOPT_LAYERS},
        {r"experts\.|lm_head": modelopt_nvfp4, PROJECTIONS: modelopt_fp8},
        moe_intermediate_size=48,
    ),
    "compressed-nvfp4-moe": release(
        {"quant_method": "compressed-tensors", "format": "mixed-precision", "config_groups": GROUPS},
        {
            group["targets"][0].removeprefix("re:"): partial(
                compressed, group=group, desc_act=name == "act_order"
            )
            for name, group in GROUPS.items()
        },
    ),
}


if __name__ == "__main__":
    vars(torch.jit).setdefault("script", lambda function: function)  # ModelOpt expects an older torch
    published.MODELS |= MODELS
    write_chosen(MODELS, published.write_fixture, FIXTURES / "quantized", __doc__)
