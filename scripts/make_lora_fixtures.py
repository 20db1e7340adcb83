#!/usr/bin/env python3
"""Write the adapters in tests/fixtures/lora, for the tiny models, each with the values that peft gives."""

import json
import shutil
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

from tiny_models import FIXTURES, Model, load_model, rounded, token_logprobs, write_chosen

NUM_TOKENS = 48
STACKS = ("experts.gate_up_proj", "experts.down_proj")
FUSED = r".*\.gate_up_proj"
TOWERS = ("vision", "visual", "audio", "projector")


@dataclass(frozen=True)
class Fixture:
    base: str
    settings: dict[str, Any] = field(default_factory=dict)  # beyond adapting every layer
    dtype: torch.dtype = torch.bfloat16
    is_by_expert: bool = False


ADAPTERS = {
    "qwen3": Fixture(
        "qwen3",
        {"use_rslora": True, "rank_pattern": {"v_proj": 19}, "alpha_pattern": {r"layers\.1\..*up_proj": 1.5}},
        torch.float32,
    ),
    "qwen3-qv": Fixture("qwen3", {"target_modules": ["q_proj", "v_proj"], "layers_to_transform": [1]}),
    "qwen3-moe-wide": Fixture("qwen3-moe-wide", {"rank_pattern": {"experts.down_proj": 1}}),
    "qwen3-moe-wide-by-expert": Fixture(
        "qwen3-moe-wide",
        {"target_modules": ["o_proj"], "target_parameters": STACKS, "r": 1},
        is_by_expert=True,
    ),
} | {
    base: Fixture(base)
    for base in (
        *("llama", "mixtral", "granite-moe", "gpt-oss", "deepseek-v3", "glm4-moe", "glm-5", "deepseek-v4"),
        *("qwen3-next", "qwen4-exp", "gemma4-moe", "minimax-m2", "glm5-next"),
    )
}


def every_layer(model: Model) -> dict[str, Any]:
    """Routers and stacked experts are parameters, not modules."""
    modules = [
        name
        for name, module in model.named_modules()
        if (type(module) is torch.nn.Linear or name.endswith(".embed_tokens"))
        and not any(tower in name for tower in TOWERS)
    ]
    parameters = [
        name
        for name, _ in model.named_parameters()
        if name.endswith((*STACKS, ".gate.weight", ".router.weight"))
        and name.removesuffix(".weight") not in modules
    ]
    # peft doubles the rank of a stack when it loads an adapter that names a dense gate_proj too.
    fused = {"rank_pattern": {FUSED: 4}, "alpha_pattern": {FUSED: 6}} if parameters else {}
    return {"target_modules": modules, "target_parameters": parameters} | fused


def take_stacks_apart(tensors: dict[str, torch.Tensor], model: Model) -> dict[str, torch.Tensor]:
    """As peft saved experts under transformers 4, where each had three modules."""
    config = model.config
    size, width = config.moe_intermediate_size, config.hidden_size
    apart = {name: tensor for name, tensor in tensors.items() if ".experts." not in name}
    for stack in sorted({name.partition(".experts.")[0] for name in tensors.keys() - apart.keys()}):
        for expert in range(config.num_experts):
            for name, outputs, inputs in (("gate", size, width), ("up", size, width), ("down", width, size)):
                module = f"{stack}.experts.{expert}.{name}_proj"
                apart[f"{module}.lora_A.weight"] = torch.empty(1, inputs)
                apart[f"{module}.lora_B.weight"] = torch.empty(outputs, 1)
    return apart


def write_adapter(fixture: Fixture, folder: Path) -> None:
    model = load_model(FIXTURES / "models" / fixture.base, torch.float32)
    targets = {} if "target_modules" in fixture.settings else every_layer(model)
    keys: dict[str, Any] = {"r": 2, "lora_alpha": 3} | targets | fixture.settings
    config = LoraConfig(**keys)
    get_peft_model(model, config).save_pretrained(str(folder), save_embedding_layers=fixture.base == "llama")
    (folder / "README.md").unlink()

    settings = json.loads((folder / "adapter_config.json").read_text()) | {
        "base_model_name_or_path": fixture.base
    }
    tensors = load_file(folder / "adapter_model.safetensors")
    if fixture.is_by_expert:
        tensors = take_stacks_apart(tensors, model)
        settings |= {
            "target_parameters": None,
            "target_modules": ["o_proj", "gate_proj", "up_proj", "down_proj"],
        }
    for key in ("target_modules", "target_parameters"):
        settings[key] = settings[key] and sorted(settings[key])
    for name in sorted(name for name in tensors if ".lora_" in name):
        tensors[name] = (0.12 * torch.randn(tensors[name].shape)).to(fixture.dtype)
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
    (folder / "adapter_config.json").write_text(json.dumps(settings) + "\n")


def write(name: str, folder: Path) -> None:
    fixture = ADAPTERS[name]
    torch.manual_seed(zlib.crc32(name.encode()))
    shutil.rmtree(folder, ignore_errors=True)
    write_adapter(fixture, folder)

    model = load_model(FIXTURES / "models" / fixture.base, torch.float32)
    cases = json.loads((FIXTURES / "models" / fixture.base / "expected.json").read_text())["cases"]
    tokens = max((case["tokens"] for case in cases), key=len)[:NUM_TOKENS]
    adapted = PeftModel.from_pretrained(model, folder)
    expected = {"base": fixture.base, "tokens": tokens, "logprobs": rounded(token_logprobs(adapted, tokens))}
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    write_chosen(ADAPTERS, write, FIXTURES / "lora", __doc__)
