"""What the chat's buttons ask of the model. One of these runs at a time."""

import unicodedata
import weakref
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypedDict, Unpack

from pame.errors import UserError
from pame.frontends.attachments import Attached, Unperceived, attachment
from pame.frontends.web.uploads import thumbnail
from pame.frontends.web.visits import Exchange, Visit
from pame.inference.conversation import USER, Conversation
from pame.inference.reply import Reply
from pame.inference.responder import Responder

CACHED_VISITS = 8  # a long conversation's cache takes up to 200 MB at 24 blocks
MOST_EXCHANGES = 200
MOST_CHARACTERS = 20_000  # of a message, whatever the model could take


class Steering(TypedDict, total=False):
    intent: str | None
    persona: str | None
    replier: str | None


def is_blank(text: str) -> bool:
    """Also if it has only characters that show nothing by themselves, such as zero-width ones."""
    return all(unicodedata.category(letter) in ("Cc", "Cf", "Mn", "Zl", "Zp", "Zs") for letter in text)


class Handlers:
    def __init__(self, responder: Responder) -> None:
        self.responder = responder
        self.recent: list[weakref.ref[Conversation]] = []

    def send(
        self,
        visit: Visit,
        text: str,
        files: Sequence[Path],
        type_: str | None,
        notes: set[str],
        **options: Unpack[Steering],
    ) -> Iterator[list[Exchange]]:
        """Yields the transcript as the reply grows. What the visitor is to be told joins `notes`."""
        if is_blank(text):
            raise UserError("Type a message to go with the file." if files else "Type a message first.")
        if len(visit.exchanges) >= MOST_EXCHANGES:
            raise UserError(f"This conversation has reached {MOST_EXCHANGES} messages. Start a new one.")
        self._check_length(text)
        picture, attached = self._attach(files, notes)
        conversation = visit.conversation = visit.conversation or self.responder.conversation()
        self._keep_cache(conversation)
        if type_ is None:
            conversation.forget_personality()
        asked = len(conversation.turns) + 1
        stream = conversation.stream(text, **attached, personality=type_, **options)
        emotions = stream.reply.emotion_probabilities
        if emotions and asked > 1 and not stream.reply.crisis:
            # Taught one label a dialogue, as in EmpatheticDialogues, a model keeps to its first reading.
            alone = {"speaker": USER, "text": text, "personality": type_, **attached}
            emotions = self.responder.label([alone])[0].emotion_probabilities
        exchange = Exchange(text, picture, stream.reply, emotions, type_ or "")
        yield [*visit.exchanges, exchange]
        for _ in stream:
            yield [*visit.exchanges, replace(exchange, reply=stream.reply)]
        visit.add(replace(exchange, reply=stream.reply), asked)
        yield visit.exchanges  # only now is it known whether the reply was cut off

    def compare(self, visit: Visit, types: Sequence[str]) -> Iterator[dict[str, Reply]]:
        """The last message answered again for each type, with the same random numbers.

        The persona is left to mirror the type, since a fixed one would hide what the type does.
        """
        if not (visit.conversation and visit.exchanges):
            raise UserError("Send a message in the chat first.")
        if not types:
            raise UserError("Choose one type or more.")
        turns, controls = visit.conversation.turns[: visit.asked], visit.exchanges[-1].reply.controls
        replies = {}
        for type_ in dict.fromkeys(types):
            replies[type_] = self.responder.reply(
                turns, personality=type_, intent=controls.get("intent"), replier=controls["replier"]
            )
            yield replies

    def _check_length(self, text: str) -> None:
        """The model's limits are in the tokens of up to two tokenizers, which a visitor cannot count."""

        def is_too_long(length: int) -> bool:
            return length > MOST_CHARACTERS or not self.responder.fits(text[:length])

        def is_referred() -> bool:
            return len(text) <= MOST_CHARACTERS and self.responder.refers([{"speaker": USER, "text": text}])

        if is_too_long(len(text)) and not is_referred():
            room = bisect_left(range(MOST_CHARACTERS + 1), True, key=is_too_long) - 1
            raise UserError(
                f"Your message is too long: this model has room for its first {room:,} characters. "
                "Shorten it, or send it in parts."
            )

    def _attach(self, files: Sequence[Path], notes: set[str]) -> tuple[str | None, Attached]:
        """A thumbnail, and what goes to the model."""
        picture, attached = None, Attached()
        for file in files[-2:]:
            picture = thumbnail(file) or picture  # first, as it refuses playlists
            try:
                attached |= attachment(self.responder, file)
            except Unperceived as note:
                notes.add(str(note))
        if len(files) > max(1, len(attached)):
            notes.add("A message takes one picture or clip, and one recording.")
        return picture, attached

    def _keep_cache(self, conversation: Conversation) -> None:
        alive = [other for known in self.recent if (other := known()) and other is not conversation]
        alive.append(conversation)
        for other in alive[:-CACHED_VISITS]:
            other.free_cache()
        self.recent = [weakref.ref(other) for other in alive[-CACHED_VISITS:]]
