"""What the page's buttons do. Gradio keeps a Visit for each open page, and calls one of these at a time."""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict, Unpack

from pame.errors import UserError
from pame.frontends.attachments import Attached, Unperceived, attachment
from pame.frontends.web.uploads import thumbnail
from pame.frontends.web.views import Exchange
from pame.inference.conversation import Conversation
from pame.inference.reply import Reply
from pame.inference.responder import Responder

CACHED_VISITS = 8  # a long conversation's cache takes up to 200 MB at 24 blocks
MOST_EXCHANGES = 200


class Steering(TypedDict, total=False):
    intent: str | None
    persona: str | None
    replier: str | None


@dataclass
class Visit:
    conversation: Conversation | None = None
    exchanges: list[Exchange] = field(default_factory=list)
    asked: int = 0  # how many turns the last reply answered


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
        if not text.strip():
            raise UserError("Type a message to go with the file." if files else "Type a message first.")
        if len(visit.exchanges) >= MOST_EXCHANGES:
            raise UserError(f"This conversation has reached {MOST_EXCHANGES} messages. Start a new one.")
        picture, attached = self._attach(files, notes)
        conversation = visit.conversation = visit.conversation or self.responder.conversation()
        self._keep_cache(conversation)
        if type_ is None:
            conversation.forget_personality()
        asked = len(conversation.turns) + 1
        stream = conversation.stream(text, **attached, personality=type_, **options)
        yield [*visit.exchanges, Exchange(text, picture, stream.reply)]
        for _ in stream:
            yield [*visit.exchanges, Exchange(text, picture, stream.reply)]
        visit.exchanges.append(Exchange(text, picture, stream.reply))
        visit.asked = asked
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
