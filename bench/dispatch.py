#!/usr/bin/env python3
"""Measure the time and the bytes of each token dispatcher, against the tokens of a rank.

Build build/dispatch_bench first. With --two-nodes the ranks sit in two network namespaces, which needs root
and iproute2, and the bytes between them are read from the interfaces.
"""

import argparse
import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from programs import run
from two_nodes import MPIRUN, TwoNodes, two_nodes

PROGRAM = Path(__file__).resolve().parent.parent / "build" / "dispatch_bench"
METHODS = ("allgather", "all2allv", "mc2", "mc2-hierarchical")


@dataclass(frozen=True)
class Case:
    method: str
    tokens: int
    seconds: float
    intra_node: int
    inter_node: int


def measure(launcher: list[str], ranks_per_node: int, repeats: int, methods: str, tokens: str) -> list[Case]:
    lines = run(*launcher, PROGRAM, ranks_per_node, repeats, methods, tokens)
    return [Case(**json.loads(line)) for line in lines.splitlines()]


def print_wire_bytes(nodes: TwoNodes, ranks_per_node: int, repeats: int, tokens: str) -> None:
    print("| Dispatcher | Bytes on the wire | Of which payload |\n|---|---:|---:|")
    for method in METHODS:
        before = nodes.bytes_sent()
        (case,) = measure(nodes.launcher(ranks_per_node), ranks_per_node, repeats, method, tokens)
        print(f"| {method} | {(nodes.bytes_sent() - before) // repeats:,} | {case.inter_node:,} |")


def print_table(cases: list[Case]) -> None:
    print("| Tokens | Dispatcher | ms | kB within nodes | kB between nodes |\n|---:|---|---:|---:|---:|")
    for case in cases:
        kilobytes = f"{case.intra_node / 1e3:,.0f} | {case.inter_node / 1e3:,.0f}"
        print(f"| {case.tokens} | {case.method} | {1e3 * case.seconds:.3f} | {kilobytes} |")


def draw(cases: list[Case], title: str, path: Path) -> None:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    figure.suptitle(title)
    panels = [
        ("ms", "seconds", 1e3),
        ("MB within nodes", "intra_node", 1e-6),
        ("MB between nodes", "inter_node", 1e-6),
    ]
    for index, (label, field, factor) in enumerate(panels):
        axes = figure.add_subplot(1, len(panels), index + 1, xlabel="tokens a rank", ylabel=label)
        for method, style in zip(METHODS, ("o-", "s-", "x--", "^-"), strict=True):
            own = [case for case in cases if case.method == method]
            values = [factor * getattr(case, field) for case in own]
            axes.loglog([case.tokens for case in own], values, style, label=method)
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks-per-node", type=int, default=2)
    parser.add_argument("--two-nodes", action="store_true")
    parser.add_argument("--tokens", default="1,4,16,64,256,512")
    parser.add_argument("--repeats", type=int, default=31)
    parser.add_argument("--wire", metavar="TOKENS", help="count the bytes on the wire at this size instead")
    parser.add_argument("--chart", type=Path, help="an image to write")
    args = parser.parse_args()
    if not args.two_nodes and (args.wire or args.chart):
        parser.error("--wire and --chart need --two-nodes")

    with ExitStack() as stack:
        launcher = [*MPIRUN, "-n", str(args.ranks_per_node)]
        if args.two_nodes:
            nodes = stack.enter_context(two_nodes())
            launcher = nodes.launcher(args.ranks_per_node)
            if args.wire:
                print_wire_bytes(nodes, args.ranks_per_node, args.repeats, args.wire)
                return
        cases = measure(launcher, args.ranks_per_node, args.repeats, ",".join(METHODS), args.tokens)
    print_table(cases)
    if args.chart:
        draw(cases, f"A dispatch and its combine, on two nodes of {args.ranks_per_node} ranks", args.chart)


if __name__ == "__main__":
    main()
