"""`pame chat`. Replies go to standard output, and all else to standard error."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pame.errors import UserError, suggest
from pame.frontends.attachments import Attached, Unperceived, attachment, perceived
from pame.frontends.caution import CAUTION, FIXED
from pame.inference.engine import Options
from pame.inference.question import known_type
from pame.inference.reply import Reply
from pame.inference.responder import Responder
from pame.io.paths import with_home
from pame.io.traits import read_letters

HELP = """\
/attach FILE     send a picture, clip or voice recording with the next message; alone, take it back
/type ENFP       set your type, some of its letters, or Big Five scores: openness=0.9 extraversion=0.2
/emotion LABEL   set your emotion
/intent LABEL    say what the replies do, such as questioning
/persona ENFP    set the replies' personality, written as for /type
/replier NAME    say who replies
                 Alone, each of those five goes back to automatic.
/reset           start a new conversation
/save FILE       add this conversation to a JSON Lines file
/quit            leave, as Ctrl-D does
Ctrl-C drops a reply. Begin with // to send a message that starts with a slash."""
CUT_OFF = "The reply was cut off at its limit. Start with a higher decode.max_steps for longer ones."


class Chat:
    def __init__(self, responder: Responder) -> None:
        self.responder, self.conversation = responder, responder.conversation()
        self.attached: Attached = {}
        self.options: Options = {}
        self.commands: dict[str, Callable[[str], str]] = {
            "/attach": self._attach,
            "/type": self._set_type,
            "/emotion": self._set_emotion,
            "/intent": self._set_intent,
            "/persona": self._set_persona,
            "/replier": self._set_replier,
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
        attached, self.attached = self.attached, {}
        try:
            stream = self.conversation.stream(text, **attached, **self.options)
        except UserError:
            if not sys.stdout.isatty():  # so that piped replies stay in line with their messages
                print()
            raise
        _tell(f"[{FIXED}]" if stream.reply.crisis else self._status(stream.reply))
        print("PAME: " * sys.stdout.isatty(), end="", flush=True)
        for piece in stream:
            print(_shown(piece), end="", flush=True)
        print(flush=True)
        if stream.reply.cut_off:
            _tell(CUT_OFF)

    def _status(self, reply: Reply) -> str:
        parts, letters = [], self.options.get("personality")
        if reply.emotion:
            chance = f"{reply.emotion_probabilities[reply.emotion]:.0%}"
            parts.append(f"{reply.emotion} {'(set)' if self.options.get('emotion') else chance}")
        stated = " (set)" if letters == reply.personality else f" ({letters} set)" if letters else ""
        parts += [reply.personality + stated, *(f"with {stream}" for stream in perceived(reply))]
        controls = ", ".join(f"{name}={value}" for name, value in reply.controls.items())
        return f"[{', '.join(parts)}] {controls}"

    def _attach(self, argument: str) -> str:
        if not argument:
            self.attached = {}
            return "Nothing is attached."
        try:
            self.attached |= attachment(self.responder, path := _path(argument))
        except Unperceived as note:
            return str(note)
        return f"{path.name} goes with your next message."

    def _set_type(self, argument: str) -> str:
        letters = self.options["personality"] = known_type(_unless_automatic(argument))
        if letters is None:
            self.conversation.forget_personality()
        return f"Your type is {letters}." if letters else "The model guesses your type."

    def _set_emotion(self, argument: str) -> str:
        self._set({"emotion": (emotion := _unless_automatic(argument.lower()))})
        return f"Your emotion is {emotion}." if emotion else "The model perceives your emotion."

    def _set_intent(self, argument: str) -> str:
        if not self.responder.intents:
            self._set({"intent": argument})  # refused, with the reason
        self._set({"intent": (intent := _unless_automatic(argument.lower()))})
        choices = ", ".join(self.responder.intents)
        return (
            f"The replies' intent is {intent}."
            if intent
            else f"The model chooses the intent. It knows: {choices}."
        )

    def _set_persona(self, argument: str) -> str:
        if not self.responder.takes_persona:
            self._set({"persona": argument})  # refused, with the reason
        self._set({"persona": (letters := read_letters("There is no persona", _unless_automatic(argument)))})
        return f"The replies' persona is {letters}." if letters else "The replies' persona mirrors your type."

    def _set_replier(self, argument: str) -> str:
        self._set({"replier": (name := _unless_automatic(argument))})
        return f"{name} replies." if name else "The latest other speaker replies."

    def _set(self, option: Options) -> None:
        self.responder.conversation(**option)  # refuses a mistake now, and not with the next message
        self.options |= option

    def _reset(self, _: str) -> str:
        self.conversation.reset()
        self.attached, self.options = {}, {}
        return "This is a new conversation."

    def _save(self, argument: str) -> str:
        if not argument:
            raise UserError("Name the file: /save chat.jsonl")
        self.conversation.save(path := _path(argument))
        return f"Added to {path}."


def _shown(piece: str) -> str:
    """A model can write any byte, and a terminal obeys some. A pipe gets each reply on one line."""
    if sys.stdout.isatty():
        return "".join(letter for letter in piece if letter.isprintable() or letter in "\n\t")
    return re.sub(r"\s+", " ", piece)


def _unless_automatic(argument: str) -> str | None:
    return None if argument.lower() in ("", "auto") else argument


def _path(argument: str) -> Path:
    """A terminal quotes or escapes the name of a file that is dropped on it."""
    return with_home(argument.strip("'\"").replace("\\ ", " "))


def _tell(message: str) -> None:
    print(message, file=sys.stderr)
