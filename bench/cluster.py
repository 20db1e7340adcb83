#!/usr/bin/env python3
"""Measure the layouts for several machines, with one core for each rank.

cluster.py stages SHAPE    -pp 2 against one core and -tp 2, on two nodes, with what `plan --nodes` expects
cluster.py replicas        a stream's time between tokens, while another replica has a long prompt
cluster.py experts MODEL TEXT OTHER_TEXT    the fullest of 8 ranks on both, placed by the first's load
"""

import argparse
import itertools
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean, median, quantiles

import requests

from compare import measure_limits
from features import MOE_1B, W8A8, Rates, compare
from long_prompts import first_token_seconds, new_prompt
from programs import run
from server_process import MORAINE, TIMEOUT_SECONDS, serve
from two_nodes import two_nodes

ONE_CORE = (*MOE_1B, *W8A8, "--threads", "1")
NUM_RANKS = 8


def decode_rate(model: tuple[str, ...], layout: str, delay_ms: float, num_sequences: int = 16) -> Rates:
    workload = (
        "--concurrency",
        num_sequences,
        "--input-len",
        4,
        "--output-len",
        24,
        "--repeats",
        1,
        "--json",
    )
    flags = (*model, "--load-format", "dummy", "--threads", 1, *layout.split(), *workload)
    with two_nodes(delay_ms / 1e3) as nodes:
        report = json.loads(run(*(nodes.launcher(1) if layout else []), MORAINE, "bench", *flags))
    return {"decode": report["decode_tokens_per_second"]}


def stages(args: argparse.Namespace) -> None:
    """A stage's step has half of the sequences, so two stages cannot pass twice the speed of one core at 8."""
    model = (args.rest[0], *W8A8)
    settings = {
        f"one core, {count} sequences": partial(decode_rate, model, "", 0, count) for count in (16, 8)
    }
    for delay, layout in itertools.product((0, 1), ("-pp 2", "-tp 2")):
        settings[f"{layout}, {delay} ms"] = partial(decode_rate, model, layout, delay)
    compare(dict(settings), args.rounds)
    core = measure_limits(num_threads=1)
    bandwidth, compute = core.bytes_per_second / 1e9, core.products_per_second["8-bit"] / 1e9
    speeds = ("--memory-bandwidth", bandwidth, "--compute", compute, "--link-bandwidth", 10)
    for count, latency in ((1, 0.02), (2, 0.02), (2, 1.02)):
        plan = run(MORAINE, "plan", *model, *speeds, "--nodes", count, "--link-latency", latency, "--json")
        rates = {
            each["flags"]: round(each["estimated_tokens_per_second"]) for each in json.loads(plan)["layouts"]
        }
        print(f"estimated at {latency} ms: {rates}")


def replicas(_args: argparse.Namespace) -> None:
    length = 1500
    body = {"prompt": [1], "max_tokens": 8000, "ignore_eos": True, "stream": True}
    with serve(*ONE_CORE, "--skip-tokenizer-init", "-dp", "2") as server, ThreadPoolExecutor() as pool:
        alone = first_token_seconds(server, new_prompt(length))
        with requests.post(
            f"{server.url}/v1/completions", json=body, stream=True, timeout=TIMEOUT_SECONDS
        ) as reply:
            times = (
                time.perf_counter() for line in reply.iter_lines(chunk_size=None) if line.startswith(b"data")
            )
            gaps = (later - earlier for earlier, later in itertools.pairwise(times))
            usual = median(itertools.islice(gaps, 100))
            long = pool.submit(first_token_seconds, server, new_prompt(length))
            ratios = [gap / usual for gap in itertools.takewhile(lambda _: not long.done(), gaps)]
    print(f"{1e3 * usual:.1f} ms between tokens; beside {length} tokens in the other replica, times that:")
    print(f"mean {mean(ratios):.2f}, 95% within {quantiles(ratios, n=20)[-1]:.2f}, at most {max(ratios):.2f}")
    print(f"the prompt takes {long.result():.1f} s, and {alone:.1f} s alone")


def experts(args: argparse.Namespace) -> None:
    model, *texts = args.rest
    layout = ("-dp", NUM_RANKS, "--enable-expert-parallel")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("seen.json", "unseen.json")]
        for text, file in zip(texts, files, strict=True):
            run(MORAINE, "perplexity", model, *W8A8, "--text", text, "--save-expert-load", file)
        unseen = json.loads(files[1].read_text())["expert_tokens"]
        for num_redundant in (0, NUM_RANKS):
            redundancy = ("--eplb-config.num_redundant_experts", num_redundant)
            plan = json.loads(
                run(MORAINE, "plan", model, *layout, *redundancy, "--expert-load", files[0], "--json")
            )
            placements = plan["expert_placement"]
            after = mean(imbalance(placements[layer], load) for layer, load in unseen.items())
            print(
                f"{num_redundant} redundant: {plan['expert_imbalance']} on the first text, {after:.3f} on the other"
            )
    each = len(unseen["0"]) // NUM_RANKS
    plain = [list(range(rank * each, (rank + 1) * each)) for rank in range(NUM_RANKS)]
    print(f"in their own order, {mean(imbalance(plain, load) for load in unseen.values()):.3f} on the other")


def imbalance(placement: list[list[int]], load: list[int]) -> float:
    placed = list(itertools.chain(*placement))
    return (
        max(sum(load[e] / placed.count(e) for e in rank) for rank in placement) * len(placement) / sum(load)
    )


def main() -> None:
    suites = {suite.__name__: suite for suite in (stages, replicas, experts)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=suites)
    parser.add_argument("rest", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    suites[args.suite](args)


if __name__ == "__main__":
    main()
