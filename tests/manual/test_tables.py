"""The reference's tables list what the program has, no more and no less."""

import re
import subprocess
from functools import cache

import pytest

from manual import PAGES, ROOT, Page, code_spans, column, reference, table_rows
from server_process import MORAINE

COMMANDS_PAGE = reference("commands")
CONTRIBUTING = Page(ROOT / "docs/guides/contributing.md")
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*"

# Placeholders, and the flags of other programs.
FOREIGN_FLAGS = {"--a", "--a-b", "--x", "--no-x", "--y", "--enable-recovery"}


def source(name):
    (file,) = (ROOT / "src").glob(f"**/{name}")
    return file.read_text()


@cache
def help_entries(*command):
    """The indented lines of a help page, by the last of their names."""
    page = subprocess.check_output([MORAINE, *command, "--help"], text=True)
    return {line.split()[0].split(",")[-1]: line for line in page.splitlines() if line.startswith("  ")}


def usage_error(*arguments):
    return subprocess.run([MORAINE, *arguments], check=False, capture_output=True, text=True).stderr


def flags_in_help(command):
    return {name for name in help_entries(command) if name.startswith("--")} - {"--help"}


def flags_in_tables(section):
    return set(re.findall(FLAG, " ".join(column(COMMANDS_PAGE.section(section), "Flag"))))


COMMANDS = list(help_entries())


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_has_the_flags_of_its_section_and_shared_ones(command):
    assert flags_in_tables(command) - flags_in_help(command) == set()
    assert flags_in_help(command) - flags_in_tables(command) - flags_in_tables("Shared flags") == set()


def test_shared_flags_exist():
    assert flags_in_tables("Shared flags") - set().union(*map(flags_in_help, COMMANDS)) == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_numeric_defaults_are_those_of_the_help(command):
    rows = table_rows(COMMANDS_PAGE.section("Shared flags") + COMMANDS_PAGE.section(command))
    stated = {flag: row.get("Default") for row in rows for flag in re.findall(FLAG, row.get("Flag", ""))}
    for flag, line in help_entries(command).items():
        if default := re.search(r"\(([\d.]+)\)$", line):
            assert stated[flag] == default[1], flag


@pytest.mark.parametrize("page", [page for page in PAGES if page.path.name != "performance.md"], ids=str)
def test_the_program_knows_the_flags_that_a_page_mentions(page):
    spans = [span for span in code_spans(page.prose) if span.startswith(("--", "moraine "))]
    mentioned = set(re.findall(FLAG, " ".join(spans))) - FOREIGN_FLAGS - {"--help", "--version"}
    not_in_help = mentioned.difference(*map(flags_in_help, COMMANDS))
    # A usage error names every bad flag, and those of llama.cpp with their equivalent.
    error = usage_error("plan", "--xyzzy", *not_in_help)
    assert re.findall(rf"unknown flag ({FLAG})\b(?![\w-]|, which is llama)", error) == ["--xyzzy"]


@pytest.mark.parametrize("flag", ["--tool-call-parser", "--reasoning-parser"])
def test_parsers(flag):
    (names,) = re.findall("one of (.*), none", usage_error("chat", "no-model", flag, "xyzzy"))
    assert column(reference("tools").prose, f"`{flag}`") == set(names.split(", "))


def test_routes():
    routed = re.findall(r'Route\{"(\w+)", "([^"]+)"', source("api/routes.cc"))
    own = re.findall(r'path == "(/\w*)"', source("server/connection.cc"))
    expected = {f"{method} {path}" for method, path in routed} | {f"GET {path}" for path in own}
    assert column(reference("api").prose, "Route") == expected


def test_metrics():
    served = set(re.findall(r'"((?:vllm:|moraine:|http_)\w+)"', source("server/metrics.cc")))
    assert {name.partition("{")[0] for name in column(reference("metrics").prose, "Metric")} == served
    # The changelog also names metrics that are gone.
    mentioned = " ".join(page.text for page in PAGES if page.path.name != "CHANGELOG.md")
    assert set(re.findall(r"\b(?:vllm|moraine):[a-z]\w+", mentioned)) - served == set()


@pytest.mark.parametrize(
    ("section", "file"),
    [
        ("Generative models", "models/families.cc"),
        ("Embedding and reranking models", "models/pooling_model.cc"),
    ],
)
def test_model_types(section, file):
    model_types = set(re.findall(r'Family\{"[^"]+", "\w+", "([\w-]+)"', source(file)))
    assert column(reference("models").section(section), "`model_type`") == model_types


def test_gguf_architectures():
    architectures = set(re.findall(r'^ +\{"([\w-]+)", \w+[,}]', source("gguf/model.cc"), re.MULTILINE))
    assert column(reference("gguf").prose, "`general.architecture`") == architectures


def test_layers():
    folders = {folder.name for folder in (ROOT / "src").iterdir() if folder.is_dir()}
    folders |= {f"device/{folder.name}" for folder in (ROOT / "src/device").iterdir() if folder.is_dir()}
    assert column(reference("architecture").prose, "Folder") == folders


def test_the_contributors_guide_says_which_checks_ci_runs():
    rows = table_rows(CONTRIBUTING.section("Run the checks"))
    in_ci = {row["Target"].strip("`").removeprefix("make "): row["In `.ci/run`"] == "yes" for row in rows}
    checks = re.findall(
        r"^(test|lint|soak|fuzz|bench|check-[\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE
    )
    script = re.sub(r"#.*", "", (ROOT / ".ci/run").read_text())
    words = {word for line in re.findall(r"\bmake (.*)", script) for word in line.split()}
    assert in_ci == {check: check in words for check in checks}
