"""An encoder of transformers, such as RoBERTa, under a mask by which no turn sees a later one."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AutoConfig, AutoModel, AutoTokenizer
from transformers.initialization import no_init_weights

from pame.cpu import attend, speed_up
from pame.encoding.turn_text import TurnTokenizer, TurnTokens
from pame.errors import UserError
from pame.io.hub import load_model, loading
from pame.model.backbones.loading import stated_license

ATTENTION = "pame_turns"
MOST_POSITIONS = 1024
GROUP_TOKENS = 256
TOLERANCE = 1e-3  # of the states' norm
_CURE = (
    "Give model.emotion_encoder a model like RoBERTa, BERT or ModernBERT: its id, or a folder with a copy."
)


def _attend(
    _: Any, query: Tensor, key: Tensor, value: Tensor, __: Any, **options: Any
) -> tuple[Tensor, None]:
    """As transformers calls it, with [1, heads, tokens, features]."""
    masks, reach, mixed = options["turn_masks"], options.get("sliding_window"), []
    parts = (part[0].to(value.dtype).split([*map(len, masks)], dim=1) for part in (query, key, value))
    for mask, queries, keys, values in zip(masks, *parts, strict=True):
        near = mask.tril(reach - 1).triu(1 - reach) if reach else mask
        mixed.append(attend(queries, keys, values, near, options.get("scaling")))
    return torch.cat(mixed, dim=1).transpose(0, 1)[None], None


AttentionInterface.register(ATTENTION, _attend)


class TextEncoder(nn.Module):
    def __init__(self, model: Any, origin: dict[str, Any]) -> None:
        """`origin` builds it again."""
        super().__init__()
        if hasattr(model, "pooler"):
            model.pooler = None
        self.model, self.origin, self.hidden_size = model.eval(), origin, model.config.hidden_size
        # RoBERTa counts positions from after its padding's.
        padding = getattr(getattr(model.embeddings, "position_embeddings", None), "padding_idx", None)
        self.first_position = 0 if padding is None else padding + 1
        self.has_own_attention = model.config.model_type == "mpnet"  # transformers cannot replace it
        if not self.has_own_attention:
            model.set_attn_implementation(ATTENTION)
        speed_up(model)

    def forward(self, tokens: TurnTokens) -> Tensor:
        """[tokens, 2 * hidden size]: the states at three quarters of its depth, and the last."""
        starts = (tokens.position == 0).nonzero()[1:, 0].cpu()
        masks = [turn[:, None] >= turn for turn in tokens.turn.tensor_split(starts)]
        if not self.has_own_attention:
            return self._states(tokens.id, tokens.position, turn_masks=masks)
        states, start = [], 0
        for group in _in_groups(masks):
            visible = torch.block_diag(*group)
            part = slice(start, start + len(visible))
            mask = torch.where(visible, 0.0, -torch.inf)[None, None]
            states.append(self._states(tokens.id[part], tokens.position[part], attention_mask=mask))
            start = part.stop
        return torch.cat(states)

    def _states(self, ids: Tensor, positions: Tensor, **mask: Any) -> Tensor:
        output = self.model(
            input_ids=ids[None],
            position_ids=positions[None] + self.first_position,
            output_hidden_states=True,
            **mask,
        )
        inner = output.hidden_states[3 * len(output.hidden_states) // 4]
        return torch.cat([inner[0].float(), output.last_hidden_state[0].float()], dim=1)

    def freeze(self, share: float) -> None:
        """The embeddings, and that share of the layers from the bottom."""
        layers = _layers(self.model)
        self.model.requires_grad_(share < 1)
        for part in (self.model.embeddings, *layers[: round(share * len(layers))]) if share else ():
            part.requires_grad_(False)

    def checkpoint_activations(self) -> None:
        if not self.has_own_attention:  # MPNet cannot, and its groups are small
            self.model.activation_checkpointing_enable(
                activation_checkpointing_kwargs={"use_reentrant": False}
            )


def _in_groups(masks: list[Tensor]) -> list[list[Tensor]]:
    """Under one mask, attention costs the square of all the windows' tokens."""
    groups: list[list[Tensor]] = [[]]
    for mask in masks:
        if sum(map(len, groups[-1])) >= GROUP_TOKENS:
            groups.append([])
        groups[-1].append(mask)
    return groups


def _layers(model: Any) -> nn.ModuleList:
    lists = (part for part in model.modules() if isinstance(part, nn.ModuleList))
    return next((part for part in lists if len(part) == model.config.num_hidden_layers), nn.ModuleList())


def _keep_lower_layers(model: Any, share: float) -> None:
    if layers := _layers(model):
        del layers[max(1, round(share * len(layers))) :]
        if kinds := getattr(model.config, "layer_types", None):
            model.config.layer_types = kinds[: len(layers)]
        model.config.num_hidden_layers = len(layers)


def load_text_encoder(name: str, names_speakers: bool, depth: float = 1) -> tuple[TextEncoder, TurnTokenizer]:
    with loading("emotion encoder", name, _CURE) as source:
        stock = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        if None in (marks := (stock.cls_token_id, stock.sep_token_id)):
            raise ValueError("its tokenizer has no class token or separator")
        _keep_lower_layers(model := load_model(AutoModel, source), depth)
        ids = [marks[0], *stock.encode("so far so good", add_special_tokens=False), marks[1]]
        with torch.no_grad():
            expected = model.eval()(torch.tensor([ids])).last_hidden_state[0]
            config = json.loads(model.config.to_json_string(use_diff=False)) | {"_name_or_path": ""}
            encoder = TextEncoder(model, {"config": config, "license": stated_license(source)})
            positions = min(model.config.max_position_embeddings - encoder.first_position, MOST_POSITIONS)
            tokenizer = TurnTokenizer(stock.backend_tokenizer, *marks, positions, names_speakers)
            rows: list[np.ndarray] = [tokenizer.rows([ids[::-1]]), tokenizer.rows([ids, ids[::-1]])]
            found = encoder(TurnTokens.join(rows))[len(ids) : 2 * len(ids), encoder.hidden_size :]
    if not (found - expected).norm() <= TOLERANCE * expected.norm():
        raise UserError(f"model.emotion_encoder: '{name}' cannot be kept from seeing later turns. {_CURE}")
    return encoder, tokenizer


def restore_text_encoder(origin: dict[str, Any]) -> TextEncoder:
    """For stored weights to be loaded into."""
    with no_init_weights():
        return TextEncoder(
            AutoModel.from_config(AutoConfig.for_model(**origin["config"]), dtype=torch.float32), origin
        )
