"""`pame generate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pame.data_modules.loaders import ScoringLoader
from pame.data_modules.pictures import inference_pictures
from pame.data_modules.user_corpus import WHOLE
from pame.dialogue import Dialogue
from pame.distributed.trainer import make_trainer
from pame.errors import UserError
from pame.evaluation.module import AnsweringModule, Reply
from pame.io.dialogue_table import read_placed_dialogues
from pame.model.bundle import Bundle
from pame.runs.settings import inference_config
from pame.training.memory import SMALLER_BATCHES, curing_out_of_memory


def generate(folder: Path, file: Path, overrides: Sequence[str] = ()) -> list[Reply]:
    """An answer to the last turn of each dialogue in `file`."""
    config = inference_config(folder, overrides)
    # New dialogues may lack columns that the run's corpus had, such as its labels.
    asked = read_placed_dialogues(file, config.data.columns, all_named=False)
    dialogues = [_as_asked(placed.dialogue) for placed in asked]
    bundle = Bundle.load(folder)
    pictures = inference_pictures(bundle, file.stem, WHOLE, dialogues, config.vision)
    trees = bundle.encoder.encode(dialogues, lambda dialogue: [len(dialogue.turns)], pictures)
    module = AnsweringModule(bundle, config.decode, config.seed)
    trainer = make_trainer({"devices": 1, "num_nodes": 1, "default_root_dir": folder} | config.trainer)
    if trainer.num_devices * trainer.num_nodes > 1:
        raise UserError("`generate` uses one device. Leave trainer.devices and trainer.num_nodes out.")
    with curing_out_of_memory(SMALLER_BATCHES):
        trainer.predict(module, ScoringLoader(trees, config.decode.batch_size), return_predictions=False)
    return module.replies


def _as_asked(dialogue: Dialogue) -> Dialogue:
    """Without emotions, which are predicted, or earlier turns' pictures, which a reply does not see."""
    *earlier, last = (replace(turn, emotion=None) for turn in dialogue.turns)
    return replace(dialogue, turns=(*(replace(turn, media=None) for turn in earlier), last))
