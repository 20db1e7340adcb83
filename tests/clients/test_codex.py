"""Codex itself, with a prompt short enough for a small model."""

import json
import os
import subprocess

import pytest
from codex_cli_bin import bundled_codex_path

from weather import MODEL, TOOL_INSTRUCTIONS

CONFIG = """
model = "{model}"
model_provider = "moraine"
sandbox_mode = "read-only"

# Each of these would use the network.
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.apps = false
features.plugins = false

# And each of these would lengthen the prompt, or make it differ from run to run.
model_instructions_file = "instructions.md"
include_environment_context = false
include_permissions_instructions = false
skills.include_instructions = false
tools.experimental_request_user_input.enabled = false
features.goals = false
features.multi_agent = false
features.view_image = false

[model_providers.moraine]
name = "moraine"
base_url = "{url}/v1"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


@pytest.fixture
def codex(agent_server, tmp_path):
    home, work = tmp_path / "home", tmp_path / "work"
    home.mkdir()
    work.mkdir()
    (home / "config.toml").write_text(CONFIG.format(model=MODEL, url=agent_server.url))
    (home / "instructions.md").write_text(TOOL_INSTRUCTIONS)
    (work / "notes.txt").write_text("The password is edelweiss.\n")

    def run(*arguments):
        """The events of one turn."""
        done = subprocess.run(
            [bundled_codex_path(), "exec", "--json", "--skip-git-repo-check", *arguments],
            cwd=work,
            env={"PATH": os.environ["PATH"], "HOME": str(home), "CODEX_HOME": str(home)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


def items_of(events, kind):
    return [one["item"] for one in events if one["type"] == "item.completed" and one["item"]["type"] == kind]


def test_reads_a_file_and_remembers_it_in_the_next_turn(codex):
    # Left to itself the model may ask for a terminal, in which Codex cannot start its sandbox.
    first = codex('Call exec_command with the cmd "cat notes.txt" and tty false.')
    assert any("edelweiss" in item["aggregated_output"] for item in items_of(first, "command_execution")), (
        first
    )

    second = codex("resume", "--last", "What is the password?")
    assert "edelweiss" in items_of(second, "agent_message")[-1]["text"]
    assert second[-1]["usage"]["cached_input_tokens"] > 0
