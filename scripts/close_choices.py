"""Notices when a router or an indexer nearly chooses otherwise, as it might in another precision."""

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from random_weights import ROUTER_BIAS, is_router

Tensor = torch.Tensor

# About the slope of a sigmoid at the logits that a router chooses between.
SIGMOID_SLOPE = 1 / 8
# The same for the root of a softplus.
ROOT_SOFTPLUS_SLOPE = 1 / 4


class CloseChoice(Exception):
    pass


@dataclass(frozen=True)
class Margins:
    """By how much the last that is chosen must beat the first that is not."""

    routing: float  # in logits
    indexing: float  # in standard deviations of a query's scores


# Gaps that the rounding of a 16-bit cache seldom closes.
SIXTEEN_BITS = Margins(routing=0.1, indexing=0.015)
# For tokens that cannot be drawn one by one.
FLOAT32 = Margins(routing=5e-4, indexing=1e-4)


def routing_scores(router: Any, x: Tensor, bias: Tensor | None) -> Any:
    """What the experts are ranked by, on the scale of logits."""
    if hasattr(router, "proj"):  # Gemma's
        return router.proj(router.norm(x) * router.scale * router.scalar_root_size)
    logits = torch.nn.functional.linear(x, router.weight, getattr(router, "bias", None))
    if bias is None:
        return logits
    if hasattr(router, "score_fn"):  # DeepSeek-V4's
        return (router.score_fn(logits) + bias) / ROOT_SOFTPLUS_SLOPE
    return (logits.sigmoid() + bias) / SIGMOID_SLOPE


def routing_gap(router: Any, x: Tensor, bias: Tensor | None) -> float:
    """By how much the last group and the last expert that are chosen for a row of `x` win, at the least."""
    scores = routing_scores(router, x.flatten(0, -2), bias)
    gaps = []
    if (getattr(router, "num_group", None) or 1) > 1:
        groups = scores.unflatten(-1, (router.num_group, -1))
        totals = groups.topk(1 if bias is None else 2).values.sum(-1).sort(descending=True)
        gaps.append(totals.values[:, router.topk_group - 1] - totals.values[:, router.topk_group])
        scores = groups.take_along_dim(totals.indices[:, : router.topk_group, None], 1).flatten(1)
    top_k = router.top_k if hasattr(router, "top_k") else router.config.top_k_experts
    ranked = scores.sort(descending=True).values
    return float(torch.cat([*gaps, ranked[:, top_k - 1] - ranked[:, top_k]]).min())


def is_close_selection(scores: Tensor, budget: int, margin: float) -> bool:
    """An exact tie is close too, so the order in which torch.topk breaks ties never matters."""
    ranked = scores[scores > -math.inf].sort(descending=True).values
    return len(ranked) > budget and bool(ranked[budget - 1] - ranked[budget] <= margin * ranked.std())


@contextmanager
def clear_choices(model: Any, margins: Margins) -> Iterator[None]:
    """Raises CloseChoice at its end, if `model` made one within it."""
    close: list[bool] = []

    def watch_router(router: Any, inputs: tuple[Tensor, ...]) -> None:
        # MiniMax's router is handed its bias.
        bias = inputs[1] if len(inputs) > 1 else getattr(router, ROUTER_BIAS, None)
        close.append(routing_gap(router, inputs[0], bias) < margins.routing)

    def watch_selection(select: Any, scores: Tensor, budget: int) -> Any:
        close.extend(is_close_selection(row, budget, margins.indexing) for row in scores.flatten(0, -2))
        return select(scores, budget)

    with ExitStack() as watchers:
        sources = set()
        for name, part in model.named_modules():
            # A router with a table chooses by the token alone.
            if is_router(name) and not hasattr(part, "tid2eid"):
                watchers.enter_context(part.register_forward_pre_hook(watch_router))
            if name.endswith(".indexer"):
                sources.add(sys.modules[type(part).__module__])
        for source in sources:
            watched = partial(watch_selection, source.select_topk_indices)
            watchers.enter_context(patch.object(source, "select_topk_indices", watched))
        yield
    if any(close):
        raise CloseChoice
