"""`pame bench`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from pame.benchmark import chat, paper
from pame.benchmark.chat_workload import draw_chat_workload
from pame.benchmark.conditions import chat_setup, machine_setup, paper_setup
from pame.benchmark.lap import Unavailable
from pame.benchmark.paper_workload import draw_workload
from pame.benchmark.plain import one_device
from pame.benchmark.race import apart, hold
from pame.config import Config, Layer, file_layers, given_layers, merge
from pame.distributed.trainer import check_trainer_keys
from pame.errors import UserError

RACES = {
    "chat-train": chat.TRAIN,
    "chat-generate": chat.GENERATE,
    "chat-stream": chat.STREAM,
    "paper-train": paper.TRAIN,
    "paper-generate": paper.GENERATE,
}
# GPT-2's own depth. At 24 blocks the padded rows would keep two cores for over a quarter of an hour.
PAPER = {"data": {"name": "meld"}, "model": {"blocks": 12}}
# About as long as a reply in EmpatheticDialogues.
CHAT = {"decode": {"max_steps": 16}}


def paper_config(chosen: Sequence[Layer]) -> Config:
    return merge([*file_layers("finetune"), ("bench", PAPER), *chosen])


def chat_config(chosen: Sequence[Layer]) -> Config:
    recipe = given_layers(["chat", "cpu"], [], "pretrain")
    return merge([*file_layers("pretrain"), *recipe, ("bench", CHAT), *chosen])


def bench(
    chosen: Sequence[Layer], names: Collection[str], dialogues: int, rounds: int, threads: int | None
) -> dict[str, Any]:
    config, threads = paper_config(chosen), threads or torch.get_num_threads()
    check_trainer_keys(config.trainer)
    one_device(config)
    results: dict[str, dict[str, Any]] = {"speedup": {}, "speedup_range": {}, "agreement": {}, "skipped": {}}
    setup, reasons = {"rounds": rounds}, []
    with TemporaryDirectory(prefix="pame-bench-") as folder:
        for recipe in ("chat", "paper"):
            if not (races := [RACES[name] for name in RACES if name in names and name.startswith(recipe)]):
                continue
            try:
                work, described = apart(threads, _prepare, recipe, chosen, dialogues, Path(folder))
            except Unavailable as error:
                reasons.append(str(error))
                results["skipped"] |= {r.key(peer): str(error) for r in races for peer in [*r.contenders][1:]}
                continue
            setup |= described
            for race in races:
                for part, figures in hold(race, work, rounds, threads).items():
                    results.setdefault(part, {}).update(figures)
    if not any(race.section in results for race in RACES.values()):
        raise UserError("\n".join(dict.fromkeys(reasons)))
    return results | {"setup": setup}


def _prepare(recipe: str, chosen: Sequence[Layer], size: int, folder: Path) -> tuple[Any, dict[str, Any]]:
    if recipe == "paper":
        work = draw_workload(paper_config(chosen), size)
        return work, machine_setup(work.config) | paper_setup(work)
    chats = draw_chat_workload(chat_config(chosen), size, folder)
    return chats, machine_setup(chats.config) | chat_setup(chats)
