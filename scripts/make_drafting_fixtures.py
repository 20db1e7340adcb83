#!/usr/bin/env python3
"""Train the tiny model in tests/fixtures/drafting with its draft head, and write what transformers drafts.

A case of expected.json has a `prompt` and its `greedy` continuation. With t the two joined, `drafts[i]` is
the head's guess at t[i + 2] from the hidden state at i and t[i + 1]. `second_drafts[i]` is its guess at
t[i + 3], when it is fed its own output and drafts[i] at position i + 1.
"""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from draft_heads import Tensor, add_head, hidden_states, load_head, new_head, run_head
from model_settings import experts, latents, rope, sizes
from tiny_models import FIXTURES, Model, load_model, new_model, write_chosen, write_expected

VOCAB = 64
FIRST_WORD = 3  # the tokens before it are special, and never come
NUM_CLASSES = 6
NOISE = 0.1
BATCH = (12, 48)
MAX_STEPS = 1000
PROMPT_LENGTHS = (4, 9, 23, 50)
NUM_GREEDY_TOKENS = 40
# Far above what another order of summing in fp32 changes.
MIN_GAP = 0.005

MODELS = {
    "deepseek-v3": sizes(vocab=VOCAB, hidden=40, mlp=96, layers=2, heads=4, kv_heads=4)
    | latents(queries=24, keys=16, plain=8, rotary=8, values=8)
    | experts(count=8, top_k=2, size=16, shared=2, groups=(2, 4), scale=1.5, dense=1)
    | rope("default", 100.0)
    | {"initializer_range": 0.1}
}


def speak(successors: Tensor, count: int, length: int) -> Tensor:
    """Texts in which a word follows from the last word and the class of the one before, but for noise."""
    texts = torch.randint(FIRST_WORD, VOCAB, (count, length))
    for i in range(2, length):
        regular = successors[texts[:, i - 1], texts[:, i - 2] % NUM_CLASSES]
        texts[:, i] = torch.where(torch.rand(count) < NOISE, texts[:, i], regular)
    return texts


def train(
    parameters: Iterable[Tensor], predict: Callable[[], tuple[Tensor, Tensor]], accuracy: float
) -> None:
    """Until the logits that `predict` gives for a new batch pick that share of its tokens."""
    optimizer = torch.optim.AdamW(parameters, lr=0.01)
    for _ in range(MAX_STEPS):
        logits, tokens = predict()
        if (logits.argmax(-1) == tokens).float().mean() >= accuracy:
            return
        optimizer.zero_grad()
        cross_entropy(logits.mT, tokens).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
    raise ValueError(f"{MAX_STEPS} steps do not bring an accuracy of {accuracy}")


def train_both(model: Model, head: Model, successors: Tensor) -> None:
    """The model learns the language, and then the head learns only part of it."""

    def predict() -> tuple[Tensor, Tensor]:
        texts = speak(successors, *BATCH)
        return model.lm_head(hidden_states(model, texts[:, :-1])), texts[:, 1:]

    def draft() -> tuple[Tensor, Tensor]:
        texts = speak(successors, *BATCH)
        return model.lm_head(run_head(head, hidden_states(model, texts[:, :-2]), texts[:, 1:-1])), texts[
            :, 2:
        ]

    train(model.parameters(), predict, 0.87)
    model.requires_grad_(False)
    train(head.layers.parameters(), draft, 0.42)


@torch.no_grad()
def expected_case(model: Model, head: Model, prompt: Tensor) -> dict[str, Any] | None:
    """None if a choice is close."""
    gaps: list[float] = []

    def choose(normed: Tensor) -> Tensor:
        best = model.lm_head(normed).topk(2)
        gaps.append(float((best.values[..., 0] - best.values[..., 1]).min()))
        chosen: Tensor = best.indices[..., 0]
        return chosen

    tokens = prompt
    for _ in range(NUM_GREEDY_TOKENS):
        tokens = torch.cat([tokens, choose(hidden_states(model, tokens)[:, -1:])], 1)
    hidden, following = hidden_states(model, tokens)[:, :-1], tokens[:, 1:]
    normed = run_head(head, hidden, following)
    drafts = choose(normed)
    second_drafts = []
    for end in range(1, following.shape[1] + 1):
        own = slice(end - 1, end)
        fed = (
            torch.cat([hidden[:, :end], normed[:, own]], 1),
            torch.cat([following[:, :end], drafts[:, own]], 1),
        )
        second_drafts.append(int(choose(run_head(head, *fed)[:, -1])))
    if min(gaps) < MIN_GAP:
        return None
    return {
        "prompt": prompt[0].tolist(),
        "greedy": tokens[0, prompt.shape[1] :].tolist(),
        "drafts": drafts[0].tolist(),
        "second_drafts": second_drafts,
    }


def draw_case(model: Model, head: Model, successors: Tensor, length: int) -> dict[str, Any]:
    """A case in which the head is right for some of the continuation, and wrong for some."""
    for _ in range(50):
        if case := expected_case(model, head, speak(successors, 1, length)):
            guesses = zip(case["drafts"][length - 1 : -1], case["greedy"][1:], strict=True)
            acceptance = sum(draft == token for draft, token in guesses) / (NUM_GREEDY_TOKENS - 1)
            print(f"a prompt of {length} tokens: {acceptance:.0%} of the drafts are right", flush=True)
            if 0.3 < acceptance < 0.8:
                return case
    raise ValueError(f"no prompt of {length} tokens will do; try another seed")


def write_fixture(name: str, folder: Path) -> None:
    torch.manual_seed(1)
    shutil.rmtree(folder, ignore_errors=True)
    successors = torch.randint(FIRST_WORD, VOCAB, (VOCAB, NUM_CLASSES))
    model = new_model("deepseek_v3", MODELS[name])
    head = new_head(model)
    # MtpModel leaves the experts and the router of its layer as they were allocated.
    head.layers.apply(model._init_weights)
    train_both(model, head, successors)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    add_head(folder, head, model.config.num_hidden_layers)

    model = load_model(folder, torch.float32)
    head = load_head(model)
    write_expected(folder, [draw_case(model, head, successors, length) for length in PROMPT_LENGTHS])


if __name__ == "__main__":
    write_chosen(MODELS, write_fixture, FIXTURES / "drafting", __doc__)
