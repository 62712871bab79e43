"""Dialogues -> their stored pictures, making the features that the store lacks."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

from torch import Tensor

from pame.config import VisionConfig
from pame.dialogue import Dialogue, Media
from pame.errors import UserError
from pame.features import lavis_encoder, transformers_encoder
from pame.features.encoder import Encoder, Recipe
from pame.features.extract import extract
from pame.features.frames import Unreadable, read_frames
from pame.features.media import absence, describe, fingerprint, with_media
from pame.features.shards import Shards
from pame.io.cache import cache_folder, sole_writer
from pame.io.paths import with_home

log = logging.getLogger(__name__)

Picture = Callable[[], Tensor]  # reads one turn's [visual tokens, width]


@dataclass
class StoredPictures:
    """A split's pictures. Calling it gives a turn's, if the turn has one."""

    by_turn: dict[tuple[str, int], Picture] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    encoded: int = 0  # how many were not in the store before

    def __call__(self, dialogue: Dialogue, index: int) -> Picture | None:
        return self.by_turn.get((dialogue.id, index))


class FeatureStore:
    def __init__(self, settings: VisionConfig, trained_with: Recipe | None = None) -> None:
        """With `trained_with`, an encoder is loaded only if features are lacking, and must be that one."""
        self.settings, self.trained_with = settings, trained_with
        self.root = with_home(settings.store) if settings.store else cache_folder("features")
        self.shards = cache(partial(Shards, self.root))  # listing them reads the head of each
        self.backend = trained_with.backend if trained_with else settings.backend
        default = lavis_encoder.DEFAULT if self.backend == "lavis" else transformers_encoder.DEFAULT
        self.name = settings.encoder or (trained_with.encoder if trained_with else default)

    @cached_property
    def encoder(self) -> Encoder:
        encoder: Encoder
        if self.backend == "lavis":
            encoder = lavis_encoder.LavisEncoder(self.name, self.settings.lavis_python)
        else:
            encoder = transformers_encoder.TransformersEncoder(self.name)
        if self.trained_with and encoder.digest != self.trained_with.digest:
            raise UserError(
                f"'{self.name}' has other weights or preprocessing than the vision encoder that this model "
                f"was trained with, '{self.trained_with.encoder}'. Set vision.encoder to a copy of that one."
            )
        return encoder

    @cached_property
    def recipe(self) -> Recipe:
        if self.trained_with and self.name == self.trained_with.encoder:
            return self.trained_with
        shape = self.trained_with or self.settings
        return Recipe(self.backend, self.name, self.encoder.digest, shape.frames, shape.grid)

    def pictures(self, corpus: str, split: str, dialogues: Sequence[Dialogue]) -> StoredPictures:
        """A turn whose file gives no picture is left without one, and named in a warning."""
        turns = list(with_media(dialogues))
        if not turns:
            return StoredPictures()
        names, causes = [], {}
        for dialogue, index, media in turns:
            name, cause = _name(dialogue, index, media)
            names.append(name)
            if cause:
                causes[name] = cause
        shards = self.shards(self.recipe, corpus, split)
        lacking = {
            n: turn[2] for n, turn in zip(names, turns, strict=True) if n not in shards and n not in causes
        }
        # A corrupt file is always lacking, and must not call for an encoder or a store that can be written.
        needed = any(_decodes(name, media, causes, self.recipe.frames) for name, media in lacking.items())
        result = StoredPictures(encoded=self._fill(shards, lacking, causes) if needed else 0)
        for name, (dialogue, index, media) in zip(names, turns, strict=True):
            if name in shards:
                result.by_turn[dialogue.id, index] = partial(shards.read, name)
            else:
                result.problems.append(describe(dialogue, index, media, causes[name]))
                log.warning("Text-only: %s", result.problems[-1])
        total = sum(len(dialogue.turns) for dialogue in dialogues)
        log.info(
            "%s, %s: %s of %s turns have a picture.", corpus, split, f"{len(result.by_turn):,}", f"{total:,}"
        )
        return result

    def _fill(self, shards: Shards, lacking: dict[str, Media], causes: dict[str, str]) -> int:
        with sole_writer(shards.folder):
            shards.refresh()
            wanted = {name: media for name, media in lacking.items() if name not in shards}
            if wanted:
                log.info("Encoding %s turns with %s into %s.", f"{len(wanted):,}", self.name, shards.folder)
                causes |= extract(
                    wanted, self.encoder, shards, self.settings.batch_size, self.settings.workers
                )
        return sum(name in shards for name in wanted)

    def close(self) -> None:
        """Free the encoder's memory, on the GPU too."""
        if "encoder" in vars(self):
            vars(self).pop("encoder").close()


def _decodes(name: str, media: Media, causes: dict[str, str], frames: int) -> bool:
    try:
        return bool(read_frames(media, frames))
    except Unreadable as error:
        causes[name] = str(error)
        return False


def _name(dialogue: Dialogue, index: int, media: Media) -> tuple[str, str]:
    """The turn's name in the store, and why its file cannot be read, if it cannot."""
    turn = f"{dialogue.id}:{index}"
    try:
        return (turn, cause) if (cause := absence(media.path)) else (f"{turn}:{fingerprint(media)}", "")
    except OSError as error:
        return turn, str(error.strerror)
