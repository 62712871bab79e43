"""A corpus by its name or its path."""

from importlib.resources import files
from pathlib import Path

from pame.config import DataConfig
from pame.data_modules.corpus import Corpus
from pame.data_modules.empathetic_dialogues import EmpatheticDialogues
from pame.data_modules.iemocap import Iemocap
from pame.data_modules.meld import Meld
from pame.data_modules.user_corpus import EverydayCorpus, corpus_at
from pame.errors import UserError, suggest
from pame.io.paths import with_home

PUBLIC = (EmpatheticDialogues.name, Meld.name, Iemocap.name)
BUNDLED = ("everyday", "everyday_news", "sample", "sample_pretrain")


def is_named(name: str) -> bool:
    """Whether `name` is a known corpus, and so not a path."""
    return name.lower() in (*PUBLIC, *BUNDLED)


def open_corpus(settings: DataConfig, media: bool = True) -> Corpus:
    """Nothing is read or downloaded until it is asked for. A known name wins over a folder so named.

    Without `media`, no time is spent on finding or unpacking clips.
    """
    return _open(settings, media).replied_by(settings.replies_by)


def _open(settings: DataConfig, media: bool) -> Corpus:
    name, key = settings.name, settings.name.lower()
    root, clips = (with_home(path) if path else None for path in (settings.root, settings.clips))
    if key == Meld.name:
        return Meld(root, clips, media)
    if clips:
        raise UserError(f"data.clips is only for meld. Leave it out for {name}.")
    if key == EmpatheticDialogues.name:
        return EmpatheticDialogues(root)
    if key == Iemocap.name:
        return Iemocap(root, settings.iemocap_classes, settings.split_seed)
    path = Path(str(files("pame.data_modules") / "samples" / key)) if key in BUNDLED else with_home(name)
    if not (name and path.exists()):
        raise UserError(
            f"{name!r} is not a known corpus, a folder or a file. {suggest(key, PUBLIC + BUNDLED)} "
            "If a run's corpus has moved, add data.name=PATH."
        )
    if root:
        raise UserError(f"data.root (or --root) is only for {', '.join(PUBLIC)}. Leave it out for {name}.")
    return EverydayCorpus(path) if key in ("everyday", "everyday_news") else corpus_at(path, settings)
