"""Runs `moraine serve` as a child process, for the start-up benchmark and the checks on real models."""

import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

MORAINE = Path(__file__).resolve().parent.parent / "build" / "moraine"
TIMEOUT_SECONDS = 600
POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Server:
    url: str
    pid: int

    def post(self, route: str, **body: Any) -> Any:
        reply = requests.post(self.url + route, json=body, timeout=TIMEOUT_SECONDS)
        if not reply.ok:
            raise RuntimeError(f"{route} answered {reply.status_code}: {reply.text}")
        return reply.json()

    def peak_memory_bytes(self) -> int:
        """The most that has been resident since the process began, mapped files included."""
        (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())
        return 1024 * int(kibibytes)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def becomes_healthy(process: subprocess.Popen[bytes], url: str) -> bool:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(requests.ConnectionError):
            if requests.get(f"{url}/health", timeout=TIMEOUT_SECONDS).ok:
                return True
        time.sleep(POLL_SECONDS)
    return False


def serve(model: str, *flags: str) -> AbstractContextManager[Server]:
    return start(str(MORAINE), "serve", model, *flags)


@contextmanager
def start(*words: str) -> Iterator[Server]:
    """A server that is ready for requests."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [*words, "--port", str(port)]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            if not becomes_healthy(process, url):
                raise RuntimeError(f"`{' '.join(command)}` did not start:\n{Path(log.name).read_text()}")
            yield Server(url, process.pid)
        finally:
            process.kill()
