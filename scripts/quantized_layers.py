"""Each stored quantisation scheme in PyTorch: what its tensors are, and what a layer computes from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from compressed_tensors.compressors.base import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

Tensor = torch.Tensor
Tensors = dict[str, Tensor]

# Two orders of summing in fp32 move a value near 127 by a few times 1e-5.
MIN_TIE_DISTANCE = 3e-4
# Narrow enough that normalised inputs reach both -128 and 127.
INPUT_SCALE = 1 / 47.3
INPUT_OFFSET = -9.0
GROUP_SIZE = 18
FP8_BLOCK = (16, 32)
FP4_GROUP_SIZE = 32
FP4_MAGNITUDES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


class Rounder:
    """Rounds activations to int8, and notes whether float error could have sent one the other way."""

    def __init__(self) -> None:
        self.saw_tie = False
        self.saw_lowest = False

    def __call__(self, values: Tensor) -> Tensor:
        values = values.clamp(-128, 127)
        self.saw_tie |= bool(((values - values.floor() - 0.5).abs() < MIN_TIE_DISTANCE).any())
        self.saw_lowest |= bool((values == -128).any())
        return values.round()

    def per_token(self, x: Tensor) -> Tensor:
        """`x` as its int8 values and their scale give it back."""
        scale = x.abs().amax(-1, keepdim=True) / 127
        return self(x / scale).double() * scale


class NoRounder(Rounder):
    """For a layer of which only the weights are taken from the scheme."""

    def __call__(self, values: Tensor) -> Tensor:
        return values


@dataclass(frozen=True)
class Layer:
    type: str
    tensors: Tensors
    # In float64, in which the sums of integers are exact.
    forward: Callable[[Tensor, Rounder], Tensor]


Scheme = Callable[[Tensor, Tensor | None], Layer]


def quantize(weight: Tensor, bits: int, group_size: int = 0) -> tuple[Tensor, Tensor]:
    """Values and scales [N, groups]. Unlike a real writer's, the values include the lowest of the type."""
    groups = weight.float().view(len(weight), -1, group_size or weight.shape[1])
    limit = 2 ** (bits - 1)
    scales = groups.abs().amax(-1) / limit
    values = (groups / scales[..., None]).round().clamp(-limit, limit - 1)
    return values.view(weight.shape).to(torch.int8), scales


def spread(per_group: Tensor, values: Tensor) -> Tensor:
    return per_group.double().repeat_interleave(values.shape[1] // per_group.shape[1], dim=1)


def linear_layer(type_: str, tensors: Tensors, weight: Tensor, bias: Tensor | None, inputs: str) -> Layer:
    """A layer that amounts to the float `weight`, on inputs that are "float" or "per_token"."""

    def forward(x: Tensor, rounder: Rounder) -> Tensor:
        y = (rounder.per_token(x) if inputs == "per_token" else x.double()) @ weight.double().T
        return y if bias is None else y + bias

    return Layer(type_, tensors if bias is None else tensors | {"bias": bias}, forward)


def unquantized(weight: Tensor, bias: Tensor | None) -> Layer:
    return linear_layer("FLOAT", {"weight": weight}, weight, bias, "float")


def w8a8(weight: Tensor, bias: Tensor | None, *, type_: str = "W8A8", old: bool = False) -> Layer:
    values, scales = quantize(weight, 8)
    dtype = weight.dtype if old else torch.float32
    input_scale = torch.tensor([INPUT_SCALE], dtype=dtype)
    deq_scale = input_scale.float() * scales[:, 0]
    quant_bias = ((0 if bias is None else bias / deq_scale) - INPUT_OFFSET * values.sum(1)).round()
    tensors = {
        "weight": values,
        "input_scale": input_scale,
        "input_offset": torch.tensor([INPUT_OFFSET], dtype=dtype),
        "deq_scale": deq_scale if weight.dtype == torch.bfloat16 else deq_scale.view(torch.int32).long(),
        "quant_bias": quant_bias.int(),
    }
    if old:
        tensors |= {"weight_scale": scales.to(dtype), "weight_offset": torch.zeros_like(scales, dtype=dtype)}

    def forward(x: Tensor, rounder: Rounder) -> Tensor:
        sums = rounder(x / input_scale.float() + INPUT_OFFSET).double() @ values.double().T
        return (sums + quant_bias) * deq_scale

    return Layer(type_, tensors if bias is None else tensors | {"bias": bias}, forward)


def w8a8_dynamic(weight: Tensor, bias: Tensor | None, *, group_size: int = 0) -> Layer:
    values, scales = quantize(weight, 8, group_size)
    tensors = {"weight": values, "weight_scale": scales, "weight_offset": torch.zeros_like(scales)}
    return linear_layer("W8A8_DYNAMIC", tensors, values * spread(scales, values), bias, "per_token")


def w8a8_mix(weight: Tensor, bias: Tensor | None) -> Layer:
    dynamic = w8a8_dynamic(weight, bias)
    return Layer("W8A8_MIX", w8a8(weight, bias).tensors | dynamic.tensors, dynamic.forward)


def w8a16(weight: Tensor, bias: Tensor | None, *, group_size: int = 0) -> Layer:
    values, scales = quantize(weight, 8, group_size)
    offsets = torch.randint(-9, 10, scales.shape).float()
    tensors = {"weight": values, "weight_scale": scales, "weight_offset": offsets}
    return linear_layer(
        "W8A16", tensors, (values - spread(offsets, values)) * spread(scales, values), bias, "float"
    )


def w4a8_dynamic(weight: Tensor, bias: Tensor | None, *, packed: bool, group_size: int = 0) -> Layer:
    values, scales = quantize(weight, 4, group_size)
    first = scales.amax(1, keepdim=True) / 16 if group_size else scales
    tensors = {"weight": values, "weight_scale": first, "weight_offset": torch.zeros_like(first)}
    real = values * first.double()
    if group_size:
        second = scales / first
        tensors |= {"weight_scale_second": second, "weight_offset_second": torch.zeros_like(second)}
        real *= spread(second, values)
    if packed:
        tensors["weight"] = values[0::2] & 15 | values[1::2] << 4
        tensors["scale_bias"] = 8 * real.sum(1, keepdim=True).float()
    return linear_layer("W4A8_DYNAMIC", tensors, real, bias, "per_token")


def compressed_int8(weight: Tensor, bias: Tensor | None, *, strategy: str, inputs: str) -> Layer:
    """`strategy` is "channel" or "tensor"; `inputs` is "dynamic", "symmetric" or "asymmetric"."""
    values, scales = quantize(weight.view(1, -1) if strategy == "tensor" else weight, 8)
    values, scales = values.view(weight.shape), scales.to(weight.dtype)
    tensors = {"weight": values, "weight_scale": scales[0] if strategy == "tensor" else scales}
    if inputs == "dynamic":
        return linear_layer("W8A8_DYNAMIC", tensors, values * scales.double(), bias, "per_token")

    scale = tensors["input_scale"] = torch.tensor([INPUT_SCALE])
    zero_point = INPUT_OFFSET if inputs == "asymmetric" else 0
    if zero_point:
        tensors["input_zero_point"] = torch.tensor([zero_point], dtype=torch.int8)
    plain = linear_layer("W8A8", tensors, values * scales.double(), bias, "float")

    def forward(x: Tensor, rounder: Rounder) -> Tensor:
        return plain.forward((rounder(x / scale + zero_point) - zero_point) * scale.double(), rounder)

    return Layer(plain.type, plain.tensors, forward)


def block_fp8(
    weight: Tensor, bias: Tensor | None, *, scale_name: str = "weight_scale_inv", ue8m0: bool = False
) -> Layer:
    (outputs, inputs), (height, width) = weight.shape, FP8_BLOCK
    # Scales that differ from block to block by much more than the weights' own maxima would.
    scales = (
        weight.float().abs().max()
        / 448
        * (1 + 7 * torch.rand(math.ceil(outputs / height), math.ceil(inputs / width)))
    )
    if ue8m0:
        scales = scales.log2().ceil().exp2()
    per_weight = scales.repeat_interleave(height, 0).repeat_interleave(width, 1)[:outputs, :inputs]
    values = (weight / per_weight).to(torch.float8_e4m3fn)
    tensors = {"weight": values, scale_name: scales.to(torch.float8_e8m0fnu) if ue8m0 else scales}
    return linear_layer("FP8", tensors, values.double() * per_weight, bias, "float")


def fp4_bytes(weight: Tensor) -> tuple[Tensor, Tensor]:
    """e2m1 codes, two in a byte, and the exponent of each group's scale. Both are uint8."""
    groups = torch.unflatten(weight.float(), -1, (-1, FP4_GROUP_SIZE))
    exponents = (groups.abs().amax(-1) / 6).log2().round()
    magnitudes = groups.abs() / exponents.exp2()[..., None]
    codes = ((magnitudes[..., None] - FP4_MAGNITUDES).abs().argmin(-1) + 8 * (groups < 0)).flatten(-2)
    return (codes[..., 0::2] | codes[..., 1::2] << 4).to(torch.uint8), (exponents + 127).to(torch.uint8)


def fp4(weight: Tensor, bias: Tensor | None) -> Layer:
    """An expert of DeepSeek-V4, as transformers dequantises it."""
    values, exponents = fp4_bytes(weight)
    tensors = {"weight": values.view(torch.int8), "scale": exponents.view(torch.float8_e8m0fnu)}
    reader: Any = Fp8Dequantize
    real = reader(None)._dequantize_one(tensors["weight"], tensors["scale"], torch.float32)
    return linear_layer("MXFP4", tensors, real, bias, "float")


def packed(weight: Tensor, bias: Tensor | None, *, group: dict[str, Any]) -> Layer:
    """What compressed-tensors itself writes, and reads back, for an entry of "config_groups"."""
    args = QuantizationArgs(**group["weights"])
    groups = torch.unflatten(weight, 1, (-1, args.group_size or weight.shape[1]))
    scale, zero_point = calculate_qparams(groups.amin(-1), groups.amax(-1), args)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    compressor = BaseCompressor.get_value_from_registry(group.get("format", "pack-quantized"))
    tensors = compressor.compress(
        {"weight": weight, "weight_scale": scale, "weight_zero_point": zero_point}, scheme
    )
    # With wide scales, so that the products are not rounded to the model's type.
    scale = tensors["weight_scale"]
    wide = tensors | {"weight_scale": scale.float() if scale.is_floating_point() else scale}
    return linear_layer("packed", tensors, compressor.decompress(wide, scheme)["weight"], bias, "float")
