"""Weights large enough that leaving any tensor out, or swapping two, changes the answer."""

import math
import re
from typing import Any

import torch

ROUTER_BIAS = "e_score_correction_bias"
LAST_NORM = r"(^model|language_model)\.norm\.weight$"
# Of a model with several residual streams, whose last norm is followed by gates and a mean.
LAST_STREAM_NORM = r"hyper_connection_mixer\.hc_norm\.weight$"
# Published checkpoints keep these in fp32.
KEPT_IN_FLOAT32 = r"(_hc\.|\.hc_)(base|scale)$|position_bias$|forget_gate\.(A_log|dt_bias)$"

# The mean and the spread of tensors that multiply no vector. The first pattern that matches decides.
DISTRIBUTIONS = {
    r"hc_norm\.weight$": (2.0, 0.6),  # makes up for the gates after it
    r"norm[^.]*\.weight$": (1.0, 0.3),
    r"(\.|_proj_)bias$": (0.0, 0.2),
    r"[._]scale$": (1.0, 0.3),
    r"forget_gate\.A_log$": (0.0, 0.4),
    r"forget_gate\.dt_bias$": (-3.0, 1.5),  # channels that forget at once, and channels that remember
    r"(embed_tokens|lm_head|ngram_embedding)\.weight$": (0.0, 1.0),
    r"(dt_bias|position_bias|_ape|[._]base)$": (0.0, 1.0),
    r"sinks$": (1.5, 1.0),
}
# A gain of 2 makes attention prefer some positions, and moves the streams' gates away from a half.
SHARPENED = r"(q_proj|q_b_proj|input_mix_weight_(up|down)|block_inject_weight)\.weight$"


def is_router(name: str) -> bool:
    return name.removesuffix(".weight").endswith((".gate", ".router"))


def random_parameter(name: str, shape: torch.Size) -> torch.Tensor:
    if name.endswith(
        "linear_attn.A_log"
    ):  # heads that forget within a token, and heads that remember hundreds
        return torch.linspace(-5, 1, shape[0])[torch.randperm(shape[0])]
    noise = torch.randn(shape)
    # These scale the logits to a spread of about 2. Mixed signs keep a tied model from echoing its input.
    if re.search(LAST_NORM, name):
        return noise * 2 / math.sqrt(shape[-1])
    if re.search(LAST_STREAM_NORM, name):
        return noise * 12 / math.sqrt(shape[-1])
    for pattern, (mean, spread) in DISTRIBUTIONS.items():
        if re.search(pattern, name):
            return mean + spread * noise
    gain = 2 if is_router(name) or re.search(SHARPENED, name) else 1
    return noise * gain / math.sqrt(shape[-1] if shape else 1)


def randomize(model: Any, dtype: torch.dtype) -> Any:
    """Of a model as transformers initialises it."""
    drawn = {}
    for name, parameter in model.named_parameters():
        # A norm that starts at zero multiplies by 1 + weight.
        offset = re.search(r"norm[^.]*\.weight$", name) and not parameter.any()
        parameter.data = drawn[name] = random_parameter(name, parameter.shape) - (1 if offset else 0)
    model.to(dtype)
    for name, parameter in model.named_parameters():
        if re.search(KEPT_IN_FLOAT32, name):
            parameter.data = drawn[name]
    for name, buffer in model.named_buffers():
        if name.endswith(ROUTER_BIAS):
            buffer.data = 0.15 * torch.randn(buffer.shape)
    return model
