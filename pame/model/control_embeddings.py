"""What the paper's model adds to the backbone's input: who speaks, their personality and their emotion."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from pame.dialogue import TYPES
from pame.encoding.tokens import NONE, Role, Tokens


class ControlEmbeddings(nn.Module):
    """Each starts at or near zero, which disturbs the backbone least."""

    type_vectors: Tensor

    def __init__(self, hidden_size: int, speakers: int, labels: int) -> None:
        super().__init__()
        self.register_buffer("type_vectors", torch.zeros(len(TYPES), hidden_size))
        self.personality = nn.Parameter(torch.zeros(hidden_size, hidden_size))
        self.speakers = nn.Parameter(torch.zeros(speakers, hidden_size))
        self.emotions = nn.Parameter(torch.zeros(labels, hidden_size))
        self.no_emotion = nn.Parameter(torch.zeros(hidden_size))

    def forward(
        self, embeddings: Tensor, tokens: Tokens, personality: Tensor | None, emotion: Tensor
    ) -> Tensor:
        """Token embeddings [tokens, hidden_size] -> input embeddings.

        `emotion` is [turns]. So is `personality`, or it is each type's share of a mixture, [turns, 16].
        """
        emotions = torch.cat([self.no_emotion[None], self.emotions])
        is_emotion = tokens.role == Role.BRANCH_EMOTION
        inputs = embedding(emotion[tokens.turn] - NONE, emotions).where(is_emotion[:, None], embeddings)
        inputs = inputs * ~tokens.is_personality[:, None]
        if personality is not None:
            table, kind = self.type_vectors @ self.personality, personality[tokens.turn]
            types = embedding(kind, table) if kind.ndim == 1 else kind @ table
            inputs = inputs + types * tokens.is_personality[:, None]
        return inputs + embedding(tokens.speaker, self.speakers) * (tokens.role != Role.BOS)[:, None]
