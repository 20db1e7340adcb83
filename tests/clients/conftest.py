from collections.abc import Iterator

import pytest

from server_process import Server, serve
from weather import MODEL


@pytest.fixture(scope="session")
def agent_server() -> Iterator[Server]:
    greedy = ["--override-generation-config", '{"temperature": 0}']  # Codex cannot be told a temperature
    with serve(MODEL, "--quantization", "w8a8-dynamic", "--max-model-len", "2048", *greedy) as running:
        yield running
