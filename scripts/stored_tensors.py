"""Changes to the names and the layout of a checkpoint's tensors."""

import re
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def renamed(tensors: Tensors, replacements: dict[str, str]) -> Tensors:
    """Each pattern is replaced in turn."""
    for pattern, replacement in replacements.items():
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return tensors


def unstacked(tensors: Tensors) -> Tensors:
    """With a matrix for each projection of each expert."""
    stored: Tensors = {}
    for name, tensor in tensors.items():
        experts, _, projection = name.rpartition(".")
        if not experts.endswith(".experts"):
            stored[name] = tensor
            continue
        parts = projection.removesuffix("_proj").split("_")
        for index, expert in enumerate(tensor):
            for part, rows in zip(parts, expert.chunk(len(parts)), strict=True):
                stored[f"{experts}.{index}.{part}_proj.weight"] = rows
    return stored


def save_tensors(folder: Path, tensors: Tensors) -> None:
    copies = {name: tensor.detach().clone() for name, tensor in tensors.items()}
    save_file(copies, folder / "model.safetensors", metadata={"format": "pt"})


def rewrite_tensors(folder: Path, change: Callable[[Tensors], Tensors]) -> None:
    save_tensors(folder, change(load_file(folder / "model.safetensors")))
