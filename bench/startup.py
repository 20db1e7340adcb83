#!/usr/bin/env python3
"""Measure the time from starting `moraine serve` to its first streamed token, and its peak memory.

Flags not listed here go to the server. One run that is not counted warms the disk cache.
"""

import argparse
import json
import statistics
import sys
import time
from dataclasses import dataclass

import requests

from server_process import TIMEOUT_SECONDS, serve


@dataclass(frozen=True)
class Start:
    ready_seconds: float
    first_token_seconds: float
    peak_bytes: int


def carries_text(event: bytes) -> bool:
    """A chunk that only names the role is no token."""
    if not event.startswith(b"data: {"):
        return False
    choices = json.loads(event.removeprefix(b"data: ")).get("choices", [])
    return any(text for choice in choices for key, text in choice["delta"].items() if key != "role")


def measure(model: str, flags: list[str]) -> Start:
    began = time.perf_counter()
    with serve(model, *flags) as server:
        ready = time.perf_counter()
        messages = [{"role": "user", "content": "What is a moraine?"}]
        with requests.post(
            f"{server.url}/v1/chat/completions",
            json={"messages": messages, "max_tokens": 16, "temperature": 0, "stream": True},
            stream=True,
            timeout=TIMEOUT_SECONDS,
        ) as reply:
            reply.raise_for_status()
            arrivals = [time.perf_counter() for line in reply.iter_lines(1) if carries_text(line)]
        if not arrivals:
            raise RuntimeError("the server streamed no text")
        return Start(ready - began, arrivals[0] - began, server.peak_memory_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="a folder or a Hugging Face id")
    parser.add_argument("--runs", type=int, default=5)
    args, flags = parser.parse_known_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")

    try:
        starts = [measure(args.model, flags) for _ in range(1 + args.runs)][1:]
    except (OSError, RuntimeError) as error:
        sys.exit(str(error))
    for label, unit, values in [
        ("ready", "s", [start.ready_seconds for start in starts]),
        ("first token", "s", [start.first_token_seconds for start in starts]),
        ("peak memory", "MB", [start.peak_bytes / 1e6 for start in starts]),
    ]:
        print(f"{label:12}{statistics.median(values):9.2f} {unit:2} ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
