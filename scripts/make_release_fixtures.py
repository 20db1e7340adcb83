#!/usr/bin/env python3
"""Write tests/fixtures/releases/VERSION: the files that a released moraine leaves with its users.

They are a finished batch, an unfinished one with its note, and a checkpoint in each scheme of `quantize`,
beside what that release answers with it. Those of 0.1.0 come from a build of commit dcf87b9.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
SCHEMES = ("w8a8", "w8a8-dynamic", "w4a8-dynamic")


def requests() -> str:
    greedy = {"max_tokens": 6, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
    lines = [
        {"custom_id": f"request-{i}", "url": "/v1/completions", "body": {"prompt": [9, 8, 20 + i], **greedy}}
        for i in range(6)
    ]
    return "\n\n".join(json.dumps(line) for line in lines) + "\n"  # lines and requests then count apart


def write_batches(moraine: Path, model: Path, out: Path) -> None:
    command: list[str | Path] = [moraine, "run-batch", model, "-i", out / "requests.jsonl", "-o"]
    subprocess.run([*command, out / "finished.jsonl"], check=True)
    half = (out / "finished.jsonl").stat().st_size * 7 // 12
    full_disk = subprocess.run(
        ["prlimit", f"--fsize={half}", *command, out / "unfinished.jsonl"], check=False, capture_output=True
    )
    if b"the same command" not in full_disk.stderr:
        raise RuntimeError(f"the batch was not interrupted: {full_disk.stderr!r}")


def write_checkpoint(moraine: Path, model: Path, scheme: str, out: Path) -> list[Any]:
    """Return the tokens that the checkpoint gives for each request."""
    text = model.parent / "calibration.txt"
    text.write_text("".join(f"Sentence {i * i}.\n" for i in range(500)))
    subprocess.run([moraine, "quantize", model, out, "--scheme", scheme, "--calibration", text], check=True)
    replies = subprocess.check_output(
        [moraine, "run-batch", out, "-i", "-", "--dtype", "float32"], input=requests(), text=True
    )
    return [json.loads(line)["response"]["body"]["choices"][0]["token_ids"] for line in replies.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("moraine", type=Path, help="the released binary")
    moraine = parser.parse_args().moraine.resolve()
    out = FIXTURES / "releases" / subprocess.check_output([moraine, "--version"], text=True).split()[-1]
    out.mkdir(parents=True)  # what a release wrote is never written again
    (out / "requests.jsonl").write_text(requests())
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "qwen3"
        shutil.copytree(FIXTURES / "models" / "qwen3", model, ignore=shutil.ignore_patterns("expected.json"))
        write_batches(moraine, model, out)
        tokens = {scheme: write_checkpoint(moraine, model, scheme, out / scheme) for scheme in SCHEMES}
    (out / "expected.json").write_text(json.dumps(tokens) + "\n")


if __name__ == "__main__":
    main()
