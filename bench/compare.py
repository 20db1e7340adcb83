#!/usr/bin/env python3
"""Compare moraine's speed with llama.cpp's and ik_llama.cpp's, and with the machine's limits.

Build each peer for this machine, and keep its llama-quantize and llama-batched-bench beside its llama-bench.
The programs take turns, because a machine's speed drifts. Prints a Markdown table; progress goes to stderr.
"""

import argparse
import itertools
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from make_gguf import SHAPES, shape_folder
from programs import Moraine, Peer, run
from server_process import MORAINE
from workloads import (
    BATCH_DECODE,
    DECODE,
    DEEP_DECODE,
    LONG_DECODE,
    LONG_PREFILL,
    PRECISIONS,
    PREFILL,
    SERVING,
    Limits,
    Model,
    Precision,
    Workload,
    ceiling,
    precision_of_file,
    read_shape,
)

# What each program does in one turn.
TURNS = {
    "prefill": (PREFILL,),
    "decode": (DECODE,),
    "deep": (DEEP_DECODE,),
    "batch": (BATCH_DECODE, SERVING),
    "long": (LONG_PREFILL, LONG_DECODE),
}


def is_timed(model: Model, precision: Precision, turn: str) -> bool:
    """The turns that take minutes run in one precision each, and slices at real width in four bits alone."""
    is_short = turn in ("prefill", "decode")
    if model.name.endswith("-slice"):
        return precision.name == "4-bit" and (is_short or (turn, model.name) == ("long", "moe-30b-slice"))
    return is_short or (precision.name == "8-bit" and turn != "long")


@dataclass
class Case:
    """Each list has an entry for each round."""

    rates: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # by program
    shares: list[float] = field(default_factory=list)  # moraine's, of the limit
    limit: str = ""

    def ratios(self) -> list[float]:
        """To the peer with the higher median."""
        peer = max((rates for name, rates in self.rates.items() if name != Moraine.name), key=median)
        return [ours / theirs for ours, theirs in zip(self.rates[Moraine.name], peer, strict=True)]


def measure_limits(num_threads: int) -> Limits:
    report = json.loads(run(MORAINE.with_name("limits_bench"), num_threads))
    rates = {name: 1e9 * rate for name, rate in report["gmac_per_second"].items()}
    return Limits(1e9 * report["read_gb_per_second"], rates)


class Comparison:
    def __init__(self, programs: Sequence[Moraine | Peer], num_threads: int) -> None:
        self.programs = programs
        self.num_threads = num_threads
        self.cases: dict[str, Case] = defaultdict(Case)
        self.limits: list[Limits] = []

    def run_round(self, first: int, model: Model, precision: Precision, turn: tuple[Workload, ...]) -> None:
        """Begun by the program numbered `first`. The limits are measured just before moraine's turn."""
        for index in range(first, first + len(self.programs)):
            program = self.programs[index % len(self.programs)]
            if isinstance(program, Moraine):
                self.limits.append(measure_limits(self.num_threads))
            for workload, rate in program.measure(model, precision, turn).items():
                name = f"{model.name}, {precision.name}, {workload.name}"
                print(f"{name}: {program.name} {rate:.1f}", file=sys.stderr)
                case = self.cases[name]
                case.rates[program.name].append(rate)
                if isinstance(program, Moraine) and (
                    found := ceiling(model.folder, precision, workload, self.limits[-1])
                ):
                    most, case.limit = found
                    case.shares.append(rate / most)

    def print_table(self) -> None:
        names = [program.name for program in self.programs]
        has_peers = len(names) > 1
        header = ["Tokens a second", *names, *(["Ratio (range)"] if has_peers else []), "Share of the limit"]
        rows = [header, ["---", *["---:"] * (len(header) - 1)]]
        for name, case in self.cases.items():
            rates = (case.rates.get(program) for program in names)
            rows.append([name, *(f"{median(own):.1f}" if own else "" for own in rates)])
            if has_peers:
                ratios = case.ratios()
                rows[-1].append(f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
            rows[-1].append(f"{median(case.shares):.0%} of {case.limit}" if case.shares else "")
        for row in rows:
            print(f"| {' | '.join(row)} |")

    def print_limits(self) -> None:
        print(f"Memory: {median(limits.bytes_per_second for limits in self.limits) / 1e9:.0f} GB/s")
        for precision in PRECISIONS:
            rate = median(limits.products_per_second[precision.name] for limits in self.limits)
            print(f"Arithmetic, {precision.name}: {rate / 1e9:.0f} GMAC/s")

    def draw(self, file: Path) -> None:
        figure = Figure(figsize=(8, 1 + 0.24 * len(self.cases)), layout="constrained")
        axes = figure.subplots()
        ratios = [median(case.ratios()) for case in self.cases.values()]
        axes.bar_label(axes.barh(list(self.cases), ratios, color="#3b7ea1"), fmt="%.2f", padding=3)
        axes.axvline(1, color="black", linewidth=1)
        axes.margins(x=0.1, y=0.01)
        axes.invert_yaxis()
        axes.set_xlabel("moraine's speed, as a multiple of the faster peer's")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(file, dpi=100)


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
    precisions = [precision.name for precision in PRECISIONS]
    add("peers", nargs="*", type=Path, help="paths of llama-bench programs")
    add("--shapes", nargs="*", choices=SHAPES, default=SHAPES, help="models with random weights")
    add("--real", nargs=2, type=Path, metavar=("FOLDER", "GGUF"), help="a real model, and the same in BF16")
    add(
        "--file",
        nargs=2,
        type=Path,
        action="append",
        default=[],
        metavar=("FOLDER", "GGUF"),
        help="a GGUF file for all programs to run, after a folder with its config.json",
    )
    add("--precisions", nargs="+", choices=precisions, default=precisions, help="forms of the weights")
    add("--workloads", nargs="+", choices=TURNS, default=list(TURNS), help="what to time")
    add("--rounds", type=positive, default=3, help="turns that each program gets")
    add("--threads", type=positive, default=num_physical_cores(), help="for every program")
    add("--chart", type=Path, help="an image of the ratios to write")
    add("--cache", type=Path, default=Path.home() / ".cache/moraine/gguf", help="for the peers' weights")
    args = parser.parse_args()
    if not args.shapes and not args.real and not args.file:
        parser.error("there is nothing to time: give --shapes, --real or --file")
    if args.chart and not args.peers:
        parser.error("--chart needs a peer")
    return args


def main() -> None:
    args = parse_arguments()
    models = [Model(shape, shape_folder(shape)) for shape in args.shapes]
    if args.real:
        models.append(Model(args.real[1].stem, *args.real))
    precisions = [precision for precision in PRECISIONS if precision.name in args.precisions]
    subjects = [*itertools.product(models, precisions)]
    try:
        subjects += [
            (Model(file.stem, folder), precision_of_file(file, read_shape(folder)))
            for folder, file in args.file
        ]
        peers = [Peer(path, args.threads, args.cache) for path in args.peers]
        comparison = Comparison([Moraine(args.threads), *peers], args.threads)
        for (model, precision), turn in itertools.product(subjects, args.workloads):
            if is_timed(model, precision, turn):
                for first in range(args.rounds):
                    comparison.run_round(first, model, precision, TURNS[turn])
    except OSError as error:
        sys.exit(str(error))
    print(f"{cpu_name()}; threads: {args.threads}; medians of interleaved rounds: {args.rounds}")
    comparison.print_limits()
    comparison.print_table()
    if args.chart:
        comparison.draw(args.chart)


if __name__ == "__main__":
    main()
