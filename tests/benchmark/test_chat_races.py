"""That the `chat` recipe's peers do the job that PAME does. Those that are not installed are skipped."""

import pytest
from transformers import AutoTokenizer

from pame.benchmark import bench, chat, llama_server, race, sft
from pame.benchmark.chat_workload import draw_chat_workload
from pame.benchmark.lap import Lap, Unavailable
from pame.benchmark.table import markdown
from pame.config import override_layers
from pame.runs.saved_model import load_bundle
from support.families import chats, save_family
from support.made_up import write_corpus


def settings(folder, *more, **family):
    corpus = write_corpus(folder / "chats", train=chats(1, 24), test=chats(2, 7))
    given = [
        f"model.base={save_family(folder / 'base', **family)}",
        f"data.name={corpus}",
        "data.replies_by=B",
    ]
    given += [
        "trainer.accelerator=cpu",
        "trainer.precision=32-true",
        "decode.max_steps=6",
        "model.lora_rank=2",
    ]
    return override_layers([*given, *more])


def workload(folder, *more, **family):
    return draw_chat_workload(bench.chat_config(settings(folder, *more, **family)), 2, folder / "model")


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return workload(tmp_path_factory.mktemp("races"))


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    for module in (bench, race):
        monkeypatch.setattr(module, "apart", lambda _, job, *arguments: job(*arguments))


def test_rows_are_what_transformers_makes_of_the_messages(work):
    tokenizer = AutoTokenizer.from_pretrained(work.base)
    for sample in (sample for step in work.steps for sample in step):
        messages = [{"role": "system", "content": work.config.model.system_prompt}]
        for turn in sample.tree.dialogue.turns:
            messages.append({"role": {"A": "user", "B": "assistant"}[turn.speaker], "content": turn.text})
        for row, end in zip(sample.bare_rows, range(2, len(messages), 2), strict=True):
            prompt = tokenizer.apply_chat_template(messages[:end], add_generation_prompt=True)
            assert row.history == prompt["input_ids"]
            assert tokenizer.decode(row.reply) == messages[end]["content"] + "<|im_end|>"


def test_transformers_writes_pames_replies_and_missing_peers_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(llama_server, "PROGRAM", "absent-server")
    monkeypatch.setattr(sft, "find_spec", lambda _: None)
    results = bench.bench(settings(tmp_path), ["chat-train", "chat-generate", "chat-stream"], 2, 1, None)
    assert results["agreement"] == {
        "generate_vs_transformers": dict.fromkeys(
            ("same_replies", "replies"), results["chat_generate"]["pame"]["replies"]
        ),
        "stream_vs_transformers": {"same_replies": 2, "replies": 2},
    }
    assert "[bench]" in results["skipped"]["train_vs_trl"]
    assert "absent-server is not on the PATH" in results["skipped"]["generate_vs_llama_cpp"]
    assert all(
        words in markdown(results) for words in ("First token", "Skipped train_vs_trl, train_vs_trl_rows")
    )


def test_a_peer_that_writes_other_replies_is_shown_up():
    ours, theirs = Lap(1, 3, greedy=["a", "b", "c"]), Lap(1, 3, greedy=["a", "c", "b"])
    assert race.agreement(ours, theirs) == {"same_replies": 1, "replies": 3}


def test_a_base_that_cannot_be_had_calls_off_the_races(tmp_path):
    with pytest.raises(Unavailable, match="no base model"):
        workload(tmp_path, f"model.base={tmp_path / 'absent'}")


def test_no_row_holds_a_dialogue_whose_history_drops_the_thinking(tmp_path):
    assert "one row cannot hold" in sft.obstacle_to_dialogues(workload(tmp_path, template="think"))


@pytest.mark.slow
def test_trl_has_pames_loss_adapters_and_steps(work, monkeypatch):
    pytest.importorskip("trl")
    make, trainers = sft.sft_trainer, []
    monkeypatch.setattr(sft, "sft_trainer", lambda *given: trainers.append(make(*given)) or trainers[-1])
    ours = chat.train_pame(work)
    assert abs(ours.losses["words"] - ours.losses["controls"]) > 1e-3
    for train in (sft.train_dialogues, sft.train_replies):
        figures = race.agreement(ours, train(work))
        assert figures["loss"] == pytest.approx(figures["pame_loss"], abs=1e-4)
        assert trainers[-1].state.global_step == 1 + len(work.steps)
        adapters = [
            sorted(p.shape for p in model.parameters() if p.requires_grad)
            for model in (trainers[-1].model, load_bundle(work.folder).network.generator)
        ]
        assert adapters[0] == adapters[1]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "smollm3", "qwen2", "qwen3"])
def test_llama_cpp_writes_pames_replies(tmp_path, family):
    layers = {"num_hidden_layers": 4, "no_rope_layers": [1, 1, 1, 0]} if family == "smollm3" else {}
    work = workload(tmp_path, family=family, **layers)
    if obstacle := llama_server.obstacle(work):
        pytest.skip(obstacle)
    ours = chat.generate_pame(work).greedy
    assert len(set(ours)) > 1
    assert llama_server.generate(work).greedy == ours
    assert llama_server.stream(work).greedy == chat.stream_pame(work).greedy
