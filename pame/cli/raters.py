"""`pame empathy` and `pame acts`."""

import json
from typing import Annotated

import typer

from pame.cli.arguments import Configs, Overrides, Root, Split
from pame.cli.model_options import Classifier, Scorer, Threshold
from pame.io.text import clean_text
from pame.sentence_models.defaults import ACT_THRESHOLD, CLASSIFIER, SCORER

empathy = typer.Typer(help="The scorer of a sentence's empathy, from 0 to 5.", no_args_is_help=True)
acts = typer.Typer(help="The classifier of a sentence's dialog act.", no_args_is_help=True)

Texts = Annotated[list[str], typer.Argument(help="Sentences, each in quotes.")]


def _add_commands(app: typer.Typer, kind: str, default: str, corpus: str) -> None:
    @app.command(help=f"Fine-tune RoBERTa on {corpus}. Repeat it to continue. Prints the run's folder.")
    def train(overrides: Overrides = None, config: Configs = None) -> None:
        from pame.rewriting.raters.training import train_rater

        print(train_rater(kind, config or (), overrides or ()).folder)

    @app.command(help=f"Score it on {corpus}.")
    def evaluate(
        run: Annotated[str, typer.Argument(help="A run, a folder or a Hub id.")] = default,
        split: Split = "test",
        root: Root = None,
    ) -> None:
        from pame.rewriting.raters.training import evaluate_rater

        print(json.dumps(evaluate_rater(kind, run, split, root), indent=2))


_add_commands(empathy, "empathy", SCORER, "Empathic Conversations")
_add_commands(acts, "acts", CLASSIFIER, "Switchboard")


@empathy.command("predict")
def predict_empathy(texts: Texts, scorer: Scorer = SCORER) -> None:
    """Print each sentence's score, as JSON Lines."""
    from pame.sentence_models.trained import EmpathyScorer

    for text, score in zip(texts, EmpathyScorer(scorer).scores([*map(clean_text, texts)]), strict=True):
        print(json.dumps({"text": text, "empathy": round(score, 3)}))


@acts.command("predict")
def predict_acts(
    texts: Texts, classifier: Classifier = CLASSIFIER, threshold: Threshold = ACT_THRESHOLD
) -> None:
    """Print each sentence's act, with its name and category, as JSON Lines."""
    from pame.sentence_models.acts import CATEGORY, NAMES
    from pame.sentence_models.trained import ActClassifier

    found = ActClassifier(classifier, threshold).acts([*map(clean_text, texts)])
    for text, act in zip(texts, found, strict=True):
        print(json.dumps({"text": text, "act": act, "name": NAMES[act], "category": CATEGORY[act]}))
