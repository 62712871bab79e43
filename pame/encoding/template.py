"""A chat template, reduced to the markup that it puts between messages.

A tree shares its trunk among replies, so it cannot render the template for each.
"""

import logging
import re
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from pame.errors import UserError, first_line
from pame.io.hub import with_fixed_date

_ROLES = ("system", "user", "assistant", "user")
_SLOT = "PameMessage{}Text"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChatTemplate:
    """Each piece closes the message before it, and opens the next."""

    opening: str  # before the first user message, where there is no system prompt
    before_system: str
    after_system: str
    to_user: str
    to_assistant: str
    to_reply: str  # the generation prompt, with which a reasoning model is told not to think
    # Where roles do not alternate, or the assistant opens. Empty if the template refuses that.
    user_to_user: str = ""
    assistant_to_assistant: str = ""
    assistant_to_reply: str = ""
    opening_to_assistant: str = ""
    system_to_assistant: str = ""

    @staticmethod
    def of(tokenizer: Any, name: str) -> "ChatTemplate":
        """`tokenizer` is one of transformers."""
        if not tokenizer.chat_template:
            log.warning("Warning: '%s' has no chat template, so it reads `User:` and `Assistant:`.", name)
            to_user, to_reply = f"{tokenizer.eos_token or ''}\nUser: ", "\nAssistant: "
            return ChatTemplate("User: ", "", "\n\nUser: ", to_user, to_reply, to_reply)
        try:
            opening, to_assistant, to_user, to_reply = _markup(tokenizer, _ROLES[1:])
        except (TemplateError, ValueError) as error:
            raise UserError(
                f"model.base: PAME cannot use the template of '{name}': {first_line(error)}"
            ) from None
        if to_assistant == f"{to_reply} ":  # Mistral's writes that space with the reply
            to_reply = to_assistant
        try:
            before_system, after_system, *_ = _markup(tokenizer, _ROLES)
        except (TemplateError, ValueError):  # it has no such role, so the prompt opens the first message
            before_system, after_system = opening, "\n\n"
        again, reply_again = (
            _piece(tokenizer, 2, f"user assistant{more}") for more in (" assistant user", "")
        )
        return ChatTemplate(
            *(opening, before_system, after_system, to_user, to_assistant, to_reply),
            user_to_user=_piece(tokenizer, 1, "user user"),
            assistant_to_assistant=again,
            assistant_to_reply=again if again == f"{reply_again} " else reply_again,
            opening_to_assistant=_piece(tokenizer, 0, "assistant user"),
            system_to_assistant=_piece(tokenizer, 1, "system assistant user"),
        )

    def root(self, system: str | None, by_assistant: bool) -> list[str]:
        """Markup and the prompt by turns, up to the text of the first message."""
        if system:
            after = self.system_to_assistant or self.to_assistant if by_assistant else self.after_system
            return [self.before_system, system, after]
        return [
            self.opening_to_assistant or self.opening + self.to_assistant if by_assistant else self.opening
        ]

    def between(self, after_assistant: bool, by_assistant: bool) -> str:
        if by_assistant:
            return self.assistant_to_assistant * after_assistant or self.to_assistant
        return self.user_to_user * (not after_assistant) or self.to_user

    def before_reply(self, after_assistant: bool) -> str:
        return self.assistant_to_reply * after_assistant or self.to_reply


def _piece(tokenizer: Any, place: int, roles: str) -> str:
    try:
        return _markup(tokenizer, tuple(roles.split()))[place]
    except (TemplateError, ValueError):
        return ""


def _markup(tokenizer: Any, roles: tuple[str, ...]) -> list[str]:
    messages = [{"role": role, "content": _SLOT.format(number)} for number, role in enumerate(roles)]
    text = tokenizer.apply_chat_template(
        messages,
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
        chat_template=with_fixed_date(tokenizer.get_chat_template()),
    )
    parts = re.split(_SLOT.format(r"(\d)"), text)
    if parts[1::2] != [str(number) for number in range(len(roles))]:
        raise ValueError("it does not write each message once, in order")
    return parts[::2]
