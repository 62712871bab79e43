"""All that a model's prompts are made of, as plain data, from which both of its templates are written."""

import json
from dataclasses import dataclass

from pame.encoding.phrasing import PHRASINGS, Phrasing
from pame.io.messages import ASSISTANT, USER
from pame.model.bundle import Bundle

SIDES = (USER, ASSISTANT)  # the second is whoever replies


@dataclass(frozen=True)
class Wording:
    """Markup is by the side of the message that follows it, but `before_reply` by that of the last one."""

    opening: dict[str, str]  # where there is no system prompt
    before_system: str
    after_system: dict[str, str]
    between: dict[str, dict[str, str]]  # first by the side of the message before
    before_reply: dict[str, str]
    ends: list[str]  # of a reply. Training wrote the first.
    system_prompt: str
    names_speakers: bool
    takes_persona: bool
    states_personality: bool
    emotions: list[str]
    intents: list[str]
    phrasing: Phrasing

    @staticmethod
    def of(bundle: Bundle) -> "Wording":
        tokenizer, settings, habits = bundle.tokenizer, bundle.network.settings, bundle.habits
        template = tokenizer.template
        assert template
        sides = {side: side == ASSISTANT and not habits.names_speakers for side in SIDES}
        return Wording(
            opening={side: template.root(None, role)[0] for side, role in sides.items()},
            before_system=template.before_system,
            after_system={side: template.root("a prompt", role)[-1] for side, role in sides.items()},
            between={
                last: {side: template.between(sides[last], role) for side, role in sides.items()}
                for last in sides
            },
            before_reply={side: template.before_reply(role) for side, role in sides.items()},
            ends=[
                str(tokenizer.backend.id_to_token(id)) for id in (tokenizer.end, *tokenizer.marks.other_ends)
            ],
            system_prompt=settings.system_prompt or "",
            names_speakers=habits.names_speakers,
            takes_persona=settings.personality,
            states_personality=settings.personality and habits.speaker_types,
            emotions=list(bundle.network.labels),
            intents=list(habits.intents),
            phrasing=PHRASINGS[habits.phrasing],
        )


def literal(value: object) -> str:
    """As Jinja reads it and, if it is text, Go."""
    return json.dumps(value, ensure_ascii=False)
