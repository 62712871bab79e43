"""Dialogues -> the streams of a user's own features, checked once and then read on demand."""

import hashlib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d

from pame.dialogue import Dialogue, Numbers
from pame.errors import UserError
from pame.features.stream import Stream
from pame.io.vectors import from_numbers, names_in, read_vectors

MOST_VECTORS = 16  # of a turn; more are averaged over so many equal stretches

Reader = Callable[[], np.ndarray]
Found = tuple[str, Reader | None]  # where it was sought, and how to read it if it is there
Finder = Callable[[Dialogue, int], Found | None]  # None for a turn that is not meant to have any

log = logging.getLogger(__name__)


def own_names(dialogues: Sequence[Dialogue]) -> list[str]:
    return sorted({name for dialogue in dialogues for turn in dialogue.turns for name in turn.features})


def turn_ids(dialogue: Dialogue, index: int) -> Iterator[str]:
    """The corpus's own, and PAME's."""
    yield from filter(None, (dialogue.turns[index].id, f"{dialogue.id}:{index}"))


def named_by_turn(stream: str, dialogue: Dialogue, index: int) -> Found | None:
    source, turn = dialogue.turns[index].features.get(stream), f"dialogue {dialogue.id}, turn {index + 1}"
    if source is None:
        return None
    if isinstance(source, Numbers):
        return f"features.{stream} of {turn}", partial(from_numbers, source)
    where = f"{source} ({turn})"
    if not source.is_file():
        return f"{where}: missing", None
    if source.suffix.lower() == ".npy":
        return where, partial(read_vectors, where, source)
    names, sought = names_in(source), [*turn_ids(dialogue, index), stream]
    if len(names) == 1 and not re.search(r"\d", next(iter(names)).removesuffix("arr_0")):
        sought += names  # its only array is not named after some other turn
    if name := next((name for name in sought if name in names), None):
        return where, partial(read_vectors, where, source, name)
    return (
        f"{where}: it has no array named {' or '.join(sought)}, but such as {next(iter(names), 'none')}",
        None,
    )


def own_stream(
    name: str, dialogues: Sequence[Dialogue], find: Finder, width: int | None = None, quiet: bool = False
) -> Stream:
    """`width` is the stream's, if the train split has set it."""
    stream, digest, known = Stream(), hashlib.sha256(), f"those of '{name}' in training have"
    for dialogue in dialogues:
        for index in range(len(dialogue.turns)):
            if (found := find(dialogue, index)) is None:
                continue
            where, read = found
            if read is None:
                stream.problems.append(where)
                continue
            vectors = read()
            if width is None:
                width, known = vectors.shape[1], f"those of {where} have"
            if vectors.shape[1] != width:
                turned = " Its rows and columns may be swapped." * (len(vectors) == width)
                raise UserError(
                    f"{where}: its vectors have {vectors.shape[1]:,} numbers, and {known} {width:,}.{turned} "
                    "Give all of a stream one width, with a row for each moment."
                )
            digest.update(vectors.tobytes())
            stream.by_turn[dialogue.id, index] = partial(_few, read)
    stream.digest = digest.hexdigest()[:16]
    if stream.problems and not quiet:
        log.warning(
            "No '%s' for %s turns, such as %s.", name, f"{len(stream.problems):,}", stream.problems[0]
        )
    return stream


def _few(read: Reader) -> Tensor:
    vectors = torch.tensor(read())
    return adaptive_avg_pool1d(vectors.T, MOST_VECTORS).T if len(vectors) > MOST_VECTORS else vectors
