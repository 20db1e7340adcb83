#!/usr/bin/env python3
"""Measure what ranks, graphs, drafts, structured output, long prompts and a busy core do to speed.

The settings of a suite take turns, and each is compared with the first of its round.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import requests
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from programs import run
from server_process import MORAINE, TIMEOUT_SECONDS, Server, serve

DENSE = Path(__file__).resolve().parent / "dense-0.6b"
MOE_1B = (str(Path(__file__).resolve().parent / "moe-1b"), "--load-format", "dummy")
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
W8A8 = ("--quantization", "w8a8-dynamic")
NGRAM = ("--speculative-config", '{"method": "ngram", "num_speculative_tokens": 8}')

PASSAGE = """\
A glacier moves a few centimetres a day, and it carries whatever falls on it. Where the ice melts, the \
stones are left behind in a ridge called a moraine. By dating the ridges in a valley, geologists can tell \
how far the ice reached in each century. Lichens help with that, since they grow on bare rock at a steady \
rate, and so do the rings of trees that the ice once pushed over. Old paintings and tax records fill in \
the rest. Most valleys of the Alps show the same story: two great advances, a long pause, and then a \
retreat that has not yet ended. Some glaciers are now three kilometres shorter than they were."""

Rates = dict[str, float]  # tokens a second, by task


def compare(settings: dict[str, Callable[[], Rates]], num_rounds: int) -> None:
    rounds = [{name: measure() for name, measure in settings.items()} for _ in range(num_rounds)]
    baseline = next(iter(settings))
    print("| Task | Setting | Tokens a second | Ratio (range) |\n|---|---|---:|---:|")
    for task in rounds[0][baseline]:
        for name in settings:
            rate = statistics.median(one[name][task] for one in rounds)
            ratios = [one[name][task] / one[baseline][task] for one in rounds]
            spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            print(f"| {task} | {name} | {rate:.1f} | {spread} |")


def bench(*flags: str, tasks: tuple[str, ...] = ("prefill", "decode")) -> Rates:
    report = json.loads(run(MORAINE, "bench", *flags, "--repeats", 1, "--json"))
    return {task: report[f"{task}_tokens_per_second"] for task in tasks}


def ranks(num_rounds: int) -> None:
    workload = (*MOE_1B, *W8A8, "--concurrency", "16", "--input-len", "64", "--output-len", "32")
    layouts = [
        "--threads 2",
        "--threads 1 -tp 2",
        "--threads 1 -tp 2 --enable-expert-parallel",
        "--threads 1 -dp 2 --enable-expert-parallel",
    ]
    compare({f"`{flags}`": partial(bench, *workload, *flags.split()) for flags in layouts}, num_rounds)


def graphs(num_rounds: int) -> None:
    decode = partial(
        bench, DEFAULT_MODEL, *W8A8, "--input-len", "16", "--output-len", "128", tasks=("decode",)
    )
    compare({"eager": partial(decode, "--enforce-eager"), "graphs": decode}, num_rounds)


def decode_rate(server: Server, prompt: str | list[int], temperature: float, **fields: Any) -> float:
    """The first request puts the prompt in the cache."""
    body = {"prompt": prompt, "temperature": temperature, "seed": 1, "ignore_eos": True, **fields}
    server.post("/v1/completions", max_tokens=1, **body)
    began = time.perf_counter()
    usage = server.post("/v1/completions", max_tokens=120, **body)["usage"]
    return float(usage["completion_tokens"]) / (time.perf_counter() - began)


def writing_rates(server: Server) -> Rates:
    return {
        "copying": decode_rate(server, f"Original:\n{PASSAGE}\n\nExact copy:\nA glacier moves", 0),
        "writing on": decode_rate(server, f"{PASSAGE}\n\nWhy this matters:", 1),
    }


def ngram(num_rounds: int) -> None:
    with ExitStack() as stack:
        servers = {"no drafts": serve(DEFAULT_MODEL), "ngram": serve(DEFAULT_MODEL, *NGRAM)}
        compare(
            {name: partial(writing_rates, stack.enter_context(server)) for name, server in servers.items()},
            num_rounds,
        )


def mtp(num_rounds: int) -> None:
    """Random weights make every draft fail, so a ratio is what the drafts cost."""

    def drafting(count: int, *, is_adaptive: bool) -> tuple[str, ...]:
        keys = {"method": "mtp", "num_speculative_tokens": count, "enable_adaptive_verification": is_adaptive}
        return ("--speculative-config", json.dumps(keys))

    def rate(shape: str, server: Server) -> Rates:
        return {shape: decode_rate(server, list(range(16)), 1)}

    settings = {
        "no drafts": (),
        "always 1": drafting(1, is_adaptive=False),
        "always 3": drafting(3, is_adaptive=False),
        "up to 3": drafting(3, is_adaptive=True),
    }
    for shape in ("qwen3.5-slice", "deepseek-v3-slice"):
        model = (str(DENSE.with_name(shape)), "--load-format", "dummy", "--skip-tokenizer-init")
        flags = ("--quantization", "w4a8", "--max-model-len", "256")
        with ExitStack() as stack:
            servers = {
                name: stack.enter_context(serve(*model, *flags, *own)) for name, own in settings.items()
            }
            compare({name: partial(rate, shape, server) for name, server in servers.items()}, num_rounds)


def write_wide_model(folder: Path) -> None:
    """Qwen3-0.6B's shape. Pairs of the default model's tokens fill that vocabulary up to the shape's size."""
    config = DENSE / "config.json"
    shutil.copy(config, folder)
    shutil.copy(hf_hub_download(DEFAULT_MODEL, "tokenizer_config.json"), folder)
    tokenizer = json.loads(Tokenizer.from_file(hf_hub_download(DEFAULT_MODEL, "tokenizer.json")).to_str())
    vocabulary = tokenizer["model"]["vocab"]
    pieces = list(vocabulary)[len(tokenizer["added_tokens"]) :]
    short = [piece for piece in pieces if len(piece) <= 6]
    choose = random.Random(1).choice
    size = json.loads(config.read_text())["vocab_size"]
    while len(vocabulary) < size:
        vocabulary.setdefault(choose(short) + choose(short), len(vocabulary))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


@contextmanager
def serve_wide_model(*flags: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        write_wide_model(Path(folder))
        with serve(folder, "--load-format", "dummy", *W8A8, *flags) as server:
            yield server


def structured(num_rounds: int) -> None:
    """Every request compiles its schema anew, and a bounded string never meets a state twice."""

    def rate(server: Server, item: dict[str, Any] | None) -> Rates:
        schema = {"type": "array", "items": item, "minItems": 100}
        return {"decode": decode_rate(server, "A list:", 1, guided_json=schema if item else None)}

    fields = {
        "name": {"type": "string", "maxLength": 20},
        "day": {"type": "string", "format": "date"},
        "size": {"type": "number", "minimum": 0},
    }
    items: dict[str, dict[str, Any] | None] = {
        "no schema": None,
        "strings": {"type": "string"},
        "bounded strings": {"type": "string", "maxLength": 2000},
        "a pattern": {"type": "string", "pattern": "^[a-zA-Z ]{1,2000}$"},
        "objects": {"type": "object", "properties": fields, "required": list(fields)},
    }
    with serve_wide_model() as server:
        compare({name: partial(rate, server, item) for name, item in items.items()}, num_rounds)


def op_seconds(server: Server, op: str = ".+") -> float:
    sheet = requests.get(f"{server.url}/metrics", timeout=TIMEOUT_SECONDS).text
    return sum(map(float, re.findall(rf'^moraine:op_seconds_total.*op="{op}"\S* (\S+)', sheet, re.MULTILINE)))


def overhead(num_rounds: int) -> None:
    """The share of streaming clients' time that is in no op. Random weights make the widest nucleus."""

    def share(server: Server, num_clients: int) -> float:
        body = {"prompt": "Hello", "max_tokens": 100, "ignore_eos": True, "top_p": 0.9, "stream": True}

        def stream(_: int) -> None:
            requests.post(
                f"{server.url}/v1/completions", json=body, timeout=TIMEOUT_SECONDS
            ).raise_for_status()

        before, began = op_seconds(server), time.perf_counter()
        with ThreadPoolExecutor(num_clients) as clients:
            list(clients.map(stream, range(num_clients)))
        seconds = time.perf_counter() - began
        return 1 - (op_seconds(server) - before) / seconds

    print("| Clients | Outside the ops (range) |\n|---:|---:|")
    with serve_wide_model("--profile") as server:
        for num_clients in (1, 16):
            shares = [share(server, num_clients) for _ in range(num_rounds)]
            spread = f"{statistics.median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
            print(f"| {num_clients} | {spread} |")


def long(num_rounds: int) -> None:
    """A prompt of the usual length, and one of ten times that."""

    def measure(length: int) -> tuple[float, float, int]:
        with serve(
            str(DENSE), "--load-format", "dummy", "--skip-tokenizer-init", *W8A8, "--profile"
        ) as server:
            server.post("/v1/completions", prompt=random.choices(range(1000), k=length), max_tokens=1)
            attention = op_seconds(server, "attention")
            return attention, op_seconds(server) - attention, server.peak_memory_bytes()

    print("| Prompt | Attention | All other ops | Peak memory |\n|---:|---:|---:|---:|")
    rounds = [{length: measure(length) for length in (512, 5120)} for _ in range(num_rounds)]
    for length in rounds[0]:
        attention, rest, peak = map(statistics.median, zip(*(one[length] for one in rounds), strict=True))
        print(f"| {length:,} | {attention:.2f} s | {rest:.2f} s | {peak / 1e6:,.0f} MB |")


def busy(num_rounds: int) -> None:
    """Another process keeps one core busy."""
    workload = (*MOE_1B, *W8A8, "--input-len", "256", "--output-len", "64")

    def beside_a_loop() -> Rates:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as loop:
            try:
                os.sched_setaffinity(loop.pid, [max(os.sched_getaffinity(0))])
                return bench(*workload)
            finally:
                loop.kill()

    one_thread = partial(bench, *workload, "--threads", "1")
    compare(
        {"alone": partial(bench, *workload), "beside a loop": beside_a_loop, "one thread": one_thread},
        num_rounds,
    )


def main() -> None:
    suites = {
        suite.__name__: suite for suite in (ranks, graphs, ngram, mtp, structured, overhead, long, busy)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    suites[args.suite](args.rounds)


if __name__ == "__main__":
    main()
