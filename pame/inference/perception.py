"""Streams for a trained model, from the very encoders that it was trained with."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from PIL import Image
from torch import Tensor

from pame.config import Config
from pame.dialogue import AUDIO, VISION, Dialogue, Media
from pame.errors import FEWER_FRAMES, UserError, curing_out_of_memory
from pame.features.encoder import Unreadable
from pame.features.frames import read_frames
from pame.features.media import RECORDINGS, absence
from pame.features.own import named_by_turn, own_names, own_stream
from pame.features.sound import read_sound
from pame.features.store import FeatureStore, PictureStore, SoundStore
from pame.features.stream import Stream, Vectors
from pame.model.bundle import Bundle

UNSEEN = "This model was trained without pictures, so it does not see them."
UNHEARD = "This model was trained without sound, so it does not hear recordings."

Source = Image.Image | Media

log = logging.getLogger(__name__)


class Perception:
    """An encoder is loaded when it is first needed."""

    def __init__(self, bundle: Bundle, config: Config) -> None:
        self.bundle, senses = bundle, bundle.senses
        self.stores: dict[str, FeatureStore] = {}
        if VISION in bundle.streams:
            self.stores[VISION] = PictureStore(config.vision, senses.recipes[VISION])
        if AUDIO in bundle.streams:
            self.stores[AUDIO] = SoundStore(
                config.vision, config.audio, senses.hears_clips, senses.recipes[AUDIO]
            )
        self.own = {name: width for name, width in senses.own.items() if name in bundle.streams}

    def unperceived(
        self, dialogues: Sequence[Dialogue], has_image: bool = False, ablated: bool = False
    ) -> list[str]:
        """What is to be said of the streams that it lacks, and only if asked of `ablated` ones."""
        heard = self.stores[AUDIO].sense.of if AUDIO in self.stores else RECORDINGS.of
        turns = [turn for dialogue in dialogues for turn in dialogue.turns]
        given = [VISION] * (
            has_image or any(turn.media and (turn.audio or not heard(turn)) for turn in turns)
        )
        given += [AUDIO] * any(turn.audio for turn in turns) + own_names(dialogues)
        notes = {VISION: UNSEEN, AUDIO: UNHEARD}
        return [
            notes.get(name, f"This model was trained without the features '{name}', so it ignores them.")
            for name in given
            if name not in self.bundle.streams and (ablated or self.bundle.network.settings.takes(name))
        ]

    @curing_out_of_memory(FEWER_FRAMES)
    def stored(
        self, corpus: str, shelf: str, dialogues: Sequence[Dialogue], quiet: bool = False
    ) -> dict[str, Stream]:
        """Pictures and sound, through the feature store."""
        return {name: store.stream(corpus, shelf, dialogues, quiet) for name, store in self.stores.items()}

    def named(self, dialogues: Sequence[Dialogue], quiet: bool = False) -> dict[str, Stream]:
        """The user's own features that the turns name."""
        return {
            name: own_stream(name, dialogues, partial(named_by_turn, name), self.own[name], quiet)
            for name in self.own
        }

    def unstored(self, dialogue: Dialogue, images: Sequence[Image.Image | None]) -> list[dict[str, Vectors]]:
        """Each turn's streams, with nothing written to disk. A file that gives nothing is an error."""
        own = self.named([dialogue], quiet=True)
        if lost := next((problem for stream in own.values() for problem in stream.problems), None):
            raise UserError(f"{lost}. Give other features, or none.")
        turns = []
        for index, (turn, image) in enumerate(zip(dialogue.turns, images, strict=True)):
            streams = {name: found for name in own if (found := own[name](dialogue, index))}
            picture = turn.media if image is None else image
            if (eyes := self.stores.get(VISION)) and picture is not None:
                streams[VISION] = cache(partial(_see, eyes, picture))
            if (ears := self.stores.get(AUDIO)) and (sound := ears.sense.of(turn)):
                try:
                    streams[AUDIO] = cache(partial(ears.encode, [sound_of(sound)]))
                except UserError as error:
                    if turn.audio or not eyes:
                        raise
                    log.warning("No sound: %s", error)  # a clip may well be mute
            turns.append(streams)
        return turns

    def close(self) -> None:
        for store in self.stores.values():
            store.close()


def _see(store: FeatureStore, picture: Source) -> Tensor:
    return store.encode(frames_of(picture, store.recipe.frames))


def frames_of(source: Source, count: int) -> list[Image.Image]:
    return _read(partial(read_frames, count=count), source, "clip or image")


def sound_of(source: Media) -> Any:
    return _read(read_sound, source, "recording")


def _read(read: Callable[[Any], Any], source: Source, what: str) -> Any:
    try:
        if isinstance(source, Media) and (cause := absence(source.path)):
            raise Unreadable(cause)
        return read(source)
    except Unreadable as cause:
        name = source.path if isinstance(source, Media) else "The image"
        raise UserError(f"{name}: {cause}. Give another {what}, or none.") from None
