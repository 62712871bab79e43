"""Opening a corpus's clips, images, recordings and features as training will, but with no encoder."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import av
from tqdm import tqdm

from pame.config import Config
from pame.data_modules.attached import attached, finder
from pame.data_modules.corpus import Corpus
from pame.data_modules.streams import offered_stores
from pame.dialogue import Dialogue, Media
from pame.errors import UserError
from pame.features.encoder import Unreadable
from pame.features.extract import cores
from pame.features.media import absence, describe, is_image, require_most, with_media
from pame.features.own import own_names, own_stream
from pame.features.store import FeatureStore

SLACK = 0.5  # seconds by which a file may differ from the times that are given for it

Placed = tuple[Dialogue, int, Media]


class StreamChecker:
    """It is given the train split first, which sets the widths."""

    def __init__(self, corpus: Corpus, config: Config, problems: list[str]) -> None:
        self.corpus, self.config, self.problems = corpus, config, problems
        self.widths: dict[str, int] = {}
        self.seconds = cache(_seconds)

    def check(self, split: str, dialogues: Sequence[Dialogue]) -> dict[str, set[tuple[str, int]]]:
        """By stream, the turns that have it."""
        config, having = self.config, {}
        stores = {store.sense.stream: store for store in offered_stores(self.corpus, dialogues, config)}
        names = [*stores, *sorted({*own_names(dialogues), *attached(config.data)})]
        for name in filter(config.model.takes, names):
            try:
                having[name] = (
                    self._encoded(stores[name], split, dialogues)
                    if name in stores
                    else self._own(name, split, dialogues)
                )
            except UserError as error:
                self.problems.append(f"The {split} split: {error}")
        return having

    def _own(self, name: str, split: str, dialogues: Sequence[Dialogue]) -> set[tuple[str, int]]:
        find = finder(name, self.corpus, split, self.config.data)
        stream = own_stream(name, dialogues, find, self.widths.get(name), quiet=True)
        if lost := stream.problems:
            self.problems.append(
                f"The {split} split lacks '{name}' for {len(lost):,} turns, such as {lost[0]}."
            )
        if stream.by_turn:
            self.widths[name] = stream.width
        return set(stream.by_turn)

    def _encoded(
        self, store: FeatureStore, split: str, dialogues: Sequence[Dialogue]
    ) -> set[tuple[str, int]]:
        require_most(dialogues, store.sense)

        def fault(turn: Placed) -> str:
            if cause := absence(turn[2].path):
                return cause
            try:
                store.read(turn[2], store.shape[0])
            except Unreadable as error:
                return str(error)
            self.seconds(turn[2].path)  # while it is in the disk's cache
            return ""

        turns = list(with_media(dialogues, store.sense))
        with ThreadPoolExecutor(self.config.vision.workers or cores()) as pool:
            doing = f"Opening the {split} split's {store.sense.files}"
            faults = list(tqdm(pool.map(fault, turns), doing, len(turns), unit="turn", disable=None))
        self.problems += [describe(*turn, cause) for turn, cause in zip(turns, faults, strict=True) if cause]
        good = [turn for turn, cause in zip(turns, faults, strict=True) if not cause]
        if mistimed := list(self._mistimed(split, good)):
            self.problems.append(
                f"In the {split} split, the files of {len(mistimed):,} of {len(good):,} turns do not match "
                f"their times, and may be cut or another turn's, such as {mistimed[0]}."
            )
        return {(dialogue.id, index) for dialogue, index, _ in good}

    def _mistimed(self, split: str, turns: Sequence[Placed]) -> Iterator[str]:
        stated = self.corpus.stated_seconds(split)
        for dialogue, index, media in turns:
            if is_image(media) or (seconds := self.seconds(media.path)) is None:
                continue
            if media.span and media.span[1] > seconds + SLACK:
                yield describe(
                    dialogue,
                    index,
                    media,
                    f"lasts {seconds:.1f} s, and the turn ends at {media.span[1]:.1f} s",
                )
            elif abs(seconds - (due := stated.get(dialogue.turns[index].id or "", seconds))) > SLACK:
                yield describe(
                    dialogue, index, media, f"lasts {seconds:.1f} s, and the table says {due:.1f} s"
                )


def _seconds(path: Path) -> float | None:
    """None if the file does not say."""
    try:
        with av.open(str(path.absolute()), metadata_errors="ignore") as container:
            return container.duration / av.time_base if container.duration else None
    except av.FFmpegError:
        return None
