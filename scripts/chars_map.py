"""SentencePiece's precompiled_charsmap: a double-array trie, as darts-clone lays it out, over some strings."""

import itertools
import struct

IS_VALUE = 1 << 31
HAS_LEAF = 1 << 8
OFFSET_SHIFT = 10


def compile_chars_map(replacements: dict[str, str]) -> bytes:
    strings = b""
    starts: dict[bytes, int] = {}
    for text, replacement in replacements.items():
        starts[text.encode()] = len(strings)
        strings += replacement.encode() + b"\0"

    units = {0: 0}
    bases: set[int] = set()

    def place_children(prefix: bytes, position: int) -> None:
        """A node's child is at its base XOR the byte, and its value is the child of the byte 0."""
        labels = sorted({(key + b"\0")[len(prefix)] for key in starts if key.startswith(prefix)})
        free = (base for base in itertools.count(1) if all(base ^ label not in units for label in labels))
        base = next(base for base in free if base not in bases)
        bases.add(base)
        units[position] |= (position ^ base) << OFFSET_SHIFT | (HAS_LEAF if prefix in starts else 0)
        units.update({base ^ label: label or IS_VALUE | starts[prefix] for label in labels})
        for label in filter(None, labels):
            place_children(prefix + bytes([label]), base ^ label)

    place_children(b"", 0)
    size = (max(units) | 0xFF) + 1
    return struct.pack(f"<{size + 1}I", 4 * size, *(units.get(i, 0) for i in range(size))) + strings
