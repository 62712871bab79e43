"""The streams of a corpus that training reads, and `pame features`, which encodes them ahead of it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from pame.config import Config, DataConfig
from pame.data_modules.attached import attached, finder
from pame.data_modules.corpora import open_corpus
from pame.data_modules.corpus import Corpus
from pame.dialogue import AUDIO, VISION, Dialogue
from pame.errors import FEWER_FRAMES, UserError, curing_out_of_memory, suggest
from pame.features.media import require_most, with_media
from pame.features.own import own_names, own_stream
from pame.features.store import FeatureStore, PictureStore, SoundStore
from pame.features.stream import Senses, Stream


def offered_stores(corpus: Corpus, dialogues: Sequence[Dialogue], config: Config) -> Iterator[FeatureStore]:
    """Of the streams that the dialogues have files for. Clips are heard only if an encoder is named."""
    stores: list[FeatureStore] = [PictureStore(config.vision)]
    if config.audio.encoder or corpus.heard_unasked:
        stores.append(SoundStore(config.vision, config.audio, hears_clips=bool(config.audio.encoder)))
    return (store for store in stores if any(with_media(dialogues, store.sense)))


def stream_names(corpus: Corpus, dialogues: Sequence[Dialogue], config: Config) -> list[str]:
    """Those that training on the dialogues could read."""
    encoded = [store.sense.stream for store in offered_stores(corpus, dialogues, config)]
    return [*encoded, *sorted({*own_names(dialogues), *attached(config.data)})]


def checked_own_stream(
    name: str,
    corpus: Corpus,
    split: str,
    dialogues: Sequence[Dialogue],
    settings: DataConfig,
    width: int | None,
) -> Stream:
    """Some turns may lack features. When most files are lost, or no id is found, a name is wrong."""
    stream = own_stream(name, dialogues, finder(name, corpus, split, settings), width)
    lost, found = len(stream.problems), len(stream.by_turn)
    if (lost and not found) or (lost > found and name not in attached(settings)):
        raise UserError(
            f"The {split} split lacks '{name}' for {lost:,} of {lost + found:,} turns, such as "
            f"{stream.problems[0]}. Correct the paths or ids, or train with model.without_streams=[{name}]."
        )
    return stream


@curing_out_of_memory(FEWER_FRAMES)
def training_streams(
    corpus: Corpus, splits: Mapping[str, Sequence[Dialogue]], config: Config
) -> tuple[dict[str, dict[str, Stream]], Senses]:
    """Each split's streams by name, and what a model has to remember of them."""
    train, model = splits["train"], config.model
    names = stream_names(corpus, train, config)
    if unknown := sorted({*model.without_streams} - {*names, VISION, AUDIO}):
        raise UserError(
            f"model.without_streams: there is no '{unknown[0]}'. {suggest(unknown[0], names or [VISION])}"
        )
    streams: dict[str, dict[str, Stream]] = {split: {} for split in splits}
    recipes = {}
    widths: dict[str, int] = {}
    for name in (name for name in names if name not in (VISION, AUDIO) and model.takes(name)):
        for split in sorted(splits):  # train first, as it sets the width
            streams[split][name] = checked_own_stream(
                name, corpus, split, splits[split], config.data, widths.get(name)
            )
            widths[name] = streams["train"][name].width
    stores = [store for store in offered_stores(corpus, train, config) if model.takes(store.sense.stream)]
    for store in stores:
        for dialogues in splits.values():
            require_most(dialogues, store.sense)
    for store in stores:
        name = store.sense.stream
        with closing(store):
            for split, dialogues in splits.items():
                streams[split][name] = store.stream(corpus.name, corpus.shelf(split), dialogues)
            good, bad = streams["train"][name].by_turn, streams["train"][name].problems
            if len(bad) > len(good):
                raise UserError(
                    f"{len(bad):,} of {len(bad) + len(good):,} training {store.sense.files} give no "
                    f"{store.sense.gives}, such as {bad[0]}. Fetch them again, or train with `-c no_{name}`."
                )
            recipes[name], widths[name] = store.recipe, streams["train"][name].width
    return streams, Senses(widths, recipes, hears_clips=AUDIO in recipes and bool(config.audio.encoder))


@curing_out_of_memory(FEWER_FRAMES)
def extract_corpus(config: Config) -> dict[str, Any]:
    """Fill the store for a whole corpus, and report on its pictures and, under `audio`, on its sound."""
    corpus = open_corpus(config.data)
    shelves = corpus.shelves()
    offered = list(offered_stores(corpus, [d for dialogues in shelves.values() for d in dialogues], config))
    if not offered:
        raise UserError(f"{corpus.name} has no clips or images, and no recordings. {corpus.media_hint}")
    stores = [store for store in offered if config.model.takes(store.sense.stream)] or offered
    for store in stores:
        for dialogues in shelves.values():
            require_most(dialogues, store.sense)  # before hours are spent on the other splits
    reports = {store.sense.stream: _extract(store, corpus.name, shelves) for store in stores}
    return reports.pop(VISION, {}) | reports


def _extract(store: FeatureStore, corpus: str, shelves: Mapping[str, Sequence[Dialogue]]) -> dict[str, Any]:
    with closing(store):
        made = {shelf: store.stream(corpus, shelf, dialogues) for shelf, dialogues in shelves.items()}
        return {
            "encoder": store.name,
            "store": str(store.root / store.recipe.key / corpus),
            "splits": {
                shelf: {
                    "turns": sum(len(dialogue.turns) for dialogue in shelves[shelf]),
                    f"with_{store.sense.gives}": len(stream.by_turn),
                    "encoded": stream.encoded,
                }
                for shelf, stream in made.items()
            },
            "problems": [problem for stream in made.values() for problem in stream.problems],
        }
