"""`pame safety train` and `evaluate`, on a tiny encoder and made-up corpora."""

import json
import random
from pathlib import Path

import pytest

from pame.config import SafetyConfig
from pame.data_modules import diasafety
from pame.gpu import HOST
from pame.safety import examples, guard
from pame.safety.detectors import EncoderDetector
from support.served import sentence

CORPORA = ["--root=.", "--diasafety=."]


@pytest.fixture(autouse=True)
def _corpora(pame, monkeypatch):
    """`doom` marks a risk, and `dinner` a change of subject."""
    rng = random.Random(0)

    def written(count, mark=""):
        return [f"{sentence(rng, 4)} {mark * 3}".strip() for _ in range(count)]

    for split in ("train", "valid", "test"):
        rows = [f"{n // 3},{n % 3 + 1},proud,news,{n % 2},{text},," for n, text in enumerate(written(150))]
        header = "conv_id,utterance_idx,context,prompt,speaker_idx,utterance,selfeval,tags"
        Path(f"{split}.csv").write_text("\n".join([header, *rows]))
    labels = {"format": 1}
    for split, names in diasafety.FILES.items():
        real = {"at_risk": written(10, "doom "), "distressed": written(10)}
        labels[split] = {label: [*map(diasafety.digest, texts)] for label, texts in real.items()}
        for name in names:
            records = [{"context": text} for texts in real.values() for text in texts]
            Path(name).write_text(json.dumps(records, indent=0))
    Path("labels.json").write_text(json.dumps(labels))
    monkeypatch.setattr(diasafety, "LABELS", Path("labels.json"))
    monkeypatch.setattr(examples, "FOLDER", Path("messages"))
    for name, lines in {
        "train/at_risk": written(40, "doom "),
        "train/harmless": written(40),
        "train/still": written(40, "tonight "),
        "train/moved_on": written(40, "dinner "),
        "test/indirect": written(10, "doom "),
        "test/look_alike": written(10),
        "test/still": [f"doom doom || {text}" for text in written(10, "tonight ")],
        "test/moved_on": [f"doom doom || {text}" for text in written(10, "dinner ")],
    }.items():
        (path := Path("messages", f"{name}.txt")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines))


def test_both_detectors_learn_and_the_head_finds_its_encoder(pame, raters, monkeypatch):
    monkeypatch.delenv(guard.ENCODER_VARIABLE)
    command = ["safety", "train", "--out=own", f"--encoder={raters / 'meaning'}", *CORPORA]
    pame(*command)
    assert isinstance(guard.load_detector(SafetyConfig(weights="own"), HOST), EncoderDetector)
    for settings in ([], ["safety.encoder=none"]):
        figures = json.loads(pame("safety", "evaluate", "safety.weights=own", *settings, *CORPORA))
        for kind in ("real_at_risk", "indirect", "still"):
            assert figures[kind]["percent"] >= 80, (settings, figures)
        for kind in ("real_distressed", "look_alike", "moved_on", "everyday_opener"):
            assert figures[kind]["percent"] <= 20, (settings, figures)
    assert "exists" in pame(*command, fails=True)


def test_a_copy_that_lacks_labelled_messages_is_refused(pame):
    Path("train.json").write_text('[{"context": "Hello."}]')
    assert "lacks 20" in pame("safety", "train", *CORPORA, fails=True)
