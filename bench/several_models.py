#!/usr/bin/env python3
"""Measure how models share the cores: each alone, together in one server, and together in a server each."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from server_process import Server, serve

OUTPUT_TOKENS = 32
TEXTS = [f"Passage {number}: " + "glaciers carry rock and leave it in ridges. " * 8 for number in range(16)]

# Sends one request, and returns the tokens or texts that it is worth.
Load = Callable[[Server, str], int]


def decode(server: Server, model: str) -> int:
    server.post("/v1/completions", model=model, prompt=[5], max_tokens=OUTPUT_TOKENS, ignore_eos=True)
    return OUTPUT_TOKENS


def embed(server: Server, model: str) -> int:
    server.post("/v1/embeddings", model=model, input=TEXTS, encoding_format="base64")
    return len(TEXTS)


LOADS: dict[str, Load] = {"chat": decode, "other chat": decode, "embed": embed}


def rates(servers: dict[str, Server], seconds: float) -> list[float]:
    """Of requests that end in time, so that none of them runs without the others."""
    began = time.monotonic()

    def rate(model: str) -> float:
        total, taken = 0, seconds
        while True:
            amount = LOADS[model](servers[model], model)
            if time.monotonic() - began > seconds:
                return total / taken
            total, taken = total + amount, time.monotonic() - began

    with ThreadPoolExecutor() as pool:
        return list(pool.map(rate, servers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chat", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--embed", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--seconds", type=float, default=8)
    args = parser.parse_args()
    models = {"chat": args.chat, "other chat": args.chat, "embed": args.embed}

    with ExitStack() as stack:
        config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "models.yaml")
        entries = [{"model": model, "served-model-name": name} for name, model in models.items()]
        config.write_text(json.dumps({"models": entries}))
        one = stack.enter_context(serve(f"--config={config}"))
        own = {
            name: stack.enter_context(serve(model, "--served-model-name", name))
            for name, model in models.items()
        }

        print("| Busy | Tokens or texts a second, in one server | In a server each |\n|---|---|---|")
        for busy in (["chat"], ["embed"], ["chat", "embed"], ["chat", "other chat"]):
            cells = [
                rates(servers, args.seconds)
                for servers in (dict.fromkeys(busy, one), {n: own[n] for n in busy})
            ]
            figures = " | ".join(" and ".join(f"{rate:.0f}" for rate in cell) for cell in cells)
            print(f"| {' and '.join(busy)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
