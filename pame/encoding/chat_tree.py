"""The tree under a chat template, with the controls as words, here as labels.

trunk    <system> prompt <end> <user> turn1   <end> <assistant> turn2   <end> <user> turn3
branch                                      '- <end> <assistant> (sad, questioning, warm) reply <end>

Where anyone may reply, a role cannot depend on who is next. Each turn is then a user message that opens with
its speaker's name, and the branch names the replier.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from pame.dialogue import Controls, Dialogue
from pame.encoding.phrasing import PHRASINGS, Phrasing
from pame.encoding.template import ChatTemplate
from pame.encoding.tokens import Role
from pame.encoding.tree import Branch, EncodedTurn, Row, TreeEncoder, Trunk, replier_of
from pame.encoding.windows import Window, fit_windows, longest_turn
from pame.errors import UserError

NAME_TOKENS = 32


@dataclass(frozen=True)
class ChatHabits:
    """What a model learnt from its corpus, and so how it has to be asked."""

    names_speakers: bool = True
    intents: Sequence[str] = ()
    speaker_types: bool = False  # whether the corpus stated any, of those who are answered
    phrasing: str = "labels"


@dataclass
class ChatEncoder(TreeEncoder):
    habits: ChatHabits = field(default_factory=ChatHabits)
    system_prompt: str | None = None

    @property
    def template(self) -> ChatTemplate:
        assert self.tokenizer.template
        return self.tokenizer.template

    @property
    def phrasing(self) -> Phrasing:
        return PHRASINGS[self.habits.phrasing]

    def branch_rows(self, branch: Branch, controls: Controls, reply: str | None) -> list[Row]:
        again = branch.dialogue.turns[branch.answers].speaker == branch.replier
        markup = self.template.before_reply(again and not self.habits.names_speakers)
        note, lead = self.phrasing.around_markup(controls)
        lead += f"{branch.replier}: " * self.habits.names_speakers
        prompt, ids = self._split(["", note, markup] if note else [markup], lead, reply or "")
        roles = [Role.BRANCH_PROMPT] * (len(prompt) - 1) + [Role.BRANCH_START]
        tokens = [(token, 0, role) for token, role in zip(prompt, roles, strict=True)]
        return self._with_reply(branch, tokens, None if reply is None else ids)

    def _plan(
        self, dialogue: Dialogue, turns: Sequence[EncodedTurn], answered: Collection[int]
    ) -> tuple[list[Window], Callable[[Window], Trunk]]:
        template, named = self.template, self.habits.names_speakers
        speakers = [turn.speaker for turn in dialogue.turns]
        other = dialogue.replies_by or next((name for name in speakers if name != speakers[0]), "")
        assistant = "" if named else replier_of(dialogue, min(answered)) if answered else other
        by_assistant = [name.casefold() == assistant.casefold() for name in speakers]
        system = dialogue.system or self.system_prompt

        def message(index: int, is_first: bool) -> list[tuple[int, Role]]:
            turn, is_assistant = dialogue.turns[index], by_assistant[index]
            if is_first:
                markup = template.root(system, is_assistant)
            else:
                markup = [
                    template.between(by_assistant[index - 1] if index else not is_assistant, is_assistant)
                ]
            head, text = self._split(markup, f"{turn.speaker}: " * named, turn.text, not is_first)
            return [(token, Role.MARKUP) for token in head] + [(token, Role.TRUNK_TEXT) for token in text]

        later = [message(index, is_first=False) for index in range(len(turns))]
        intents = [self.phrasing.intents.get(name, name) for name in self.habits.intents]
        widest = Controls(
            max(self.labels, key=len, default=None), "ENFP", max(intents, key=len, default=None), "ENFP"
        )
        root, to_reply = (
            template.root(system, False),
            max(map(template.before_reply, (False, not named)), key=len),
        )
        fixed = self.tokenizer.encode_marked_up(*root, "", to_reply, self.phrasing.words(widest))
        # The same for any usual name, or a later speaker would move earlier windows.
        names = self.tokenizer.encode([f" {replier_of(dialogue, index)}: " for index in answered if named])
        for_name = max([min(NAME_TOKENS, self.positions // 8) * named, *map(len, names)])
        room = self.positions - longest_turn(self.positions) - len(fixed) - for_name
        if (longest := max(map(len, later))) > room:
            raise UserError(
                f"Dialogue {dialogue.id}: the system prompt and the template leave {max(0, room)} tokens, "
                f"and a turn has {longest}. Shorten the prompt, or train with a higher model.positions."
            )
        windows = fit_windows([*map(len, later)], room)
        return windows, lambda window: [message(window.start, True), *later[window.start + 1 : window.stop]]

    def _split(
        self, markup: list[str], lead: str, text: str, follows: bool = True
    ) -> tuple[list[int], list[int]]:
        """The tokens before `text`, and its own. A space before it is its own, as tokenizers join the two."""
        bare = [*markup, lead.rstrip(" ")] if lead else [*markup[:-1], markup[-1].rstrip(" ")]
        encode = partial(self.tokenizer.encode_marked_up, follows=follows)
        head = encode(*bare)
        if not text:
            return head, []
        if self.tokenizer.spells_special([*markup[1::2], lead + text]):
            space = " " * (lead or markup[-1]).endswith(" ")
            return head, encode("", space + text, follows=True)
        whole = encode(*markup, lead + text)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(head, whole, strict=False))))
        return whole[:shared], whole[shared:]
