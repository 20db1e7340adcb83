#!/usr/bin/env python3
"""Measure what a LoRA adapter of rank 16 on every linear layer costs.

    lora.py bench/moe-30b-slice --quantization w4a8

The shape is of Qwen3 or Qwen3-MoE, with random weights. Further flags go to `moraine bench`.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from features import bench, compare
from gguf_families import Config, read_config

RANK = 16


def linear_layers(config: Config, *, with_experts: bool) -> Iterator[tuple[str, int, int]]:
    """Of one block: each name, with its outputs and its inputs."""
    width = config["hidden_size"]
    queries, keys = (config[f"num_{kind}_heads"] * config["head_dim"] for kind in ("attention", "key_value"))
    yield from (("self_attn.q_proj", queries, width), ("self_attn.o_proj", width, queries))
    yield from (("self_attn.k_proj", keys, width), ("self_attn.v_proj", keys, width))
    size = config["moe_intermediate_size" if "num_experts" in config else "intermediate_size"]
    experts = [f"mlp.experts.{expert}" for expert in range(config.get("num_experts", 0))]
    for mlp in (experts or ["mlp"]) if with_experts or not experts else []:
        yield from ((f"{mlp}.gate_proj", size, width), (f"{mlp}.up_proj", size, width))
        yield f"{mlp}.down_proj", width, size


def write_adapter(config: Config, folder: Path, *, with_experts: bool) -> str:
    """Returns the value of --lora-modules."""
    rng = np.random.default_rng(0)
    tensors = {
        f"base_model.model.model.layers.{block}.{name}.lora_{side}.weight": rng.normal(0, 0.01, shape)
        for block in range(config["num_hidden_layers"])
        for name, outputs, inputs in linear_layers(config, with_experts=with_experts)
        for side, shape in (("A", (RANK, inputs)), ("B", (outputs, RANK)))
    }
    folder.mkdir()
    save_file(
        {name: x.astype(np.float32) for name, x in tensors.items()}, folder / "adapter_model.safetensors"
    )
    (folder / "adapter_config.json").write_text(
        json.dumps({"peft_type": "LORA", "r": RANK, "lora_alpha": RANK})
    )
    return f"tuned={folder}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shape", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    args, flags = parser.parse_known_args()
    config = read_config(args.shape)
    base = partial(bench, str(args.shape), "--load-format", "dummy", *flags)
    settings = {"no adapter": base}
    with tempfile.TemporaryDirectory() as folder:
        for name in ("attention", "every layer") if "num_experts" in config else ("every layer",):
            adapter = write_adapter(config, Path(folder, name), with_experts=name != "attention")
            settings[name] = partial(base, "--lora-modules", adapter)
        compare(dict(settings), args.rounds)


if __name__ == "__main__":
    main()
