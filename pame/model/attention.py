"""Self-attention over trees that lie end to end, with an optional cache of keys and values.

Dimensions: T tokens, A heads, K heads of keys and values, D features a head.
"""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pame.cpu import attend
from pame.encoding.mask import attention_mask
from pame.encoding.tokens import Tokens

# Trees are attended to in groups of about this many tokens. A larger group wastes products on pairs from
# different trees, which a CPU feels; a smaller one launches more kernels, which a GPU feels.
GROUP_TOKENS_CPU = 128
GROUP_TOKENS_GPU = 2048


@dataclass
class _Group:
    seen: Tokens
    kv_cache: dict[int, Tensor] = field(default_factory=dict)  # by layer: [2, K, capacity, D]

    def store(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Write the newest tokens' keys and values, and return those of all tokens seen."""
        stop = len(self.seen)
        start = stop - keys.shape[1]
        buffer = self.kv_cache.get(layer)
        if buffer is None or buffer.shape[2] < stop:
            larger = keys.new_empty(2, keys.shape[0], 2 * stop, keys.shape[2])
            if buffer is not None:
                larger[:, :, :start] = buffer[:, :, :start]
            buffer = self.kv_cache[layer] = larger
        buffer[0, :, start:stop], buffer[1, :, start:stop] = keys, values
        return buffer[0, :, :stop], buffer[1, :, :stop]


class TreeAttention:
    """Call `advance` with the tokens of a pass, then the object itself in each layer.

    With `use_cache`, each pass also attends to the passes before it, so all of a tree's branches share one
    copy of its trunk.
    """

    def __init__(self, tokens: Tokens, control: bool, use_cache: bool) -> None:
        self.control, self.use_cache = control, use_cache
        sizes = tokens.tree.bincount()
        span = GROUP_TOKENS_CPU if sizes.is_cpu else GROUP_TOKENS_GPU
        starts, self.group_of_tree = ((sizes.cumsum(0) - sizes) // span).unique(return_inverse=True)
        self.groups = [_Group(tokens[:0]) for _ in starts]
        self.masks: list[tuple[_Group, Tensor]] = []

    def advance(self, tokens: Tokens) -> None:
        """`tokens` come in the order of their trees."""
        self.masks, start = [], 0
        for group, count in zip(
            self.groups, self.group_of_tree[tokens.tree].bincount().tolist(), strict=False
        ):
            if count:
                new = tokens[start : start + count]
                group.seen = Tokens.join([group.seen, new]) if self.use_cache else new
                self.masks.append((group, attention_mask(new, group.seen, self.control)))
                start += count

    def forget_branches(self) -> None:
        """Keep only the trunks, which were read first."""
        for group in self.groups:
            group.seen = group.seen[~group.seen.in_branch]

    def forget_from(self, turn: int) -> None:
        """Keep only the trunk of the turns before it."""
        for group in self.groups:
            group.seen = group.seen[~group.seen.in_branch & (group.seen.turn < turn)]

    def copy_branches(self, turn: Tensor, parent: Tensor, child: Tensor) -> None:
        """Keep of the branches only these copies: of each `parent` at its `turn`, numbered `child`."""
        for group in self.groups:
            seen, trunk = group.seen, group.seen[~group.seen.in_branch]
            wanted = seen.in_branch & (turn[:, None] == seen.turn) & (parent[:, None] == seen.branch)
            copy, source = wanted.nonzero().T
            group.seen = Tokens.join([trunk, replace(seen[source], branch=child[copy])])
            for layer, buffer in group.kv_cache.items():
                group.store(layer, *buffer[:, :, source])

    def __call__(
        self,
        layer: int,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        scale: float | None = None,
        window: int | None = None,
        softcap: float | None = None,
    ) -> Tensor:
        """[T, A, D] and twice [T, K, D] -> [T, A * D]. A token sees at most `window` positions."""
        sizes, outputs = [len(mask) for _, mask in self.masks], []
        parts = (tensor.split(sizes) for tensor in (queries, keys, values))
        for (group, mask), *part in zip(self.masks, *parts, strict=True):
            queries, keys, values = (tensor.transpose(0, 1) for tensor in part)
            if self.use_cache:
                keys, values = group.store(layer, keys, values)
            if window:
                mask = mask & (group.seen.position[-len(mask) :, None] - group.seen.position < window)
            heads = len(queries)
            if heads > len(keys):  # the heads that share keys become further queries of one head
                queries, mask = (
                    queries.reshape(len(keys), -1, queries.shape[2]),
                    mask.repeat(heads // len(keys), 1),
                )
            if softcap:
                scores = queries @ keys.mT * (scale or queries.shape[2] ** -0.5)
                mixed = ((scores / softcap).tanh() * softcap).masked_fill(~mask, -torch.inf).softmax(
                    2
                ) @ values
            else:
                mixed = attend(queries, keys, values, mask, scale)
            outputs.append(mixed.reshape(heads, -1, mixed.shape[2]).transpose(0, 1))
        return torch.cat(outputs).flatten(1)
