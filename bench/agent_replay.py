#!/usr/bin/env python3
"""Replay the conversations of four coding agents, with a restart, against moraine and llama-server.

    agent_replay.py bench/moe-30b-slice LLAMA/llama-server

The agents share a system prompt. In each turn, one reads a tool's result and writes a short answer. The model has
random weights in four bits. Both servers keep their prompts over the restart, llama-server by saving its slots.
"""

import argparse
import os
import random
import signal
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from long_prompts import FLAGS, new_prompt
from make_gguf import write_gguf
from server_process import Server, serve, start

NUM_AGENTS = 4
SYSTEM_TOKENS = 4000
RESULT_TOKENS = 1500
ANSWER_TOKENS = 64
TURNS_OF_EACH_START = (5, 3)
LONGEST_CONTEXT = 17408


@dataclass(frozen=True)
class Moraine:
    model: Path
    folder: Path
    name = "moraine"

    @contextmanager
    def running(self) -> Iterator[Server]:
        with serve(str(self.model), *FLAGS, "--prefix-cache-dir", str(self.folder / "prompts")) as server:
            yield server
            os.kill(server.pid, signal.SIGTERM)
            os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)

    def answer(self, server: Server, _agent: int, prompt: list[int]) -> tuple[list[int], int]:
        """Its tokens, and how many of the prompt's were computed."""
        reply = server.post(
            "/v1/completions",
            prompt=prompt,
            max_tokens=ANSWER_TOKENS,
            temperature=0,
            ignore_eos=True,
            return_token_ids=True,
        )
        num_cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        return reply["choices"][0]["token_ids"], len(prompt) - num_cached


@dataclass(frozen=True)
class LlamaServer:
    program: Path
    gguf: Path
    folder: Path
    name = "llama-server"

    @contextmanager
    def running(self) -> Iterator[Server]:
        with start(
            *(str(self.program), "--model", str(self.gguf), "--flash-attn", "on"),
            *("--parallel", str(NUM_AGENTS), "--ctx-size", str(NUM_AGENTS * LONGEST_CONTEXT)),
            *("--slot-save-path", str(self.folder)),
        ) as server:
            for saved in self.folder.glob("*.slot"):
                server.post(f"/slots/{saved.stem}?action=restore", filename=saved.name)
            yield server
            for slot in range(NUM_AGENTS):
                server.post(f"/slots/{slot}?action=save", filename=f"{slot}.slot")

    def answer(self, server: Server, agent: int, prompt: list[int]) -> tuple[list[int], int]:
        reply = server.post(
            "/completion",
            prompt=prompt,
            n_predict=ANSWER_TOKENS,
            temperature=0,
            ignore_eos=True,
            return_tokens=True,
            id_slot=agent,
        )
        return reply["tokens"], reply["timings"]["prompt_n"]


def replay(program: Moraine | LlamaServer) -> float:
    """The seconds from the first start to the last stop."""
    random.seed(0)
    system = new_prompt(SYSTEM_TOKENS)
    contexts = [system.copy() for _ in range(NUM_AGENTS)]

    def converse(server: Server, agent: int, num_turns: int) -> int:
        num_computed = 0
        for _ in range(num_turns):
            contexts[agent] += new_prompt(RESULT_TOKENS)
            tokens, count = program.answer(server, agent, contexts[agent])
            if len(tokens) != ANSWER_TOKENS:
                raise RuntimeError(f"{program.name} wrote {len(tokens)} tokens, not {ANSWER_TOKENS}")
            contexts[agent] += tokens
            num_computed += count
        return num_computed

    began = time.perf_counter()
    num_computed = 0
    for num_turns in TURNS_OF_EACH_START:
        with program.running() as server, ThreadPoolExecutor(NUM_AGENTS) as pool:
            turns = [pool.submit(converse, server, agent, num_turns) for agent in range(NUM_AGENTS)]
            num_computed += sum(turn.result() for turn in turns)
    seconds = time.perf_counter() - began
    print(f"{program.name}: {seconds:.0f} s, {num_computed} prompt tokens computed", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("llama_server", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        gguf = folder / "model.gguf"
        write_gguf(args.model, "Q4_0", gguf, with_vocabulary=True)
        ours = replay(Moraine(args.model, folder))
        theirs = replay(LlamaServer(args.llama_server, gguf, folder))
    print(f"moraine is {theirs / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
