"""How compare.py times each program."""

import json
import random
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import requests

from gguf_families import read_config
from make_gguf import write_gguf
from server_process import MORAINE, TIMEOUT_SECONDS, serve
from workloads import BATCH_DECODE, LONG_DECODE, LONG_PREFILL, SERVING, Model, Precision, Workload

Rates = dict[Workload, float]  # tokens a second


def run(*command: object, with_log: bool = False) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        sys.exit(f"{result.stderr[-2000:]}\nexit status {result.returncode} from: {shlex.join(words)}")
    return result.stdout + (result.stderr if with_log else "")


class Moraine:
    name = "moraine"

    def __init__(self, num_threads: int) -> None:
        self.num_threads = num_threads

    def measure(self, model: Model, precision: Precision, workloads: tuple[Workload, ...]) -> Rates:
        weights = () if model.gguf or precision.file else ("--load-format", "dummy")
        flags = (*weights, *precision.moraine_flags, "--threads", str(self.num_threads))
        path = precision.file or model.folder
        if LONG_PREFILL in workloads:
            both = self.rates(path, flags, replace(LONG_PREFILL, output_len=LONG_DECODE.output_len))
            return dict(zip((LONG_PREFILL, LONG_DECODE), both, strict=True))
        return {
            w: self.serve(model, flags, w) if w == SERVING else self.bench(path, flags, w) for w in workloads
        }

    def bench(self, path: Path, flags: tuple[str, ...], workload: Workload) -> float:
        prefill, decode = self.rates(path, flags, workload)
        return prefill if workload.input_len else decode

    def rates(self, path: Path, flags: tuple[str, ...], workload: Workload) -> tuple[float, float]:
        """Of prefill and of decode."""
        report = run(
            *(MORAINE, "bench", path, *flags, "--json", "--repeats", 1),
            # The first token comes out of the prefill, so it is not a step of decoding.
            *("--input-len", max(workload.input_len, 1), "--output-len", workload.output_len + 1),
            *("--depth", workload.depth, "--concurrency", workload.sequences),
        )
        rates = json.loads(report)
        return rates["prefill_tokens_per_second"], rates["decode_tokens_per_second"]

    def serve(self, model: Model, flags: tuple[str, ...], workload: Workload) -> float:
        """From the first request to the end of the last stream. No two prompts share a prefix."""
        vocabulary = range(read_config(model.folder)["vocab_size"])
        prompts = [random.choices(vocabulary, k=workload.input_len) for _ in range(workload.sequences + 1)]
        with serve(str(model.folder), *flags, *(() if model.gguf else ("--skip-tokenizer-init",))) as server:

            def complete(prompt: list[int], max_tokens: int = workload.output_len) -> int:
                body = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "top_p": 0.9}
                body |= {"stream": True, "stream_options": {"include_usage": True}}
                reply = requests.post(f"{server.url}/v1/completions", json=body, timeout=TIMEOUT_SECONDS)
                reply.raise_for_status()
                return int(re.findall(r'"total_tokens":\s*(\d+)', reply.text)[-1])

            complete(prompts.pop(), max_tokens=2)  # the peers warm up too
            began = time.perf_counter()
            with ThreadPoolExecutor(workload.sequences) as clients:
                num_tokens = sum(clients.map(complete, prompts))
            return num_tokens / (time.perf_counter() - began)


class Peer:
    def __init__(self, program: Path, num_threads: int, cache: Path) -> None:
        self.program = program.absolute()
        self.num_threads = num_threads
        self.cache = cache
        self.is_ik = "--run-time-repack" in run(self.program, "--help")
        self.name = "ik_llama.cpp" if self.is_ik else "llama.cpp"

    def measure(self, model: Model, precision: Precision, workloads: tuple[Workload, ...]) -> Rates:
        if self.is_ik and read_config(model.folder)["model_type"].startswith("qwen4"):
            return {}  # it lacks the family
        flags = ("-m", precision.file or self.gguf(model, precision.gguf_type), "-t", self.num_threads)
        # One run is both workloads of these turns.
        if SERVING in workloads:
            _, decode, whole = self.batched_bench(flags, SERVING)
            return {BATCH_DECODE: decode, SERVING: whole}
        if LONG_PREFILL in workloads:
            prefill, decode, _ = self.batched_bench(
                flags, replace(LONG_PREFILL, output_len=LONG_DECODE.output_len)
            )
            return {LONG_PREFILL: prefill, LONG_DECODE: decode}
        return {workload: self.bench(flags, workload) for workload in workloads}

    def gguf(self, model: Model, gguf_type: str) -> Path:
        """Made on first use, and then shared by all peers."""
        if gguf_type == "BF16" and model.gguf:
            return model.gguf
        path = self.cache / f"{model.name}-{gguf_type}.gguf"
        if path.exists():
            return path
        print(f"Making {path}", file=sys.stderr)
        self.cache.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        if model.gguf is None:
            write_gguf(model.folder, gguf_type, unfinished)
        else:
            # --pure quantises the output head too, as moraine does.
            quantize = self.program.with_name("llama-quantize")
            run(quantize, "--pure", model.gguf, unfinished, gguf_type)
        return unfinished.rename(path)

    def bench(self, flags: tuple[object, ...], workload: Workload) -> float:
        lengths: tuple[object, ...] = ("-p", workload.input_len, "-n", workload.output_len)
        if workload.depth and self.is_ik:
            lengths = ("-p", 0, "-n", 0, "-gp", f"{workload.depth},{workload.output_len}", "-w", 0)
        elif workload.depth:
            lengths += ("-d", workload.depth)
        fastest = ("-fa", 1, "-rtr", 1) if self.is_ik else ("-fa", 1)
        (test,) = json.loads(run(self.program, *flags, *fastest, *lengths, "-r", 1, "-o", "json"))
        return float(test["avg_ts"])

    def batched_bench(self, flags: tuple[object, ...], workload: Workload) -> tuple[float, float, float]:
        """The rates of prefill, of decode and of the whole."""
        w = workload
        context = max(w.sequences * (w.input_len + w.output_len), 4096)
        table = run(
            *(self.program.with_name("llama-batched-bench"), *flags, "-fa", "on", "-c", context),
            *("-npp", w.input_len, "-ntg", w.output_len, "-npl", w.sequences),
            *(("-rtr",) if self.is_ik else ()),
            with_log=True,
        )
        (row,) = re.findall(rf"\|\s*{w.input_len} \|.*", table)
        *_, prefill, _, decode, _, whole = map(float, row.strip("| ").split("|"))
        return prefill, decode, whole
