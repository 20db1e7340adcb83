#!/usr/bin/env python3
"""Compare moraine with OpenVINO GenAI and vLLM's CPU build on a real model, in runs that take turns.

Each peer lives in a Python environment of its own, and stays loaded but stopped between its turns.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from random import choices

INPUT_LEN = 512
OUTPUT_LEN = 64
ANSWER = "rates: "  # the peers print much else

# Both would report their use, and vLLM would take most of the memory and leave a core idle.
PEER_SETTINGS = {
    "CI": "true",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
}

Generate = Callable[[list[int], int], object]  # a prompt, and how many tokens to add
Rates = dict[str, float]


def rates_of(generate: Generate) -> Rates:
    def seconds(input_len: int, output_len: int) -> float:
        prompt = choices(range(100, 30_000), k=input_len)
        began = time.perf_counter()
        generate(prompt, output_len)
        return time.perf_counter() - began

    prefill = INPUT_LEN / seconds(INPUT_LEN, 1)
    return {"prefill": prefill, "decode": OUTPUT_LEN / (seconds(8, 1 + OUTPUT_LEN) - seconds(8, 1))}


def load_openvino(folder: str) -> Generate:
    import numpy as np
    import openvino
    import openvino_genai

    pipeline = openvino_genai.LLMPipeline(folder, "CPU")
    return lambda prompt, count: pipeline.generate(
        openvino.Tensor(np.array([prompt], np.int64)), max_new_tokens=count, ignore_eos=True, do_sample=False
    )


def load_vllm(model: str, dtype: str) -> Generate:
    import vllm

    engine = vllm.LLM(model, dtype=dtype, max_model_len=1024, enforce_eager=True)
    return lambda prompt, count: engine.generate(
        {"prompt_token_ids": prompt},
        vllm.SamplingParams(max_tokens=count, ignore_eos=True, temperature=0),
        use_tqdm=False,
    )


def answer_as_peer(kind: str, *model: str) -> None:
    generate = load_openvino(*model) if kind == "openvino" else load_vllm(*model)
    for _ in sys.stdin:
        print(f"\n{ANSWER}{json.dumps(rates_of(generate))}", flush=True)


@contextmanager
def peer(python: str, kind: str, *model: str) -> Iterator[Callable[[], Rates]]:
    command = [python, __file__, "--as-peer", kind, *model]
    pipe, environment = subprocess.PIPE, os.environ | PEER_SETTINGS
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, env=environment, start_new_session=True
    ) as process:

        def measure() -> Rates:
            os.killpg(process.pid, signal.SIGCONT)
            print(file=process.stdin, flush=True)
            answer = next((line for line in process.stdout or () if line.startswith(ANSWER)), None)
            if answer is None:
                sys.exit(f"{kind} ended on {model[0]}")
            os.killpg(process.pid, signal.SIGSTOP)
            return dict(json.loads(answer.removeprefix(ANSWER)))

        try:
            measure()  # to warm up
            yield measure
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    # The peers' environments lack what these need.
    from features import compare
    from server_process import Server, serve

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument(
        "--openvino", nargs="+", default=[], help="its Python, then folders that optimum-cli exported"
    )
    parser.add_argument("--vllm", help="its Python")
    parser.add_argument("--vllm-dtype", default="float32", help="bfloat16 is faster where the CPU has it")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    def generate(server: Server, prompt: list[int], count: int) -> None:
        server.post("/v1/completions", prompt=prompt, max_tokens=count, ignore_eos=True, temperature=0)

    with ExitStack() as stack:
        settings: dict[str, Callable[[], Rates]] = {}
        for flags in ((), ("--quantization", "w8a8-dynamic"), ("--quantization", "w4a8")):
            server = stack.enter_context(serve(args.model, *flags))
            settings[" ".join(("moraine", *flags[1:]))] = partial(rates_of, partial(generate, server))
        for folder in args.openvino[1:]:
            settings[f"OpenVINO {folder}"] = stack.enter_context(peer(args.openvino[0], "openvino", folder))
        if args.vllm:
            settings["vLLM"] = stack.enter_context(peer(args.vllm, "vllm", args.model, args.vllm_dtype))
        compare(settings, args.rounds)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as-peer"]:
        answer_as_peer(*sys.argv[2:])
    else:
        main()
