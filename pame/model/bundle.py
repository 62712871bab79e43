"""A network with all that inference needs."""

from dataclasses import dataclass, field

from pame.encoding.chat_tree import ChatEncoder, ChatHabits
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
    habits: ChatHabits = field(default_factory=ChatHabits)  # under a chat template

    @property
    def encoder(self) -> TreeEncoder:
        network, settings = self.network, self.network.settings
        sizes = network.generator.shape.max_positions, settings.speakers
        common = (self.tokenizer, self.indicator, network.labels, *sizes, self.history, self.draws_by_id)
        return (
            ChatEncoder(*common, self.habits, settings.system_prompt)
            if settings.chat_template
            else TreeEncoder(*common)
        )
