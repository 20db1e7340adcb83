"""Writes tests/fixtures/vectors/pooling_requests.json: requests to embed and score texts, and the answers of
sentence-transformers. Each model is a folder of the fixtures with another's tokenizer, and some files patched.

Usage: python scripts/make_pooling_request_fixtures.py
"""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

Object = dict[str, Any]
Cases = Iterator[tuple[str, Object, Any]]  # a route, a request, and its vectors or scores

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json"]

TEXTS = ["The red fox ran.", "CAF\u00c9 \u72d0\u72f8 it's 3.14\n", "a"]
LONG = "The red fox, one two three. " * 12
QUERY = "the Fox"
PROMPTS = {"prompts": {"query": "one two: ", "document": "three: "}, "default_prompt_name": "document"}
SCORE_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>{% endfor %}?"
)


def embeddings(folder: Path) -> Cases:
    model = SentenceTransformer(str(folder), model_kwargs={"dtype": torch.float32})
    route = "/v1/embeddings"
    yield route, {"input": TEXTS}, model.encode(TEXTS)
    yield route, {"input": TEXTS[0], "prompt_name": "query"}, model.encode(TEXTS[:1], prompt_name="query")
    yield route, {"input": [LONG], "truncate_prompt_tokens": -1}, model.encode([LONG])
    cosines = model.similarity(model.encode([QUERY]), model.encode(TEXTS))[0]
    yield "/v1/score", {"queries": QUERY, "documents": TEXTS}, cosines
    if type(model[-1]).__name__ == "Normalize":
        cut = model.encode(TEXTS, truncate_dim=5, normalize_embeddings=True)
        yield route, {"input": TEXTS, "dimensions": 5}, cut


def cross_scores(folder: Path) -> Cases:
    model = CrossEncoder(str(folder), model_kwargs={"dtype": torch.float32})

    def scores(queries: list[str], documents: list[str], **fields: int) -> tuple[str, Object, Any]:
        request = {"text_1": queries, "text_2": documents, **fields}
        return "/v1/score", request, model.predict(list(zip(queries, documents, strict=True)))

    yield scores(TEXTS, TEXTS[::-1])
    for length in (20, 21):
        model.max_seq_length = length
        more = LONG + "fox"
        yield scores(
            [QUERY, LONG, LONG, LONG, more], [LONG, QUERY, LONG, more, LONG], truncate_prompt_tokens=length
        )


def judged(folder: Path, prompts: list[str]) -> torch.Tensor:
    """The probability of "yes" against "no", as Qwen3-Reranker's model card computes it."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    labels = tokenizer.convert_tokens_to_ids(["no", "yes"])
    logits = [model(**tokenizer(prompt, return_tensors="pt")).logits[0, -1, labels] for prompt in prompts]
    return torch.stack(logits).softmax(-1)[:, 1]


def qwen3_scores(folder: Path) -> Cases:
    system = (
        "Judge whether the Document meets the requirements based on the Query and the Instruct provided. "
        'Note that the answer can only be "yes" or "no".'
    )
    usual = "Given a web search query, retrieve relevant passages that answer the query"
    for fields in ({}, {"instruction": "Find the fox"}):
        prompts = [
            f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n"
            f"<Instruct>: {fields.get('instruction', usual)}\n<Query>: {QUERY}\n<Document>: {text}<|im_end|>\n"
            "<|im_start|>assistant\n<think>\n\n</think>\n\n"
            for text in TEXTS
        ]
        yield "/score", {"data_1": QUERY, "data_2": TEXTS, **fields}, judged(folder, prompts)


def templated_scores(folder: Path) -> Cases:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    start = [{"role": "system", "content": "Find"}, {"role": "query", "content": QUERY}]
    chats = [[*start, {"role": "document", "content": text}] for text in TEXTS]
    prompts = [
        str(tokenizer.apply_chat_template(chat, chat_template=SCORE_TEMPLATE, tokenize=False))
        for chat in chats
    ]
    yield "/score", {"queries": [QUERY], "items": TEXTS, "instruction": "Find"}, judged(folder, prompts)


def models() -> Iterator[tuple[Object, Callable[[Path], Cases]]]:
    def model(name: str, weights: str, tokenizer: str, **patches: Object) -> Object:
        files = {f"{file}.json": patch for file, patch in patches.items()}
        return {"name": name, "weights": weights, "tokenizer": tokenizer, "patches": files}

    bert, xlm, qwen = "tokenizers/bert", "tokenizers/xlm_roberta", "models/qwen3"
    length = {"model_max_length": 110}
    lowercased: Object = {
        "sentence_bert_config": {"do_lower_case": True},
        "config_sentence_transformers": PROMPTS,
    }
    yield model("bert", "pooling/bert-mean", bert), embeddings
    unpooled: Object = {"tokenizer_config": length, "config_sentence_transformers": PROMPTS}
    yield model("prompt_not_pooled", "pooling/bert-modules", bert, **unpooled), embeddings
    yield (
        model("lowercased", "pooling/xlm-roberta-cls", xlm, tokenizer_config=length, **lowercased),
        embeddings,
    )
    yield model("qwen3_embedding", "pooling/qwen3-embedding", qwen, tokenizer_config=length), embeddings
    yield (
        model("bert_cross_encoder", "pooling/bert-cross-encoder", bert, tokenizer_config=length),
        cross_scores,
    )
    yield (
        model("xlm_cross_encoder", "pooling/xlm-roberta-cross-encoder", xlm, tokenizer_config=length),
        cross_scores,
    )
    judge: Object = {
        "tokenizer_config": {"extra_special_tokens": ["no", "yes"]},
        "config": {"max_position_embeddings": 512},
    }
    yield model("qwen3_reranker", qwen, qwen, **judge), qwen3_scores
    yield model("templated_reranker", qwen, qwen, **judge) | {"template": SCORE_TEMPLATE}, templated_scores


def assemble(model: Object, folder: Path) -> None:
    shutil.copytree(FIXTURES / model["weights"], folder, dirs_exist_ok=True)
    for name in TOKENIZER_FILES:
        shutil.copy(FIXTURES / model["tokenizer"] / name, folder)
    for name, patch in model["patches"].items():
        file = folder / name
        file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | patch))


def main() -> None:
    torch.set_grad_enabled(False)
    written = {}
    for model, make_cases in models():
        with tempfile.TemporaryDirectory() as folder:
            assemble(model, Path(folder))
            model["cases"] = [
                {
                    "route": route,
                    "request": request,
                    "values": [round(v, 6) for v in values.flatten().tolist()],
                }
                for route, request, values in make_cases(Path(folder))
            ]
        written[model.pop("name")] = model
    (FIXTURES / "vectors" / "pooling_requests.json").write_text(
        json.dumps(written, separators=(",", ":")) + "\n"
    )


if __name__ == "__main__":
    main()
