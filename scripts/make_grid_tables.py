"""Writes src/checkpoint/blocks/grids.inc: the points that GGUF's IQ1, IQ2 and IQ3 types choose from.

It needs the package `gguf`.

Usage: python scripts/make_grid_tables.py
"""

import textwrap
from pathlib import Path

from gguf import quants

TABLES = Path(__file__).resolve().parent.parent / "src" / "checkpoint" / "blocks" / "grids.inc"

# With what makes their values whole: IQ1's are moved by an eighth.
GRIDS = {"IQ1_S": 8, "IQ2_XXS": 1, "IQ2_XS": 1, "IQ2_S": 1, "IQ3_XXS": 1, "IQ3_S": 1}


def table(name: str, multiplier: int) -> str:
    kind = getattr(quants, name)
    kind.init_grid()
    levels = list(kind.grid_map)
    points = [
        sum(levels.index(value) * len(levels) ** place for place, value in enumerate(point))
        for point in kind.grid.reshape(kind.grid_shape)
    ]
    constant = f"k{name.title().replace('_', '')}Grid"
    numbers = textwrap.fill(", ".join(map(str, points)), 110, initial_indent="  ", subsequent_indent="  ")
    return (
        f"constexpr auto {constant} = grid_of<uint{8 * kind.grid_shape[1]}_t, {len(levels)}, {len(points)}>("
        f"{{{', '.join(str(level * multiplier) for level in levels)}}}, {{\n{numbers}}});\n"
    )


def main() -> None:
    header = "// Written by scripts/make_grid_tables.py, from the gguf package.\n"
    TABLES.write_text(header + "".join(table(name, multiplier) for name, multiplier in GRIDS.items()))


if __name__ == "__main__":
    main()
