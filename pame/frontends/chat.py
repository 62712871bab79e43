"""`pame chat`. Replies go to standard output, and all else to standard error."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pame.dialogue import Media
from pame.errors import UserError, suggest
from pame.frontends.caution import CAUTION
from pame.inference.pictures import TEXT_ONLY, frames_of
from pame.inference.question import known_type
from pame.inference.reply import Reply
from pame.inference.responder import Responder
from pame.io.paths import with_home

HELP = """\
/attach FILE     send a picture or clip with the next message; alone, take it back
/type ENFP       set your personality type; alone, let the model guess again
/emotion LABEL   set your emotion; alone, let the model perceive it again
/reset           start a new conversation
/save FILE       add this conversation to a JSON Lines file
/quit            leave, as Ctrl-D does
Ctrl-C drops a reply. Begin with // to send a message that starts with a slash."""


class Chat:
    def __init__(self, responder: Responder) -> None:
        self.responder, self.conversation = responder, responder.conversation()
        self.media: Path | None = None
        self.type: str | None = None
        self.emotion: str | None = None
        self.commands: dict[str, Callable[[str], str]] = {
            "/attach": self._attach,
            "/type": self._set_type,
            "/emotion": self._set_emotion,
            "/reset": self._reset,
            "/save": self._save,
            "/help": lambda _: HELP,
        }

    def run(self) -> None:
        _tell(f"{CAUTION}\nType a message, or /help.")
        if interactive := sys.stdin.isatty():
            with suppress(ImportError):  # Windows has none
                import readline  # noqa: F401 (it gives `input` editing and a history)
        while True:
            try:
                line = input("You: " if interactive else "").lstrip("\ufeff").strip()
            except (EOFError, KeyboardInterrupt):
                return
            except UnicodeDecodeError:
                raise UserError("The input is not UTF-8 text.") from None
            if line.lower() in ("/quit", "/exit"):
                return
            try:
                self._take(line)
            except UserError as error:
                _tell(f"Error: {error}")
            except KeyboardInterrupt:
                _tell("\nStopped. That message is left out of the conversation.")

    def _take(self, line: str) -> None:
        if line.startswith("/") and not line.startswith("//"):
            name, *rest = line.split(maxsplit=1)
            if (command := self.commands.get(name.lower())) is None:
                raise UserError(
                    f"There is no command {name[:40]}. {suggest(name, [*self.commands, '/quit'])}"
                )
            _tell(command("".join(rest)))
        elif line:
            self._answer(line.removeprefix("/"))

    def _answer(self, text: str) -> None:
        media, self.media = self.media, None
        try:
            stream = self.conversation.stream(text, media, personality=self.type, emotion=self.emotion)
        except UserError:
            if not sys.stdout.isatty():  # so that piped replies stay in line with their messages
                print()
            raise
        _tell(f"[{self._perception(stream.reply)}]")
        print("PAME: " * sys.stdout.isatty(), end="", flush=True)
        for piece in stream:
            # A model can write any byte, and a terminal obeys some.
            print(
                "".join(filter(str.isprintable, piece)) if sys.stdout.isatty() else piece, end="", flush=True
            )
        print(flush=True)

    def _perception(self, reply: Reply) -> str:
        parts = []
        if reply.emotion:
            chance = "(set)" if self.emotion else f"{reply.emotion_probabilities[reply.emotion]:.0%}"
            parts.append(f"{reply.emotion} {chance}")
        parts.append(reply.personality + " (set)" * bool(self.type))
        return ", ".join(parts + ["with picture"] * reply.with_picture)

    def _attach(self, argument: str) -> str:
        self.media = None
        if not argument:
            return "Nothing is attached."
        if not self.responder.sees_pictures:
            return TEXT_ONLY
        frames_of(Media(path := _path(argument)), 1)
        self.media = path
        return f"{path.name} goes with your next message."

    def _set_type(self, argument: str) -> str:
        if argument.lower() in ("", "auto"):
            self.type = None
            self.conversation.forget_personality()
            return "The model guesses your type."
        self.type = known_type(argument)
        return f"Your type is {self.type}."

    def _set_emotion(self, argument: str) -> str:
        if argument.lower() in ("", "auto"):
            self.emotion = None
            return "The model perceives your emotion."
        self.responder.conversation(emotion=argument)  # refuses an unknown one now
        self.emotion = argument.lower()
        return f"Your emotion is {self.emotion}."

    def _reset(self, _: str) -> str:
        self.conversation.reset()
        self.media = self.type = self.emotion = None
        return "This is a new conversation."

    def _save(self, argument: str) -> str:
        if not argument:
            raise UserError("Name the file: /save chat.jsonl")
        self.conversation.save(path := _path(argument))
        return f"Added to {path}."


def _path(argument: str) -> Path:
    """A terminal quotes or escapes the name of a file that is dropped on it."""
    return with_home(argument.strip("'\"").replace("\\ ", " "))


def _tell(message: str) -> None:
    print(message, file=sys.stderr)
