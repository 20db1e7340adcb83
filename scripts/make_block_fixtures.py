"""Writes tests/fixtures/blocks: random blocks of each GGUF type, and the weights that gguf-py makes of them.

The weights are kept as a digest, so that there can be blocks enough to use every point of the grids. It needs
the `gguf` package of llama.cpp's own tree, in PYTHONPATH, as the one on PyPI lacks Q1_0 and Q2_0.

Usage: python scripts/make_block_fixtures.py
"""

import hashlib
import json
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants
from numpy.typing import NDArray

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "blocks"
NUM_BYTES = 48 << 10  # which all types share
FOR_INPUTS_ONLY = {"Q8_1", "Q8_K"}


def is_usual(block: NDArray[np.uint8], kind: GGMLQuantizationType) -> bool:
    """Whether its scales are finite, and in the range that writers give them."""
    if kind.name == "MXFP4":
        return bool(2 <= block[0] <= 250)
    if kind.name == "NVFP4":
        return not (block[:4] == 0xFF).any()  # a NaN with a sign, which gguf-py reads as 480
    return bool(np.isfinite(quants.dequantize(block, kind)).all())


def describe(kind: GGMLQuantizationType, data: NDArray[np.uint8]) -> dict[str, object]:
    block_size, size = GGML_QUANT_SIZES[kind]
    blocks = data[: len(data) // size * size].reshape(-1, size)
    skipped = [index for index, block in enumerate(blocks) if not is_usual(block, kind)]
    weights = quants.dequantize(np.delete(blocks, skipped, axis=0), kind) + np.float32(0)  # no negative zero
    return {
        "name": kind.name,
        "number": kind.value,
        "bytes": size,
        "block_size": block_size,
        "skipped": skipped,
        "sha256": hashlib.sha256(weights.astype("<f4").tobytes()).hexdigest(),
    }


def main() -> None:
    np.seterr(all="ignore")
    data = np.random.default_rng(0).integers(0, 256, NUM_BYTES, dtype=np.uint8)
    kinds = [k for k in GGMLQuantizationType if GGML_QUANT_SIZES[k][0] > 1 and k.name not in FOR_INPUTS_ONLY]
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "blocks.bin").write_bytes(data.tobytes())
    lines = [json.dumps(describe(kind, data), separators=(",", ":")) for kind in kinds]
    (FOLDER / "types.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
