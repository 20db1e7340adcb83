#!/usr/bin/env python3
"""Write tests/fixtures/gguf with llama.cpp's converter, llama-quantize and llama-gguf-split.

Each folder has one model, and an expected.json with the values that transformers gives. Where the file holds
the very weights of another fixture, expected.json only names that one. The converter needs sentencepiece.
"""

import argparse
import copy
import json
import logging
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from make_model_fixtures import MODELS, write_checkpoint
from model_settings import experts, latents, rope, sizes, yarn
from stored_tensors import Tensors, save_tensors
from tiny_models import FIXTURES, expected_cases, load_model, random_model, write_expected, write_json

PROMPT_LENGTHS = (5, 40)
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@dataclass(frozen=True)
class Case:
    """The source is a model type with its settings, or another fixture, which any settings change."""

    source: str
    settings: dict[str, Any] | None = None
    renamed: dict[str, str] = field(default_factory=dict)  # in the text of config.json
    file_type: str = "MOSTLY_BF16"
    converter_options: dict[str, bool] = field(default_factory=dict)
    has_mmproj: bool = False
    quantize_to: str | None = None
    tensor_types: dict[str, str] = field(default_factory=dict)
    tensors_in_a_part: int | None = None
    store: Callable[[Path], Tensors] | None = None  # rewrites the source, and returns what that then holds


def as_modelopt(folder: Path) -> Tensors:
    """NVFP4 experts and FP8 attention, each matrix with a scale of its own."""
    stored = load_file(folder / "model.safetensors")
    exact = dict(stored)
    for name, weight in exact.items():
        layer = name.removesuffix("weight")
        if ".experts." in name:
            scale = weight.float().abs().max() / (6 * 448)
            groups = weight.float().view(len(weight), -1, 16) / scale
            factors = (groups.abs().amax(-1, keepdim=True) / 6).to(torch.float8_e4m3fn)
            codes = ((groups / factors.float())[..., None] - E2M1).abs().argmin(-1)
            exact[name] = (E2M1[codes] * factors.float() * scale).flatten(1)
            pairs = codes.flatten(1).to(torch.uint8)
            stored[name] = pairs[:, ::2] | pairs[:, 1::2] << 4
            stored |= {layer + "weight_scale": factors[..., 0], layer + "weight_scale_2": scale}
        elif re.search(r"self_attn\.._proj", name):
            scale = weight.float().abs().max() / 448
            stored[name] = (weight / scale).to(torch.float8_e4m3fn)
            exact[name] = stored[name].float() * scale
            stored |= {layer + "weight_scale": scale, layer + "input_scale": torch.tensor(0.05)}
    save_tensors(folder, stored)
    config = json.loads((folder / "config.json").read_text())
    quantization = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    write_json(folder / "config.json", config | {"quantization_config": quantization})
    return exact


# By layer: query, key, value, output, gate, up and down. Keys and values are small, and have the wide types.
MIXTURE = (
    "q2_k q8_0 q5_1 iq2_xxs iq1_s tq1_0 iq3_xxs",
    "q3_k q6_k q5_k iq2_xs iq1_m tq2_0 iq2_s",
    "iq3_s q5_0 q4_1 q4_k iq4_xs q1_0 mxfp4",
)
MIXED_TYPES = {
    rf"blk\.{layer}\.{name}\.": kind
    for layer, kinds in enumerate(MIXTURE)
    for name, kind in zip(
        ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"),
        kinds.split(),
        strict=True,
    )
}
QWEN_EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "norm_topk_prob": True}

# A case has settings of its own where the other fixture has one that the converter drops.
CASES = {
    "llama": Case("models/llama", file_type="ALL_F32", converter_options={"fuse_qkv": True}),
    "granite-moe": Case("models/granite-moe"),
    "mixtral": Case(
        "mixtral",
        sizes(vocab=67, hidden=28, mlp=19, layers=2, heads=4, kv_heads=2, head_dim=10)
        | rope("linear", 7000.0, factor=2.5)
        | {"num_local_experts": 3, "num_experts_per_tok": 2},
    ),
    "qwen2": Case(
        "qwen2",
        sizes(vocab=67, hidden=40, mlp=23, layers=2, heads=4, kv_heads=2)
        | rope("yarn", 100.0, factor=4.0, original_max_position_embeddings=64, attention_factor=1.3),
        file_type="MOSTLY_F16",
    ),
    "qwen3": Case("models/qwen3"),
    "qwen3-moe-wide": Case("models/qwen3-moe-wide"),
    "qwen3-next": Case("models/qwen3-next", converter_options={"fuse_gate_up_exps": True}),
    "qwen3-vl-moe": Case("vision/qwen3-vl-moe", has_mmproj=True),
    "qwen3.5-moe": Case("vision/qwen3.5-moe", has_mmproj=True),
    "qwen4-moe": Case(
        "vision/qwen4-moe", renamed={"Qwen4Moe": "Qwen4Exp", "qwen4_moe": "qwen4_exp"}, has_mmproj=True
    ),
    "deepseek-v2": Case(
        "deepseek_v2",
        sizes(vocab=67, hidden=30, mlp=21, layers=2, heads=3, kv_heads=3)
        | latents(queries=None, keys=12, plain=8, rotary=6, values=5)
        | experts(count=6, top_k=2, size=7, shared=2, groups=(2, 3), scale=3.0, dense=1)
        | yarn(100.0, 0.707, 0.707)
        | {"topk_method": "group_limited_greedy"},
    ),
    "deepseek-v32": Case("models/deepseek-v32"),
    "deepseek-v4": Case("models/deepseek-v4"),
    "kimi-k25": Case("models/kimi-k25"),
    "glm4-moe": Case("models/glm4-moe"),
    "glm-5": Case("models/glm-5"),
    "glm5-next": Case("models/glm5-next"),
    "blocks-gpt-oss": Case(
        "gpt_oss",
        sizes(vocab=67, hidden=32, mlp=32, layers=2, heads=4, kv_heads=2, head_dim=16)
        | rope("yarn", 150.0, factor=16.0, original_max_position_embeddings=256, truncate=False)
        | {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 19},
        quantize_to="MXFP4_MOE",
    ),
    "gemma4-moe": Case("models/gemma4-moe"),
    "minimax-m2": Case("models/minimax-m2"),
    "blocks-mixture": Case(
        "llama",
        sizes(vocab=64, hidden=256, mlp=256, layers=3, heads=4, kv_heads=1) | rope("default", 1000.0),
        quantize_to="Q4_0",
        tensor_types=MIXED_TYPES | {"token_embd": "iq4_nl", r"^output\.": "q4_0"},
        tensors_in_a_part=12,
    ),
    # A value head is part of a block in the first layer's output projection, and whole blocks in the second's.
    "blocks-qwen3.5": Case(
        "qwen3_5_text",
        sizes(vocab=64, hidden=64, mlp=32, layers=3, heads=2, kv_heads=1, head_dim=32)
        | rope("default", 300.0, partial_rotary_factor=0.25, mrope_section=[2, 1, 1])
        | {"layer_types": ["linear_attention", "linear_attention", "full_attention"]}
        | {"linear_num_key_heads": 2, "linear_num_value_heads": 8}
        | {"linear_key_head_dim": 16, "linear_value_head_dim": 32},
        quantize_to="Q4_K_M",
        tensor_types={r"blk\.0\.ssm_out": "q4_k", r"blk\.1\.ssm_out": "q8_0"},
    ),
    "blocks-deepseek-v3": Case(
        "deepseek_v3",
        sizes(vocab=64, hidden=64, mlp=32, layers=2, heads=4, kv_heads=4)
        | latents(queries=32, keys=64, plain=32, rotary=8, values=32)
        | experts(count=6, top_k=2, size=32, shared=1, groups=(1, 2), scale=2.5, dense=1)
        | rope("default", 1000.0),
        quantize_to="Q4_K_M",
    ),
    "blocks-qwen4": Case(
        "models/qwen4-exp",
        {"hidden_size": 32, "vocab_size": 64, "hc_lowrank": 32, "eos_token_id": 2, "num_hidden_layers": 2}
        | {"full_attention_interval": 2, "ple_layer_ids": [1], "ple_embed_dim": 128},
        file_type="MOSTLY_Q8_0",
    ),
    "blocks-deepseek-v4": Case(
        "models/deepseek-v4",
        {"hidden_size": 32, "vocab_size": 64, "q_lora_rank": 32, "o_lora_rank": 16, "num_hidden_layers": 2},
        file_type="MOSTLY_Q8_0",
    ),
    "blocks-gemma4": Case(
        "models/gemma4-per-layer",
        {"hidden_size": 32, "intermediate_size": 32, "hidden_size_per_layer_input": 32},
        file_type="MOSTLY_Q8_0",
    ),
    "blocks-nvfp4": Case(
        "qwen3_moe",
        sizes(vocab=64, hidden=64, mlp=64, layers=2, heads=2, kv_heads=1, head_dim=32)
        | rope("default", 1000.0)
        | QWEN_EXPERTS
        | {"moe_intermediate_size": 64},
        file_type="GUESSED",
        store=as_modelopt,
    ),
}


class Tools:
    def __init__(self, source: Path, programs: Path) -> None:
        sys.path[:0] = [str(source), str(source / "gguf-py")]
        self.gguf = import_module("gguf")
        self.conversion = import_module("conversion")
        self.programs = programs.resolve()
        self.usual_names = dict(self.gguf.TensorNameMap.block_mappings_cfg)

    def run(self, program: str, *arguments: object) -> None:
        subprocess.run([self.programs / program, *map(str, arguments)], check=True, capture_output=True)

    def converter(self, folder: Path, file: Path, file_type: str, is_mmproj: bool, **options: bool) -> Any:
        library = self.conversion
        # Each architecture leaves its own names in this table.
        self.gguf.TensorNameMap.block_mappings_cfg = dict(self.usual_names)
        config = library.ModelBase.load_hparams(folder, False)
        kind = library.ModelType.MMPROJ if is_mmproj else library.ModelType.TEXT
        family = library.get_model_class(library.get_model_architecture(config, kind), mmproj=is_mmproj)
        if hasattr(family, "opt_num_mtp_layers"):
            family.no_mtp = not any(
                name.startswith("mtp.") for name in load_file(folder / "model.safetensors")
            )
        return family(folder, self.gguf.LlamaFileType[file_type], file, eager=True, **options)

    def convert(self, folder: Path, file: Path, file_type: str, **options: bool) -> None:
        model = self.converter(folder, file, file_type, False, **options)
        # The converter knows a pre-tokenizer only by the ids that a published vocabulary gives.
        model.get_vocab_base_pre = lambda _tokenizer: "gpt-2"
        if not (folder / "tokenizer.json").exists():
            model.set_vocab = model._set_vocab_none
            # Gemma's converter counts the tokens.
            vocabulary = {str(token): token for token in range(model.hparams["vocab_size"])}
            write_json(folder / "tokenizer.json", {"model": {"vocab": vocabulary}, "added_tokens": []})
        if hasattr(model, "_write_mxfp4_expert_tensor"):
            model._write_mxfp4_expert_tensor = lambda *place: self.write_float_experts(model, *place)
            if file_type == "MOSTLY_Q8_0":
                model._dsv4_bf16_tensors.clear()  # which it would leave as they are
        model.write()
        if model.set_vocab == model._set_vocab_none:
            (folder / "tokenizer.json").unlink()

    def write_float_experts(self, model: Any, layer: int, projection: str, kind: Any) -> list[str]:
        """DeepSeek-V4's converter takes only experts in MXFP4, and the fixture's are too narrow for that."""
        count = model.hparams["n_routed_experts"]
        names = [f"layers.{layer}.ffn.experts.{expert}.{projection}.weight" for expert in range(count)]
        stack = torch.stack([model.model_tensors[name]() for name in names])
        model.gguf_writer.add_tensor(model.format_tensor_name(kind, layer), stack.float().numpy())
        return names

    def convert_encoder(self, folder: Path, file: Path) -> None:
        model = self.converter(folder, file, "MOSTLY_BF16", True)
        processor = model.preprocessor_config
        for key, usual in (
            ("image_mean", [0.48145466, 0.4578275, 0.40821073]),
            ("image_std", [0.26862954, 0.26130258, 0.27577711]),
        ):
            processor.setdefault(key, usual)
        # The converter leaves these keys out, and the fixtures' images are smaller than the usual least area.
        size = processor.get("size", {})
        model.gguf_writer.add_vision_min_pixels(processor.get("min_pixels") or size["shortest_edge"])
        model.gguf_writer.add_vision_max_pixels(processor.get("max_pixels") or size["longest_edge"])
        model.write()

    def quantize(self, source: Path, file: Path, case: Case) -> None:
        # The narrowest types want to know how much each input matters.
        importance = source.with_name("imatrix.gguf")
        writer = self.gguf.GGUFWriter(importance, "imatrix")
        writer.add_array("imatrix.datasets", ["ones"])
        writer.add_uint32("imatrix.chunk_count", 1)
        writer.add_uint32("imatrix.chunk_size", 1)
        for tensor in self.gguf.GGUFReader(source).tensors:
            if len(tensor.shape) == 2:
                writer.add_tensor(f"{tensor.name}.in_sum2", np.ones((1, tensor.shape[0]), np.float32))
                writer.add_tensor(f"{tensor.name}.counts", np.ones((1, 1), np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        flags = []
        for pattern, kind in case.tensor_types.items():
            flags += ["--tensor-type", f"{pattern}={kind}"]
        with chdir(importance.parent):  # the file keeps this path
            self.run(
                "llama-quantize", "--imatrix", importance.name, *flags, source, file, case.quantize_to, 1
            )

    def dequantized(self, folder: Path, file: Path) -> Tensors:
        """The source's tensors with the file's values. Converting numbered weights shows where each went."""
        stored = load_file(folder / "model.safetensors")
        floats = {name: tensor for name, tensor in stored.items() if tensor.is_floating_point()}
        values = torch.cat([tensor.float().flatten() for tensor in floats.values()])

        def cut_up(flat: torch.Tensor) -> Tensors:
            pieces = zip(
                floats, torch.split(flat, [tensor.numel() for tensor in floats.values()]), strict=True
            )
            return stored | {name: piece.view(floats[name].shape) for name, piece in pieces}

        save_tensors(folder, cut_up(torch.arange(len(values), dtype=torch.float32)))
        self.convert(folder, folder / "numbered.gguf", "ALL_F32")
        places = {
            tensor.name: tensor.data for tensor in self.gguf.GGUFReader(folder / "numbered.gguf").tensors
        }
        for tensor in self.gguf.GGUFReader(file).tensors:
            if tensor.tensor_type.name not in ("F32", "I32"):
                weights = self.gguf.dequantize(tensor.data, tensor.tensor_type)
                values[places[tensor.name].astype(np.int64).ravel()] = torch.tensor(weights).float().flatten()
        return cut_up(values)


def write_source(case: Case, folder: Path) -> None:
    if case.settings and "/" in case.source:
        fixture = MODELS[Path(case.source).name]
        settings = copy.deepcopy(fixture.settings)
        settings.get("text_config", settings).update(case.settings)
        write_checkpoint(replace(fixture, settings=settings), folder)
        for step in fixture.finishing_steps:
            step(folder)
        return
    if case.settings:
        dtype = torch.float16 if case.file_type == "MOSTLY_F16" else torch.bfloat16
        random_model(case.source, case.settings, dtype).save_pretrained(folder)
        return
    shutil.copytree(FIXTURES / case.source, folder)
    config = (folder / "config.json").read_text()
    for old, new in case.renamed.items():
        config = config.replace(old, new)
    (folder / "config.json").write_text(config)


def write_case(name: str, tools: Tools, scratch: Path) -> None:
    case = CASES[name]
    torch.manual_seed(zlib.crc32(name.encode()))
    source, out, file = scratch / name, FIXTURES / "gguf" / name, scratch / "model.gguf"
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    write_source(case, source)
    config = (source / "config.json").read_text()
    exact = case.store(source) if case.store else None
    tools.convert(source, file, case.file_type, **case.converter_options)
    if case.has_mmproj:
        tools.convert_encoder(source, out / "mmproj.gguf")
    if case.quantize_to:
        tools.quantize(file.rename(scratch / "floats.gguf"), file, case)
    if case.quantize_to or case.file_type == "MOSTLY_Q8_0":
        exact = tools.dequantized(source, file)
    if case.tensors_in_a_part:
        tools.run("llama-gguf-split", "--split-max-tensors", case.tensors_in_a_part, file, out / "model")
    else:
        shutil.move(file, out)

    if not case.settings:
        write_json(out / "expected.json", {"same_as": case.source})
        return
    if exact:
        save_tensors(source, exact)
        (source / "config.json").write_text(config)
    models = load_model(source, torch.float32), load_model(source, torch.bfloat16)
    write_expected(out, expected_cases(*models, PROMPT_LENGTHS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder of convert_hf_to_gguf.py")
    parser.add_argument("programs", type=Path, help="the folder of llama-quantize and llama-gguf-split")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, help="the models to write")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    tools = Tools(arguments.source, arguments.programs)
    logging.disable(logging.WARNING)
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            write_case(name, tools, Path(scratch))
        print(f"wrote {name}", flush=True)


if __name__ == "__main__":
    main()
