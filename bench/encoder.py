#!/usr/bin/env python3
"""Time the vision encoder on one image, against that of transformers on as many threads.

Both have random weights, and take turns. transformers runs in the faster of fp32 and bf16, as judged on one
block, because bf16 takes many minutes on a CPU without instructions for it.
"""

import argparse
import copy
import json
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel

HERE = Path(__file__).parent
PROBE_GRID = (16, 16)


def build(config: Any, dtype: torch.dtype) -> Any:
    model = AutoModel.from_config(config, dtype=dtype, attn_implementation="sdpa")  # type: ignore[no-untyped-call]
    return model.eval()


@torch.inference_mode()
def time_transformers(model: Any, grid: tuple[int, int]) -> float:
    values = 3 * model.config.temporal_patch_size * model.config.patch_size**2
    patches = (2 * torch.rand(grid[0] * grid[1], values) - 1).to(model.dtype)
    began = time.perf_counter()
    model(patches, grid_thw=torch.tensor([[1, *grid]]))
    return time.perf_counter() - began


def faster_dtype(config: Any) -> torch.dtype:
    short = copy.deepcopy(config)
    short.depth, short.deepstack_visual_indexes = 1, []
    seconds = {}
    for dtype in (torch.float32, torch.bfloat16):
        model = build(short, dtype)
        seconds[dtype] = min(time_transformers(model, PROBE_GRID) for _ in range(2))
        print(f"transformers, one block of a small image in {dtype}: {seconds[dtype]:.2f} s", flush=True)
    return min(seconds, key=lambda dtype: seconds[dtype])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=HERE.parent / "build/encoder_bench")
    parser.add_argument("--model", type=Path, default=HERE / "encoder-2b", help="a folder with a config.json")
    parser.add_argument("--size", type=int, nargs=2, default=[1024, 768], metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--dtype", choices=["auto", "float32"], default="auto", help="moraine's")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    config = AutoConfig.from_pretrained(args.model).vision_config
    grid = (args.size[1] // config.patch_size, args.size[0] // config.patch_size)
    model = build(config, faster_dtype(config))
    time_transformers(model, PROBE_GRID)  # warms it up

    ours, theirs = [], []
    command = [str(word) for word in (args.program, args.model, *grid, args.threads, args.dtype)]
    for _ in range(args.rounds):
        line = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        ours.append(json.loads(line)["seconds"])
        theirs.append(time_transformers(model, grid))
        print(f"transformers {theirs[-1]:.2f} s, moraine {line}", end="", flush=True)
    our_median, their_median = statistics.median(ours), statistics.median(theirs)
    print(f"moraine {our_median:.2f} s, transformers in {model.dtype} {their_median:.2f} s")
    print(f"{their_median / our_median:.2f} times as fast")


if __name__ == "__main__":
    main()
