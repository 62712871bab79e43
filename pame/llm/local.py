"""A Hugging Face chat model in this process."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from pame.cpu import has_fast_bf16, speed_up
from pame.errors import UserError
from pame.gpu import default_device
from pame.io.hub import load_model, loading, model_identity, with_fixed_date
from pame.llm.chat import Answer, Request
from pame.llm.decoding import Continuation, PromptReader, continue_all
from pame.weights.four_bits import quantise
from pame.weights.memory import cast, warn_unless_it_fits

ZERO_WIDTH_SPACE = "\u200b"
CURE = "Give --model a Hugging Face id or a folder or, for a model on a server, add --base-url."


class LocalModel:
    url: str | None = None
    concurrency = 1

    def __init__(self, name: str, bits: int | None = None) -> None:
        self.bits = bits
        with loading("chat model", name, CURE) as source:
            self.model_name = source
            self.identity = model_identity(source) + (f" in {bits} bits" if bits else "")
            self.tokenizer: Any = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        if not self.tokenizer.chat_template:
            raise UserError(f"--model: '{name}' has no chat template. Choose an instruction-tuned model.")
        self.template = with_fixed_date(self.tokenizer.get_chat_template())
        if "enable_thinking" in self.template:
            self.identity += " without thinking"  # the cache may hold answers that it thought about

    @cached_property
    def model(self) -> Any:
        """Loaded only once an answer is missing from the cache."""
        device = default_device()
        with loading("chat model", self.model_name, CURE) as source:
            dtype = _dtype(
                device, AutoConfig.from_pretrained(source, trust_remote_code=False).dtype or torch.float32
            )
            warn_unless_it_fits(source, dtype, self.bits, device, {"four bits": "--bits 4"})
            model = load_model(AutoModelForCausalLM, source, dtype="auto" if self.bits else dtype)
            if self.bits:
                quantise(model)
                for parameter in filter(torch.is_floating_point, model.parameters()):
                    cast(parameter, dtype)
            speed_up(model)
            return model.to(device).eval()

    @cached_property
    def _reader(self) -> PromptReader:
        """Kept between calls, as the next prompt is likely to open with the same examples."""
        return PromptReader(self.model)

    def answer(self, request: Request) -> Answer:
        return dict(self.answers([request]))[request]

    def answers(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Answer]]:
        """Of a publisher's settings, only the end tokens count: with its penalties, 0 would not be greedy."""
        stops = self.model.generation_config.eos_token_id
        stops = {*(stops if isinstance(stops, list) else [stops]), self.tokenizer.eos_token_id} - {None}
        limit = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        rows = []
        for request in requests:
            messages = [each | {"content": self._as_plain_text(each["content"])} for each in request.messages]
            chat = self.tokenizer.apply_chat_template(
                messages,
                chat_template=self.template,
                add_generation_prompt=True,
                tokenize=False,
                enable_thinking=False,
            )
            prompt = self.tokenizer.encode(chat, add_special_tokens=False, verbose=False)
            if limit and (length := len(prompt)) + request.max_tokens > limit:
                problem = (
                    f"The prompt's {length} tokens and the answer's {request.max_tokens} exceed the {limit} "
                    f"of {self.model_name}. Lower --max-tokens, or choose a model with a longer context."
                )
                yield request, Answer("failed", problem=problem)
            else:
                rows.append(Continuation(request, prompt))
        for row in continue_all(self._reader, rows, stops):
            text = self.tokenizer.decode(
                row.tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            yield row.request, Answer.written(text, cut_off=not row.ended)

    def _as_plain_text(self, text: str) -> str:
        """Text that spells a control token, such as the end of a turn, must not become that token."""
        for token in self.tokenizer.added_tokens_decoder.values():
            if token.special:
                text = text.replace(token.content, token.content[0] + ZERO_WIDTH_SPACE + token.content[1:])
        return text


def _dtype(device: torch.device, stored: torch.dtype) -> torch.dtype:
    """Without hardware for it, bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else stored
    return torch.bfloat16 if has_fast_bf16() else torch.float32
