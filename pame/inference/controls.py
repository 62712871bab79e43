"""What a user asks of a reply -> what it is written under."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from pame.dialogue import Controls, Dialogue
from pame.errors import UserError, suggest
from pame.io.dialogues import read_label, read_name
from pame.io.traits import are_letters, read_letters
from pame.model.bundle import Bundle
from pame.personality.indicator import Prediction
from pame.sentence_models.linear import INTENTS

LONGEST_NAME = 100  # characters
_UNREAD = "Warning: the paper's model reads no %s, so it is ignored. `-c chat` does."

log = logging.getLogger(__name__)


def read_controls(bundle: Bundle, asked: Mapping[str, object], where: str = "") -> Controls:
    """Refuses what the model cannot obey. `where` opens any message."""
    settings = bundle.network.settings
    for key in ("intent", "persona"):
        if key in asked and not settings.chat_template:
            raise UserError(f"{where}The paper's model takes no {key}. Train one with `-c chat`, which does.")
    if "persona" in asked and not settings.personality:
        raise UserError(f"{where}This model was trained without personality, so it takes no persona.")
    if "replier" in asked and not 0 < len(read_name(asked["replier"])) <= LONGEST_NAME:
        raise UserError(
            f"{where}replier is {asked['replier']!r:.40}. Give a name of 1 to {LONGEST_NAME} characters."
        )
    return Controls(
        emotion=_label(where, "emotion", asked, bundle.network.labels),
        intent=_label(where, "intent", asked, bundle.habits.intents),
        persona=read_letters(f"{where}There is no persona", asked.get("persona")),
    )


def settle_controls(bundle: Bundle, asked: Controls, emotion: str | None, speaker: Prediction) -> Controls:
    """What was not asked for is perceived: the `emotion`, and a persona that mirrors the `speaker`."""
    settings, controls = bundle.network.settings, replace(asked, emotion=asked.emotion or emotion)
    if not settings.personality:
        return controls
    if not settings.chat_template:
        return replace(controls, personality=speaker.type)
    known = speaker.sure_letters or None
    return replace(
        controls, personality=known if bundle.habits.speaker_types else None, persona=asked.persona or known
    )


def as_understood(bundle: Bundle, dialogues: Iterable[Dialogue], quiet: bool = False) -> Iterator[Dialogue]:
    """The paper's model passes over a system prompt, and a corpus's own use of `intent` and `persona`.

    A value that does ask for a control stays, and is refused.
    """
    if bundle.network.settings.chat_template:
        yield from dialogues
        return
    told: set[str] = set()
    for dialogue in dialogues:
        asked, foreign = dialogue.asked, {"system"} if dialogue.system else set()
        if "intent" in asked and read_label(str(asked["intent"])) not in INTENTS:
            foreign.add("intent")
        if "persona" in asked and not are_letters(asked["persona"]):
            foreign.add("persona")
        for key in () if quiet else sorted(foreign - told):
            log.warning(_UNREAD, "system prompt" if key == "system" else key)
        told |= foreign
        yield replace(dialogue, system=None, asked={key: asked[key] for key in asked.keys() - foreign})


def warn_of_unread_prompts(bundle: Bundle, has_prompts: bool) -> None:
    if has_prompts and not bundle.network.settings.chat_template:
        log.warning(_UNREAD, "system prompt")


def warn_if_labels_only(bundle: Bundle) -> None:
    if bundle.labels_only:
        log.warning(
            "Warning: this model's last training taught it no replies. `pame label` is what it is for."
        )


def _label(where: str, key: str, asked: Mapping[str, object], labels: Sequence[str]) -> str | None:
    if key not in asked:
        return None
    if (name := read_label(str(asked[key])) or "") not in labels:
        cure = suggest(name, labels) if labels else "It was trained without labels."
        raise UserError(f"{where}This model has no {key} '{str(asked[key])[:40]}'. {cure}")
    return name
