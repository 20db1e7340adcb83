from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from server_process import Server, serve

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_IDS = (
    DEFAULT_MODEL,
    "ibm-granite/granite-3.1-1b-a400m-instruct",
    "Qwen/Qwen3-0.6B",
)


@dataclass(frozen=True)
class Published:
    id: str
    folder: Path
    tokenizer: Tokenizer
    # Only for its chat template: its classes replace the rules of tokenizer.json with their own.
    renderer: PreTrainedTokenizerBase

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)


@pytest.fixture(scope="session", params=MODEL_IDS, ids=lambda model_id: model_id.split("/")[1])
def model(request: pytest.FixtureRequest) -> Published:
    try:
        folder = snapshot_download(
            request.param,
            allow_patterns=["*.json", "*.safetensors", "*.jinja", "merges.txt"],
            ignore_patterns="*/*",
        )
    except OSError as error:
        if request.param == DEFAULT_MODEL:
            raise
        pytest.skip(f"{request.param} cannot be downloaded, so it is not checked ({type(error).__name__})")
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    return Published(request.param, Path(folder), tokenizer, AutoTokenizer.from_pretrained(folder))


@pytest.fixture(scope="session")
def server(model: Published) -> Iterator[Server]:
    """The model as `make serve` runs it."""
    with serve(model.id) as running:
        yield running
