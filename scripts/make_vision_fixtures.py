#!/usr/bin/env python3
"""Write the tiny checkpoints in tests/fixtures/vision, each with the values that transformers gives.

The images are those of make_image_fixtures.py. Each expected.json has these lists:

cases          Text alone, as in tests/fixtures/models.
image_cases  The same for "messages" whose URLs are the names in "images". "tokens" has the placeholders
               expanded; "grids" has each image's rows and columns of patches; "positions" has the three
               rotary positions (time, row, column) of each token.
encoder_cases  The rows that stand in for one image's tokens, and those that deepstack adds to them.
draft_cases    The MTP head. "drafts"[i] is its likeliest token for place i + 2, given "tokens" up to
               place i + 1. "last_logits" are those of the last draft, and "next_logits" those of the
               draft after it, for which the head is fed its own output.
"""

import math
import re
import shutil
import tempfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from close_choices import FLOAT32, CloseChoice, clear_choices
from families.qwen4 import indexer, ngrams, streams
from make_image_fixtures import load_image, write_json_lines
from make_model_fixtures import CORPUS, save_tokenizer, write_byte_level_tokenizer
from random_weights import LAST_NORM, LAST_STREAM_NORM, random_parameter
from stored_tensors import Tensors, save_tensors, unstacked
from tiny_models import (
    FIXTURES,
    MIN_GREEDY_GAP,
    NUM_GREEDY_TOKENS,
    PLAIN_KERNELS,
    Model,
    expected_cases,
    load_model,
    rounded,
    write_chosen,
    write_json,
)
from wired_heads import Head, Qwen4Head, QwenHead, draft, target_states

NUM_TEXT_TOKENS = 313
EOS_TOKENS = [312, 310]
VISION_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
VISION_IDS = {key: NUM_TEXT_TOKENS + index for index, key in enumerate(VISION_TOKENS)}
# Every chat ends in the same token, so what comes before it must outweigh that token's own embedding.
EMBEDDING_SCALE = 0.25

TEMPLATE = """\
{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\\n' }}
{%- if message.content is string %}
{{- message.content }}
{%- else %}
{%- for part in message.content %}
{{- '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}
{%- endfor %}
{%- endif %}
{{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
{{- '<|im_start|>assistant\\n' }}
{%- endif %}"""

# Turns of user and assistant. A part with a dot in it is an image.
CONVERSATIONS = {
    "exact": [["wide.png", "What is this?"]],
    "resized": [["photo.jpg", "Where is the fox?"]],
    "several": [["tall.png", " and ", "turned-6.jpg"], ["Snow"], ["lossless.webp", "tall.png", "And these?"]],
}


@dataclass(frozen=True)
class Fixture:
    model_type: str
    architecture: str
    text: dict[str, Any]
    vision: dict[str, Any]
    preprocessor: dict[str, Any] = field(default_factory=dict)
    tied: bool = False
    nested_preprocessor: bool = False  # in processor_config.json, as transformers 5 saves it
    head: type[Head] | None = None

    @property
    def is_hybrid(self) -> bool:
        return "layer_types" in self.text


def text_sizes(*, hidden: int, layers: int, head: int, **rest: Any) -> dict[str, Any]:
    return {
        "vocab_size": 331,
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": head,
        "hidden_act": "silu",
        "attention_bias": False,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 4096,
        "eos_token_id": EOS_TOKENS[0],
        "dtype": "bfloat16",
        **rest,
    }


def vision_sizes(*, hidden: int, heads: int, depth: int, patch: int, deepstack: list[int]) -> dict[str, Any]:
    return {
        "hidden_size": hidden,
        "num_heads": heads,
        "depth": depth,
        "intermediate_size": 52,
        "hidden_act": "gelu_pytorch_tanh",
        "in_channels": 3,
        "patch_size": patch,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
        "num_position_embeddings": 49,
        "deepstack_visual_indexes": deepstack,
    }


def mrope(sections: list[int]) -> dict[str, Any]:
    return {"rope_type": "default", "mrope_interleaved": True, "mrope_section": sections}


def hybrid(*, interval: int, layers: int, key_heads: int, value_heads: int) -> dict[str, Any]:
    kinds = ["linear_attention" if (index + 1) % interval else "full_attention" for index in range(layers)]
    return {
        "layer_types": kinds,
        "full_attention_interval": interval,
        "attn_output_gate": True,
        "linear_conv_kernel_dim": 4,
        "linear_num_key_heads": key_heads,
        "linear_num_value_heads": value_heads,
        "linear_key_head_dim": 12,
        "linear_value_head_dim": 10,
        "mamba_ssm_dtype": "float32",
        "mtp_num_hidden_layers": 1,
        "mtp_use_dedicated_embeddings": False,
        "rope_parameters": mrope([2, 2, 2]) | {"rope_theta": 300.0, "partial_rotary_factor": 0.5},
    }


EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 14}
AREAS = {"size": {"shortest_edge": 4096, "longest_edge": 24_576}}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}

MODELS = {
    "qwen3-vl": Fixture(
        "qwen3_vl",
        "Qwen3VLForConditionalGeneration",
        text_sizes(hidden=48, layers=3, head=24, intermediate_size=58)
        | {"rope_theta": 500.0, "rope_scaling": mrope([6, 3, 3])},
        vision_sizes(hidden=40, heads=2, depth=3, patch=16, deepstack=[0, 1]),
        AREAS | HALVES,
        tied=True,
    ),
    # The processor's older keys, and the default mean and deviation, which differ by channel.
    "qwen3-vl-moe": Fixture(
        "qwen3_vl_moe",
        "Qwen3VLMoeForConditionalGeneration",
        text_sizes(hidden=44, layers=3, head=16, intermediate_size=58, **EXPERTS)
        | {"norm_topk_prob": True, "decoder_sparse_step": 1, "mlp_only_layers": []}
        | {"rope_theta": 200.0, "rope_scaling": mrope([4, 2, 2])},
        vision_sizes(hidden=24, heads=2, depth=4, patch=8, deepstack=[0, 2, 3]),
        {"min_pixels": 2048, "max_pixels": 20_480},
    ),
    "qwen3.5": Fixture(
        "qwen3_5",
        "Qwen3_5ForConditionalGeneration",
        text_sizes(hidden=48, layers=4, head=24, intermediate_size=58)
        | hybrid(interval=4, layers=4, key_heads=2, value_heads=6),
        vision_sizes(hidden=72, heads=1, depth=2, patch=8, deepstack=[]),
        AREAS | HALVES,
        tied=True,
        head=QwenHead,
    ),
    "qwen3.5-moe": Fixture(
        "qwen3_5_moe",
        "Qwen3_5MoeForConditionalGeneration",
        text_sizes(hidden=44, layers=4, head=24, shared_expert_intermediate_size=22, **EXPERTS)
        | hybrid(interval=2, layers=4, key_heads=2, value_heads=4),
        vision_sizes(hidden=32, heads=4, depth=2, patch=8, deepstack=[]),
        AREAS | HALVES,
        nested_preprocessor=True,
        head=QwenHead,
    ),
    "qwen4-moe": Fixture(
        "qwen4_moe",
        "Qwen4MoeForConditionalGeneration",
        text_sizes(hidden=30, layers=4, head=24, shared_expert_intermediate_size=13, **EXPERTS)
        | hybrid(interval=2, layers=4, key_heads=2, value_heads=4)
        | streams(count=4, rank=5)
        | indexer(heads=5, size=14, budget=24, block=4)
        | ngrams(layers=[3], size=3, heads=2, width=20, rows=53, shards=12)
        | {"output_gate_type": "sigmoid", "mtp": {"layer_types": ["full_attention"], "num_hidden_layers": 1}},
        vision_sizes(hidden=16, heads=2, depth=2, patch=8, deepstack=[]),
        AREAS | HALVES,
        head=Qwen4Head,
    ),
}


def write_configs(fixture: Fixture, folder: Path) -> None:
    tied = {"tie_word_embeddings": fixture.tied}
    text = fixture.text | {"model_type": f"{fixture.model_type}_text"} | (tied if fixture.tied else {})
    vision = fixture.vision | {"model_type": fixture.model_type, "out_hidden_size": text["hidden_size"]}
    names = {"architectures": [fixture.architecture], "model_type": fixture.model_type}
    write_json(
        folder / "config.json", names | VISION_IDS | tied | {"text_config": text, "vision_config": vision}
    )
    write_json(folder / "generation_config.json", {"eos_token_id": EOS_TOKENS})


def load_processor(folder: Path) -> Any:
    return AutoProcessor.from_pretrained(folder)  # type: ignore[no-untyped-call]


def write_processor(fixture: Fixture, folder: Path) -> None:
    write_byte_level_tokenizer(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(list(VISION_TOKENS.values()))
    save_tokenizer(
        folder, tokenizer, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=TEMPLATE
    )
    classes = {"image_processor_type": "Qwen2VLImageProcessorFast", "processor_class": "Qwen3VLProcessor"}
    patches = {"patch_size": fixture.vision["patch_size"], "temporal_patch_size": 2, "merge_size": 2}
    write_json(folder / "preprocessor_config.json", classes | patches | fixture.preprocessor)
    if fixture.nested_preprocessor:
        with tempfile.TemporaryDirectory() as saved:
            load_processor(folder).save_pretrained(saved)
            shutil.copy(Path(saved) / "processor_config.json", folder)
        (folder / "preprocessor_config.json").unlink()


def random_tensor(name: str, shape: torch.Size, is_hybrid: bool) -> torch.Tensor:
    """Of bf16, but for two small tensors that a hybrid model keeps in fp32."""
    if name.endswith(("A_log", "linear_attn.norm.weight")):
        return random_parameter(name, shape)
    if name.endswith(("dt_bias", "pos_embed.weight")):
        values = torch.randn(shape)
    elif name.endswith("patch_embed.proj.weight"):
        values = torch.randn(shape) / math.sqrt(shape[1:].numel())
    elif name.endswith(("embed_tokens.weight", "lm_head.weight")):
        values = torch.randn(shape) * EMBEDDING_SCALE
    elif "norm" in name and name.endswith(".weight"):
        name = name.replace("mtp.", "model.language_model.")
        values = random_parameter(name, shape)
        if re.search(LAST_NORM, name) or re.search(LAST_STREAM_NORM, name):
            values /= EMBEDDING_SCALE
        if is_hybrid and ".visual." not in name:
            values -= 1  # these norms multiply by 1 + weight
    else:
        values = random_parameter(name, shape)
    return values.bfloat16()


def as_published(fixture: Fixture, tensors: Tensors) -> Tensors:
    """Qwen3-VL stacks its experts with the inputs before the outputs. The MTP head's are left unstacked."""
    stored: Tensors = {}
    for name, tensor in tensors.items():
        if name.startswith("mtp."):
            stored |= unstacked({name: tensor})
        elif name.endswith("ngram_embedding.weight"):
            shards = enumerate(tensor.chunk(fixture.text["split_ngram_parts"]))
            stored |= {name.replace(".weight", f".shard_{index}.weight"): rows for index, rows in shards}
        elif ".experts." in name and not fixture.is_hybrid:
            stored[name] = tensor.transpose(1, 2).contiguous()
        else:
            stored[name] = tensor
    return stored


def write_weights(fixture: Fixture, folder: Path) -> Tensors:
    config = AutoConfig.from_pretrained(folder)
    model = AutoModelForImageTextToText.from_config(config, **PLAIN_KERNELS)  # type: ignore[no-untyped-call]
    parameters = dict(model.named_parameters())
    if fixture.head:
        parameters |= dict(fixture.head(model.get_decoder()).named_parameters(prefix="mtp"))
    tensors = {
        name: random_tensor(name, value.shape, fixture.is_hybrid) for name, value in parameters.items()
    }
    hash_constants = {name: buffer for name, buffer in model.named_buffers() if ".ple_embedding." in name}
    save_tensors(folder, as_published(fixture, tensors) | hash_constants)
    return tensors


def load_vision_model(folder: Path, dtype: torch.dtype) -> Model:
    model = load_model(folder, dtype)
    # expected_cases() draws prompts below the first, and avoids continuations with any of the second.
    model.config.text_config.vocab_size = NUM_TEXT_TOKENS
    model.generation_config.eos_token_id = [*EOS_TOKENS, *VISION_IDS.values()]
    return model


def messages_of(turns: list[list[str]], opening: str, *, for_api: bool) -> list[dict[str, Any]]:
    def part(text: str) -> dict[str, Any]:
        if "." not in text:
            return {"type": "text", "text": text}
        return {"type": "image_url", "image_url": {"url": text}} if for_api else {"type": "image"}

    return [{"role": "system", "content": opening}] + [
        {"role": ("user", "assistant")[index % 2], "content": [part(text) for text in turn]}
        for index, turn in enumerate(turns)
    ]


def clear_greedy_tokens(model: Model, inputs: Any) -> list[int] | None:
    """The continuation, unless it hangs on a near tie, stops early or only repeats."""
    try:
        with clear_choices(model, FLOAT32):
            output = model.generate(
                **inputs,
                do_sample=False,
                max_new_tokens=NUM_GREEDY_TOKENS + 1,
                pad_token_id=EOS_TOKENS[1],
                output_logits=True,
                return_dict_in_generate=True,
            )
    except CloseChoice:
        return None
    greedy: list[int] = output.sequences[0, inputs["input_ids"].shape[1] : -1].tolist()
    best = torch.cat(output.logits).topk(2).values
    is_clear = (best[:, 0] - best[:, 1]).min() >= MIN_GREEDY_GAP
    is_varied = len(greedy) == NUM_GREEDY_TOKENS and len(set(greedy)) >= NUM_GREEDY_TOKENS // 2
    return greedy if is_clear and is_varied else None


def image_case(model: Model, processor: Any, name: str) -> dict[str, Any]:
    turns = CONVERSATIONS[name]
    images = [part for turn in turns for part in turn if "." in part]
    for opening in dict.fromkeys(CORPUS.split()):
        messages = messages_of(turns, opening, for_api=False)
        text = processor.apply_chat_template(messages, add_generation_prompt=True)
        inputs = processor(text=[text], images=[load_image(file) for file in images], return_tensors="pt")
        if greedy := clear_greedy_tokens(model, inputs):
            break
    else:
        raise ValueError(f"no form of the conversation {name} avoids near ties; try another seed")
    tokens, grids = inputs["input_ids"], inputs["image_grid_thw"]
    distributions = model(**inputs, use_cache=False).logits[0].log_softmax(-1)
    positions, _ = model.model.get_rope_index(tokens, inputs["mm_token_type_ids"], image_grid_thw=grids)
    return {
        "name": name,
        "images": images,
        "messages": messages_of(turns, opening, for_api=True),
        "grids": grids[:, 1:].tolist(),
        "tokens": tokens[0].tolist(),
        "positions": positions[:, 0].T.tolist(),
        "logprobs": rounded(distributions[:-1].gather(1, tokens[0, 1:, None])[:, 0]),
        "last_logprobs": rounded(distributions[-1]),
        "greedy": greedy,
    }


def encoder_case(model: Model, processor: Any, image: str) -> dict[str, Any]:
    inputs = processor.image_processor(load_image(image), return_tensors="pt")
    output = model.model.visual(inputs["pixel_values"], grid_thw=inputs["image_grid_thw"])
    return {
        "image": image,
        "grid": inputs["image_grid_thw"][0, 1:].tolist(),
        "output": [rounded(row) for row in output.pooler_output],
        "deepstack": [[rounded(row) for row in rows] for rows in output.get("deepstack_features", [])],
    }


def draft_case(model: Model, head: Head, tokens: list[int]) -> dict[str, Any]:
    hidden = target_states(model, head, tokens[:-1])
    logits, carried = draft(model, head, hidden, tokens[1:])
    best = logits.log_softmax(-1).max(-1)
    drafts = best.indices.tolist()
    next_logits, _ = draft(model, head, torch.cat([hidden, carried[:, -1:]], 1), [*tokens[1:], drafts[-1]])
    return {
        "tokens": tokens,
        "drafts": drafts,
        "draft_logprobs": rounded(best.values),
        "last_logits": rounded(logits[-1]),
        "next_logits": rounded(next_logits[-1]),
    }


@torch.no_grad()
def write_fixture(name: str, folder: Path, models: Mapping[str, Fixture] = MODELS) -> None:
    fixture = models[name]
    torch.manual_seed(zlib.crc32(name.encode()))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_configs(fixture, folder)
    write_processor(fixture, folder)
    tensors = write_weights(fixture, folder)

    exact, bf16 = load_vision_model(folder, torch.float32), load_vision_model(folder, torch.bfloat16)
    processor = load_processor(folder)
    # Text comes first, since a model remembers how far the last image shifted its positions.
    cases = expected_cases(exact, bf16, (5, 70, 300))
    expected = {
        "cases": cases,
        "image_cases": [image_case(exact, processor, conversation) for conversation in CONVERSATIONS],
        "encoder_cases": [encoder_case(exact, processor, "tall.png")],
    }
    if fixture.head:
        head = fixture.head(exact.get_decoder()).float().eval()
        head.load_state_dict({name: tensors[f"mtp.{name}"] for name in head.state_dict()})
        sequences = [case["tokens"] + case["greedy"][:1] for case in cases[:2]]
        expected["draft_cases"] = [draft_case(exact, head, tokens) for tokens in sequences]
    write_json_lines(folder / "expected.json", expected)


if __name__ == "__main__":
    write_chosen(MODELS, write_fixture, FIXTURES / "vision", __doc__)
