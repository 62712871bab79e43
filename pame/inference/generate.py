"""`pame generate`: a file of dialogues -> replies, a batch at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from pame.config import Config
from pame.data_modules.user_corpus import WHOLE
from pame.dialogue import Dialogue
from pame.distributed.trainer import lone_trainer
from pame.encoding.tree import check_length
from pame.errors import FEWER_FRAMES, curing_out_of_memory
from pame.features.media import with_media
from pame.inference.answering import answer_trees
from pame.inference.controls import as_understood, read_controls
from pame.inference.loading import load_for_answering
from pame.inference.pictures import model_store
from pame.inference.reply import Reply
from pame.io.dialogue_table import stream_dialogues
from pame.model.bundle import Bundle
from pame.runs.settings import inference_config


def generate(
    folder: Path, file: Path, overrides: Sequence[str] = ()
) -> Iterator[list[tuple[Dialogue, Reply]]]:
    """An answer to the last turn of each dialogue. A file is checked whole first, and a pipe as it comes."""
    config = inference_config(folder, overrides)
    trainer = lone_trainer("`generate`", config.trainer)
    bundle = load_for_answering(folder, config, trainer.strategy.root_device)
    count, has_media = _check(bundle, file, config) if file.is_file() else (None, False)
    store, asked = model_store(bundle, config.vision, has_media), Counter[str]()
    quiet = count is not None
    stream: Iterator[Dialogue] = map(
        _as_asked, as_understood(bundle, stream_dialogues(file, config.data.columns, quiet), quiet)
    )
    shown = config.trainer.get("enable_progress_bar", True)
    stream = iter(tqdm(stream, "Answering", count, unit="dialogue", disable=None if shown else True))
    size, limit = config.decode.batch_size, trainer.limit_predict_batches
    most = limit if isinstance(limit, int) else count and int(limit * -(-count // size))
    with closing(store) if store else nullcontext():
        for dialogues in islice(iter(lambda: list(islice(stream, size)), []), most):
            if not (store or quiet):  # a pipe's pictures show only now
                model_store(bundle, config.vision, any(with_media(dialogues)))
            with curing_out_of_memory(FEWER_FRAMES):
                pictures = store.pictures(file.stem, WHOLE, dialogues) if store else None
            trees = bundle.encoder.encode(dialogues, lambda dialogue: [len(dialogue.turns)], pictures, asked)
            with trainer.precision_plugin.forward_context():
                replies = answer_trees(bundle, trees, config.decode, config.seed)
            yield list(zip(dialogues, replies, strict=True))


def _check(bundle: Bundle, file: Path, config: Config) -> tuple[int, bool]:
    """How many dialogues there are, and whether a reply has a picture to see."""
    count, has_media = 0, False
    for dialogue in as_understood(bundle, stream_dialogues(file, config.data.columns)):
        for index, ids in enumerate(bundle.tokenizer.encode([turn.text for turn in dialogue.turns])):
            check_length(dialogue, index, ids, bundle.network.generator.shape.max_positions)
        read_controls(bundle, dialogue.asked, f"{file}, dialogue {dialogue.id}: ")
        if bundle.network.settings.chat_template:  # its prompt may leave no room for the turns
            bundle.encoder.encode([_as_asked(dialogue)], lambda asked: [len(asked.turns)])
        count, has_media = count + 1, has_media or dialogue.turns[-1].media is not None
    return count, has_media


def _as_asked(dialogue: Dialogue) -> Dialogue:
    """Without emotions, which are predicted, or earlier turns' pictures, which a reply does not see."""
    *earlier, last = (replace(turn, emotion=None) for turn in dialogue.turns)
    return replace(dialogue, turns=(*(replace(turn, media=None) for turn in earlier), last))
