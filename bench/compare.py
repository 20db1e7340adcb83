#!/usr/bin/env python3
"""Compare moraine's speed with llama.cpp's and ik_llama.cpp's, on random weights of the same shapes.

Build each peer for this machine, and keep its llama-quantize beside its llama-bench. The programs
take turns, because a machine's speed drifts. Prints a Markdown table; progress goes to stderr.
"""

import argparse
import itertools
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from make_gguf import SHAPES, config_path, write_gguf
from server_process import MORAINE


@dataclass(frozen=True)
class Precision:
    moraine_flags: tuple[str, ...]
    gguf_type: str


PRECISIONS = {
    "8-bit": Precision(("--quantization", "w8a8-dynamic"), "Q8_0"),
    "4-bit": Precision(("--quantization", "w4a8"), "Q4_0"),
    "bf16": Precision((), "BF16"),
}


@dataclass(frozen=True)
class Case:
    """Either a prefill, or a decode that begins `depth` tokens into its sequence."""

    shape: str
    precision: str
    input_len: int = 0
    output_len: int = 0
    depth: int = 0

    def __str__(self) -> str:
        work = f"{self.input_len}-token prefill" if self.input_len else "decode"
        after = f" after {self.depth:,} tokens" if self.depth else ""
        return f"{self.shape}, {self.precision}, {work}{after}"


def run(*command: object) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        sys.exit(f"{result.stderr[-2000:]}\nexit status {result.returncode} from: {shlex.join(words)}")
    return result.stdout


class Moraine:
    name = "moraine"

    def tokens_per_second(self, case: Case, num_threads: int, num_repeats: int) -> float:
        report = run(
            *(MORAINE, "bench", config_path(case.shape).parent, "--load-format", "dummy", "--json"),
            *PRECISIONS[case.precision].moraine_flags,
            # The first token comes out of the prefill, so it is not a step of decoding.
            *("--input-len", max(case.input_len, 1), "--output-len", case.output_len + 1),
            *("--depth", case.depth, "--threads", num_threads, "--repeats", num_repeats),
        )
        phase = "prefill" if case.input_len else "decode"
        return float(json.loads(report)[f"{phase}_tokens_per_second"])


class Peer:
    def __init__(self, program: Path, cache: Path) -> None:
        self.program = program.absolute()
        self.cache = cache
        self.is_ik = "--run-time-repack" in run(self.program, "--help")
        self.name = "ik_llama.cpp" if self.is_ik else "llama.cpp"

    def gguf(self, shape: str, gguf_type: str) -> Path:
        """Made on first use, and then shared by all peers."""
        path = self.cache / f"{shape}-{gguf_type}.gguf"
        if path.exists():
            return path
        print(f"Making {path}", file=sys.stderr)
        self.cache.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        if gguf_type == "BF16":
            write_gguf(shape, unfinished, seed=0)
        else:
            # --pure quantises the output head too, as moraine does.
            quantize = self.program.with_name("llama-quantize")
            run(quantize, "--pure", self.gguf(shape, "BF16"), unfinished, gguf_type)
        return unfinished.rename(path)

    def workload_flags(self, case: Case) -> tuple[object, ...]:
        if not case.depth:
            return ("-p", case.input_len, "-n", case.output_len)
        if self.is_ik:
            return ("-p", 0, "-n", 0, "-gp", f"{case.depth},{case.output_len}")
        return ("-p", 0, "-n", case.output_len, "-d", case.depth)

    def tokens_per_second(self, case: Case, num_threads: int, num_repeats: int) -> float:
        report = run(
            *(self.program, "-m", self.gguf(case.shape, PRECISIONS[case.precision].gguf_type), "-o", "json"),
            *(("-fa", 1, "-rtr", 1) if self.is_ik else ("-fa", 1)),
            *self.workload_flags(case),
            *("-t", num_threads, "-r", num_repeats),
        )
        (test,) = json.loads(report)
        return float(statistics.median(test["samples_ts"]))


def measure(programs: Sequence[Moraine | Peer], case: Case, args: argparse.Namespace) -> list[float]:
    """Each program's median over the rounds. Each round is begun by the next program."""
    speeds: list[list[float]] = [[] for _ in programs]
    for round_index, turn in itertools.product(range(args.rounds), range(len(programs))):
        index = (round_index + turn) % len(programs)
        speed = programs[index].tokens_per_second(case, args.threads, args.repeats)
        print(f"{case}, round {round_index + 1}: {programs[index].name} {speed:.1f}", file=sys.stderr)
        speeds[index].append(speed)
    return [statistics.median(runs) for runs in speeds]


def print_table(names: Sequence[str], results: dict[Case, list[float]]) -> None:
    has_peers = len(names) > 1
    header = ["Tokens a second", *names, *(["Ratio to the faster peer"] if has_peers else [])]
    rows = [header, ["---", *["---:"] * (len(header) - 1)]]
    for case, speeds in results.items():
        ratio = [f"{speeds[0] / max(speeds[1:]):.2f}"] if has_peers else []
        rows.append([str(case), *(f"{speed:.1f}" for speed in speeds), *ratio])
    for row in rows:
        print(f"| {' | '.join(row)} |")


def cpu_name() -> str:
    found = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else os.uname().machine


def num_physical_cores() -> int:
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({Path(siblings.format(cpu)).read_text() for cpu in os.sched_getaffinity(0)})


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("peers", nargs="*", type=Path, help="paths of llama-bench programs")
    add("--shapes", nargs="+", choices=SHAPES, default=SHAPES, help="model shapes")
    add("--precisions", nargs="+", choices=PRECISIONS, default=["8-bit"], help="forms of the weights")
    workloads = ["prefill", "decode", "deep-decode"]
    add("--workloads", nargs="+", choices=workloads, default=workloads[:2], help="what to time")
    add("--input-len", type=positive, default=512, help="tokens of a prefill")
    add("--output-len", type=positive, default=64, help="steps of a decode")
    add("--depth", type=positive, default=4096, help="tokens that come before a deep decode")
    add("--rounds", type=positive, default=3, help="turns that each program gets")
    add("--repeats", type=positive, default=3, help="measurements in each turn")
    add("--threads", type=positive, default=num_physical_cores(), help="for every program")
    add("--cache", type=Path, default=Path.home() / ".cache/moraine/gguf", help="for the peers' weights")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    lengths = {
        "prefill": {"input_len": args.input_len},
        "decode": {"output_len": args.output_len},
        "deep-decode": {"output_len": args.output_len, "depth": args.depth},
    }
    cases = [
        Case(shape, precision, **lengths[workload])
        for shape, precision, workload in itertools.product(args.shapes, args.precisions, args.workloads)
    ]
    try:
        programs: list[Moraine | Peer] = [Moraine(), *(Peer(path, args.cache) for path in args.peers)]
        results = {case: measure(programs, case, args) for case in cases}
    except OSError as error:
        sys.exit(str(error))
    print(f"{cpu_name()}; threads: {args.threads}; medians of interleaved rounds: {args.rounds}\n")
    print_table([program.name for program in programs], results)


if __name__ == "__main__":
    main()
