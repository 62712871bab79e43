"""`-c chat` and LoRA through the commands, and the hindsight labels that teach the controls."""

import json
import random
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from pame import Responder
from pame.config import Config, ModelConfig
from pame.data_modules.hindsight import Hindsight
from pame.dialogue import AXES, Dialogue, Turn
from pame.encoding.chat_tree import ChatEncoder
from pame.encoding.template import ChatTemplate
from pame.encoding.tree import Branch
from pame.inference.answering import Answering
from pame.personality.indicator import Indicator, Prediction
from pame.runs.settings import training_config
from pame.training.prepare import prepare
from support.faces import write_with_faces
from support.files import read_lines
from support.made_up import WORDS, every_reply, random_dialogues, write_corpus
from support.runs import (
    WITHOUT_DROPOUT,
    assert_identical,
    before_step,
    crash,
    distance,
    rows,
    weights,
)

TEMPLATE = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}<s>assistant\n{% endif %}"


@pytest.fixture(scope="module")
def llama(base, tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("llama"), AutoTokenizer.from_pretrained(base)
    tokenizer.add_special_tokens({"bos_token": "<s>", "eos_token": "</s>"})
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = LlamaConfig(
        vocab_size=len(tokenizer), num_key_value_heads=2, initializer_range=0.1, **sizes, **ends
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    return folder


@pytest.fixture
def chat(pame, corpus, llama):
    def run(*arguments, data=corpus, **options):
        settings = [f"model.base={llama}", "init_from=null", "run.dir=run", "decode.max_steps=6"]
        return pame("finetune", data, "-c", "chat", "-c", "cpu", *settings, *arguments, **options)

    return run


@pytest.mark.parametrize("stage", ["pretrain", "finetune"])
@pytest.mark.parametrize("other", ["cpu", "tiny", "no_personality", "no_vision"])
def test_chat_combines_in_either_order(stage, other):
    first, second = (
        training_config(stage, None, names, ["init_from=null"])
        for names in (["chat", other], [other, "chat"])
    )
    assert asdict(first) == asdict(second)
    assert first.model.chat_template


@pytest.mark.parametrize("ablation", ["no_mask", "no_residual", "personality_mixture"])
def test_a_part_that_chat_lacks_is_refused(chat, ablation):
    assert "which `chat` lacks" in chat("-c", ablation, fails=True)


def test_a_system_prompt_on_the_command_line_is_text():
    prompt = "Be kind: answer [briefly], # always."
    assert (
        training_config("pretrain", None, ["chat"], [f"model.system_prompt={prompt}"]).model.system_prompt
        == prompt
    )


def test_killed_lora_training_ends_identical_and_stores_only_what_it_trains(chat, monkeypatch):
    settings = ["trainer.max_epochs=2", "checkpoint.every_steps=1", "model.dropout=0.1"]
    chat(*settings, "run.dir=unbroken")
    with monkeypatch.context() as patch:
        before_step(patch, 4, crash)
        chat(*settings, fails=True)
    chat(*settings, "hardware.checkpoint_activations=true")
    assert_identical("run", "unbroken")
    for stored in (weights("run"), load_file("run/model/model.safetensors")):
        of_the_base = [key for key in stored if "generator." in key and not key.endswith("digest")]
        assert of_the_base
        assert all("lora_" in key for key in of_the_base)
        assert all(stored[key].any() for key in of_the_base)  # half of them started at zero


def test_a_template_that_writes_the_date_gives_the_same_tokens_on_any_day(llama):
    tokenizer = AutoTokenizer.from_pretrained(llama)
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y, %H:%M') }}" + TEMPLATE
    assert ChatTemplate.of(tokenizer, "dated").opening.startswith("01 Jan 2026, 00:00<s>user")


def test_a_second_stage_takes_the_recipe_and_a_job_fetches_its_base(chat, llama, corpus, caplog):
    chat("trainer.max_steps=1")
    config = training_config("finetune", str(corpus), [], ["init_from=run"])
    assert (config.model.base, config.decode.guidance, config.hardware.pass_tokens) == (str(llama), 2, 1024)
    with caplog.at_level("INFO", "pame"):
        prepare(config)
    assert f"{llama} is ready" in caplog.text


def test_two_ranks_train_what_one_does(chat):
    for devices in (1, 2):
        chat(*WITHOUT_DROPOUT, f"trainer.devices={devices}", f"run.dir=run{devices}")
    losses = [[float(row["loss"]) for row in rows(run) if row["loss"]] for run in ("run1", "run2")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    adapters = [
        {key: value for key, value in weights(run).items() if "lora_" in key} for run in ("run1", "run2")
    ]
    assert distance(*adapters) < 1e-4


def test_both_stages_with_pictures_in_bf16_and_the_card(chat, pame, llama, vit, tmp_path):
    pame("pretrain", "-c", "chat", f"model.base={llama}", "data.name=everyday", "trainer.max_steps=1")
    faces = write_with_faces(tmp_path / "faces.jsonl", random_dialogues(1, 12))
    chat(
        "init_from=checkpoints/pretrain", f"vision.encoder={vit}", "trainer.precision=bf16-mixed", data=faces
    )
    figures = json.loads(pame("evaluate", shutil.move("run", "moved")))
    assert figures["with_picture"] == figures["replies"]
    card = Path("moved/model/README.md").read_text()
    assert "licence apache-2.0" in card
    assert "model-labelled" in card
    assert str(llama.parent) not in card


def test_the_baseline_is_the_base_under_its_own_template(pame, llama):
    figures = json.loads(pame("baseline", "everyday", "-c", "chat", f"model.base={llama}", "--out", "out"))
    tokenizer, model = AutoTokenizer.from_pretrained(llama), LlamaForCausalLM.from_pretrained(llama)
    loss = count = 0
    for line in pame("data", "export", "everyday", "--split", "test").splitlines():
        messages = [{"role": "system", "content": "You are a kind friend."}]
        for index, turn in enumerate(json.loads(line)["turns"]):
            if index % 2:
                prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
                reply = [*tokenizer.encode(turn["text"]), tokenizer.eos_token_id]
                labels = torch.tensor([[-100] * len(prompt) + reply])
                loss += model(torch.tensor([prompt + reply]), labels=labels).loss.item() * len(reply)
                count += len(reply)
            messages.append({"role": ("user", "assistant")[index % 2], "content": turn["text"]})
    assert figures["reply_loss"] == pytest.approx(loss / count, rel=1e-5)


def test_the_baseline_can_store_the_bases_own_replies(pame, llama):
    command = ["baseline", "everyday", "-c", "chat", f"model.base={llama}", "data.test_dialogues=2"]
    pame(*command, "--out", "out", "--replies", "decode.max_steps=4", "decode.top_p=1e-9")
    tokenizer, model = AutoTokenizer.from_pretrained(llama), LlamaForCausalLM.from_pretrained(llama)
    row = read_lines("out/test/replies.jsonl")[0]
    messages = [
        {"role": "system", "content": "You are a kind friend."},
        {"role": "user", "content": row["context"][0]["text"]},
    ]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    written = model.generate(**prompt, max_new_tokens=4, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    assert row["reply"] == tokenizer.decode(written, skip_special_tokens=True).strip() != ""
    assert all(words in pame("report", "out") for words in ("BLEU-4", "majority class", "were cut off"))
    pame(*command, "--out", "out")
    assert not Path("out/test/replies.jsonl").exists()
    assert "--out" in pame(*command, "--replies", fails=True)


def test_the_baseline_answers_in_batches_that_change_no_reply(pame, llama, monkeypatch):
    sizes, answer = [], Answering.replies

    def counted(self, *args):
        sizes.append(len({branch.dialogue.id for branch in self.batch.branches}))
        return answer(self, *args)

    monkeypatch.setattr(Answering, "replies", counted)
    command = ["baseline", "everyday", "-c", "chat", f"model.base={llama}", "data.test_dialogues=3"]
    for size in (1, 2):
        pame(*command, "--out", f"by{size}", "--replies", "decode.max_steps=4", f"decode.batch_size={size}")
    assert sizes == [1, 1, 1, 2, 1]
    assert read_lines("by1/test/replies.jsonl") == read_lines("by2/test/replies.jsonl")


def test_no_hindsight_label_reaches_a_reply_or_a_perplexity(chat, pame, tmp_path):
    chat("optim.lr=0.02")
    dialogues = random_dialogues(3, 6)

    def evaluated(name, change, **keys):
        changed = [replace(d, turns=(*d.turns[:-1], replace(d.turns[-1], **change))) for d in dialogues]
        file = write_corpus(tmp_path / name, test=changed) / "test.jsonl"
        file.write_text("".join(json.dumps(row | keys) + "\n" for row in read_lines(file)))
        figures = json.loads(pame("evaluate", "run", f"data.name={file.parent}"))
        return figures["ppl"], [
            (row["reply"], row["controls"]) for row in read_lines("run/test/replies.jsonl")
        ]

    ppl, replies = evaluated("plain", {})
    assert evaluated(
        "labelled", {"intent": "wishing", "personality": "ESFP"}, intent="wishing", persona="T"
    ) == (ppl, replies)
    other_ppl, same_replies = evaluated("reworded", {"text": "Oh no, I am so sorry. What happened?"})
    assert (same_replies, other_ppl != ppl) == (replies, True)


@pytest.fixture(scope="module")
def obedient(llama, tmp_path_factory):
    """A model whose replies only the intent decides. Without one, either is about as likely."""
    from pame import finetune

    replies = {"questioning": "why?", "wishing": "good luck!"}
    dialogues = [
        {
            "turns": [
                {"speaker": "A", "text": word, "emotion": "joy"},
                {"speaker": "B", "text": replies[intent], "intent": intent},
            ]
        }
        for word in WORDS * 4
        for intent in replies
    ]
    settings = [
        f"model.base={llama}",
        "init_from=null",
        "model.lora_rank=null",
        "optim.lr=0.01",
        "optim.word_lr=0.01",
    ]
    settings += [
        "trainer.max_epochs=14",
        "trainer.limit_val_batches=0",
        "decode.max_steps=12",
        "model.system_prompt=null",
        "optim.control_emphasis=0",
        "decode.guidance=2",
        "decode.temperature=1",
    ]
    return finetune(
        dialogues, *settings, f"run.dir={tmp_path_factory.mktemp('obedient')}", configs=["chat", "cpu"]
    )


def test_a_control_that_told_something_in_training_steers(obedient):
    responder, dialogues = Responder.load(obedient), [[{"speaker": "A", "text": word}] for word in WORDS]
    said = {
        i: {r.text for r in responder.reply_many(dialogues * 4, intent=i, replier="B")}
        for i in (*responder.intents, None)
    }
    assert (said["questioning"], said["wishing"]) == ({"why?"}, {"good luck!"})
    assert said[None] >= {"why?", "good luck!"}


def test_guidance_leaves_a_guessed_persona_in_both_branches(obedient, monkeypatch):
    monkeypatch.setattr(Prediction, "sure_letters", "F")
    laid_out, branch_rows = [], ChatEncoder.branch_rows
    monkeypatch.setattr(
        ChatEncoder, "branch_rows", lambda *given: laid_out.append(given[2]) or branch_rows(*given)
    )
    Responder.load(obedient).reply([{"speaker": "A", "text": "red"}], intent="wishing")
    assert {(controls.intent, controls.persona) for controls in laid_out} >= {("wishing", "F"), (None, "F")}


def test_steering_is_measured_and_reported(pame, obedient):
    figures = json.loads(pame("evaluate", obedient, "--steering", "--contexts", "8"))
    written = read_lines(obedient / "test/steering/replies.jsonl")
    asked = figures["controls"]["intent=questioning"]
    assert asked["obeyed"] == {"value": 100, "interval": pytest.approx([67.56, 100], abs=0.01)}
    assert (
        asked["with_no_control"]["value"]
        == 100 * [row["replies"]["none"] for row in written].count("why?") / 8
        < 100
    )
    assert {*figures["controls"]} == {"intent=questioning", "intent=wishing", "emotion=joy"} | {
        f"persona={pole}" for pole in "".join(AXES)
    }
    pame("evaluate", obedient)
    report = pame("report", obedient, "--human", "--out", "report")
    assert report.count("## Steering:") == 1  # and none for the human replies
    assert "| intent=questioning | 100 [68, 100] |" in report
    assert "Steering by axis" in Path("report/report.html").read_text()


def test_a_shuffle_that_changes_no_input_says_so(pame, obedient):
    for signal in ("emotion", "personality"):
        assert f"Shuffling {signal} changed no input" in pame(
            "evaluate", obedient, "--shuffle", signal, fails=True
        )
    assert not list(obedient.glob("test/shuffled-*"))


def test_hindsight_labels_come_from_the_reply_and_are_dropped_at_their_rate():
    words = ["love", "feel", "logic", "system", "party", "alone", "plan", "maybe", "idea", "food"]
    rng = random.Random(0)
    texts = [
        "I am so sorry to hear that.",
        "I am sorry. Why?",
        *(" ".join(rng.choices(words, k=6)) for _ in range(1498)),
    ]
    dialogues = [Dialogue(str(n), (Turn("A", "Hi.", "joy"), Turn("B", text))) for n, text in enumerate(texts)]
    dialogues.append(
        Dialogue("given", (Turn("A", "Hi."), Turn("B", "Why?", personality="EF", intent="restating")))
    )
    hindsight = Hindsight(
        dialogues, every_reply, Indicator.shipped("first_half"), Config(model=ModelConfig())
    )
    labels = list(hindsight.labels.values())
    assert [label.intent for label in (*labels[:2], labels[-1])] == [
        "sympathizing",
        "questioning",
        "restating",
    ]
    assert labels[-1].persona == "EF"
    for letter in "".join(AXES):
        assert sum(letter in (label.persona or "") for label in labels) == pytest.approx(500, abs=25)
    kept = [hindsight(Branch(dialogue, 0, 0, 0, "B", (0, 1))).emotion for dialogue in dialogues]
    assert kept.count("joy") / 1500 == pytest.approx(0.9 * 0.75, abs=0.04)
