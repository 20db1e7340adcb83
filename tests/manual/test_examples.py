"""Runs the examples of the README and the guides, and parses those that cannot run here."""

import io
import json
import os
import re
import shlex
import subprocess
import tomllib
from contextlib import ExitStack, redirect_stdout

import pytest

from manual import GUIDES, PAGES, ROOT, code_spans, reference
from server_process import MORAINE, TIMEOUT_SECONDS, start

DOCUMENTED_URL = "http://127.0.0.1:8000"


def dry_run_of_make(arguments):
    """The commands that make would run, if the program were up to date."""
    make = ["make", "--directory", ROOT, "--no-print-directory", "--dry-run", "--assume-old=all"]
    # Without MAKEFLAGS, which has the ARGS of the make that runs these tests.
    return subprocess.check_output([*make, *arguments], env={"PATH": os.environ["PATH"]}, text=True)


class Reader:
    """Follows a page from top to bottom. A server runs until the page starts the next one."""

    def __init__(self, servers):
        self.servers = servers
        self.url = None

    def serve(self, command):
        self.servers.close()
        self.url = self.servers.enter_context(start("bash", "-c", f'{command.strip()} "$@"', "bash")).url

    def run(self, block):
        """Returns what the block prints."""
        code = block.code
        if DOCUMENTED_URL in code:
            code = code.replace(DOCUMENTED_URL, self.url)
        if block.language == "python":
            with redirect_stdout(io.StringIO()) as printed:
                exec(code, {"__name__": "__main__"})  # noqa: S102
            return printed.getvalue()
        if code.startswith("make serve"):
            self.serve(dry_run_of_make(shlex.split(code)[1:]))
            return ""
        if code.startswith("moraine serve"):
            self.serve(f"exec {code}")
            return ""
        shell = ["bash", "-euo", "pipefail", "-c", code]
        return subprocess.check_output(shell, text=True, timeout=TIMEOUT_SECONDS)


def runs(block):
    return block.language in ("sh", "python") and block.note != "parse-only"


@pytest.mark.parametrize("page", [page for page in GUIDES if any(map(runs, page.blocks))], ids=str)
def test_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "build").symlink_to(MORAINE.parent)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(MORAINE.parent), prepend=os.pathsep)
    printed = ""
    with ExitStack() as servers:
        reader = Reader(servers)
        for block in page.blocks:
            if runs(block):
                printed = reader.run(block)
            elif block.note == "output":
                for line in block.code.splitlines():
                    assert line in printed
            elif block.note.endswith(".yaml"):
                (tmp_path / block.note).write_text(block.code)


def calls_of_moraine(script):
    """The arguments of each, also where a launcher stands before it."""
    for line in script.replace("\\\n", " ").splitlines():
        if call := re.search(r"^(?:mpirun .* )?moraine (.*?)&?$", line):
            yield shlex.split(call[1], comments=True)


def assert_parses(command, arguments, folder):
    """In an empty folder and offline, a valid command line ends with status 1 for want of its files."""
    # `plan` takes the flags of `serve`, and opens no port.
    words = [MORAINE, "plan" if command == "serve" else command, *arguments]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder)}
    result = subprocess.run(words, check=False, cwd=folder, env=offline, capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    assert re.search("no folder|not a folder|No such file|no file", result.stderr), result.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if "```sh" in page.text], ids=str)
def test_other_commands_parse(page, tmp_path):
    for block in page.blocks:
        if block.language == "sh" and not (page in GUIDES and runs(block)):
            subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)
            for command, *arguments in calls_of_moraine(block.code):
                assert_parses(command, arguments, tmp_path)


def test_the_configuration_file_parses(tmp_path):
    (block,) = (block for block in reference("commands").blocks if block.language == "yaml")
    (tmp_path / "flags.yaml").write_text(block.code)
    assert_parses("serve", ["--config", "flags.yaml"], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_make_targets_exist(page):
    script = "\n".join([*code_spans(page.prose), *(block.code for block in page.blocks)])
    targets = set(re.findall(r"\bmake (?:[A-Z]+=\S+ )*([a-z][\w-]*)", script))
    assert targets - set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)) == set()


@pytest.mark.parametrize(("language", "parse"), [("json", json.loads), ("toml", tomllib.loads)])
def test_data_parses(language, parse):
    blocks = [block for page in PAGES for block in page.blocks if block.language == language]
    assert blocks
    assert all(parse(block.code) for block in blocks)


def test_every_block_of_a_guide_is_of_a_kind_that_is_checked():
    kinds = {(block.language, block.note) for page in GUIDES for block in page.blocks}
    checked = {("sh", ""), ("sh", "parse-only"), ("python", ""), ("text", "output"), ("toml", "")}
    assert {kind for kind in kinds - checked if not kind[1].endswith(".yaml")} == set()
