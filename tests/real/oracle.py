"""What transformers computes for a published model. Slow on a CPU, so values are kept by content."""

import hashlib
import inspect
import json
import math
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from safetensors import safe_open

import tiny_models

CACHE = Path.home() / ".cache" / "moraine" / "oracle"

Precision = Literal["float32", "bfloat16", "w8a8"]


def round_rows_to_int8(matrix: torch.Tensor) -> torch.Tensor:
    scales = matrix.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
    return (matrix / scales).round() * scales


class DynamicInt8(torch.overrides.TorchFunctionMode):
    """Rounds both operands of every linear layer but the routers, as w8a8-dynamic is defined to."""

    def __init__(self, model: tiny_models.Model) -> None:
        super().__init__()
        self.routers = {id(part) for name, part in model.named_parameters() if tiny_models.is_router(name)}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.linear and id(args[1]) not in self.routers:
            args = (round_rows_to_int8(args[0]), round_rows_to_int8(args[1]), *args[2:])
        return function(*args, **(kwargs or {}))


def compute_logprobs(folder: Path, tokens: Sequence[int], precision: Precision) -> list[float]:
    model = tiny_models.load_model(folder, torch.bfloat16 if precision == "bfloat16" else torch.float32)
    with DynamicInt8(model) if precision == "w8a8" else nullcontext():
        return tiny_models.token_logprobs(model, tokens).tolist()


def logprobs(folder: Path, tokens: Sequence[int], precision: Precision) -> torch.Tensor:
    """Of each token but the first. `folder` is a snapshot, whose name is the hash of its content."""
    code = Path(__file__).read_text() + inspect.getsource(tiny_models)
    facts = [folder.name, tokens, precision, code, torch.__version__, transformers.__version__]
    path = CACHE / f"{hashlib.sha256(json.dumps(facts).encode()).hexdigest()}.json"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(compute_logprobs(folder, tokens, precision)))
        unfinished.rename(path)
    return torch.tensor(json.loads(path.read_text()))


def num_parameters(folder: Path) -> int:
    """A tied output head is not counted, even where it is stored."""
    sizes = {}
    for shard in folder.glob("*.safetensors"):
        with safe_open(shard, "pt") as file:
            names = file.keys()
            sizes |= {name: math.prod(file.get_slice(name).get_shape()) for name in names}
    if transformers.AutoConfig.from_pretrained(folder).tie_word_embeddings:
        sizes.pop("lm_head.weight", None)
    return sum(sizes.values())


def num_cached_values_per_token(folder: Path) -> int:
    config = transformers.AutoConfig.from_pretrained(folder)
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return 2 * config.num_hidden_layers * config.num_key_value_heads * head_dim
