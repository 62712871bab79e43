"""`pame bench`."""

from collections.abc import Sequence
from typing import Any

from pame.benchmark.plain import one_device
from pame.benchmark.race import race
from pame.benchmark.workload import draw_workload
from pame.config import Layer, file_layers, merge
from pame.data_modules.corpora import open_corpus
from pame.distributed.trainer import check_trainer_keys
from pame.errors import UserError

# GPT-2's own depth. At 24 blocks the padded rows would keep two cores for over a quarter of an hour.
DEFAULTS = {"data": {"name": "meld"}, "model": {"blocks": 12}}


def bench(chosen: Sequence[Layer], dialogues: int, rounds: int) -> dict[str, Any]:
    config = merge([*file_layers("finetune"), ("bench", DEFAULTS), *chosen])
    if config.model.lora_rank or config.model.chat_template:
        raise UserError("`bench` times the paper's model. Leave out `-c chat` and model.lora_rank.")
    check_trainer_keys(config.trainer)
    one_device(config)
    return race(draw_workload(open_corpus(config.data, media=False), config, dialogues), rounds)
