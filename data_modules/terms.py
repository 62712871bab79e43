"""Who made each corpus, and on what terms it may be used."""

from pathlib import Path

from pame.data_modules.corpora import is_named

OWN = "own:"  # before the name of a user's corpus
UNRECORDED = "unrecorded"

_BUNDLED = "Model-written and model-labelled for PAME", "A small sample for demonstrations."
_KNOWN = {
    "empatheticdialogues": ("EmpatheticDialogues", "Rashkin et al. 2019", "CC BY-NC 4.0: no commercial use."),
    "meld": (
        "MELD",
        "Poria et al. 2019",
        "Its repository is GPL-3.0, and the lines are from the series Friends.",
    ),
    "iemocap": (
        "IEMOCAP",
        "Busso et al. 2008",
        "Licensed by USC on request. See your licence before you share.",
    ),
    "everyday": ("everyday", *_BUNDLED),
    "everyday_news": ("everyday_news", *_BUNDLED),
    "sample": ("sample", *_BUNDLED),
    "sample_pretrain": ("sample_pretrain", *_BUNDLED),
    UNRECORDED: (
        "Not recorded",
        "",
        "If it included EmpatheticDialogues, as is the default: no commercial use.",
    ),
}


def corpus_entry(name: str) -> str:
    """How `model.json` records the corpus that `data.name` names."""
    return name.lower() if is_named(name) else OWN + Path(name).name


def credit_and_terms(entry: str) -> tuple[str, str, str]:
    """The corpus's name, credit and terms."""
    return _KNOWN.get(entry) or (entry.removeprefix(OWN), "The trainer's own", "Not known to PAME.")
