"""Beam search, by the rules of transformers' `generate` with `early_stopping=False`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import torch

from pame.gpu import send
from pame.inference.decoding import Decoder


@dataclass
class _Search:
    """Of one reply. A score sums log-probabilities, and is at the end divided by a power of the length."""

    running: list[tuple[float, list[int]]] = field(default_factory=lambda: [(0.0, [])])
    finished: list[tuple[float, list[int]]] = field(default_factory=list)

    def extend(self, best: list[tuple[float, int, int]], decoder: Decoder) -> list[tuple[int, int]]:
        """From the `best` scores, each with its beam and token, to the beams and tokens that go on."""
        settings, length = decoder.settings, decoder.step + 1
        width, divisor = settings.num_beams, length**settings.length_penalty
        running: list[tuple[float, list[int]]] = []
        continued = []
        for rank, (score, beam, token) in enumerate(best):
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
    needed = (1 + len(decoder.ends)) * decoder.settings.num_beams  # to go on, should every beam also end
    while live := [search for search in searches if search.running]:
        sums = send(torch.tensor([score for search in live for score, _ in search.running]), decoder.device)
        totals = decoder.scores(normalised=True) + sums[:, None]
        values, tokens = totals.topk(min(needed, totals.shape[1]))
        rows, first = zip(values.tolist(), tokens.tolist(), strict=True), 0
        chosen: list[tuple[int, int, int]] = []
        for search in live:
            beams = list(islice(rows, len(search.running)))
            offers = [(s, beam, t) for beam, row in enumerate(beams) for s, t in zip(*row, strict=True)]
            continued = search.extend(sorted(offers, key=lambda offer: -offer[0])[:needed], decoder)
            chosen += [(first + beam, token, number) for number, (beam, token) in enumerate(continued)]
            first += len(beams)
        if chosen:
            decoder.advance(*torch.tensor(chosen).T)
    yield [(reply, token) for reply, search in enumerate(searches) for token in search.finished[0][1]]
