#!/usr/bin/env python3
"""Check what `moraine quantize --scheme w4a8-experts` wrote against vllm-ascend's own loader, on a CPU.

Each linear layer's tensors must be those that the loader wants. Each layer of experts is loaded and processed
on every rank of several layouts, and the NPU's formula must give the products of the weights that moraine
reads. It is for small models, whose experts have a gate_proj, an up_proj and a down_proj. See
vllm_ascend_loader.py for what is stubbed.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from stored_tensors import Tensors
from vllm_ascend_loader import AscendLoader, Rank

DESCRIPTION = "quant_model_description.json"
STACKS = {"w13": ("gate_proj", "up_proj"), "w2": ("down_proj",)}
RANKS = [Rank(index, count) for count in (2, 4, 16) for index in range(count)] + [
    Rank(index, 2, has_whole_experts=True) for index in range(2)
]


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise SystemExit(problem)


def under(prefix: str, tensors: Tensors) -> Tensors:
    start = prefix + "."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def fused_layers(loader: AscendLoader, tensors: Tensors) -> dict[str, list[str]]:
    """The stored matrices that make each of vLLM's, other than experts."""
    names = [
        name.removesuffix(".weight")
        for name, tensor in tensors.items()
        if name.endswith(".weight") and tensor.dim() == 2 and ".experts." not in name
    ]
    layers = {name: [name] for name in names}
    for parent in {name.rpartition(".")[0] for name in names}:
        for fused, leaves in loader.fused_layers.items():
            parts = [f"{parent}.{leaf}" for leaf in leaves]
            if all(part in layers for part in parts):
                layers[f"{parent}.{fused}"] = [layers.pop(part)[0] for part in parts]
    return layers


def check_linear(loader: AscendLoader, prefix: str, parts: list[Tensors]) -> None:
    inputs = parts[0]["weight"].shape[1]
    layer = loader.linear(prefix, inputs, [len(part["weight"]) for part in parts])
    if layer is None:
        require(all(part["weight"].is_floating_point() for part in parts), f"{prefix} is taken for floats")
        return
    wanted = dict(layer.named_parameters())
    for part in parts:
        require(part.keys() - {"bias"} == wanted.keys(), f"{prefix} has {list(part)}, not {list(wanted)}")
    for name, parameter in wanted.items():
        stored = torch.cat([part[name] for part in parts])
        require(stored.shape == parameter.shape, f"{prefix}.{name} is not {parameter.shape}")
        # Scales are stored in fp32, as ModelSlim's are, and held in the model's dtype.
        expected = torch.float32 if parameter.is_floating_point() else parameter.dtype
        require(stored.dtype == expected, f"{prefix}.{name} is not {expected}")
        parameter.copy_(stored)
    layer.quant_method.process_weights_after_loading(layer)


def check_expert_layout(layer: Any, stored: Tensors, num_experts: int) -> None:
    """vLLM would pad or convert a tensor that does not fit."""
    wanted: dict[str, object] = {}
    for name, parameter in layer.named_parameters():
        stack, _, leaf = name.partition("_")
        layout = ((parameter.shape[1] // len(STACKS[stack]), parameter.shape[2]), parameter.dtype)
        wanted |= {f"{e}.{part}.{leaf}": layout for e in range(num_experts) for part in STACKS[stack]}
    found = {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in stored.items()}
    require(
        found == wanted,
        f"{layer.layer_name} differs in {sorted(found.items() ^ wanted.items(), key=str)[:4]}",
    )


def operands(layer: Any, stack: str) -> tuple[Tensor, Tensor, Tensor]:
    """As the operator reads them: int4 weights [E, K, N], eight to an int32, and scales and biases [E, 1, N]."""
    packed = getattr(layer, f"{stack}_weight").data
    weights = ((packed[..., None] << torch.arange(28, -1, -4, dtype=torch.int32)) >> 28).flatten(2)
    scales = getattr(layer, f"{stack}_weight_scale").data.to(torch.int32).view(torch.float32)
    return weights, scales.reshape(len(packed), 1, -1), getattr(layer, f"{stack}_scale_bias").data[:, None]


def formula_error(layer: Any, stack: str, exact: Tensor) -> float:
    """Of aclnnGroupedMatmulV4's A8W4 mode, relative to the largest product with the `exact` weights."""
    weights, scales, biases = (operand.double() for operand in operands(layer, stack))
    x = torch.randint(-127, 128, (len(weights), 8, weights.shape[1])).double()
    per_token_scale = torch.rand(len(weights), 8, 1)
    y = ((x - 8) @ weights * scales + biases) * per_token_scale
    expected = (x * per_token_scale) @ exact
    return float((y - expected).abs().max() / expected.abs().max())


def own_part(whole: Tensor, stack: str, rank: Rank) -> Tensor:
    whole = whole[list(rank.own_experts(len(whole)))]
    if stack == "w2":
        return whole.chunk(rank.tp_size, dim=1)[rank.tp_rank]
    return torch.cat([half.chunk(rank.tp_size, dim=2)[rank.tp_rank] for half in whole.chunk(2, dim=2)], dim=2)


def check_experts(loader: AscendLoader, prefix: str, stored: Tensors) -> Tensors:
    """Returns the experts as the loader understood them, in the tensors of W8A8_DYNAMIC."""
    num_experts = len({name.partition(".")[0] for name in stored})
    hidden, channels = (stored[f"0.{part}.weight"].shape[1] for part in ("up_proj", "down_proj"))

    def load(rank: Rank) -> Any:
        layer = loader.experts(prefix, num_experts, hidden, channels, rank)
        if rank.count == 1:
            check_expert_layout(layer, stored, num_experts)
        require(
            set(layer.load_weights(stored.items())) == dict(layer.named_parameters()).keys(),
            f"{prefix} is not filled",
        )
        layer.quant_method.process_weights_after_loading(layer)
        return layer

    alone = load(Rank())
    ranks = [(Rank(), alone)] + [(rank, load(rank)) for rank in RANKS if channels % (4 * rank.tp_size) == 0]
    widened = {}
    for stack, parts in STACKS.items():
        weights, scales, _ = operands(alone, stack)
        exact = weights.double() * scales
        errors = [formula_error(layer, stack, own_part(exact, stack, rank)) for rank, layer in ranks]
        error = float(torch.tensor(errors).max())  # which, unlike max(), keeps a NaN
        print(f"{prefix}.{stack}: the formula errs by {error:.1e} at most on {len(ranks)} ranks")
        require(error < 1e-6, "that is more than the rounding of scale_bias to fp32")
        for leaf, values in {
            "weight": weights.to(torch.int8),
            "weight_scale": scales,
            "weight_offset": 0 * scales,
        }.items():
            for expert, both in enumerate(values):
                for part, rows in zip(parts, both.T.chunk(len(parts)), strict=True):
                    widened[f"{prefix}.{expert}.{part}.{leaf}"] = rows.contiguous().clone()
    return widened


def logprobs(moraine: Path, model: Path) -> Tensor:
    request = {"prompt": list(range(3, 99)), "max_tokens": 1, "temperature": 0, "echo": True, "logprobs": 0}
    with tempfile.TemporaryDirectory() as name:
        requests, results = Path(name, "in"), Path(name, "out")
        requests.write_text(
            json.dumps({"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": request})
        )
        flags = ["--dtype", "float32", "--skip-tokenizer-init", "--max-model-len", "128", "--threads", "1"]
        subprocess.run([moraine, "run-batch", model, "-i", requests, "-o", results, *flags], check=True)
        choice = json.loads(results.read_text())["response"]["body"]["choices"][0]
    return torch.tensor(choice["logprobs"]["token_logprobs"][1:])


def check_moraine_agrees(moraine: Path, model: Path, tensors: Tensors, widened: Tensors) -> None:
    """It must answer the same from the checkpoint and from a copy with the loader's weights in 8 bits."""
    description = json.loads((model / DESCRIPTION).read_text()) | dict.fromkeys(widened, "W8A8_DYNAMIC")
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        (copy / "config.json").write_text((model / "config.json").read_text())
        (copy / DESCRIPTION).write_text(
            json.dumps({key: value for key, value in description.items() if not key.endswith(".scale_bias")})
        )
        kept = {key: tensor for key, tensor in tensors.items() if not key.endswith(".scale_bias")}
        save_file(kept | widened, copy / "quant_model_weights.safetensors")
        difference = float((logprobs(moraine, model) - logprobs(moraine, copy)).abs().max())
    print(f"moraine's log-probabilities differ by {difference:.1e} at most with the loader's weights")
    require(difference < 1e-4, "so the two read the checkpoint differently")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="what `moraine quantize --scheme w4a8-experts` wrote")
    parser.add_argument(
        "vllm_ascend", type=Path, help="the folder vllm_ascend of a checkout or an installation"
    )
    parser.add_argument("vllm", type=Path, help="the folder vllm, likewise")
    parser.add_argument(
        "--moraine", type=Path, default=Path(__file__).resolve().parent.parent / "build" / "moraine"
    )
    args = parser.parse_args()

    torch.manual_seed(0)
    model_type = json.loads((args.model / "config.json").read_text())["model_type"]
    loader = AscendLoader(args.vllm_ascend, args.vllm, args.model, model_type)
    tensors = {
        name: tensor for file in args.model.glob("*.safetensors") for name, tensor in load_file(file).items()
    }
    layers = fused_layers(loader, tensors)
    for prefix, parts in layers.items():
        check_linear(loader, prefix, [under(part, tensors) for part in parts])
    print(f"{len(layers)} linear layers and tables have what the loader wants")

    widened: Tensors = {}
    for name in sorted(tensors):
        if name.endswith(".experts.0.down_proj.scale_bias"):
            prefix = name.removesuffix(".0.down_proj.scale_bias")
            widened |= check_experts(loader, prefix, under(prefix, tensors))
    require(bool(widened), "no experts are in 4 bits")
    check_moraine_agrees(args.moraine, args.model, tensors, widened)


if __name__ == "__main__":
    main()
