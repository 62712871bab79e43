"""BERTScore's F1 (Zhang et al. 2020), without idf weights or rescaling, as is its package's default."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn.functional import normalize
from tqdm import tqdm
from transformers import AutoConfig, AutoModel, AutoTokenizer

from pame.errors import UserError
from pame.io.hub import load_model, loading
from pame.io.paths import Name
from pame.sentence_models.defaults import BERTSCORE_LAYERS
from pame.sentence_models.pretrained import Pretrained

PAIRS_AT_ONCE = 512  # whose tokens' states are held in memory


class BertScore:
    def __init__(self, name: Name, layer: int | None = None) -> None:
        self.layer = layer = layer or _usual_layer(name)
        with loading("BERTScore model", name, "Check --bertscore-model.") as source:
            config = AutoConfig.from_pretrained(source)
            if not 1 <= layer <= config.num_hidden_layers:
                raise UserError(
                    f"--bertscore-layer is {layer}, and {name} has {config.num_hidden_layers} layers."
                )
            model = load_model(AutoModel, source, num_hidden_layers=layer)
            # The package gives RoBERTa's first word a space too, and DeBERTa's none.
            options = {"add_prefix_space": True} if config.model_type == "roberta" else {}
            self.pretrained = Pretrained(model, AutoTokenizer.from_pretrained(source, **options))

    def scores(self, sources: Sequence[str], rewrites: Sequence[str]) -> list[float]:
        scores = []
        for start in tqdm(
            range(0, len(sources), PAIRS_AT_ONCE), "BERTScore", leave=False, disable=None, delay=2
        ):
            part = slice(start, start + PAIRS_AT_ONCE)
            states = self.pretrained.read([*sources[part], *rewrites[part]], self._states)
            for source, rewrite in zip(states, states[len(states) // 2 :], strict=False):
                cosines = rewrite @ source.T  # the first and last tokens can be matched, but do not count
                precision, recall = cosines[1:-1].amax(1).mean(), cosines[:, 1:-1].amax(0).mean()
                scores.append((2 * precision * recall / (precision + recall)).nan_to_num().item())
        return scores

    def _states(self, batch: Any) -> list[Tensor]:
        states = normalize(self.pretrained.model(**batch).last_hidden_state, dim=2)
        return [row[mask.bool()] for row, mask in zip(states, batch["attention_mask"], strict=True)]


def _usual_layer(name: Name) -> int:
    for hub_id, layer in BERTSCORE_LAYERS.items():
        if str(name) in (hub_id, hub_id.partition("/")[2]):
            return layer
    raise UserError(f"Say which layer of {name} BERTScore reads, with --bertscore-layer.")
