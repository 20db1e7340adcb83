#!/usr/bin/env python3
"""Quantise a published model with `msmodelslim quant`, and measure the result in its simulation and in moraine.

See modelslim_command.py for what to install.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from modelslim_command import INT8, STATIC, linear_quant, quantize
from tiny_models import log_distributions

PROMPTS = [
    "What is the capital of France?",
    "Write a Python function that reverses a list.",
    "The mitochondrion is the part of a cell that releases energy from food.",
    "Explain in two sentences why the sky is blue.",
]
RECIPES = {
    "static, every projection": [linear_quant(STATIC, INT8, "*_proj")],
    "static, down_proj left float": [linear_quant(STATIC, INT8, "*_proj", exclude=("*down_proj",))],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a text of at most 2,048 tokens")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--moraine", default=Path(__file__).resolve().parent.parent / "build" / "moraine")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokens = tokenizer.encode(args.text.read_text().strip())
    float_model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    exact = log_distributions(float_model, tokens)[:-1]
    with tempfile.TemporaryDirectory() as source:
        float_model.save_pretrained(source)
        tokenizer.save_pretrained(source)
        for name, steps in RECIPES.items():
            with tempfile.TemporaryDirectory() as out:
                simulated = log_distributions(
                    quantize("Qwen3-32B", Path(source), Path(out), steps, PROMPTS), tokens
                )
                command = [
                    args.moraine,
                    "perplexity",
                    out,
                    "--baseline",
                    source,
                    "--text",
                    args.text,
                    "--json",
                ]
                ours = json.loads(subprocess.check_output([*command, "--dtype", "float32"]))
            divergence = (exact.exp() * (exact - simulated[:-1])).sum(-1).mean()
            perplexity = (-simulated[torch.arange(len(tokens) - 1), tokens[1:]].mean()).exp()
            print(
                f"{name}, {ours['tokens']} tokens: KL divergence {divergence:.3f} in ModelSlim and "
                f"{ours['kl_divergence']:.3f} in moraine; perplexity {perplexity:.2f} and {ours['perplexity']:.2f}, "
                f"against {ours['baseline_perplexity']:.2f}"
            )


if __name__ == "__main__":
    main()
