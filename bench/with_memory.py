#!/usr/bin/env python3
"""Run a command as if the machine had less memory, and say how much it read from disk.

    bench/with_memory.py --gib 8 --evict model.gguf -- llama-bench -m model.gguf

This process takes all other available memory, so the page cache is limited too, for any program and
without a cgroup. The machine must have no swap, and nothing else to do.
"""

import argparse
import mmap
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

PIECE_BYTES = 64 << 20
BLOCK_BYTES = 512


def meminfo_bytes(key: str) -> int:
    (kibibytes,) = re.findall(rf"^{key}:\s*(\d+)", Path("/proc/meminfo").read_text(), re.MULTILINE)
    return 1024 * int(kibibytes)


def take_memory(bytes_left: int) -> list[mmap.mmap]:
    """The system's estimate changes as its caches shrink, so it is asked after each piece."""
    Path("/proc/self/oom_score_adj").write_text("1000")  # if anything must end, it is this run
    pieces = []
    while meminfo_bytes("MemAvailable") > bytes_left + PIECE_BYTES // 2:
        pieces.append(mmap.mmap(-1, PIECE_BYTES, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
    return pieces


def evict(path: Path) -> None:
    for file in filter(Path.is_file, path.iterdir() if path.is_dir() else [path]):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--gib", type=float, help="the memory to leave available (all)")
    parser.add_argument(
        "--evict", type=Path, action="append", default=[], help="a file or folder to drop from the page cache"
    )
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    if args.gib is not None and meminfo_bytes("SwapTotal") > 0:
        sys.exit("this machine has swap, which would give the memory back; turn it off first")

    try:
        for path in args.evict:
            evict(path)
        taken = [] if args.gib is None else take_memory(int(args.gib * 2**30))
        status = subprocess.run(args.command, check=False).returncode
    except OSError as error:
        sys.exit(str(error))
    read_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * BLOCK_BYTES
    held_bytes = len(taken) * PIECE_BYTES
    print(f"held back {held_bytes / 2**30:.1f} GiB; read {read_bytes / 2**30:.2f} GiB", file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main()
