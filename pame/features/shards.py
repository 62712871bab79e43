"""Stored features: a folder of safetensors shards, each written whole and never changed.

So a kill loses at most the shard being gathered, and readers need no lock.
"""

import json
import logging
import uuid
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pame.features.encoder import Recipe
from pame.io.atomic import replacing
from pame.io.versioned import check_format

FORMAT = 1
METADATA = "pame-features"

log = logging.getLogger(__name__)


class Shards:
    """The features of one split of one corpus, under one recipe. Only their names are held in memory."""

    def __init__(self, root: Path, recipe: Recipe, corpus: str, split: str) -> None:
        self.folder, self.recipe = root / recipe.key / corpus / split, recipe
        self._shard_of: dict[str, Path] = {}
        self._aliases: dict[str, str] = {}
        self._seen: set[Path] = set()
        self.refresh()

    def __contains__(self, name: str) -> bool:
        return name in self._shard_of or self._aliases.get(name) in self._shard_of

    def refresh(self) -> None:
        """Take in the shards that other processes have written."""
        for shard in sorted(set(self.folder.glob("*.safetensors")) - self._seen):
            self._seen.add(shard)
            try:
                with safe_open(shard, "pt") as file:
                    metadata = json.loads(file.metadata()[METADATA])
                    check_format(shard, metadata["format"], FORMAT)
                    self._aliases |= metadata.get("aliases", {})
                    self._shard_of |= dict.fromkeys(file.keys(), shard)
            except (SafetensorError, KeyError, TypeError):
                log.warning("%s is damaged, so its features are made again. You can delete it.", shard)

    def add(self, features: Mapping[str, Tensor]) -> None:
        """Each is [frames, tokens, width], with one frame for an image."""
        self._write(features)

    def alias(self, stored_as: Mapping[str, str]) -> None:
        """Give stored features a second name. If that cannot be written, it still holds in this process."""
        self._aliases |= stored_as
        self._write({}, aliases=stored_as)

    def _write(self, features: Mapping[str, Tensor], **more: object) -> None:
        shard = self.folder / f"{uuid.uuid4().hex}.safetensors"
        metadata = {METADATA: json.dumps({"format": FORMAT} | asdict(self.recipe) | more)}
        with replacing(shard) as partial:
            partial.write_bytes(save(dict(features), metadata))
        self._seen.add(shard)
        self._shard_of |= dict.fromkeys(features, shard)

    def read(self, name: str) -> Tensor:
        """[visual tokens, width]. The shard is mapped for this moment only, so no memory stays in use."""
        name = name if name in self._shard_of else self._aliases[name]
        with safe_open(self._shard_of[name], "pt") as file:
            return self.recipe.tokens(file.get_tensor(name))
