"""Heads for multi-token prediction: stored as DeepSeek stores them, and run by transformers' MtpModel."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers.modeling_layers import MtpModel

from stored_tensors import prefixed, renamed, rewrite_tensors, unstacked
from tiny_models import Model, randomize, rounded

Tensor = torch.Tensor


def new_head(model: Model) -> Model:
    return MtpModel(model, num_mtp_layers=1)


def random_head(model: Model, dtype: torch.dtype) -> Model:
    head = new_head(model)
    randomize(head.layers, dtype)
    # Like the model's last norm, it sets the spread of the logits.
    head.layers[0].post_norm.weight.data *= 2 / model.config.hidden_size**0.5
    return head


def add_head(folder: Path, head: Model, layer: int) -> None:
    """save_pretrained writes no head. Published ones come with copies of the embedding and output head."""
    own = {
        "embed_tokens.weight": head.embed_tokens.weight,
        "shared_head.head.weight": head.shared_head.weight,
    }
    own |= renamed(
        unstacked(head.layers[0].state_dict()), {r"^mtp_block\.": "", "post_norm": "shared_head.norm"}
    )
    rewrite_tensors(folder, lambda tensors: tensors | prefixed(f"model.layers.{layer}.", own))


def load_head(model: Model) -> Model:
    # This is where transformers looks up the names of the head's tensors.
    model._keys_to_ignore_on_load_unexpected = {rf"model\.layers\.{model.config.num_hidden_layers}\..*"}
    head: Model = MtpModel.from_pretrained(model)
    return head.eval()


def hidden_states(model: Model, tokens: Tensor) -> Tensor:
    hidden: Tensor = model.model(tokens, use_cache=False).last_hidden_state
    return hidden


def run_head(head: Model, hidden: Tensor, next_tokens: Tensor) -> Tensor:
    """The head's normed output for each pair of a hidden state and the token after it."""
    outputs: list[Tensor] = []
    with head.layers[0].register_forward_hook(lambda _layer, _inputs, output: outputs.append(output)):
        head(
            input_ids=next_tokens,
            last_hidden_states=hidden,
            attention_mask=torch.ones_like(next_tokens),
            position_ids=torch.arange(1, next_tokens.shape[1] + 1)[None],
            mtp_cache=None,
        )
    return outputs[0]


@torch.no_grad()
def expected_drafts(model: Model, head: Model, tokens: Sequence[int]) -> dict[str, Any]:
    """Row i is made from the hidden state at i and tokens[i + 1]."""
    ids = torch.tensor([tokens])
    normed = run_head(head, hidden_states(model, ids)[:, :-1], ids[:, 1:])[0]
    logits = head.shared_head(normed)
    return {
        "draft_largest_logits": rounded(logits.amax(-1)),
        "draft_last_logits": rounded(logits[-1]),
        "draft_last_hidden": rounded(normed[-1]),
    }
