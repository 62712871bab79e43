"""`pame demo`, on tiny models."""

import json
import weakref
from pathlib import Path

import pytest
from safetensors.torch import load_file

from pame import Responder
from pame.config import DataConfig
from pame.data_modules.corpora import open_corpus
from pame.dialogue import SPLITS
from pame.model import build
from pame.model.network import Network
from pame.training import demo as demo_module
from support.families import WIDE, save_encoder, save_family
from support.runs import crash, record

FIRST, SECOND = "checkpoints/demo/pretrain", "checkpoints/demo/finetune"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    base = save_family(tmp_path_factory.mktemp("base"), **WIDE)
    return base, save_encoder(tmp_path_factory.mktemp("encoder"), "mpnet", positions=512)


@pytest.fixture
def demo(pame, models):
    settings = [f"model.base={models[0]}", f"model.emotion_encoder={models[1]}", "data.train_dialogues=24"]
    settings += ["data.valid_dialogues=3", "trainer.max_steps=2", "decode.max_steps=2"]
    Path("short.yaml").write_text("pretrain:\n  data.train_dialogues: 72\n")
    settings += ["-c", "short.yaml"]
    return lambda *more, **options: pame("demo", *settings, *more, **options)


def test_it_replaces_the_quick_check_trains_talks_and_can_be_repeated(pame, demo, models):
    quick = pame("demo", "-c", "tiny", f"model.base={models[0]}", "trainer.max_steps=1", "decode.max_steps=2")
    assert "random weights" in quick
    printed = demo()
    assert "random weights" not in printed
    assert (printed.count("\nPAME: "), printed.count("\nPAME, with ")) == (4, 4)
    assert record(FIRST)["steps"] > record(SECOND)["steps"] == 2
    assert pame("demo") == printed
    assert len(pame("generate", SECOND, "checkpoints/demo/openings.jsonl").splitlines()) == 2


def test_its_second_stage_teaches_replies_and_keeps_the_first_ones_emotions(demo, monkeypatch):
    monkeypatch.setattr(build, "measure_text_states", None)  # minutes on a large base, for a part not in use
    demo("hardware.checkpoint_activations=true")
    turns = [{"speaker": "User", "text": "The cat came home."}]
    first, second = (Responder.load(run).label(turns)[0].emotion_probabilities for run in (FIRST, SECOND))
    assert len(set(first.values())) > 1
    assert second == pytest.approx(first, abs=1e-4)
    for run, has_learnt in ((FIRST, False), (SECOND, True)):
        stored = load_file(f"{run}/model/model.safetensors")
        assert {bool(stored[key].any()) for key in stored if "lora_B" in key} == {has_learnt}
    assert json.loads(Path(SECOND, "model/model.json").read_text())["settings"]["bits"] == 4


def test_it_holds_one_model_at_a_time(demo, monkeypatch):
    made, alive, construct = weakref.WeakSet(), [], Network.__init__

    def counted(self, generator, *args, **options):
        made.add(generator)
        alive.append(len(made))
        construct(self, generator, *args, **options)

    monkeypatch.setattr(Network, "__init__", counted)
    demo()
    assert alive == [1, 1, 1, 1]


def test_its_first_stage_is_repeated_only_under_other_settings(demo, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(demo_module, "finetune", lambda *_, **__: crash(None))
        demo("seed=1", fails=True)
        other = record(FIRST)["id"]
        demo(fails=True)
    assert record(FIRST)["id"] != other
    monkeypatch.setattr(demo_module, "pretrain", None)
    assert "PAME: " in demo()


def test_it_says_first_what_it_downloads_and_how_long_it_takes(pame, monkeypatch, caplog):
    monkeypatch.setattr(demo_module, "_is_downloaded", lambda name: "SmolLM" not in name)
    monkeypatch.setattr(demo_module, "pretrain", lambda *_, **__: crash(None))
    with caplog.at_level("INFO", "pame"):
        pame("demo", fails=True)
    assert caplog.messages[0] == "The demo downloads HuggingFaceTB/SmolLM3-3B (6.2 GB)."
    assert "minutes on this CPU" in caplog.messages[2]


def test_what_it_shows_is_not_in_its_corpus():
    corpus = open_corpus(DataConfig("everyday_news"))
    texts = {
        turn.text.lower() for split in SPLITS for dialogue in corpus.read(split) for turn in dialogue.turns
    }
    assert len(texts) > 5000
    assert not texts & {text.lower() for text in (*demo_module.CONVERSATION, demo_module.STEERED)}
