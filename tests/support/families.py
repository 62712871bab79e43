"""Tiny random models of many families, with made-up tokenizers and chat templates."""

import random
from functools import cache

import torch
from tokenizers import (
    AddedToken,
    ByteLevelBPETokenizer,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, PreTrainedTokenizerFast

from pame.config import ModelConfig
from pame.dialogue import Dialogue, Turn
from pame.encoding.chat_tree import ChatHabits
from pame.encoding.phrasing import PHRASINGS
from pame.model import build
from support.made_up import LABELS, VISUAL_WIDTH, WORDS

WINDOW = 8  # longer than the texts on which a base is checked as it loads
INTENTS = ("questioning", "wishing")
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 512}
BLOCKS = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
WIDE = {"hidden_size": 64, "intermediate_size": 128}  # enough for four bits
MIXED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "mistral": {"sliding_window": WINDOW},
    "gemma2": MIXED | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0},
    "gemma3_text": MIXED,
    "phi3": {"sliding_window": WINDOW},
    "olmo2": {},
    "smollm3": {"no_rope_layers": [1, 0]},
    "granite": {"logits_scaling": 2.0, "embedding_multiplier": 3.0, "attention_multiplier": 0.2},
    "gpt2": {},
}

_EACH = "{% for m in messages %}"
_PROMPT = "{% endfor %}{% if add_generation_prompt %}"
_CHATML = (
    _EACH + "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n" + _PROMPT + "<|im_start|>assistant\n"
)
_THINK = "<think>\n\n</think>\n\n"
_NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
# By name: the template, and the token with which it closes a reply.
TEMPLATES = {
    "chatml": (
        "{% if messages[0].role != 'system' %}<|im_start|>system\nwe run<|im_end|>\n{% endif %}"
        + _CHATML
        + "{% endif %}",
        "<|im_end|>",
    ),
    "llama3": (
        "<s>" + _EACH + "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}<|eot_id|>"
        f"{_PROMPT}<|start_header_id|>assistant<|end_header_id|>\n\n{{% endif %}}",
        "<|eot_id|>",
    ),
    "gemma": (
        f"<s>{_NO_SYSTEM}{_EACH}<start_of_turn>"
        "{{ 'model' if m.role == 'assistant' else m.role }}\n{{ m.content | trim }}<end_of_turn>\n"
        f"{_PROMPT}<start_of_turn>model\n{{% endif %}}",
        "<end_of_turn>",
    ),
    "mistral": (
        "<s>" + _EACH + "{% if m.role == 'system' %}[INST] {{ m.content }}\n\n{% elif m.role == 'user' %}"
        "{% if loop.first or loop.previtem.role != 'system' %}[INST] {% endif %}{{ m.content }} [/INST]"
        "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}",
        "</s>",
    ),
    "think": (
        _CHATML + "{% if enable_thinking is false %}" + _THINK + "{% endif %}{% endif %}",
        "<|im_end|>",
    ),
}
SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>"]
SPECIAL += ["<|eot_id|>", "<start_of_turn>", "<end_of_turn>"]
TAGS = ["<think>", "</think>"]  # added tokens that are not marked as special, as in Qwen3
KINDS = ("bytes", "metaspace", "prepend")  # the last is Llama 2's, which opens every stretch with a space
_PIECES = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


@cache
def _vocabulary(kind):
    backend, alphabet = Tokenizer(models.BPE()), [*map(chr, range(33, 127)), "\n"]
    if kind == "bytes":
        split = pre_tokenizers.Split(Regex(_PIECES), "isolated")
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [split, pre_tokenizers.ByteLevel(False, use_regex=False)]
        )
        backend.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Metaspace()
    words = [
        *WORDS,
        *LABELS,
        *INTENTS,
        *PHRASINGS["labels"].traits.values(),
        "system",
        "user",
        "assistant",
        "model",
    ]
    trainer = trainers.BpeTrainer(special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([*(f"{word} {word}" for word in words), "\n\n"], trainer)
    if kind == "prepend":
        backend.pre_tokenizer = None
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    backend.add_tokens([AddedToken(tag, normalized=False) for tag in TAGS])
    return backend.to_str()


def save_family(folder, family="llama", template="chatml", kind="bytes", seed=0, **options):
    """With noise on every weight, since biases start at zero and norms at one."""
    backend = Tokenizer.from_str(_vocabulary(kind))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = template and TEMPLATES[template][0]
    tokenizer.save_pretrained(folder)
    marks = {"vocab_size": len(tokenizer) + 2, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    options = SIZES | BLOCKS | marks | FAMILIES.get(family, {}) | options
    given = {key: value for key, value in options.items() if value is not ...}
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **given))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return str(folder)


def stock_model(base):
    """The reference. Only its plain attention caps scores."""
    return AutoModelForCausalLM.from_pretrained(base, attn_implementation="eager").eval()


def chat_bundle(base, named=False, frozen_dtype=torch.float32, **settings):
    settings = ModelConfig(base, chat_template=True, visual_width=VISUAL_WIDTH, **settings)
    torch.manual_seed(0)
    bundle = build.from_base(settings, LABELS, frozen_dtype=frozen_dtype)
    bundle.habits = ChatHabits(named, INTENTS, speaker_types=True, phrasing=bundle.habits.phrasing)
    return bundle


@torch.no_grad()
def shake(bundle):
    """Noise on all that is trained, as adapters start by adding nothing."""
    for parameter in bundle.network.parameters():
        if parameter.requires_grad:
            parameter += 0.05 * torch.randn_like(parameter)
    return bundle


def chats(seed, count, turns=(2, 6)):
    """Dialogues in which A and B take turns."""
    rng = random.Random(seed)

    def turn(index):
        text = " ".join(rng.choices(WORDS, k=rng.randint(1, 6))) + rng.choice(["", "", ".", "?!"])
        return Turn("AB"[index % 2], text, rng.choice([*LABELS, None]))

    return [Dialogue(f"c{seed}-{n}", tuple(map(turn, range(rng.randint(*turns))))) for n in range(count)]


def replies_of_b(dialogue):
    """With a new one, if A spoke last."""
    return range(1, len(dialogue.turns) + 1, 2)


def path_of(tokens, branch):
    """Which tokens lie between the root and the branch's tip."""
    trunk = ~tokens.in_branch & (tokens.tree == branch.tree) & (tokens.turn <= branch.turn)
    return trunk | (tokens.in_branch & (tokens.turn == branch.turn))


def save_encoder(folder, family="roberta", positions=128):
    """A small random model like BERT, with its tokenizer."""
    marks = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>"}
    vocabulary = ByteLevelBPETokenizer()
    texts = [f"{word} {word}" for word in WORDS] * 2
    vocabulary.train_from_iterator(texts, 400, special_tokens=[*marks.values()], show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=vocabulary._tokenizer, **marks).save_pretrained(folder)
    sizes = {"hidden_size": 24, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"max_position_embeddings": positions + 2 * (family == "roberta"), "local_attention": 6}
    ids = {"pad_token_id": 1, "bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
    config = AutoConfig.for_model(
        family, vocab_size=vocabulary.get_vocab_size(), initializer_range=0.2, **sizes, **ids
    )
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)
