"""The loss over the vocabulary, in one product and little memory.

Dimensions: Y predicted tokens, H hidden size, V vocabulary, C offsets.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pame.cpu import project

SOFTMAX_ROWS_CPU = 4  # so that their fp32 copy stays in the processor's cache


class Offsets(NamedTuple):
    """Their product is added to the logits, and takes no room of its own."""

    weights: Tensor  # [Y, C]
    table: Tensor  # [C, V]


def vocabulary_losses(
    states: Tensor, embeddings: Tensor, targets: Tensor, offsets: Offsets | None = None
) -> Tensor:
    """The cross-entropy [Y] of `states` [Y, H] @ `embeddings` [V, H], in fp32."""
    if torch.is_autocast_enabled(device := states.device.type):
        dtype = torch.get_autocast_dtype(device)
        states, embeddings = states.to(dtype), embeddings.to(dtype)
    with torch.autocast(device, enabled=False):
        return _VocabularyLosses.apply(states, embeddings, targets, offsets)


class _VocabularyLosses(torch.autograd.Function):
    """The logits [Y, V] are overwritten by their gradient, where autograd makes more tensors that large."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, embeddings: Tensor, targets: Tensor, offsets: Offsets | None
    ) -> Tensor:
        logits, losses = project(states, embeddings), []
        if offsets:
            logits.addmm_(*(part.to(logits.dtype) for part in offsets))
        rows = SOFTMAX_ROWS_CPU if logits.is_cpu else max(1, len(logits))
        for part, target in zip(logits.split(rows), targets[:, None].split(rows), strict=True):
            logs = part.float().log_softmax(1)
            losses.append(-logs.gather(1, target)[:, 0])
            if any(ctx.needs_input_grad):
                part.copy_(logs.exp_().scatter_(1, target, (-losses[-1][:, None]).expm1()))
        ctx.save_for_backward(states, embeddings, logits)
        return torch.cat(losses)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        (states, embeddings, slopes), scale = ctx.saved_tensors, gradients[0][:, None]
        of_embeddings = slopes.T @ (scale * states).to(states.dtype) if ctx.needs_input_grad[1] else None
        return (scale * (slopes @ embeddings)).to(states.dtype), of_embeddings, None, None
