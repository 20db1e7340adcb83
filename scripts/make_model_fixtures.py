#!/usr/bin/env python3
"""Write the tiny checkpoints in tests/fixtures/models, each with the values that transformers gives."""

# ruff: noqa: PLC0414 (other scripts import the aliased names from here)

import json
import shutil
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from draft_heads import add_head, expected_drafts, load_head, random_head
from families import (
    deepseek_v4,
    deepseek_v32,
    gemma4,
    glm5_next,
    gpt_oss,
    kimi_k25,
    minimax_m2,
    qwen3_next,
    qwen4,
)
from model_settings import Fixture, yarn
from model_settings import experts as experts
from model_settings import latents as latents
from model_settings import rope as rope
from model_settings import sizes as sizes
from stored_tensors import rewrite_tensors
from tiny_models import (
    FIXTURES,
    expected_cases,
    load_model,
    random_model,
    write_chosen,
    write_expected,
    write_json,
)
from wired_heads import Head, expected_wired_drafts, random_wired_head

CORPUS = """\
A glacier carries stones down the valley and leaves them where the ice ends.
The ridge that they form is a moraine, and it tells how far the ice once reached.
Hello there, what is the weather on the mountain? The assistant answers the user.
The red fox ran over the snow and into the trees, and then the other fox ran after it."""

CHATML_TEMPLATE = """\
{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
{{- '<|im_start|>assistant\\n' }}
{%- endif %}"""

TEMPLATE_WITH_BOS = """\
{{- bos_token }}
{%- for message in messages %}
{{- message.role + ': ' + message.content + eos_token }}
{%- endfor %}
{%- if add_generation_prompt %}
{{- 'assistant:' }}
{%- endif %}"""


def train(tokenizer: Tokenizer, **options: Any) -> None:
    tokenizer.train_from_iterator(CORPUS.splitlines(), trainers.BpeTrainer(show_progress=False, **options))


def save_tokenizer(folder: Path, tokenizer: Tokenizer, **options: Any) -> None:
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, **options)  # type: ignore[no-untyped-call]
    wrapped.save_pretrained(folder)


def write_byte_level_tokenizer(folder: Path) -> None:
    """313 tokens, of which the last three are special."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    train(tokenizer, vocab_size=310, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    save_tokenizer(
        folder, tokenizer, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=CHATML_TEMPLATE
    )


def write_sentencepiece_tokenizer(folder: Path) -> None:
    """331 tokens: three special ones, the 256 bytes, and 72 pieces."""
    splitter = Tokenizer(models.BPE())
    splitter.pre_tokenizer = pre_tokenizers.Metaspace()
    train(splitter, vocab_size=72)
    learned = json.loads(splitter.to_str())["model"]
    special = ["<unk>", "<s>", "</s>"]
    pieces = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"]]
    tokenizer = Tokenizer(
        models.BPE(
            vocab={piece: index for index, piece in enumerate(pieces)},
            merges=[(left, right) for left, right in learned["merges"]],
            unk_token="<unk>",
            fuse_unk=True,
            byte_fallback=True,
        )
    )
    tokenizer.add_special_tokens(special)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A <s>:1 $B:1", special_tokens=[("<s>", 1)]
    )
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    )
    save_tokenizer(
        folder,
        tokenizer,
        unk_token="<unk>",
        bos_token="<s>",
        eos_token="</s>",
        chat_template=TEMPLATE_WITH_BOS,
    )


def rewrite_config_as_version_4(folder: Path) -> None:
    """Most published checkpoints have this form, which transformers 5 reads but no longer writes."""
    path = folder / "config.json"
    config = json.loads(path.read_text())
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
    config["torch_dtype"] = config.pop("dtype")
    if config["model_type"] == "qwen3_moe":
        config["num_experts"] = config.pop("num_local_experts")
    del config["transformers_version"]
    write_json(path, config)


def rename_as_kimi(folder: Path) -> None:
    """Kimi-K2 is DeepSeek-V3 under a model type that transformers cannot load by itself."""
    path = folder / "config.json"
    path.write_text(path.read_text().replace('"deepseek_v3"', '"kimi_k2"'))


MODELS = {
    "qwen3": Fixture(
        "qwen3",
        sizes(vocab=331, hidden=70, mlp=106, layers=2, heads=4, kv_heads=2, head_dim=24)
        | rope("default", 50_000.0)
        | {"tie_word_embeddings": True, "bos_token_id": 310, "eos_token_id": 312},
        generation={
            "do_sample": True,
            "temperature": 0.6,
            "top_k": 20,
            "top_p": 0.95,
            "eos_token_id": [312, 310],
            "pad_token_id": 310,
        },
        finishing_steps=(write_byte_level_tokenizer,),
        prompt_lengths=(5, 70, 300, 700),
    ),
    # Only layers 1 and 5 have experts: the step rules out the even layers, and the list layer 3.
    "qwen3-moe": Fixture(
        "qwen3_moe",
        sizes(vocab=211, hidden=46, mlp=35, layers=6, heads=6, kv_heads=2, head_dim=10)
        | rope("default", 3000.0)
        | {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 19, "norm_topk_prob": True}
        | {"decoder_sparse_step": 2, "mlp_only_layers": [3]},
        save_options={"max_shard_size": "100KB"},
        finishing_steps=(rewrite_config_as_version_4,),
    ),
    # Heads and experts enough for 16 ranks.
    "qwen3-moe-wide": Fixture(
        "qwen3_moe",
        sizes(vocab=151, hidden=38, mlp=35, layers=2, heads=16, kv_heads=4, head_dim=6)
        | rope("default", 5000.0)
        | {"num_experts": 19, "num_experts_per_tok": 4, "moe_intermediate_size": 17, "norm_topk_prob": True},
        prompt_lengths=(5, 40, 150),
    ),
    "qwen3-moe-stacked": Fixture(
        "qwen3_moe",
        sizes(vocab=257, hidden=50, mlp=35, layers=2, heads=3, kv_heads=3, head_dim=18)
        | rope("default", 20_000.0)
        | {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 27, "norm_topk_prob": False}
        | {"attention_bias": True},
        save_options={"save_original_format": False},
    ),
    "qwen2": Fixture(
        "qwen2",
        sizes(vocab=263, hidden=70, mlp=75, layers=3, heads=7, kv_heads=1)
        | rope("yarn", 10_000.0, factor=4.0, original_max_position_embeddings=1024)
        | {"use_sliding_window": True, "sliding_window": 37, "max_window_layers": 1},
        dtype=torch.float16,
    ),
    # The short original context puts frequencies in all three of llama3's bands.
    "llama": Fixture(
        "llama",
        sizes(vocab=331, hidden=44, mlp=59, layers=2, heads=4, kv_heads=2, head_dim=18)
        | rope(
            "llama3",
            500_000.0,
            factor=8.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=256,
        )
        | {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.02},
        dtype=torch.float32,
        finishing_steps=(rewrite_config_as_version_4, write_sentencepiece_tokenizer),
    ),
    "llama-linear": Fixture(
        "llama",
        sizes(vocab=199, hidden=39, mlp=53, layers=2, heads=3, kv_heads=1, head_dim=22)
        | rope("linear", 7000.0, factor=2.5),
    ),
    "llama-yarn": Fixture(
        "llama",
        sizes(vocab=199, hidden=42, mlp=61, layers=2, heads=2, kv_heads=2, head_dim=34)
        | rope(
            "yarn",
            2000.0,
            factor=8.0,
            original_max_position_embeddings=512,
            beta_fast=24.0,
            beta_slow=2.0,
            mscale=1.3,
            mscale_all_dim=0.6,
            truncate=False,
        ),
    ),
    "mixtral": Fixture(
        "mixtral",
        sizes(vocab=241, hidden=52, mlp=37, layers=2, heads=4, kv_heads=2, head_dim=18)
        | rope("default", 100_000.0)
        | {"num_local_experts": 5, "num_experts_per_tok": 2, "sliding_window": 45},
    ),
    "granite-moe": Fixture(
        "granitemoe",
        sizes(vocab=283, hidden=60, mlp=23, layers=2, heads=6, kv_heads=2)
        | rope("default", 15_000.0)
        | {"num_local_experts": 7, "num_experts_per_tok": 3, "tie_word_embeddings": True}
        | {"embedding_multiplier": 1.7, "attention_multiplier": 0.45}
        | {"residual_multiplier": 0.8, "logits_scaling": 1.3},
    ),
    # The norms inside attention do not take the config's epsilon.
    "deepseek-v3": Fixture(
        "deepseek_v3",
        sizes(vocab=173, hidden=42, mlp=51, layers=3, heads=6, kv_heads=6)
        | latents(queries=23, keys=19, plain=11, rotary=6, values=9)
        | experts(count=12, top_k=3, size=13, shared=1, groups=(2, 4), scale=2.5, dense=1)
        | yarn(10_000.0, 1.0, 1.0)
        | {"rms_norm_eps": 0.02},
        finishing_steps=(rewrite_config_as_version_4,),
        has_draft_head=True,
    ),
    "deepseek-v2": Fixture(
        "deepseek_v2",
        sizes(vocab=149, hidden=44, mlp=37, layers=2, heads=4, kv_heads=4)
        | latents(queries=17, keys=32, plain=16, rotary=8, values=16)
        | experts(count=9, top_k=3, size=11, shared=2, groups=(2, 3), scale=3.0, dense=0)
        | rope("default", 5000.0)
        | {"topk_method": "group_limited_greedy", "attention_bias": True, "mlp_bias": True},
        save_options={"save_original_format": False},
    ),
    "deepseek-v2-lite": Fixture(
        "deepseek_v2",
        sizes(vocab=157, hidden=39, mlp=45, layers=2, heads=3, kv_heads=3)
        | latents(queries=None, keys=22, plain=14, rotary=10, values=13)
        | experts(count=7, top_k=2, size=15, shared=2, groups=(1, 1), scale=1.0, dense=1)
        | yarn(10_000.0, 0.9, 0.707),
        finishing_steps=(rewrite_config_as_version_4,),
    ),
    "kimi-k2": Fixture(
        "deepseek_v3",
        sizes(vocab=139, hidden=37, mlp=41, layers=2, heads=4, kv_heads=4)
        | latents(queries=20, keys=14, plain=9, rotary=4, values=5)
        | experts(count=7, top_k=3, size=10, shared=0, groups=(1, 1), scale=2.827, dense=1)
        | rope("default", 50_000.0)
        | {"num_nextn_predict_layers": 0, "rope_interleave": False, "norm_topk_prob": False},
        last_steps=(rename_as_kimi,),
    ),
    "glm4-moe": Fixture(
        "glm4_moe",
        sizes(vocab=181, hidden=46, mlp=49, layers=2, heads=6, kv_heads=2, head_dim=20)
        | experts(count=6, top_k=2, size=17, shared=1, groups=(1, 1), scale=2.5, dense=1)
        | rope("default", 1_000_000.0)
        | {"use_qk_norm": True, "attention_bias": True},
        has_draft_head=True,
    ),
    # The config promises a draft head, as transformers' always does, and the files have none.
    "glm4-moe-air": Fixture(
        "glm4_moe",
        sizes(vocab=131, hidden=35, mlp=43, layers=2, heads=4, kv_heads=2, head_dim=25)
        | experts(count=8, top_k=2, size=9, shared=2, groups=(1, 2), scale=1.0, dense=0)
        | rope("yarn", 9000.0, factor=4.0, original_max_position_embeddings=1024)
        | {"partial_rotary_factor": 0.25, "tie_word_embeddings": True},
    ),
    **qwen3_next.MODELS,
    **qwen4.MODELS,
    **gpt_oss.MODELS,
    **gemma4.MODELS,
    **minimax_m2.MODELS,
    **deepseek_v32.MODELS,
    **deepseek_v4.MODELS,
    **glm5_next.MODELS,
    **kimi_k25.MODELS,
}


def write_checkpoint(fixture: Fixture, folder: Path) -> Head | None:
    model = random_model(fixture.model_type, fixture.settings, fixture.dtype)
    if fixture.adjust_weights:
        with torch.no_grad():
            fixture.adjust_weights(model)
    model.generation_config.update(**fixture.generation)
    model.save_pretrained(folder, **fixture.save_options)
    if fixture.has_published_config:
        names = {"architectures": [type(model).__name__], "model_type": fixture.model_type}
        write_json(folder / "config.json", names | fixture.settings)
    if not fixture.generation:
        (folder / "generation_config.json").unlink()
    if fixture.has_draft_head:
        add_head(folder, random_head(model, fixture.dtype), model.config.num_hidden_layers)
    if not fixture.wired_head:
        return None
    head = random_wired_head(fixture.wired_head, model, fixture.dtype)
    rewrite_tensors(folder, lambda tensors: tensors | head.stored())
    return head


def write_fixture(name: str, folder: Path, models: Mapping[str, Fixture] = MODELS) -> None:
    fixture = models[name]
    torch.manual_seed(zlib.crc32(name.encode()))
    shutil.rmtree(folder, ignore_errors=True)
    wired_head = write_checkpoint(fixture, folder)
    for step in fixture.finishing_steps:
        step(folder)
    # The values come from the files, so they hold for exactly what a test will read.
    exact, bf16 = load_model(folder, torch.float32), load_model(folder, torch.bfloat16)
    drafts = partial(expected_wired_drafts, exact, wired_head.float()) if wired_head else None
    cases = expected_cases(exact, bf16, fixture.prompt_lengths, drafts)
    if fixture.has_draft_head:
        head = load_head(exact)
        cases = [case | expected_drafts(exact, head, case["tokens"]) for case in cases]
    write_expected(folder, cases)
    for step in fixture.last_steps:
        step(folder)


if __name__ == "__main__":
    write_chosen(MODELS, write_fixture, FIXTURES / "models", __doc__)
