"""A network with all that inference needs."""

from dataclasses import dataclass, field

from torch import Tensor

from pame.encoding.chat_tree import ChatEncoder, ChatHabits
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tree import TreeEncoder
from pame.encoding.turn_text import TurnTokenizer
from pame.features.stream import Senses
from pame.model.network import Network
from pame.personality.history import History
from pame.personality.indicator import Indicator


@dataclass
class Bundle:
    network: Network
    tokenizer: Tokenizer
    indicator: Indicator
    senses: Senses = field(default_factory=Senses)
    history: History | None = None  # with `model.personality_history`
    draws_by_id: bool = False  # a reply's random numbers follow its id, and not the text that it answers
    corpora: tuple[str, ...] = ()  # that it and its parents were trained on, in order
    habits: ChatHabits = field(default_factory=ChatHabits)  # under a chat template
    turn_tokenizer: TurnTokenizer | None = None  # with an emotion encoder
    temperature: float = 1.0  # of the emotion logits, fitted on validation data
    labels_only: bool = False  # whether its last training had no loss for replies

    @property
    def streams(self) -> list[str]:
        """Those that it perceives."""
        return [name for name in self.senses.widths if self.network.settings.takes(name)]

    @property
    def skips_generator(self) -> bool:
        """Unless a reply is asked for."""
        return self.labels_only and self.network.emotion_encoder is not None

    @property
    def encoder(self) -> TreeEncoder:
        network, settings = self.network, self.network.settings
        sizes = network.generator.shape.max_positions, settings.speakers
        common = (
            self.tokenizer,
            self.indicator,
            network.labels,
            *sizes,
            self.history,
            self.draws_by_id,
            self.turn_tokenizer,
        )
        return (
            ChatEncoder(*common, self.habits, settings.system_prompt)
            if settings.chat_template
            else TreeEncoder(*common)
        )

    def emotion_chances(self, logits: Tensor) -> list[list[float]]:
        """[turns, labels], calibrated."""
        return (logits / self.temperature).softmax(1).tolist()
