"""`pame rewrites evaluate` and `select`, and the metric models."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from scipy import stats
from sentencepiece import SentencePieceTrainer

from pame.rewriting.corpora.empathic_conversations import EmpathicConversations
from pame.sentence_models import defaults
from pame.sentence_models.bertscore import BertScore
from pame.sentence_models.bleurt import Bleurt
from pame.sentence_models.perplexity import SentencePerplexity
from support.made_up_raters import write_corpora
from support.served import sentence

SOURCES = [sentence(random.Random(seed)) for seed in range(5)]
REWRITES = [sentence(random.Random(seed), 20) for seed in range(5, 10)]
NO_METRIC_MODELS = ["--bertscore-model=none", "--bleurt-model=none", "--perplexity-model=none"]
NO_METRIC_MODELS += ["--entailment-model=none"]


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


@pytest.fixture
def evaluate(pame, by_rule):
    return lambda *more, **options: pame(
        "rewrites", "evaluate", *by_rule[:2], *NO_METRIC_MODELS, *more, **options
    )


def test_the_figures_and_the_paired_test_by_conversation(evaluate):
    gains = np.random.default_rng(0).integers(3, size=(2, 8, 3))  # system, conversation, turn
    for name, own in zip(("target", "da-target-implicit"), gains, strict=True):
        rows = [
            {
                "conversation": c,
                "source": f"It is {c} {t}?",
                "rewrite": "poor " * int(gain) + f"It is {c} {t}" + "?."[t == 0],
            }
            for (c, t), gain in np.ndenumerate(own)
        ]
        write(f"{name}.jsonl", rows if name == "target" else rows[::-1])
    figures = json.loads(evaluate("da-target-implicit.jsonl", "target.jsonl", "--json"))
    target = {metric: own and own["value"] for metric, own in figures["systems"]["target"].items()}
    assert target == pytest.approx(
        dict.fromkeys(("delta_empathy", "delta_length", "delta_words"), gains[0].mean())
        | {"accuracy": 100 * (gains[0] > 0).mean(), "act_accuracy": 200 / 3}
        | dict.fromkeys(("meaning", "bertscore", "bleurt", "perplexity", "perplexity_geometric"))
    )
    [difference] = figures["differences"]
    theirs = stats.permutation_test(
        gains.mean(2)[::-1], lambda a, b: np.mean(a - b), permutation_type="samples"
    )
    assert difference["less"] == "target"
    assert difference["delta_empathy"]["value"] == pytest.approx(theirs.statistic)
    assert difference["delta_empathy"]["p"] == pytest.approx(theirs.pvalue)
    assert figures["by_category"]["delta_empathy"]["target"] == {"Question": pytest.approx(gains[0].mean())}
    assert Path("checkpoints/rewrites-report/report.html").read_text().count("<img") == 2


def test_a_stand_in_is_named_and_what_cannot_run_is_missing(pame, raters, monkeypatch):
    monkeypatch.setattr(defaults, "BERTSCORE_LAYERS", {"./large": 40, str(raters / "meaning"): 1})
    monkeypatch.setattr(defaults, "BLEURT_MODELS", ["./absent"])
    rows = [
        {"source": "red cat", "rewrite": "red cat"},
        {"source": "we run", "rewrite": None, "status": "failed"},
    ]
    text = pame("rewrites", "evaluate", write("<b>a.jsonl", rows), *NO_METRIC_MODELS[2:])
    assert "a | missing | missing | 1.00 | missing | missing | missing | 0.00 | 0.00 | missing |" in text
    assert "meaning, in place of ./large, at layer 1" in text
    assert "pame empathy train" in text
    assert "1 without a rewrite" in text
    assert "<b>a" not in Path("checkpoints/rewrites-report/report.html").read_text()


def test_files_of_other_sentences_are_refused(evaluate):
    files = [write(f"{text}.jsonl", [{"source": text, "rewrite": "So."}]) for text in ("a", "b")]
    assert "rewrite different sentences" in evaluate(*files, fails=True)
    assert "no `rewrite`" in evaluate(write("c.jsonl", [{"source": "So."}]), fails=True)


@torch.no_grad()
def test_bertscore_matches_tokens_greedily_at_its_layer(raters):
    tokenizer = transformers.AutoTokenizer.from_pretrained(raters / "meaning", add_prefix_space=True)
    model = transformers.AutoModel.from_pretrained(raters / "meaning")

    def best(text, among):
        own, others = (
            model(**tokenizer(t, return_tensors="pt"), output_hidden_states=True).hidden_states[1][0]
            for t in (text, among)
        )
        return np.mean([max(torch.cosine_similarity(token, others).tolist()) for token in own[1:-1]])

    expected = [stats.hmean([best(a, b), best(b, a)]) for a, b in zip(SOURCES, REWRITES, strict=True)]
    assert BertScore(raters / "meaning", 1).scores(SOURCES, REWRITES) == pytest.approx(expected, abs=1e-5)


def test_the_meaning_is_kept_where_hugging_faces_pipeline_finds_entailment(raters, tmp_path, pame):
    folder = shutil.copytree(raters / "acts", tmp_path / "nli")
    options = [*NO_METRIC_MODELS[:3], "--entailment-model", folder, "--json"]
    rows = [{"source": source, "rewrite": text} for source in SOURCES for text in REWRITES]
    pairs = [{"text": row["rewrite"], "text_pair": row["source"]} for row in rows]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():  # or a random model gives one label to all
        batch = tokenizer(*zip(*map(dict.values, pairs), strict=True), padding=True, return_tensors="pt")
        model.classifier.out_proj.bias -= model(**batch).logits.mean(0)
    model.config.id2label = dict(enumerate(["contradiction", "Entailment", "neutral", "other"]))
    model.save_pretrained(folder)
    found = [
        row["label"] == "Entailment"
        for row in transformers.pipeline("text-classification", str(folder))(pairs)
    ]
    assert 0 < sum(found) < len(found)
    figures = json.loads(pame("rewrites", "evaluate", write("a.jsonl", rows), *options))
    assert figures["systems"]["a"]["meaning"]["value"] == pytest.approx(100 * np.mean(found))


def test_perplexity_is_hugging_faces(base, tmp_path, evaluate):
    folder = shutil.copytree(base, tmp_path / "gpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(base, eos_token="<|endoftext|>")
    tokenizer.save_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    rows = (tokenizer("<|endoftext|>" + text, return_tensors="pt").input_ids for text in REWRITES)
    expected = [model(ids, labels=ids).loss.exp().item() for ids in rows]
    assert SentencePerplexity(folder).scores(REWRITES) == pytest.approx(expected, rel=1e-4)
    file = write("a.jsonl", [{"source": "So.", "rewrite": text} for text in REWRITES])
    figures = json.loads(evaluate(file, f"--perplexity-model={folder}", "--json"))["systems"]["a"]
    assert figures["perplexity"]["value"] == pytest.approx(np.mean(expected), rel=1e-4)
    assert figures["perplexity_geometric"]["value"] == pytest.approx(stats.gmean(expected), rel=1e-4)


def test_bleurt_20s_layout_is_read_as_a_rembert(tmp_path):
    SentencePieceTrainer.train(
        sentence_iterator=iter(REWRITES),
        model_prefix=str(tmp_path / "spm"),
        model_type="char",
        user_defined_symbols=["[CLS]", "[SEP]"],
        minloglevel=2,
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"vocab_size": 64, "num_labels": 1, "initializer_range": 0.3}
    config = transformers.RemBertConfig(input_embedding_size=8, **sizes)
    model = transformers.RemBertForSequenceClassification(config).eval()
    weights = {
        key.replace("rembert.", "bleurt.").replace(
            "embedding_hidden_mapping_in", "embedding_projection"
        ): value
        for key, value in model.state_dict().items()
    }
    torch.save(weights, tmp_path / "pytorch_model.bin")
    (tmp_path / "config.json").write_text(json.dumps(sizes | {"model_type": "bleurt", "embedding_size": 8}))
    bleurt, expected = Bleurt(tmp_path), []
    for source, rewrite in zip(SOURCES, REWRITES, strict=True):
        first, second = [3, *bleurt.encode(source), 4], [*bleurt.encode(rewrite), 4]
        segments = torch.tensor([[0] * len(first) + [1] * len(second)])
        expected.append(model(torch.tensor([first + second]), token_type_ids=segments).logits.item())
    assert bleurt.scores(SOURCES, REWRITES) == pytest.approx(expected, abs=1e-5)


def test_select_takes_the_conversations_of_the_lowest_mean(pame, tmp_path):
    data = write_corpora(tmp_path / "data")
    scores = {}
    for own in EmpathicConversations(data).everything():
        scores.setdefault(own.conversation, []).append(own.target)
    output = pame("rewrites", "select", "--root", data, "--by-labels", "--conversations=3")
    chosen = {json.loads(line)["conversation"] for line in output.splitlines()}
    assert len(chosen) == 3
    assert max(np.mean(scores[c]) for c in chosen) <= min(np.mean(scores[c]) for c in scores.keys() - chosen)
