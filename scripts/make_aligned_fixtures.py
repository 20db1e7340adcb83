#!/usr/bin/env python3
"""Write tests/fixtures/aligned: tiny models in the sizes that CANN's operators take.

They are made as those of models/, quantized/ and vision/ are. Image cases have "bf16_logprobs" too.
"""

import json
from functools import partial
from pathlib import Path

import torch

import make_model_fixtures as text
import make_quantized_fixtures as quantized
import make_vision_fixtures as vision
from make_image_fixtures import load_image, write_json_lines
from make_quantized_fixtures import DYNAMIC, FLOAT, OLD_STATIC, STATIC
from model_settings import Fixture, experts, latents, rope, sizes, yarn
from quantized_layers import Rounder
from tiny_models import FIXTURES, rounded, write_chosen

DENSE = sizes(vocab=96, hidden=64, mlp=64, layers=2, heads=4, kv_heads=2, head_dim=64) | rope(
    "default", 900.0
)
# Hierarchical MC2 takes 16 ranks at least.
MOE = DENSE | {
    "num_experts": 16,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
}
DEEPSEEK = (
    sizes(vocab=96, hidden=32, mlp=64, layers=2, heads=2, kv_heads=2)
    | latents(queries=32, keys=512, plain=16, rotary=64, values=16)
    | experts(count=8, top_k=2, size=32, shared=1, groups=(2, 4), scale=2.5, dense=1)
    | yarn(10_000.0, 1.0, 1.0)
)
LENGTHS = (5, 40, 150)


class CarelessRounder(Rounder):
    """Layers this wide always have some value near a tie, and 16-bit activations flip far more codes."""

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        codes = super().__call__(values)
        self.saw_tie = False
        return codes


Quantized = partial(quantized.Fixture, rounder=CarelessRounder)

TEXT = {
    "qwen3": Fixture(
        "qwen3",
        sizes(vocab=320, hidden=32, mlp=64, layers=2, heads=4, kv_heads=2, head_dim=128)
        | rope("default", 50_000.0)
        | {"tie_word_embeddings": True, "bos_token_id": 310, "eos_token_id": 312},
        finishing_steps=(text.write_byte_level_tokenizer,),
        prompt_lengths=LENGTHS,
    ),
    "qwen3-moe": Fixture("qwen3_moe", MOE | {"hidden_size": 32}, prompt_lengths=LENGTHS),
    "deepseek-v3": Fixture("deepseek_v3", DEEPSEEK, prompt_lengths=LENGTHS, has_draft_head=True),
}
QUANTIZED = {
    "qwen3-w8a8": Quantized(
        "qwen3",
        DENSE | {"num_attention_heads": 2, "num_key_value_heads": 2},
        [(OLD_STATIC, OLD_STATIC, OLD_STATIC, FLOAT), (DYNAMIC, DYNAMIC, DYNAMIC, DYNAMIC)],
        quantized.save_old_modelslim,
        dtype=torch.float16,
        is_smoothed=True,
    ),
    "qwen3-moe-w8a8": Quantized(
        "qwen3_moe",
        MOE | {"hidden_size": 32},
        [(STATIC, STATIC, DYNAMIC, DYNAMIC)] * 2,
        quantized.save_new_modelslim,
    ),
    "deepseek-v3-w8a8": Quantized(
        "deepseek_v3", DEEPSEEK, [(STATIC, STATIC, DYNAMIC, DYNAMIC)] * 2, quantized.save_new_modelslim
    ),
}
VISION = {
    "qwen3-vl": vision.Fixture(
        "qwen3_vl",
        "Qwen3VLForConditionalGeneration",
        vision.text_sizes(hidden=96, layers=2, head=64, intermediate_size=64)
        | {"rope_theta": 500.0, "rope_scaling": vision.mrope([12, 10, 10])},
        vision.vision_sizes(hidden=72, heads=1, depth=2, patch=8, deepstack=[0]),
        vision.AREAS | vision.HALVES,
    ),
}


@torch.no_grad()
def add_bf16_to_image_cases(folder: Path) -> None:
    expected = json.loads((folder / "expected.json").read_text())
    model, processor = vision.load_vision_model(folder, torch.bfloat16), vision.load_processor(folder)
    for case in expected["image_cases"]:
        messages = vision.messages_of(
            vision.CONVERSATIONS[case["name"]], case["messages"][0]["content"], for_api=False
        )
        prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
        inputs = processor(
            text=[prompt], images=[load_image(file) for file in case["images"]], return_tensors="pt"
        )
        distributions = model(**inputs, use_cache=False).logits[0].float().log_softmax(-1)
        case["bf16_logprobs"] = rounded(distributions[:-1].gather(1, inputs["input_ids"][0, 1:, None])[:, 0])
    write_json_lines(folder / "expected.json", expected)


def write_fixture(name: str, folder: Path) -> None:
    if name in TEXT:
        text.write_fixture(name, folder, TEXT)
    elif name in QUANTIZED:
        quantized.write_fixture(name, folder, QUANTIZED)
        (folder / "probes.safetensors").unlink()
    else:
        vision.write_fixture(name, folder, VISION)
        add_bf16_to_image_cases(folder)


if __name__ == "__main__":
    write_chosen([*TEXT, *QUANTIZED, *VISION], write_fixture, FIXTURES / "aligned", __doc__)
