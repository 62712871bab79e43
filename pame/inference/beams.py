"""Beam search, by the rules of transformers' `generate` with `early_stopping=False`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pame.inference.decoding import Decoder


@dataclass
class _Search:
    """Of one reply. A score sums log-probabilities, and is at the end divided by a power of the length."""

    running: list[tuple[float, list[int]]] = field(default_factory=lambda: [(0.0, [])])
    finished: list[tuple[float, list[int]]] = field(default_factory=list)

    def extend(self, scores: Tensor, decoder: Decoder) -> list[tuple[int, int]]:
        """Returns the beam that each new one continues, and its token. None go on once it is decided."""
        settings, length = decoder.settings, decoder.step + 1
        width, divisor = settings.num_beams, length**settings.length_penalty
        totals = (scores + scores.new_tensor([score for score, _ in self.running])[:, None]).flatten()
        best = totals.topk(min(len(totals), (1 + len(decoder.ends)) * width))
        running: list[tuple[float, list[int]]] = []
        continued = []
        for rank, (score, index) in enumerate(zip(best.values.tolist(), best.indices.tolist(), strict=True)):
            beam, token = divmod(index, scores.shape[1])
            ids = self.running[beam][1] + [token] * (token not in decoder.ends)
            if token in decoder.ends or length == settings.max_steps:
                self.finished += [(score / divisor, ids)] * (rank < width)
            elif len(running) < width:
                running.append((score, ids))
                continued.append((beam, token))
        self.finished = sorted(self.finished, key=lambda pair: -pair[0])[:width]
        if running and len(self.finished) == width and running[0][0] / divisor <= self.finished[-1][0]:
            running, continued = [], []
        self.running = running
        return continued


def search_beams(decoder: Decoder, count: int) -> Iterator[list[tuple[int, int]]]:
    """As `sample`, but no token is known before the end."""
    searches = [_Search() for _ in range(count)]
    while live := [search for search in searches if search.running]:
        scores, first = decoder.scores(normalised=True), 0
        chosen: list[tuple[int, int, int]] = []
        for search, part in zip(live, scores.split([len(search.running) for search in live]), strict=True):
            chosen += [
                (first + beam, token, number)
                for number, (beam, token) in enumerate(search.extend(part, decoder))
            ]
            first += len(part)
        if chosen:
            decoder.advance(*torch.tensor(chosen, device=scores.device).T)
    yield [(reply, token) for reply, search in enumerate(searches) for token in search.finished[0][1]]
