"""Published encoders through the real routes, against sentence-transformers."""

from collections.abc import Callable
from functools import cache
from typing import Any

import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from oracle import round_rows_to_int8
from server_process import Server, serve

EMBEDDERS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "What does a glacier leave behind?"
TEXTS = [
    "a",
    QUERY,
    "Where the ice melts, the stones are left behind in a ridge called a moraine.",
    "Der Gletscher ist heute drei Kilometer kürzer als damals.",
    "冰川每天移动几厘米。 Ледник тает. 🏔️ Ça   fond\tvite!",
    "def retreat(lengths: dict[int, float]) -> float: return max(lengths) - min(lengths)",
    "By dating the ridges in a valley, geologists can tell how far the ice reached in 1650. " * 4,
    "A glacier carries whatever falls on it, a few centimetres a day. " * 60,  # past every model's length
]
PRECISIONS = {"float32": ("--dtype", "float32"), "default": (), "w8a8": ("--quantization", "w8a8-dynamic")}

# How the oracle rounds the operands of its products to show what a precision may cost. Summing 1,536 floats in
# another order costs about 40 roundings of fp32, or 5 of its bits.
ROUNDINGS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "exact": lambda x: x,
    "float32": lambda x: (x.view(torch.int32) + 16 & -32).view(torch.float32),
    "default": lambda x: x.half().float(),
    "w8a8": round_rows_to_int8,
}


class RoundedProducts(torch.overrides.TorchFunctionMode):
    def __init__(self, precision: str) -> None:
        super().__init__()
        self.round = ROUNDINGS[precision]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.linear:
            args = (self.round(args[0]), self.round(args[1]), *args[2:])
        return function(*args, **(kwargs or {}))


@cache
def oracle_outputs(model_id: str) -> dict[str, torch.Tensor]:
    """Embeddings or scores, by precision."""
    if model_id == RERANKER:
        run, inputs = CrossEncoder(model_id).predict, [(QUERY, text) for text in TEXTS]
    else:
        run, inputs = SentenceTransformer(model_id).encode, TEXTS
    outputs = {}
    for precision in ROUNDINGS:
        with RoundedProducts(precision):
            outputs[precision] = torch.tensor(run(inputs, batch_size=1))
    return outputs


def assert_no_worse_than_rounding(served: torch.Tensor, model_id: str, precision: str) -> None:
    outputs = oracle_outputs(model_id)
    ours, theirs = (torch.dist(one, outputs["exact"]).item() for one in (served, outputs[precision]))
    print(f"{model_id}, {precision}: {ours:.2g} away, and the rounded oracle {theirs:.2g}")
    assert ours <= theirs


def embed(server: Server, texts: list[str]) -> torch.Tensor:
    reply = server.post("/v1/embeddings", input=texts, truncate_prompt_tokens=-1)
    return torch.tensor([item["embedding"] for item in reply["data"]])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("model_id", EMBEDDERS)
def test_embeddings_match(model_id: str, precision: str) -> None:
    with serve(model_id, *PRECISIONS[precision]) as server:
        together = embed(server, TEXTS)
        alone = torch.cat([embed(server, [text]) for text in TEXTS])
        with pytest.raises(RuntimeError, match="400"):
            server.post("/v1/embeddings", input=TEXTS[-1])
    assert_no_worse_than_rounding(together, model_id, precision)
    assert torch.equal(together, alone)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_scores_match(precision: str) -> None:
    with serve(RERANKER, *PRECISIONS[precision]) as server:
        results = server.post("/v1/rerank", query=QUERY, documents=TEXTS, truncate_prompt_tokens=-1)[
            "results"
        ]
    by_index = sorted(results, key=lambda result: result["index"])
    scores = torch.tensor([result["relevance_score"] for result in by_index])
    assert_no_worse_than_rounding(scores, RERANKER, precision)
