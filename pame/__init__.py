"""PAME: personality-aware multimodal empathetic response generation. `__all__` is the public Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pame.errors import UserError

if TYPE_CHECKING:
    from pame.evaluation.evaluate import evaluate
    from pame.exporting.export import export
    from pame.inference.conversation import Conversation
    from pame.inference.labelling import Label
    from pame.inference.reply import Reply, Stream
    from pame.inference.responder import Responder
    from pame.rewriting.rewrite import Rewrite
    from pame.rewriting.rewriter import Rewriter
    from pame.training.module import TrainingModule
    from pame.training.stages import finetune, pretrain

__all__ = [
    "Conversation",
    "Label",
    "Reply",
    "Responder",
    "Rewrite",
    "Rewriter",
    "Stream",
    "TrainingModule",
    "UserError",
    "evaluate",
    "export",
    "finetune",
    "pretrain",
]

_MODULES = {
    "Conversation": "inference.conversation",
    "Label": "inference.labelling",
    "Reply": "inference.reply",
    "Responder": "inference.responder",
    "Rewrite": "rewriting.rewrite",
    "Rewriter": "rewriting.rewriter",
    "Stream": "inference.reply",
    "TrainingModule": "training.module",
    "evaluate": "evaluation.evaluate",
    "export": "exporting.export",
    "finetune": "training.stages",
    "pretrain": "training.stages",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `pame --help` does not wait for torch."""
    if name not in _MODULES:
        raise AttributeError(f"module 'pame' has no attribute '{name}'")
    return getattr(import_module(f"pame.{_MODULES[name]}"), name)
