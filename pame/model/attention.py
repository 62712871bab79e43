"""Self-attention over trees that lie end to end, with an optional cache of keys and values.

Which tokens are where is known on the host, so that no pass has to wait for the device.

Dimensions: T tokens, A heads, K heads of keys and values, R = A / K, D features a head.
"""

from copy import copy as shallow_copy
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from pame.cpu import attend
from pame.encoding.mask import attention_mask
from pame.encoding.repeats import Repeats
from pame.encoding.tokens import Tokens
from pame.gpu import HOST, send

# Trees are attended to in groups of about this many tokens. A larger group wastes products on pairs from
# different trees, which a CPU feels; a smaller one launches more kernels, which a GPU feels, and most of all
# in decoding, whose kernels are tiny.
GROUP_TOKENS_CPU = 48
GROUP_TOKENS_CPU_CACHED = 256
GROUP_TOKENS_GPU = 512
GROUP_TOKENS_GPU_CACHED = 2048
MASK_ALIGNMENT = 16  # of a row's start, or CUDA's kernel copies the mask in every call


@dataclass
class _Group:
    seen: Tokens
    kv_cache: dict[int, Tensor] = field(default_factory=dict)  # by layer: [2, K, capacity, D]

    def store(self, layer: int, newest: Tensor) -> Tensor:
        """Write the newest tokens' keys and values [2, K, T, D], and return those of all tokens seen."""
        stop = len(self.seen)
        start = stop - newest.shape[2]
        buffer = self.kv_cache.get(layer)
        if buffer is None or buffer.shape[2] < stop:
            larger = newest.new_empty(2, newest.shape[1], 2 * stop, newest.shape[3])
            if buffer is not None:
                larger[:, :, :start] = buffer[:, :, :start]
            buffer = self.kv_cache[layer] = larger
        buffer[:, :, start:stop] = newest
        return buffer[:, :, :stop]


class TreeAttention:
    """Call `advance` with the tokens of a pass, then the object itself in each layer.

    With `use_cache`, each pass also attends to the passes before it, so all of a tree's branches share one
    copy of its trunk.
    """

    def __init__(self, tokens: Tokens, control: bool, use_cache: bool) -> None:
        self.control, self.use_cache = control, use_cache
        if tokens.id.is_cpu:
            span = GROUP_TOKENS_CPU_CACHED if use_cache else GROUP_TOKENS_CPU
        else:
            span = GROUP_TOKENS_GPU_CACHED if use_cache else GROUP_TOKENS_GPU
        tokens = tokens.to(HOST)
        sizes = tokens.tree.bincount()
        starts, self.group_of_tree = ((sizes.cumsum(0) - sizes) // span).unique(return_inverse=True)
        self.groups = [_Group(tokens[:0]) for _ in starts]
        # Of the latest pass: its groups with their numbers of tokens, its layers, and the masks they share.
        self.active: list[tuple[_Group, int]] = []
        self.layers: set[int] = set()
        self.masks: dict[tuple, list[Tensor]] = {}
        # Where the pass skips repeats: which of each group's new tokens ask, and whose keys each token has.
        self.asking: list[Tensor] | None = None
        self.path: Tensor | None = None

    def advance(self, tokens: Tokens) -> None:
        """`tokens` come in the order of their trees."""
        self.active, self.layers, self.masks = [], set(), {}
        tokens, start = tokens.to(HOST), 0
        for group, count in zip(
            self.groups, self.group_of_tree[tokens.tree].bincount().tolist(), strict=False
        ):
            if count:
                new = tokens[start : start + count]
                group.seen = Tokens.join([group.seen, new]) if self.use_cache else new
                self.active.append((group, count))
                start += count

    def skipping(self, repeats: Repeats, device: torch.device) -> "TreeAttention":
        """The latest pass, for layers that read only the first token with each path. The cache gets all."""
        is_first = torch.zeros_like(repeats.path, dtype=torch.bool).index_fill_(0, repeats.first, True)
        view = shallow_copy(self)
        view.asking = [part.nonzero()[:, 0] for part in is_first.split([size for _, size in self.active])]
        view.path, view.masks = send(repeats.path, device), {}
        return view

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
        for group, _ in self.active:
            seen, trunk = group.seen, group.seen[~group.seen.in_branch]
            wanted = seen.in_branch & (turn[:, None] == seen.turn) & (parent[:, None] == seen.branch)
            copy, source = wanted.nonzero().T
            group.seen = Tokens.join([trunk, replace(seen[source], branch=child[copy])])
            for layer in self.layers:
                source = send(source, group.kv_cache[layer].device)
                group.store(layer, group.kv_cache[layer][:, :, source])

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
        self.layers.add(layer)
        sizes, shared = [size for _, size in self.active], queries.shape[1] // keys.shape[1]
        if (kind := (window, shared, queries.dtype, queries.device)) not in self.masks:
            self.masks[kind] = [self._mask(number, *kind) for number in range(len(sizes))]
        if self.path is not None:
            keys, values = keys.index_select(0, self.path), values.index_select(0, self.path)
        # The heads that share keys become further queries of one head: [K, T * R, D].
        queries = queries.unflatten(1, (-1, shared)).transpose(0, 1).flatten(1, 2)
        if self.use_cache:
            newest = torch.stack([keys, values]).transpose(1, 2).split(sizes, 2)
            pairs = [g.store(layer, new).unbind() for (g, _), new in zip(self.active, newest, strict=True)]
        else:
            pairs = [*zip(*(part.transpose(0, 1).split(sizes, 1) for part in (keys, values)), strict=True)]
        parts, outputs = queries.split([*map(len, self.masks[kind])], 1), []
        for queries, (keys, values), mask in zip(parts, pairs, self.masks[kind], strict=True):
            if not len(mask):
                continue
            if softcap:
                scores = queries @ keys.mT * (scale or queries.shape[2] ** -0.5)
                mixed = ((scores / softcap).tanh() * softcap + mask).softmax(2) @ values
            else:
                mixed = attend(queries, keys, values, mask, scale)
            outputs.append(mixed.view(mixed.shape[0], -1, shared, mixed.shape[2]).transpose(0, 1))
        return torch.cat(outputs).flatten(1)

    def _mask(
        self, number: int, window: int | None, shared: int, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        """[queries * R, tokens seen], to be added to the scores of an active group."""
        group, size = self.active[number]
        seen = group.seen.to(device)
        queries = seen[-size:] if self.asking is None else seen[-size:][send(self.asking[number], device)]
        visible = attention_mask(queries, seen, self.control)
        if window:
            visible &= queries.position[:, None] - seen.position < window
        hidden = pad(~visible, (0, -len(seen) % MASK_ALIGNMENT)).repeat_interleave(shared, 0)
        return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)[:, : len(seen)]
