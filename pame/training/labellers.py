"""From copies of the corpora to a saved linear labeller and its figures on the test split."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sklearn.metrics import accuracy_score, f1_score

from pame.data_modules.empathetic_dialogues import EmpatheticDialogues
from pame.data_modules.empathetic_intents import LabelledTurn, read_intents
from pame.dialogue import Dialogue
from pame.errors import UserError, suggest
from pame.sentence_models.linear import INTENTS, OTHER, SHIPPED, LinearClassifier, news_of
from pame.sentence_models.valence import VALENCE

INTENT_C = 10.0
NEWS_C = 3.0

Example = tuple[str, str]  # a text and its label


def train(
    name: str, out: Path, root: Path | None = None, intents: Path | None = None, overwrite: bool = False
) -> dict[str, object]:
    """`root` holds EmpatheticDialogues, and `intents` the labels of its turns. Figures are x100."""
    if name not in SHIPPED:
        raise UserError(f"Unknown labeller {name!r}. {suggest(name, SHIPPED)}")
    if out.is_dir():
        raise UserError(f"{out} is a folder. Give --out a file, such as {out / name}.safetensors.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} exists. Choose another --out, or replace it with --overwrite.")
    corpus = EmpatheticDialogues(root)
    # A checker that had learnt from the labeller's dialogues would share its mistakes.
    split = "valid" if name == "intent_checker" else "train"
    if name == "news_checker":
        training, test = (first_replies(corpus.read(part)) for part in (split, "test"))
        # Bad news is the commoner, and a reply that says nothing should not be taken to suit it.
        fit = partial(LinearClassifier.fit, labels=("bad", "good"), c=NEWS_C, balanced=True)
    elif intents is None:
        raise UserError(f"{name} learns from EmpatheticIntents. Give its folder with --intents.")
    else:
        turns = read_intents(intents)
        training, test = (listener_turns(turns, corpus.read(part)) for part in (split, "test"))
        fit = partial(LinearClassifier.fit, labels=(*INTENTS, OTHER), c=INTENT_C)
    if not (training and test):
        raise UserError(f"The {'test' if training else split} split has no labelled reply. Use whole copies.")

    model = fit([text for text, _ in training], [label for _, label in training])
    texts, truth = zip(*test, strict=True)
    predicted = model.predict(texts)
    shares = {
        "accuracy": accuracy_score(truth, predicted),
        "macro_f1": f1_score(truth, predicted, average="macro"),
    }
    if name == "news_checker":
        found = news_of(texts, model)
        suits = sum(news == label for news, label in zip(found, truth, strict=True)) / len(test)
        neither = found.count(None) / len(test)
        shares |= {"suits": suits, "opposite": 1 - suits - neither, "neither": neither}
    model.save(out)
    figures = {key: round(100 * share, 1) for key, share in shares.items()}
    return {"weights": str(out), "training_texts": len(training), "test_texts": len(test), **figures}


def first_replies(dialogues: Sequence[Dialogue]) -> list[Example]:
    """With the kind of news that each answers, where the dialogue's emotion makes that clear."""
    openings = (dialogue.turns[:2] for dialogue in dialogues if len(dialogue.turns) > 1)
    return [(reply.text, VALENCE[news.emotion]) for news, reply in openings if news.emotion in VALENCE]


def listener_turns(turns: Sequence[LabelledTurn], dialogues: Sequence[Dialogue]) -> list[Example]:
    ids = {dialogue.id for dialogue in dialogues}
    return [(turn.text, turn.intent) for turn in turns if turn.by_listener and turn.dialogue in ids]
