"""Any causal language model of transformers, with its own blocks and the tree's attention.

With adapters its weights are frozen, and its state dict holds only the adapters and a digest of the rest.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad
from torch.overrides import TorchFunctionMode
from transformers import AttentionInterface

from pame.config import ModelConfig
from pame.cpu import speed_up
from pame.encoding.tokens import plain_tokens
from pame.errors import UserError, first_line
from pame.model.attention import TreeAttention
from pame.model.backbones import lora
from pame.model.backbones.base import Backbone, Shape
from pame.model.backbones.norms import fuse_norms
from pame.model.backbones.vocabulary import Offsets, vocabulary_losses
from pame.weights.digest import weights_digest
from pame.weights.four_bits import quantise
from pame.weights.memory import cast

ATTENTION = "pame_tree"
USUAL_POSITIONS = 2048
TREE_TOLERANCE = 1e-3  # of the logits' norm, in fp32
_HELD_BY_A_TREE = {"full_attention", "sliding_attention", "attention"}
_CURE = "Choose a model whose layers are all attention, such as one of the Llama, Qwen or SmolLM families."


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _: Any, **options: Any
) -> tuple[Tensor, None]:
    """As transformers calls it, with [1, heads, tokens, features]."""
    if options.get("s_aux") is not None:
        raise TypeError("it has attention sinks")
    layer, width = module.layer_idx, value.shape[3]
    if width < key.shape[3]:  # as in DeepSeek's, but the cache holds the two side by side
        value = pad(value, (0, key.shape[3] - width))
    window = options.get("sliding_window") or _window_of_mask(module.config, layer)
    parts = (part[0].transpose(0, 1).to(value.dtype) for part in (query, key, value))
    mixed = options["tree_attention"](layer, *parts, options.get("scaling"), window, options.get("softcap"))
    return mixed.view(1, len(mixed), query.shape[1], -1)[..., :width], None


def _window_of_mask(config: Any, layer: int) -> int | None:
    """Some models do not pass theirs. A key that the family's own config lacks is one that it ignores."""
    if kinds := getattr(config, "layer_types", None):
        return config.sliding_window if kinds[layer] == "sliding_attention" else None
    return config.sliding_window if hasattr(type(config), "sliding_window") else None


AttentionInterface.register(ATTENTION, _attend)


def refuse_other_layers(config: Any, name: str) -> None:
    """Before the weights are fetched."""
    text = config.get_text_config()
    kinds = {*(getattr(text, "layer_types", None) or ()), *(getattr(text, "layers_block_type", None) or ())}
    if others := sorted(kinds - _HELD_BY_A_TREE) or ["recurrent"] * (
        not hasattr(text, "num_attention_heads")
    ):
        raise UserError(
            f"model.base: '{name}' ({config.model_type}) has {' and '.join(others)} layers, which a tree of "
            f"replies cannot hold. {_CURE}"
        )
    if getattr(text, "hidden_size_per_layer_input", None):
        raise UserError(
            f"model.base: '{name}' ({config.model_type}) embeds each token anew in every layer, and PAME "
            "gives a base its embeddings once. Choose another, such as one of the Llama or Qwen families."
        )


def stock_shape(config: Any, positions: int | None) -> Shape:
    """The heads and the intermediate size are those that PAME's own layers take on top of it."""
    text = config.get_text_config()
    width, most = text.hidden_size, getattr(text, "max_position_embeddings", USUAL_POSITIONS)
    if positions and positions > most:
        raise UserError(f"model.positions is {positions}, but the base has {most}.")
    heads, positions = math.gcd(width, text.num_attention_heads), positions or min(most, USUAL_POSITIONS)
    return Shape(text.vocab_size, positions, width, heads, text.num_hidden_layers, 4 * width)


class _InFp32(TorchFunctionMode):
    """Weights in bf16 act as if in fp32, with no room taken for a copy of them all."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__ == "__get__":  # an attribute, which needs no copy
            value = function(*args)
            return torch.float32 if value is torch.bfloat16 else value
        return function(*map(_widened, args), **{key: _widened(arg) for key, arg in (kwargs or {}).items()})


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype == torch.bfloat16 else value


class Stock(Backbone):
    digest: Tensor

    def __init__(self, model: Any, shape: Shape, origin: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.shape, self.origin = model.eval(), shape, origin
        self.dropouts = [layer for layer in model.modules() if isinstance(layer, nn.Dropout) and layer.p]
        self.register_state_dict_post_hook(_keep_what_is_trained)
        self.register_load_state_dict_pre_hook(_require_same_base)
        self.register_load_state_dict_post_hook(_miss_only_what_is_trained)

    def prepare(self, settings: ModelConfig, frozen_dtype: torch.dtype) -> "Stock":
        if settings.bits:
            self.register_buffer("digest", quantise(self.model))
        elif settings.lora_rank:
            self.register_buffer("digest", weights_digest(self.model.parameters()))
        if settings.lora_rank:
            lora.add_adapters(self.model, settings)
        for parameter in self.parameters():  # not the buffers, as rotary frequencies need fp32
            if parameter.is_floating_point():
                cast(parameter, torch.float32 if parameter.requires_grad else frozen_dtype)
        self.model.set_attn_implementation(ATTENTION)
        speed_up(self.model)
        fuse_norms(self.model)
        return self

    @torch.no_grad()
    def check_tree(self, name: str) -> None:
        """In fp32, since bf16 can move a sound model's logits by more than a fault would."""
        try:
            with _InFp32():
                ours, theirs = self._logits_both_ways()
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"its attention cannot be replaced ({first_line(error)})"
        else:
            if (ours - theirs).norm() <= TREE_TOLERANCE * theirs.norm():
                return
            cause = "it is recurrent, or mixes tokens by more than transformers' attention interface"
        raise UserError(
            f"model.base: a tree of replies cannot hold '{name}' ({self.model.config.model_type}), as "
            f"{cause}. {_CURE}"
        )

    @property
    def input_embeddings(self) -> nn.Embedding:
        return self.model.get_input_embeddings()

    def forward(
        self, embeddings: Tensor, positions: Tensor, attention: TreeAttention, depth: int = 0
    ) -> tuple[Tensor, Tensor]:
        output = self.model.get_decoder()(
            inputs_embeds=embeddings[None].to(self.input_embeddings.weight.dtype),
            position_ids=positions[None],
            use_cache=False,
            output_hidden_states=True,
            tree_attention=attention,
        )
        return output.last_hidden_state[0].float(), output.hidden_states[depth][0].float()

    def logits(self, states: Tensor) -> Tensor:
        head, (scale, cap) = self.model.get_output_embeddings(), self._logit_rule
        logits = head((states * scale).to(head.weight.dtype))
        return (logits / cap).tanh() * cap if cap else logits

    def token_losses(self, states: Tensor, targets: Tensor, offsets: Offsets | None = None) -> Tensor:
        head, (scale, cap) = self.model.get_output_embeddings(), self._logit_rule
        if cap or head.bias is not None:
            logits = self.logits(states).float() + (offsets.weights @ offsets.table if offsets else 0)
            return cross_entropy(logits, targets, reduction="none")
        return vocabulary_losses((states * scale).to(head.weight.dtype), head.weight, targets, offsets)

    def set_dropout(self, share: float) -> None:
        """Only where the base itself was trained with some."""
        for layer in self.dropouts:
            layer.p = share

    def checkpoint_activations(self) -> None:
        self.model.activation_checkpointing_enable(activation_checkpointing_kwargs={"use_reentrant": False})

    def compile_layers(self) -> None:
        for name, module in self.model.named_modules():
            if name.endswith(".mlp"):
                module.compile(dynamic=True)

    def merge_adapters(self) -> None:
        lora.merge_adapters(self.model)

    def _logits_both_ways(self) -> tuple[Tensor, Tensor]:
        """Of a text that follows another and ends in a second pass, and by the model's own attention."""
        ids = torch.arange(5, 17).remainder(self.shape.vocab_size).view(2, 6)
        tokens = plain_tokens(ids.tolist())
        attention = TreeAttention(tokens, control=False, use_cache=True)
        for part in (tokens[:8], tokens[8:]):
            attention.advance(part)
            states = self(self.input_embeddings(part.id), part.position, attention)[0]
        self.model.set_attn_implementation("eager")
        theirs = self.model(ids[1:], use_cache=False).logits[0, -len(states) :]
        self.model.set_attn_implementation(ATTENTION)
        return self.logits(states), theirs

    @property
    def _logit_rule(self) -> tuple[float, float | None]:
        config = self.model.config.get_text_config()
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        return scale, getattr(config, "final_logit_softcapping", None)


def _unstored(backbone: Stock) -> set[str]:
    """Frozen weights, and the second name of a tied one."""
    trained = {name for name, parameter in backbone.named_parameters() if parameter.requires_grad}
    return {name for name, _ in backbone.named_parameters(remove_duplicate=False)} - trained


def _keep_what_is_trained(backbone: Stock, state: dict[str, Any], prefix: str, _: Any) -> None:
    for name in _unstored(backbone):
        del state[prefix + name]


def _miss_only_what_is_trained(backbone: Stock, keys: Any) -> None:
    unstored = _unstored(backbone)
    keys.missing_keys[:] = [key for key in keys.missing_keys if key[key.find("model.") :] not in unstored]


def _require_same_base(backbone: Stock, state: dict[str, Any], prefix: str, *_: Any) -> None:
    stored = state.get(f"{prefix}digest")
    if stored is not None and hasattr(backbone, "digest") and stored.tolist() != backbone.digest.tolist():
        raise UserError(
            f"The base model '{backbone.model.name_or_path}' has other weights than those that the adapters "
            "were trained on. Restore it, or point model.base at a copy of the original."
        )
