"""Which backbone a model has: the one that `model.base` names, or the one that it was saved with.

A standard GPT-2 that is trained whole becomes the paper's generator, and so does a random model. All else
is stock.
"""

import json
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import ModelCard, hf_hub_download
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig, GPT2Config

from pame.config import ModelConfig
from pame.encoding.template import ChatTemplate
from pame.encoding.tokenizer import Marks, Tokenizer
from pame.errors import UserError
from pame.io.hub import load_model, loading
from pame.model.backbones.base import Backbone, Shape
from pame.model.backbones.gpt2 import Gpt2
from pame.model.backbones.gpt2_weights import gpt2_shape, gpt2_tokenizer, is_standard, load_gpt2, random_gpt2
from pame.model.backbones.stock import Stock, refuse_other_layers, stock_shape
from pame.weights.memory import warn_unless_it_fits


def loading_base(base: str) -> AbstractContextManager[str]:
    cure = "Give model.base a Hugging Face id or, with no network, a folder that holds a copy of the model."
    return loading("base model", base, cure)


def warn_unless_base_fits(
    base: str, frozen_dtype: torch.dtype, bits: int | None, device: torch.device
) -> None:
    options = {"bf16": "trainer.precision=bf16-mixed", "four bits": "model.bits=4"}
    with loading_base(base) as source:
        warn_unless_it_fits(source, frozen_dtype, bits, device, options)


def load_base(
    settings: ModelConfig, as_released: bool = False, frozen_dtype: torch.dtype = torch.float32
) -> tuple[Backbone, Tokenizer]:
    """`model.base` made ready for training, unless it is wanted `as_released`."""
    with loading_base(settings.base) as source:
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        refuse_other_layers(config, settings.base)
        is_papers = is_standard(config) and not (settings.lora_rank or settings.chat_template)
        stock = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        tokenizer = (
            gpt2_tokenizer(stock.backend_tokenizer) if is_papers else _tokenizer(stock, source, settings)
        )
        if settings.random_width:
            if settings.lora_rank:
                raise UserError("model.lora_rank would freeze random weights. Leave out it or `tiny`.")
            sizes = config if is_papers else GPT2Config(vocab_size=config.get_text_config().vocab_size)
            generator = random_gpt2(gpt2_shape(sizes, settings), settings.dropout)
        elif is_papers:
            depth = config.n_layer if as_released else settings.blocks
            generator = load_gpt2(source, config, replace(settings, blocks=depth))
        else:
            return _load_stock(source, config, settings, frozen_dtype), tokenizer
    if not as_released:
        generator.centre_vocabulary()
    return generator, tokenizer


def restore_backbone(
    shape: Shape, origin: dict[str, Any] | None, settings: ModelConfig, frozen_dtype: torch.dtype
) -> Backbone:
    """For stored weights to be loaded into."""
    if origin is None:
        with torch.device("meta"):
            generator = Gpt2(shape, settings.dropout)
        return generator.to_empty(device="cpu")
    with loading_base(origin["base"]) if settings.lora_rank else nullcontext("") as source:
        if source:
            model = load_model(AutoModelForCausalLM, source, dtype="auto")
        else:
            model = AutoModelForCausalLM.from_config(
                AutoConfig.for_model(**origin["config"]), dtype=torch.float32
            )
    return Stock(model, shape, origin).prepare(settings, frozen_dtype)


def _load_stock(source: str, config: Any, settings: ModelConfig, frozen_dtype: torch.dtype) -> Stock:
    shape, model = (
        stock_shape(config, settings.positions),
        load_model(AutoModelForCausalLM, source, dtype="auto"),
    )
    base = str(Path(source).absolute()) if Path(source).is_dir() else source  # so that the run can move
    origin = {"base": base, "license": stated_license(source), "weights": model.num_parameters()}
    if not settings.lora_rank:
        origin["config"] = json.loads(model.config.to_json_string(use_diff=False)) | {"_name_or_path": ""}
    generator = Stock(model, shape, origin).prepare(settings, frozen_dtype)
    generator.check_tree(settings.base)
    generator.set_dropout(settings.dropout)
    return generator


def _tokenizer(stock: Any, source: str, settings: ModelConfig) -> Tokenizer:
    backend, ends = stock.backend_tokenizer, [stock.eos_token_id]
    with suppress(OSError):
        more = GenerationConfig.from_pretrained(source).eos_token_id
        ends += more if isinstance(more, list) else [more]
    template = ChatTemplate.of(stock, settings.base) if settings.chat_template else None
    if template:
        # A tag such as <think> may not be special, and must not be typed into a turn either.
        added = backend.get_added_tokens_decoder()
        tags = {
            id: token
            for id, token in added.items()
            if token.content.strip() and token.content in "".join(astuple(template))
        }
        backend.add_special_tokens([token for token in tags.values() if not token.special])
        # The token that closes a message need not be the one that ends a text.
        closing = [id for id, tag in tags.items() if template.to_user.lstrip().startswith(tag.content)]
        ends = closing + ends
    ends = [*dict.fromkeys(id for id in ends if id is not None and id < backend.get_vocab_size())]
    if not (ends := ends or sorted(backend.get_added_tokens_decoder())[:1]):
        raise UserError(f"model.base: the tokenizer of '{settings.base}' has no token that ends a text.")
    bos = ends[0] if stock.bos_token_id is None else stock.bos_token_id
    separator = (stock.encode("\n", add_special_tokens=False) or ends[:1])[-1]
    return Tokenizer(backend, Marks(bos, separator, ends[0], ends[1:]), template)


def stated_license(source: str) -> str | None:
    try:
        card = (
            Path(source, "README.md") if Path(source).is_dir() else Path(hf_hub_download(source, "README.md"))
        )
        data = ModelCard(card.read_text(encoding="utf-8")).data
        return data.get("license_name") or data.get("license")
    except Exception:  # a base need not have a card, and the client raises many kinds
        return None
