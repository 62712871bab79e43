"""Small random encoders, rules that stand in for trained ones, and corpora that they can learn."""

import random
import re

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, processors

from pame.rewriting.corpora import empathic_conversations as wassa
from pame.sentence_models.entailment import Entailment
from pame.sentence_models.meaning import Similarity, words_of
from pame.sentence_models.trained import ActClassifier, EmpathyScorer
from support.made_up import WORDS

SPECIAL = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
FEELING = re.compile(r"\b(sadly|sorry|dear|poor)\b", re.I)


def save_all(folder):
    vocabulary = ByteLevelBPETokenizer()
    texts = [f"{word} {word}" for word in WORDS] * 2
    vocabulary.train_from_iterator(texts, 400, special_tokens=[*SPECIAL.values()], show_progress=False)
    vocabulary.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    marks = SPECIAL | {"cls_token": "<s>", "sep_token": "</s>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary._tokenizer, **marks)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"vocab_size": len(tokenizer), "max_position_embeddings": 514, "initializer_range": 0.1}
    torch.manual_seed(0)
    for name, kind, labels in (
        ("roberta", transformers.RobertaForMaskedLM, ["a"]),
        ("empathy", transformers.RobertaForSequenceClassification, ["empathy"]),
        ("acts", transformers.RobertaForSequenceClassification, ["sd", "qy", "qy^d", "fa"]),
        ("names", transformers.RobertaForTokenClassification, ["O"]),
        ("meaning", transformers.RobertaModel, ["a"]),
        ("entailment", transformers.RobertaForSequenceClassification, ["ENTAILMENT"]),
    ):
        kind(transformers.RobertaConfig(id2label=dict(enumerate(labels)), **sizes)).save_pretrained(
            folder / name
        )
        tokenizer.save_pretrained(folder / name)
    return folder


def options(folder):
    names = {"scorer": "empathy", "classifier": "acts", "name-model": "names", "meaning-model": "meaning"}
    names["entailment-model"] = "entailment"
    return [f"--{option}={folder / name}" for option, name in names.items()]


def act_by_rule(text):
    return "qy" if text.endswith("?") else "fa" if "sorry" in text.lower() else "sd"


def go_by_rule(patch):
    """Empathy is 1, and a point for each word of feeling. Similarity is the share of words kept.

    A premise entails a claim that shares a word, unless it adds `allegedly`. `passed` is good news.
    """

    def entails(premise, claim):
        is_doubtful = "allegedly" in words_of(premise) - words_of(claim)
        return not is_doubtful and bool(words_of(premise) & words_of(claim) - {"is"})

    def is_news(premise, claim):
        return float(("passed" in premise) == ("good" in claim))

    patch(Entailment, "__init__", lambda *_: None)
    patch(Entailment, "entails", lambda _, premises, claims: [*map(entails, premises, claims)])
    patch(Entailment, "probabilities", lambda _, premises, claims: [*map(is_news, premises, claims)])
    patch(EmpathyScorer, "scores", lambda _, texts: [1.0 + len(FEELING.findall(text)) for text in texts])
    patch(
        ActClassifier,
        "likeliest",
        lambda _, texts: [(act_by_rule(t), 0.3 if "hm" in t else 0.9) for t in texts],
    )

    def cosines(_, firsts, seconds):
        pairs = zip(map(words_of, firsts), map(words_of, seconds), strict=True)
        return [len(old & new) / max(1, len(old)) for old, new in pairs]

    patch(Similarity, "cosines", cosines)


def write_corpora(folder):
    """In the layouts of WASSA 2023 and SwDA. `red` makes a sentence empathetic, and a question."""
    rng = random.Random(0)

    def sentences(count):
        for _ in range(count):
            words = [*rng.choices(WORDS[1:], k=rng.randint(1, 4)), *["red"] * rng.randint(0, 1)]
            yield " ".join(rng.sample(words, len(words))), "red" in words

    for split, count in (("train", 12), ("val", 1), ("test", 2)):
        (folder / split).mkdir(parents=True)
        for number in range(count):
            lines = [f"A|{text}|{'qy' if red else 'sd'}\n" for text, red in sentences(20)]
            (folder / split / f"{2000 + number}.txt").write_text("".join(lines))
    train = [f"{30 + n // 20}\t{text}\t{1 + 3 * red}\n" for n, (text, red) in enumerate(sentences(280))]
    (folder / wassa.TRAIN).write_text("conversation_id\ttext\tEmpathy\n" + "".join(train))
    dev = list(sentences(40))
    (folder / wassa.DEV).write_text("conversation_id\ttext\n" + "".join(f"1\t{text}\n" for text, _ in dev))
    (folder / wassa.GOLD).write_text("".join(f"0\t0\t{1 + 3 * red}\n" for _, red in dev))
    return folder
