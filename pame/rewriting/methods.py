"""The paper's seven ways to prompt, ours, and the defaults. Without torch, for the command line's help."""

from dataclasses import dataclass

from pame.errors import UserError, suggest

CHAT_MODEL = "HuggingFaceTB/SmolLM3-3B"  # smaller ones answer a sentence which they are asked to reword
SENDER = "sender"
WITH_BANK, WITH_ACT = "target", "da-target-explicit"  # what is used in its place, given either
CANDIDATES = 4
LEAST_SIMILARITY = 0.7


@dataclass(frozen=True)
class Method:
    name: str
    shots: str | None  # pairwise or target
    by_act: bool = False
    explicit: bool = False


METHODS = {
    method.name: method
    for method in (
        Method("zero-shot", None),
        Method("pairwise", "pairwise"),
        Method("da-pairwise-implicit", "pairwise", by_act=True),
        Method("da-pairwise-explicit", "pairwise", by_act=True, explicit=True),
        Method("target", "target"),
        Method("da-target-implicit", "target", by_act=True),
        Method("da-target-explicit", "target", by_act=True, explicit=True),
        Method(SENDER, None),
    )
}


def known_method(name: str) -> Method:
    if (key := name.strip().lower().replace("_", "-")) not in METHODS:
        raise UserError(f"There is no method '{name[:40]}'. {suggest(key, METHODS)}")
    return METHODS[key]
