#!/usr/bin/env python3
"""Measure how many of a folder's JSON Schemas moraine accepts, and have jsonschema judge what it writes for them.

A file holds a schema, or, as MaskBench's do, {"schema": ..., "tests": [{"data": ..., "valid": ...}]}.
It needs `pip install jsonschema[format-nongpl]`, and `cmake --build build --target schemas_bench`.
The exit status is 1 if anything invalid was written or taken.
"""

import argparse
import decimal
import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
import referencing

PROGRAM = Path(__file__).parent.parent / "build" / "schemas_bench"
FORMATS = jsonschema.Draft202012Validator.FORMAT_CHECKER
NOTHING_REMOTE = referencing.Registry()


def exactly(text: str) -> Any:
    """As floats, 0.07 is no multiple of 0.01."""

    def number(digits: str) -> decimal.Decimal | int:
        value = decimal.Decimal(digits)
        return int(value) if value == value.to_integral_value() else value

    return json.loads(text, parse_float=number)


def is_nullable(error: Any) -> bool:
    """jsonschema does not know OpenAPI's keyword, which moraine honours."""
    return error.instance is None and isinstance(error.schema, dict) and error.schema.get("nullable") is True


def faults_of(schema: Any, texts: list[str]) -> Iterator[str]:
    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    validator = draft(exactly(json.dumps(schema)), format_checker=FORMATS, registry=NOTHING_REMOTE)
    for text in texts:
        try:
            errors = [
                error.message for error in validator.iter_errors(exactly(text)) if not is_nullable(error)
            ]
        except json.JSONDecodeError as error:
            errors = [error.msg]
        if errors:
            yield f"{errors[0]:.300} in {text!r:.600}"


def cause_of(refusal: str) -> str:
    """Without what differs from schema to schema."""
    return re.sub(r" \(at .*| /.*/(?=:)|\d+", "", refusal, flags=re.DOTALL)[:100]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth file")
    parser.add_argument("--walks", type=int, default=3, help="random walks through each grammar")
    parser.add_argument("--verbose", action="store_true", help="name each refusal and each instance left out")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    arguments = parser.parse_args()
    decimal.getcontext().prec = 400

    counts: Counter[str] = Counter()
    causes: Counter[str] = Counter()
    with subprocess.Popen([arguments.program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        assert program.stdin and program.stdout
        for path in sorted(arguments.folder.rglob("*.json"))[:: arguments.every]:
            content = json.loads(path.read_bytes())
            has_tests = isinstance(content, dict) and "schema" in content and "meta" in content
            schema, tests = (content["schema"], content.get("tests", [])) if has_tests else (content, [])
            texts = [json.dumps(test["data"], ensure_ascii=False) for test in tests]
            task = {"schema": schema, "texts": texts, "walks": arguments.walks}
            program.stdin.write(json.dumps(task).encode() + b"\n")
            program.stdin.flush()
            result = json.loads(program.stdout.readline())

            counts["schemas"] += 1
            if "refusal" in result:
                causes[cause_of(result["refusal"])] += 1
                if arguments.verbose:
                    print(f"{path}: refused: {result['refusal']}", file=sys.stderr)
                continue
            counts["accepted"] += 1
            written = [text for text in result["written"] if text is not None]
            counts["walks that ended"] += len(written)
            for test, text, stop in zip(tests, texts, result["stops"], strict=True):
                is_taken = stop is None
                kind = "valid instances" if test["valid"] else "invalid instances"
                counts[kind] += 1
                counts[f"{kind} taken"] += is_taken
                if is_taken and not test["valid"]:
                    written.append(text)
                if arguments.verbose and test["valid"] and not is_taken:
                    print(f"{path}: left out at: {stop[-60:]} | {text[len(stop) :]:.30}", file=sys.stderr)
            try:
                faults = list(faults_of(schema, written))
            except Exception as error:  # noqa: BLE001, as jsonschema fails on odd schemas in many ways
                counts["not judged"] += 1
                print(f"{path}: not judged: {error!r:.200}", file=sys.stderr)
                continue
            counts["faults"] += len(faults)
            for fault in faults:
                print(f"{path}: {fault}", file=sys.stderr)

    share = round(counts["accepted"] / counts["schemas"], 4)
    print(json.dumps({"share": share, **counts, "refusals": dict(causes.most_common())}, indent=2))
    return 1 if counts["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
