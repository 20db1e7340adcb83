#!/usr/bin/env python3
"""Check C++ and CUDA with clang-format, clang-tidy and the table of layers, Python with ruff and mypy, and
shell scripts with shellcheck.

clang-tidy sees a header through the .cc files that include it, and the CUDA kernels as the tests' emulation
compiles them, which is without ptx.cuh. Its passes are remembered by content, so another clone of the same
code does not pay for them again.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CODE_FOLDERS = ("src", "tests", "scripts", "bench", "packaging", ".ci")
DEVICE_TABLE = Path("src/device/table/devices.cc")  # the one file that knows them all
EMULATED_KERNELS = Path("tests/device/cuda/emulation/kernels/kernels.cc")
TOOLKIT_CHECK = Path("src/device/ascend/cann/toolkit_check.cc")  # has no code, and compiles only with CANN
CACHE = Path.home() / ".cache" / "moraine"
CLANG_FORMAT = ("clang-format-19",)
CLANG_TIDY = ("clang-tidy-19", "-p", "build-dev", "--quiet")
RUFF = (sys.executable, "-m", "ruff", "--quiet")
MYPY = (sys.executable, "-m", "mypy", "--no-error-summary", "--cache-dir", str(CACHE / "mypy"))

CompileCommand = dict[str, str]


def passes(command: Sequence[str], files: Sequence[Path]) -> bool:
    """Runs a tool on `files`. What a failing one said is printed in one piece."""
    if not files:
        return True
    result = subprocess.run([*command, *files], cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
    return result.returncode == 0


def read_layers() -> dict[str, set[str]]:
    """For the folder of each layer, those that it may include: itself, and all that it links."""
    layers: dict[str, set[str]] = {}
    table = (ROOT / "src/CMakeLists.txt").read_text()
    for kind, folder, links in re.findall(
        r"^moraine_(layer|devices)\((\w+)(.*?)\)", table, re.MULTILINE | re.DOTALL
    ):
        linked = [usable for lower, usable in layers.items() if lower.replace("/", "_") in links.split()]
        layers[folder] = {folder}.union(*linked)
        if kind == "devices":
            parts = [f"{folder}/{part.name}" for part in (ROOT / "src" / folder).iterdir() if part.is_dir()]
            layers |= {part: {part} | layers[folder] for part in parts}
    return layers


def layer_problems(file: Path, layers: Mapping[str, set[str]]) -> Iterator[str]:
    def layer_of(path: Path) -> str | None:
        return max((layer for layer in layers if path.is_relative_to(layer)), key=len, default=None)

    own = layer_of(file.relative_to("src"))
    if own is None:
        yield f"{file}: is in no layer of src/CMakeLists.txt"
        return
    for number, line in enumerate((ROOT / file).read_text().splitlines(), start=1):
        if not (include := re.match(r'\s*#\s*include\s*([<"])(.+?)[>"]', line)):
            continue
        used = layer_of(Path(os.path.normpath(include[2])))
        if used is None and include[1] == '"':
            yield f'{file}:{number}: name "{include[2]}" by its path from src/'
        elif used is not None and used not in layers[own] and file != DEVICE_TABLE:
            yield f"{file}:{number}: {own} may not use {used}, since src/CMakeLists.txt does not put it on top of that"


def includes_follow_layers(files: Sequence[Path]) -> bool:
    layers = read_layers()
    layered = [file for file in files if file.is_relative_to("src") and file != Path("src/main.cc")]
    problems = [problem for file in layered for problem in layer_problems(file, layers)]
    for problem in problems:
        print(problem)
    return not problems


def compile_commands(sources: Sequence[Path]) -> list[CompileCommand]:
    database = ROOT / "build-dev/compile_commands.json"
    entries = json.loads(database.read_text()) if database.exists() else []
    by_file = {Path(entry["file"]).resolve(): entry for entry in entries}
    if unknown := [str(source) for source in sources if ROOT / source not in by_file]:
        sys.exit(f"{database} lacks {', '.join(unknown)}: run `cmake --preset dev`")
    return [by_file[ROOT / source] for source in sources]


def files_read(commands: Sequence[CompileCommand]) -> dict[str, list[str]]:
    """For each source, itself and every header that it reaches."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as database:
        json.dump(commands, database)
        database.flush()
        scan = ["clang-scan-deps-19", "-format=experimental-full", "-compilation-database", database.name]
        result = subprocess.run(scan, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr)
    units = [unit["commands"][0] for unit in json.loads(result.stdout)["translation-units"]]
    return {unit["input-file"]: unit["file-deps"] for unit in units}


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@functools.cache
def tidy_version() -> str:
    return subprocess.check_output([*CLANG_TIDY, "--version"], text=True)


def settings_of(command: CompileCommand) -> list[Path]:
    folders = [folder for folder in Path(command["file"]).parents if folder.is_relative_to(ROOT)]
    return [file for folder in folders if (file := folder / ".clang-tidy").exists()]


def unit_of(command: CompileCommand) -> str:
    """The same for files that may be checked as one: those of one target, with the same flags and settings."""
    if re.search(r"^#define ", Path(command["file"]).read_text(), re.MULTILINE):
        return command["file"]
    return re.sub(r"\.dir/.*", "", command["command"]) + str(settings_of(command))


def pass_marker(command: CompileCommand, inputs: Sequence[str]) -> Path:
    """The file whose presence says that clang-tidy has passed exactly this."""
    contents = [f"{file} {digest(file)}" for file in [*settings_of(command), *map(Path, inputs)]]
    facts = sorted(fact.replace(str(ROOT), "") for fact in [command["command"], *contents])
    key = hashlib.sha256("\n".join([*CLANG_TIDY, tidy_version(), *facts]).encode()).hexdigest()
    return CACHE / "clang-tidy" / key


def is_tidy(sources: Sequence[Path], num_jobs: int) -> bool:
    if not sources:
        return True
    commands = compile_commands(sources)
    inputs = files_read(commands)
    markers = {
        source: pass_marker(command, inputs[command["file"]])
        for source, command in zip(sources, commands, strict=True)
    }
    # Most of the time goes into library headers, so files that share them are checked together.
    units: dict[str, list[Path]] = defaultdict(list)
    for source, command in zip(sources, commands, strict=True):
        if not markers[source].exists():
            units[unit_of(command)].append(source)
    num_pending = sum(map(len, units.values()))
    print(f"clang-tidy: {num_pending} to check, {len(sources) - num_pending} passed before", flush=True)

    def check(unit: list[Path]) -> bool:
        *others, last = unit
        flags = [f"--extra-arg=-include{ROOT / other}" for other in others]
        if last == EMULATED_KERNELS:
            # clang-tidy takes this setting from no .clang-tidy but the root's.
            flags.append(r"--header-filter=/(src|tests)/.*\.(h|cuh)$")
        passed = passes([*CLANG_TIDY, *flags], [last])
        print(f"{os.path.commonpath(unit)} ({len(unit)}): {'ok' if passed else 'FAILED'}", flush=True)
        for source in unit if passed else []:
            markers[source].parent.mkdir(parents=True, exist_ok=True)
            markers[source].touch()
        return passed

    with ThreadPoolExecutor(num_jobs) as pool:
        results = list(pool.map(check, sorted(units.values(), key=len, reverse=True)))
    return all(results)


def find_files(paths: Sequence[Path]) -> list[Path]:
    """The files at or under `paths`, from the root of the project."""
    found: set[Path] = set()
    for path in map(Path.resolve, paths):
        if not path.exists() or not path.is_relative_to(ROOT):
            sys.exit(f"{path} is not a file or folder of this project")
        found.update(path.rglob("*") if path.is_dir() else [path])
    return sorted(file.relative_to(ROOT) for file in found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: all code)")
    parser.add_argument("--format", action="store_true", help="format the files instead of checking them")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()

    files = find_files(args.paths or [ROOT / folder for folder in CODE_FOLDERS if (ROOT / folder).exists()])
    cpp = [file for file in files if file.suffix in (".cc", ".h", ".cu", ".cuh")]
    sources = [file for file in cpp if file.suffix == ".cc" and file != TOOLKIT_CHECK]
    if any(file.suffix == ".cuh" for file in cpp):
        sources = sorted({*sources, EMULATED_KERNELS})
    shell = [file for file in files if file.suffix == ".sh" or file == Path(".ci/run")]
    python = [file for file in files if file.suffix == ".py"]
    if args.format:
        results = {
            "clang-format": passes([*CLANG_FORMAT, "-i"], cpp),
            "ruff format": passes([*RUFF, "format"], python),
        }
    else:
        results = {
            "clang-format": passes([*CLANG_FORMAT, "--dry-run", "--Werror"], cpp),
            "layers": includes_follow_layers(cpp),
            "ruff format": passes([*RUFF, "format", "--diff"], python),
            "ruff check": passes([*RUFF, "check"], python),
            "mypy": passes(MYPY, [file for file in python if not file.is_relative_to("tests")]),
            "shellcheck": passes(["shellcheck"], shell),
            "clang-tidy": is_tidy(sources, args.jobs),
        }
    if failed := [name for name, passed in results.items() if not passed]:
        sys.exit(f"failed: {', '.join(failed)}")
    counts = f"{len(cpp)} C++ and {len(python)} Python files"
    print(f"{counts} are formatted" if args.format else f"{counts}, and {len(shell)} in shell, are clean")


if __name__ == "__main__":
    main()
