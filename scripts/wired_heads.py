"""MTP heads that are wired here, from the layers of a model's own family, under their published names.

transformers' MtpModel runs few of them. The wiring is that of MtpModel where it has one, and else vLLM's, but
that no head masks the embedding at position 0: MtpModel never does, even for DeepSeek-V3.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import Linear, ModuleDict, ModuleList
from transformers.masking_utils import (
    create_causal_mask,
    create_compression_mask,
    create_sliding_window_causal_mask,
)

from close_choices import FLOAT32, clear_choices
from random_weights import randomize
from stored_tensors import Tensors, prefixed, unstacked
from tiny_models import Model, rounded

Tensor = torch.Tensor


def changed(config: Any, **settings: Any) -> Any:
    config = copy.deepcopy(config)
    config.update(settings)
    return config


def positions_of(rows: Tensor) -> Tensor:
    return torch.arange(rows.shape[1])[None]


class Head(torch.nn.Module):
    """A subclass is built from a decoder: a model without its output head and encoders.

    forward(decoder, embedded, hidden) gives the input of the output head, and the next draft's `hidden`.
    """

    # Whether `hidden` is all residual streams after the last layer, or the output of the last norm.
    takes_streams = False

    def stored(self) -> Tensors:
        return prefixed("mtp.", unstacked(self.state_dict()))


class QwenHead(Head):
    """Of Qwen3-Next and Qwen3.5."""

    def __init__(self, decoder: Model) -> None:
        super().__init__()
        config = changed(decoder.config, layer_types=["full_attention"])
        size = config.hidden_size
        self.pre_fc_norm_embedding, self.pre_fc_norm_hidden, self.norm = (
            type(decoder.norm)(size, config.rms_norm_eps) for _ in range(3)
        )
        self.fc = Linear(2 * size, size, bias=False)
        self.layers = ModuleList([type(decoder.layers[0])(config, 0)])

    def forward(self, decoder: Model, embedded: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        x = self.fc(torch.cat([self.pre_fc_norm_embedding(embedded), self.pre_fc_norm_hidden(hidden)], -1))
        angles = decoder.rotary_emb(x, positions_of(x))
        mask = create_causal_mask(decoder.config, x, None, None)
        normed = self.norm(self.layers[0](x, position_embeddings=angles, attention_mask=mask))
        return normed, normed


class Qwen4Head(Head):
    """Each stream is normed by itself, as in MtpModel. vLLM takes one mean square over them all."""

    takes_streams = True

    def __init__(self, decoder: Model) -> None:
        super().__init__()
        config = changed(decoder.config, layer_types=["indexed_attention"], ple_layer_ids=[])
        size, mixer = config.hidden_size, decoder.hyper_connection_mixer
        self.pre_fc_norm_embedding = type(mixer.hc_norm)(size, eps=config.rms_norm_eps)
        self.pre_fc_norm_hidden = type(mixer.hc_norm)(config.hc_count * size, size, config.rms_norm_eps)
        self.fc_embedding, self.fc_hidden = (Linear(size, size, bias=False) for _ in range(2))
        self.layers = ModuleList([type(decoder.layers[0])(config, 0)])
        self.hyper_connection_mixer = type(mixer)(config, use_combine=False)

    def forward(self, decoder: Model, embedded: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        streams = self.fc_hidden(self.pre_fc_norm_hidden(hidden).unflatten(-1, (-1, embedded.shape[-1])))
        x = (streams + self.fc_embedding(self.pre_fc_norm_embedding(embedded)).unsqueeze(-2)).flatten(-2)
        angles = decoder.rotary_emb(x, positions_of(x))
        mask = create_compression_mask(decoder.config, x, None)
        x = self.layers[0](x, position_embeddings=angles, attention_mask=mask)
        return self.hyper_connection_mixer(x), x


class IndexedHead(Head):
    """Of DeepSeek-V3.2 and the GLM-5 models: a layer after the last, with its own indexer and one stream."""

    def __init__(self, decoder: Model) -> None:
        super().__init__()
        kinds = {
            "layer_types": ["indexed_attention"],
            "mlp_layer_types": ["sparse"],
            "indexer_types": ["full"],
        }
        config = changed(decoder.config, **kinds)
        size = config.hidden_size
        self.enorm, self.hnorm, self.norm = (type(decoder.norm)(size, config.rms_norm_eps) for _ in range(3))
        self.eh_proj = Linear(2 * size, size, bias=False)
        layer = type(decoder.layers[0])(config, 0)
        self.self_attn, self.mlp = layer.self_attn, layer.mlp
        self.input_layernorm, self.post_attention_layernorm = (
            layer.input_layernorm,
            layer.post_attention_layernorm,
        )
        body = "model.language_model" if config.model_type.endswith("_text") else "model"
        self.prefix = f"{body}.layers.{config.num_hidden_layers}."

    def forward(self, decoder: Model, embedded: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        x = self.eh_proj(torch.cat([self.enorm(embedded), self.hnorm(hidden)], -1))
        angles = decoder.rotary_emb(x, positions_of(x)) if decoder.config.qk_rope_head_dim else None
        mask = create_compression_mask(decoder.config, x, None)
        x = x + self.self_attn(self.input_layernorm(x), position_embeddings=angles, attention_mask=mask)[0]
        normed = self.norm(x + self.mlp(self.post_attention_layernorm(x)))
        return normed, normed

    def stored(self) -> Tensors:
        tensors = unstacked(self.state_dict())
        tensors["shared_head.norm.weight"] = tensors.pop("norm.weight")
        return prefixed(self.prefix, tensors)


class DeepseekV4Head(Head):
    """Its tensors keep transformers' names for a layer's parts, which the caller renames with the model's."""

    takes_streams = True

    def __init__(self, decoder: Model) -> None:
        super().__init__()
        config = changed(decoder.config, layer_types=["sliding_attention"], mlp_layer_types=["moe"])
        size = config.hidden_size
        self.enorm, self.hnorm, self.norm = (type(decoder.norm)(size, config.rms_norm_eps) for _ in range(3))
        self.e_proj, self.h_proj = (Linear(size, size, bias=False) for _ in range(2))
        self.layer = type(decoder.layers[0])(config, 0)
        self.hc_head = type(decoder.hc_head)(config)

    def forward(self, decoder: Model, embedded: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        streams = self.h_proj(self.hnorm(torch.unflatten(hidden, -1, (-1, embedded.shape[-1]))))
        x = self.layer(
            streams + self.e_proj(self.enorm(embedded)).unsqueeze(-2),
            position_embeddings={"main": decoder.rotary_emb(embedded, positions_of(embedded), "main")},
            attention_mask={
                "sliding_attention": create_sliding_window_causal_mask(decoder.config, embedded, None, None)
            },
        )
        return self.norm(self.hc_head(x)), x.flatten(-2)

    def stored(self) -> Tensors:
        tensors = unstacked(self.state_dict())
        return {f"mtp.0.{name.removeprefix('layer.')}": tensor for name, tensor in tensors.items()}


def random_wired_head(kind: type[Head], model: Model, dtype: torch.dtype) -> Head:
    head = kind(model.get_decoder())
    # Under this name its last norm is drawn as a model's is.
    randomize(ModuleDict({"model": head}), dtype)
    return head.eval()


def target_states(model: Model, head: Head, tokens: Sequence[int]) -> Tensor:
    """What `head` takes from the model."""
    decoder = model.get_decoder()
    outputs: list[Tensor] = []
    last = decoder.layers[-1] if head.takes_streams else decoder.norm
    with last.register_forward_hook(lambda _module, _inputs, output: outputs.append(output)):
        decoder(torch.tensor([tokens]), use_cache=False)
    return outputs[0].flatten(2)


def draft(model: Model, head: Head, hidden: Tensor, next_tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The logits and the next draft's states. Raises CloseChoice."""
    decoder = model.get_decoder()
    with clear_choices(head, FLOAT32):
        normed, carried = head(decoder, decoder.embed_tokens(torch.tensor([next_tokens])), hidden)
    return model.lm_head(normed)[0], carried


@torch.no_grad()
def expected_wired_drafts(model: Model, head: Head, tokens: Sequence[int]) -> dict[str, Any]:
    """Row i is made from the model's state at i and tokens[i + 1]."""
    logits, carried = draft(model, head, target_states(model, head, tokens[:-1]), tokens[1:])
    return {
        "draft_largest_logits": rounded(logits.amax(-1)),
        "draft_last_logits": rounded(logits[-1]),
        "draft_last_hidden": rounded(carried[0, -1]),
    }
