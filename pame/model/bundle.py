"""A network with all that inference needs."""

from dataclasses import dataclass

from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tree import TreeEncoder
from pame.features.encoder import Recipe
from pame.model.network import Network
from pame.personality.history import History
from pame.personality.indicator import Indicator


@dataclass
class Bundle:
    network: Network
    tokenizer: Tokenizer
    indicator: Indicator
    vision: Recipe | None = None  # how its pictures were encoded, if it has been trained on any
    history: History | None = None  # with `model.personality_history`
    draws_by_id: bool = False  # a reply's random numbers follow its id, and not the text that it answers
    corpora: tuple[str, ...] = ()  # that it and its parents were trained on, in order

    @property
    def encoder(self) -> TreeEncoder:
        network = self.network
        sizes = network.generator.shape.max_positions, network.settings.speakers
        return TreeEncoder(
            self.tokenizer, self.indicator, network.labels, *sizes, self.history, self.draws_by_id
        )
