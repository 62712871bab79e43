"""Pictures for a trained model, from the very encoder that it was trained with."""

import logging
import threading

from PIL import Image
from torch import Tensor

from pame.config import VisionConfig
from pame.dialogue import Media
from pame.errors import UserError
from pame.features.encoder import Recipe
from pame.features.frames import Unreadable, read_frames
from pame.features.media import absence
from pame.features.store import FeatureStore
from pame.model.bundle import Bundle

TEXT_ONLY = "This model was trained without pictures, so it reads the text alone."

log = logging.getLogger(__name__)


def model_store(bundle: Bundle, settings: VisionConfig, has_media: bool) -> FeatureStore | None:
    """None for a model that sees no pictures."""
    if not bundle.network.settings.vision:
        return None
    if has_media and not bundle.vision:
        log.warning(TEXT_ONLY)
    return FeatureStore(settings, bundle.vision) if bundle.vision else None


class PictureEncoder:
    """For one picture at a time, with nothing written to disk. It loads its model with the first."""

    def __init__(self, settings: VisionConfig, recipe: Recipe) -> None:
        self.store, self.recipe = FeatureStore(settings, recipe), recipe
        self.lock = threading.Lock()  # LAVIS's worker takes one request at a time

    def features(self, source: Image.Image | Media) -> Tensor:
        """[visual tokens, width]."""
        frames = frames_of(source, self.recipe.frames)
        with self.lock:
            encoder = self.store.encoder
            features = encoder.encode([encoder.prepare(frame) for frame in frames], self.recipe.grid)
        return self.recipe.tokens(features)


def frames_of(source: Image.Image | Media, count: int) -> list[Image.Image]:
    try:
        if isinstance(source, Media) and (cause := absence(source.path)):
            raise Unreadable(cause)
        return read_frames(source, count)
    except Unreadable as cause:
        name = source.path if isinstance(source, Media) else "The image"
        raise UserError(f"{name}: {cause}. Give another clip or image, or none.") from None
