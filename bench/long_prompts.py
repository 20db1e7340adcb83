#!/usr/bin/env python3
"""Measure what a long prompt does to other requests, and how fast the disk or another server gives it.

    long_prompts.py sharing bench/moe-30b-slice --tokens 4000
    long_prompts.py restart bench/moe-30b-slice --tokens 16000
    long_prompts.py transfer bench/moe-30b-slice --tokens 8000

The model has random weights in four bits.
"""

import argparse
import itertools
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import requests

from server_process import TIMEOUT_SECONDS, Server, serve
from with_memory import evict

FLAGS = ("--load-format", "dummy", "--skip-tokenizer-init", "--quantization", "w4a8")
SHORT_TOKENS = 20


def new_prompt(length: int) -> list[int]:
    return random.choices(range(1000), k=length)


def first_token_seconds(server: Server, prompt: list[int]) -> float:
    began = time.perf_counter()
    server.post("/v1/completions", prompt=prompt, max_tokens=1)
    return time.perf_counter() - began


def beside_others(server: Server, length: int) -> tuple[float, float, list[float]]:
    """The long prompt's time, a short one's that comes a second later, and the gaps in a stream."""
    body = {"prompt": [1], "max_tokens": length, "ignore_eos": True, "stream": True}
    url = f"{server.url}/v1/completions"

    def short_one() -> float:
        time.sleep(1)
        return first_token_seconds(server, new_prompt(SHORT_TOKENS))

    with (
        requests.post(url, json=body, stream=True, timeout=TIMEOUT_SECONDS) as reply,
        ThreadPoolExecutor() as pool,
    ):
        long, short = pool.submit(first_token_seconds, server, new_prompt(length)), pool.submit(short_one)
        events = (line for line in reply.iter_lines(chunk_size=None) if line.startswith(b"data"))
        times = [time.perf_counter() for _ in itertools.takewhile(lambda _: not long.done(), events)]
    return long.result(), short.result(), [later - earlier for earlier, later in itertools.pairwise(times)]


def sharing(model: str, length: int, num_rounds: int) -> None:
    rounds = []
    with serve(model, *FLAGS) as server:
        for _ in range(num_rounds):
            alone = first_token_seconds(server, new_prompt(length))
            long, short, gaps = beside_others(server, length)
            rounds.append((alone, long / alone - 1, short, len(gaps) / long, max(gaps)))
    alone, loss, short, rate, gap = map(median, zip(*rounds, strict=True))
    print(f"{length} tokens take {alone:.1f} s alone, and {loss:+.1%} beside a stream and a short request")
    print(f"the short request's first token: {short:.2f} s")
    print(f"the stream: {rate:.1f} tokens a second, at most {gap:.2f} s apart")


def restart(model: str, length: int, num_rounds: int) -> None:
    prompt = new_prompt(length)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:

        def after_a_start(*, is_cold: bool = False) -> float:
            with serve(model, *FLAGS, "--prefix-cache-dir", folder) as server:
                if is_cold:
                    evict(Path(folder))
                return first_token_seconds(server, prompt)

        computed = after_a_start()
        print(f"{length} tokens are computed in {computed:.1f} s")
        for source, is_cold in (("the page cache", False), ("the disk", True)):
            seconds = median(after_a_start(is_cold=is_cold) for _ in range(num_rounds))
            print(f"and come back from {source} in {seconds:.2f} s, {computed / seconds:.0f} times as fast")


def transfer(model: str, length: int, num_rounds: int) -> None:
    with (
        serve(model, *FLAGS, "--kv-transfer-config.kv_role", "kv_producer") as producer,
        serve(model, *FLAGS, "--kv-transfer-config.kv_role", "kv_consumer") as consumer,
    ):

        def computed_and_fetched() -> tuple[float, float]:
            post = {"prompt": new_prompt(length), "max_tokens": 1}
            began = time.perf_counter()
            reply = producer.post("/v1/completions", **post, kv_transfer_params={"do_remote_decode": True})
            handed_over = time.perf_counter()
            consumer.post("/v1/completions", **post, kv_transfer_params=reply["kv_transfer_params"])
            return handed_over - began, time.perf_counter() - handed_over

        rounds = [computed_and_fetched() for _ in range(num_rounds)]
    computed, fetched = map(median, zip(*rounds, strict=True))
    print(f"{length} tokens are computed in {computed:.1f} s, and fetched in {fetched:.2f} s")


def main() -> None:
    suites = {suite.__name__: suite for suite in (sharing, restart, transfer)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=suites)
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    suites[args.suite](args.model, args.tokens, args.rounds)


if __name__ == "__main__":
    main()
