#!/usr/bin/env python3
"""Write the files in tests/fixtures/images, with what Pillow and transformers make of them."""

import hashlib
import json
import shutil
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageOps
from transformers.models.qwen2_vl.image_processing_qwen2_vl import Qwen2VLImageProcessor, smart_resize

from tiny_models import FIXTURES

IMAGES = FIXTURES / "images"
Array = np.ndarray[Any, Any]

# The first column and row, and the steps, of each pass of an interlaced PNG.
ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))

# The grey level that an image needs behind it, where that is not white.
BACKGROUNDS = {"text-white": 0, "text-yellow": 0, "text-faint": 0, "text-both": 128, "text-caption": 128}


def scene(width: int, height: int, channels: int = 3) -> Array:
    """Flat cells with hard edges, so that a filter overshoots, and no symmetry, so that a turn shows."""
    random = np.random.default_rng([width, height, channels])
    y, x = np.mgrid[:height, :width]
    colours = random.integers(-60, 316, (64, 64, channels)).clip(0, 255).astype(np.uint8)
    cells: Array = colours[(y + x // 9) // 7 % 64, (x + y // 5) // 11 % 64]
    return cells


def image(width: int, height: int, channels: int = 3) -> Image.Image:
    return Image.fromarray(scene(width, height, channels).squeeze())


def write_png(path: Path, samples: Array, *, interlaced: bool = False) -> None:
    """For what Pillow cannot write: interlacing, and colour of 16 bits."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = samples.shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = struct.pack(">IIBBBBB", width, height, 8 * samples.itemsize, colour_type, 0, 0, interlaced)
    stored = samples.astype(samples.dtype.newbyteorder(">"))
    passes = [stored[y::dy, x::dx] for x, y, dx, dy in ADAM7] if interlaced else [stored]
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for part in passes for row in part))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def turned(orientation: int, byte_order: str = ">") -> bytes:
    exif = Image.Exif()
    exif.endian = byte_order
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def lettering(*inks: str, size: tuple[int, int] = (96, 48)) -> Image.Image:
    """A word in each ink, on a clear ground."""
    image = Image.new("RGBA", size)
    for line, ink in enumerate(inks):
        word = Image.new("L", size)
        ImageDraw.Draw(word).text((3, 2 + 15 * line), "Moraine 42", fill=255)
        layer = Image.new("RGBA", size, ink)
        layer.putalpha(
            word.point([round(level * layer.getchannel("A").tobytes()[0] / 255) for level in range(256)])
        )
        image.alpha_composite(layer)
    return image


def write_lettering() -> None:
    def save(name: str, image: Image.Image, **options: Any) -> None:
        image.save(IMAGES / f"text-{name}", **options)

    white = lettering("white")
    save("white.png", white)
    save("white.webp", white)
    save("white.gif", white.getchannel("A").point([20] * 100 + [255] * 156), transparency=20)
    save("white-grey.png", white.convert("LA"))
    save("white-palette.png", white.quantize(8))
    save(
        "white-key.png",
        white.getchannel("A").point([20] * 100 + [255] * 156).convert("RGB"),
        transparency=(20, 20, 20),
    )
    save("yellow.png", lettering("yellow"))
    save("faint.png", lettering("#ffffff40"))
    save("black.png", lettering("black", "navy", "red"))
    save("both.png", lettering("white", "black"))
    caption = lettering("white", size=(400, 400))
    ImageDraw.Draw(caption).ellipse((30, 30, 390, 390), fill="black")
    save("caption.png", caption)


def write_files() -> None:
    def save(name: str, image: Image.Image, **options: Any) -> None:
        image.save(IMAGES / name, **options)

    rgb, grey, rgba = image(37, 23), image(37, 23, 1), image(37, 23, 4)
    save("rgb.png", rgb)
    save("grey.png", grey)
    save("one-bit.png", grey.convert("1"))
    save("palette.png", rgb.quantize(13), bits=4)
    save("palette-alpha.png", rgba.quantize(13))
    save("alpha.png", rgba)
    save("grey-alpha.png", image(37, 23, 2))
    save("colour-key.png", rgb, transparency=rgb.getpixel((0, 0)))
    save("turned.png", rgb, exif=turned(6))
    save("animated.png", rgb, save_all=True, append_images=[ImageOps.mirror(rgb)])
    write_png(IMAGES / "interlaced.png", scene(37, 23), interlaced=True)
    for name, channels in {"grey": 1, "rgb": 3, "alpha": 4}.items():
        high = scene(37, 23, channels).astype(np.uint16)
        write_png(IMAGES / f"{name}-16.png", high * 256 + high[::-1])

    save("rgb.jpg", rgb)
    save("grey.jpg", grey)
    save("full-chroma.jpg", rgb, subsampling="4:4:4")
    save("half-chroma.jpg", rgb, subsampling="4:2:2")
    save("progressive.jpg", rgb, progressive=True)
    save("cmyk.jpg", Image.frombytes("CMYK", rgba.size, rgba.tobytes()))
    for orientation in range(2, 9):
        save(f"turned-{orientation}.jpg", rgb, exif=turned(orientation, "<>"[orientation % 2]))

    save("lossy.webp", rgb)
    save("lossless.webp", rgb, lossless=True)
    save("alpha.webp", rgba)
    save("turned.webp", rgb, exif=turned(8))
    save("animated.webp", rgb, save_all=True, append_images=[ImageOps.mirror(rgb)])

    save("plain.gif", rgb, interlace=False)
    save("interlaced.gif", rgb, interlace=True)
    save("clear.gif", rgb.quantize(13), transparency=3, comment="A comment of two blocks. " * 12)
    save("animated.gif", rgb, save_all=True, append_images=[ImageOps.mirror(rgb)], loop=0)

    # The tiny models read these. The first two have whole patches, and need no resizing.
    save("wide.png", image(160, 128))
    save("tall.png", image(64, 96))
    save("photo.jpg", image(301, 203), quality=40)
    save("12-megapixels.png", Image.new("1", (4000, 3000)))


def load_image(name: str) -> Image.Image:
    """Upright, and on its background where it is transparent."""
    image = ImageOps.exif_transpose(Image.open(IMAGES / name))
    if image.mode == "I;16":  # Pillow would clip it to white, though it scales colour of 16 bits
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    rgba = image.convert("RGBA")
    level = next((level for start, level in BACKGROUNDS.items() if name.startswith(start)), 255)
    canvas = Image.new("RGB", image.size, (level, level, level))
    canvas.paste(rgba, mask=rgba.getchannel("A"))
    return canvas


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def decoded_case(name: str) -> dict[str, Any]:
    image = load_image(name)
    return {"file": name, "width": image.width, "height": image.height, "sha256": sha256(image.tobytes())}


def processed_case(name: str, min_pixels: int, max_pixels: int, **settings: Any) -> dict[str, Any]:
    settings["size"] = {"shortest_edge": min_pixels, "longest_edge": max_pixels}
    output = Qwen2VLImageProcessor(**settings)(load_image(name), return_tensors="np")
    return {
        "file": name,
        "settings": settings,
        "grid": output["image_grid_thw"][0, 1:].tolist(),
        "sha256": sha256(output["pixel_values"].astype("<f4").tobytes()),
    }


def processed_cases() -> list[dict[str, Any]]:
    qwen3: dict[str, Any] = {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    return [
        processed_case("wide.png", 1024, 1 << 24, **qwen3),
        processed_case("photo.jpg", 1024, 1 << 24, **qwen3),
        processed_case("photo.jpg", 1024, 20_000, **qwen3),
        processed_case("photo.jpg", 1, 1024, **qwen3),
        processed_case("rgb.png", 65_536, 1 << 24, **qwen3),
        processed_case("turned-6.jpg", 3136, 1 << 24),
        processed_case("wide.png", 1, 1 << 24, patch_size=5, merge_size=1, temporal_patch_size=1),
        processed_case("wide.png", 1, 1 << 24, patch_size=32, merge_size=2, do_normalize=False),
        processed_case("tall.png", 1, 2000, patch_size=3, merge_size=3, do_rescale=False),
        processed_case("tall.png", 1, 2000, do_resize=False, rescale_factor=0.01, **qwen3),
    ]


def size_cases() -> list[list[int]]:
    """Height, width, factor, fewest and most pixels, then the height and the width that result."""
    random = np.random.default_rng(0)
    cases = [(48, 80, 32, 1, 1 << 24), (1, 200, 32, 1024, 4096), (12_800, 64, 32, 1024, 4096)]
    for _ in range(60):
        height, width = np.exp(random.uniform(3.5, 8.5, 2)).astype(int).tolist()
        fewest, most = np.sort(np.exp(random.uniform(8, 16, 2))).astype(int).tolist()
        cases.append((height, width, int(random.choice([28, 32])), fewest, most))
    return [[*case, *smart_resize(*case)] for case in cases]


def write_json_lines(path: Path, lists: dict[str, list[Any]]) -> None:
    """An object of lists, with one item a line."""

    def lines(items: list[Any]) -> str:
        return ",\n".join(json.dumps(item, separators=(",", ":")) for item in items)

    path.write_text("{" + ", ".join(f'"{key}": [\n{lines(items)}\n]' for key, items in lists.items()) + "}\n")


def main() -> None:
    shutil.rmtree(IMAGES, ignore_errors=True)
    IMAGES.mkdir()
    write_files()
    write_lettering()
    decoded = [decoded_case(path.name) for path in sorted(IMAGES.iterdir())]
    write_json_lines(
        IMAGES / "expected.json",
        {"decoded": decoded, "processed": processed_cases(), "sizes": size_cases()},
    )


if __name__ == "__main__":
    main()
