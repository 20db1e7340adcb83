"""Published encoders through the real routes, against sentence-transformers."""

from functools import cache

import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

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
LEAST_COSINE = {"float32": 0.9999, "default": 0.9999, "w8a8": 0.99}
MOST_LOGIT_ERROR = {"float32": 1e-3, "default": 1e-2, "w8a8": 0.5}


@cache
def expected_embeddings(model_id: str) -> torch.Tensor:
    return torch.tensor(SentenceTransformer(model_id).encode(TEXTS))


@cache
def expected_scores() -> torch.Tensor:
    return torch.tensor(CrossEncoder(RERANKER).predict([(QUERY, text) for text in TEXTS]))


def embed(server: Server, texts: list[str]) -> torch.Tensor:
    reply = server.post("/v1/embeddings", input=texts, truncate_prompt_tokens=-1)
    return torch.tensor([item["embedding"] for item in reply["data"]])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("model_id", EMBEDDERS)
def test_embeddings_match(model_id: str, precision: str) -> None:
    expected = expected_embeddings(model_id)
    with serve(model_id, *PRECISIONS[precision]) as server:
        together = embed(server, TEXTS)
        alone = torch.cat([embed(server, [text]) for text in TEXTS])
        with pytest.raises(RuntimeError, match="400"):
            server.post("/v1/embeddings", input=TEXTS[-1])
    cosine = torch.cosine_similarity(together.double(), expected.double()).min().item()
    print(f"{model_id}, {precision}: least cosine {cosine:.9f}")
    assert cosine >= LEAST_COSINE[precision]
    assert torch.allclose(together.norm(dim=1), expected.norm(dim=1), rtol=0.02)
    assert torch.equal(together, alone)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_scores_match(precision: str) -> None:
    with serve(RERANKER, *PRECISIONS[precision]) as server:
        results = server.post("/v1/rerank", query=QUERY, documents=TEXTS, truncate_prompt_tokens=-1)[
            "results"
        ]
    by_index = sorted(results, key=lambda result: result["index"])
    scores = torch.tensor([result["relevance_score"] for result in by_index])
    error = (scores - expected_scores()).abs().max().item()
    print(f"{RERANKER}, {precision}: largest error of a logit {error:.2g}")
    assert error <= MOST_LOGIT_ERROR[precision]
