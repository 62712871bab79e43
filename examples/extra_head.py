"""A method of your own: a second head, which learns whether a turn is a question.

Usage: python extra_head.py DATASET [KEY=VALUE]...
"""

import sys

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

import pame


class WithQuestionHead(pame.TrainingModule):
    def __init__(self, bundle, config):
        super().__init__(bundle, config)
        self.question_head = torch.nn.Linear(2 * self.hidden_size, 1)
        self.loss_weights["question_loss"] = config.extra["question_weight"]

    def losses(self, batch, output, step):
        logits = self.question_head(output.turn_states)[:, 0].float()
        texts = [self.bundle.tokenizer.decode(turn.ids) for turn in batch.turns]
        is_question = logits.new_tensor([text.endswith("?") for text in texts])
        self.log("question_accuracy", 100 * ((logits > 0) == is_question).float().mean())
        # Divided by the whole step's count, it is the same on any number of ranks and micro-batches.
        loss = binary_cross_entropy_with_logits(logits, is_question, reduction="sum") / step.turns
        return super().losses(batch, output, step) | {"question_loss": loss}


if __name__ == "__main__":
    print(pame.finetune(sys.argv[1], "extra.question_weight=0.2", *sys.argv[2:], module=WithQuestionHead))
