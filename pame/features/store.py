"""Dialogues -> their stored pictures or sounds, making the features that the store lacks."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from typing import Any

from torch import Tensor

from pame.config import AudioConfig, VisionConfig
from pame.dialogue import Dialogue, Media
from pame.errors import UserError
from pame.features import lavis_encoder, sound_encoder, transformers_encoder
from pame.features.encoder import Encoder, Recipe, Unreadable
from pame.features.extract import cores, extract
from pame.features.first_reading import is_read_alike
from pame.features.frames import read_frames
from pame.features.media import (
    ALL_SOUND,
    PICTURES,
    RECORDINGS,
    Sense,
    absence,
    describe,
    fingerprint,
    with_media,
)
from pame.features.shards import Shards
from pame.features.sound import read_sound
from pame.features.stream import Stream
from pame.io.cache import cache_folder, sole_writer
from pame.io.paths import with_home

log = logging.getLogger(__name__)


class FeatureStore(ABC):
    """With `trained_with`, an encoder is loaded only if features are lacking, and must be that one."""

    sense: Sense
    backend: str
    name: str  # of the encoder
    shape: tuple[int, int]  # a new recipe's frames and grid
    reading = ""  # ends each name, once files are no longer read as they first were

    def __init__(self, settings: VisionConfig, trained_with: Recipe | None) -> None:
        self.settings, self.trained_with = settings, trained_with
        self.root = with_home(settings.store) if settings.store else cache_folder("features")
        self.shards = cache(partial(Shards, self.root))  # listing them reads the head of each
        self._lock = threading.Lock()  # LAVIS's worker takes one request at a time

    @abstractmethod
    def read(self, media: Media, count: int) -> list[Any]:
        """Frames, or `Unreadable`."""

    @abstractmethod
    def load_encoder(self) -> Encoder: ...

    @cached_property
    def encoder(self) -> Encoder:
        encoder, stream = self.load_encoder(), self.sense.stream
        if self.trained_with and encoder.digest != self.trained_with.digest:
            raise UserError(
                f"'{self.name}' has other weights or preprocessing than the {stream} encoder that this model "
                f"was trained with, '{self.trained_with.encoder}'. Set {stream}.encoder to a copy of it."
            )
        return encoder

    @cached_property
    def recipe(self) -> Recipe:
        if self.trained_with and self.name == self.trained_with.encoder:
            return self.trained_with
        shape = (self.trained_with.frames, self.trained_with.grid) if self.trained_with else self.shape
        return Recipe(self.backend, self.name, self.encoder.digest, *shape)

    def encode(self, frames: Sequence[Any]) -> Tensor:
        """One turn's [vectors, width], with nothing written to disk."""
        with self._lock:
            features = self.encoder.encode([*map(self.encoder.prepare, frames)], self.recipe.grid)
        return self.recipe.tokens(features)

    def stream(self, corpus: str, split: str, dialogues: Sequence[Dialogue], quiet: bool = False) -> Stream:
        """A turn whose file gives nothing is left without, and named in a warning."""
        turns = list(with_media(dialogues, self.sense))
        if not turns:
            return Stream()
        names, causes = [], {}
        for dialogue, index, media in turns:
            name, cause = _name(dialogue, index, media)
            names.append(name + self.reading)
            if cause:
                causes[names[-1]] = cause
        shards = self.shards(self.recipe, corpus, split)
        lacking = {
            n: turn[2] for n, turn in zip(names, turns, strict=True) if n not in shards and n not in causes
        }
        lacking = self._keep_earlier(shards, lacking)
        # A corrupt file is always lacking, and must not call for an encoder or a store that can be written.
        needed = any(self._decodes(name, media, causes) for name, media in lacking.items())
        result = Stream(encoded=self._fill(shards, lacking, causes) if needed else 0)
        for name, (dialogue, index, media) in zip(names, turns, strict=True):
            if name in shards:
                result.by_turn[dialogue.id, index] = partial(shards.read, name)
            else:
                result.problems.append(describe(dialogue, index, media, causes[name]))
                log.warning("No %s: %s", self.sense.gives, result.problems[-1])
        result.reread = partial(self._reread, shards, names, turns)
        if not quiet:
            counts = f"{len(result.by_turn):,} of {sum(len(dialogue.turns) for dialogue in dialogues):,}"
            log.info("%s, %s: %s turns have a %s.", corpus, split, counts, self.sense.gives)
        return result

    def _keep_earlier(self, shards: Shards, lacking: dict[str, Media]) -> dict[str, Media]:
        """Keep the first reading's features where the frames are the same. Returns what is still lacking."""
        earlier = {name: first for name in lacking if (first := name.removesuffix(self.reading)) in shards}
        if not earlier:
            return lacking
        paths = list(dict.fromkeys(lacking[name].path for name in earlier))
        log.info(
            "Checking, once, that %s files still give the frames in %s.", f"{len(paths):,}", shards.folder
        )
        with ThreadPoolExecutor(self.settings.workers or cores()) as pool:
            alike = dict(zip(paths, pool.map(is_read_alike, paths), strict=True))
        if changed := [path for path in paths if not alike[path]]:
            log.warning(
                "Warning: %s files, such as %s, were not read as a player shows them, and are encoded again. "
                "Figures that rest on them may change.",
                f"{len(changed):,}",
                changed[0],
            )
        try:
            if kept := {name: first for name, first in earlier.items() if alike[lacking[name].path]}:
                shards.alias(kept)
        except OSError as error:
            log.warning(
                "Warning: %s cannot be written (%s), so this repeats until its owner runs `pame features`.",
                shards.folder,
                error.strerror,
            )
        return {name: media for name, media in lacking.items() if name not in shards}

    def _reread(
        self, shards: Shards, names: Sequence[str], turns: Sequence[tuple[Dialogue, int, Media]]
    ) -> set[tuple[str, int]]:
        had = [name.removesuffix(self.reading) in shards for name in names]
        return (
            {
                (dialogue.id, index)
                for name, was_there, (dialogue, index, media) in zip(names, had, turns, strict=True)
                if was_there != (name in shards) and not is_read_alike(media.path)
            }
            if any(had)
            else set()
        )

    def _fill(self, shards: Shards, lacking: dict[str, Media], causes: dict[str, str]) -> int:
        with sole_writer(shards.folder):
            shards.refresh()
            wanted = {name: media for name, media in lacking.items() if name not in shards}
            if wanted:
                log.info("Encoding %s turns with %s into %s.", f"{len(wanted):,}", self.name, shards.folder)
                causes |= extract(
                    wanted, self.read, self.encoder, shards, self.settings.batch_size, self.settings.workers
                )
        return sum(name in shards for name in wanted)

    def close(self) -> None:
        """Free the encoder's memory, on the GPU too."""
        if "encoder" in vars(self):
            vars(self).pop("encoder").close()

    def _decodes(self, name: str, media: Media, causes: dict[str, str]) -> bool:
        try:
            return bool(self.read(media, self.recipe.frames))
        except Unreadable as error:
            causes[name] = str(error)
            return False


class PictureStore(FeatureStore):
    reading = ":2"

    def __init__(self, settings: VisionConfig, trained_with: Recipe | None = None) -> None:
        super().__init__(settings, trained_with)
        self.sense, self.shape = PICTURES, (settings.frames, settings.grid)
        self.backend = trained_with.backend if trained_with else settings.backend
        default = lavis_encoder.DEFAULT if self.backend == "lavis" else transformers_encoder.DEFAULT
        self.name = settings.encoder or (trained_with.encoder if trained_with else default)

    def read(self, media: Media, count: int) -> list[Any]:
        return read_frames(media, count)

    def load_encoder(self) -> Encoder:
        if self.backend == "lavis":
            return lavis_encoder.LavisEncoder(self.name, self.settings.lavis_python)
        return transformers_encoder.TransformersEncoder(self.name)


class SoundStore(FeatureStore):
    """It lies with the pictures' store, and takes its workers."""

    def __init__(
        self,
        settings: VisionConfig,
        audio: AudioConfig,
        hears_clips: bool,
        trained_with: Recipe | None = None,
    ) -> None:
        super().__init__(settings, trained_with)
        self.sense, self.shape, self.backend = (
            ALL_SOUND if hears_clips else RECORDINGS,
            (1, audio.segments),
            "sound",
        )
        self.name = audio.encoder or (trained_with.encoder if trained_with else sound_encoder.DEFAULT)

    def read(self, media: Media, count: int) -> list[Any]:
        return [read_sound(media)]

    def load_encoder(self) -> Encoder:
        return sound_encoder.SoundEncoder(self.name)


def _name(dialogue: Dialogue, index: int, media: Media) -> tuple[str, str]:
    """The turn's name in the store, and why its file cannot be read, if it cannot."""
    turn = f"{dialogue.id}:{index}"
    try:
        return (turn, cause) if (cause := absence(media.path)) else (f"{turn}:{fingerprint(media)}", "")
    except OSError as error:
        return turn, str(error.strerror)
