"""Ollama's Modelfile. Its templates are Go's and get no keywords, so a control is a message of that role."""

from collections.abc import Iterator, Sequence
from itertools import product

from pame.config import DecodeConfig
from pame.dialogue import AXES
from pame.exporting.wording import SIDES, Wording, literal
from pame.io.messages import ASSISTANT, SYSTEM


def modelfile(wording: Wording, decode: DecodeConfig, positions: int) -> str:
    parameters = [
        ("temperature", decode.temperature if decode.num_beams == 1 else 0),
        ("top_p", decode.top_p),
        ("top_k", decode.top_k),
        ("repeat_penalty", decode.repetition_penalty),
        ("repeat_last_n", positions),
        ("num_predict", decode.max_steps),
        ("num_ctx", positions),
        *(("stop", f'"{end}"') for end in wording.ends),
    ]
    template = "\n".join(f"{{{{- {action} -}}}}" for action in _actions(wording))
    lines = ["FROM .", *(f"PARAMETER {name} {value}" for name, value in parameters)]
    return "\n".join([*lines, f'TEMPLATE """{template}"""\n'])


def _actions(wording: Wording) -> Iterator[str]:
    yield from (f'${name} := ""' for name in ("emotion", "personality", "intent", "persona", "last"))
    yield f"$replier := {literal(ASSISTANT)}"
    yield f"$system := or .System {literal(wording.system_prompt)}"
    yield from ("range .Messages", f"if eq .Role {_each(SIDES)}", *_turn(wording))
    for control, labels in (("emotion", wording.emotions), ("intent", wording.intents)):
        yield from (f'else if eq .Role "{control}"', f"${control} = .Content")
        yield f"if not (eq .Content {_each(['', *labels])})"
        yield from (_fail(f"This model's {control} is one of: {', '.join(labels) or 'none'}."), "end")
    if wording.takes_persona:
        yield from ('else if eq .Role "personality" "persona"', *_traits(wording))
        yield from ('if eq .Role "persona"', "$persona = $traits", "else", "$personality = $traits", "end")
    if wording.names_speakers:
        yield from ('else if eq .Role "replier"', "$replier = .Content")
    yield from (f"else if ne .Role {literal(SYSTEM)}", _fail("This model takes no such role."), "end", "end")
    yield from _reply(wording)


def _turn(wording: Wording) -> Iterator[str]:
    for side in SIDES:
        before, after = literal(wording.before_system), literal(wording.after_system[side])
        yield f'if and (not $last) (eq .Role "{side}")'
        yield from (
            f"or (and $system (print {before} $system {after})) {literal(wording.opening[side])}",
            "end",
        )
    for last, side in product(SIDES, SIDES):
        yield f'if and (eq $last "{last}") (eq .Role "{side}")'
        yield from (literal(wording.between[last][side]), "end")
    yield from ('print .Role ": " .Content' if wording.names_speakers else ".Content", "$last = .Role")


def _traits(wording: Wording) -> Iterator[str]:
    yield from ("$letters := .Content", *(f'${axis} := ""' for axis in AXES))
    yield from (
        "range $at := len $letters",
        '$letter := printf "%c" (index $letters $at)',
        'if eq $letter " "',
    )
    for axis in AXES:
        for letter in axis:
            yield f"else if and (not ${axis}) (eq $letter {_each([letter, letter.lower()])})"
            yield f"${axis} = {literal(wording.phrasing.traits[letter])}"
    yield from ("else", _fail("Give a type such as ENFP, or some of its letters."), "end", "end")
    yield from _joined("$traits", wording.phrasing.trait_separator, [f"${axis}" for axis in AXES])


def _reply(wording: Wording) -> Iterator[str]:
    phrasing = wording.phrasing
    for intent, phrase in phrasing.intents.items():
        yield from (f"if eq $intent {literal(intent)}", f"$intent = {literal(phrase)}", "end")
    parts = [_between(phrasing.before_emotion, "$emotion")]
    if wording.states_personality:
        parts.append(_between(phrasing.before_speaker, "$personality"))
    parts += ["$intent", _between(phrasing.before_persona, "(or $persona $personality)")]
    yield from _joined("$parts", phrasing.separator, parts)
    words = _between(phrasing.opening, "$parts", phrasing.closing.rstrip(" "))
    name = ['(print $replier ":")'] * wording.names_speakers
    if phrasing.ends_message:
        yield words
    yield from _joined("$lead", " ", name if phrasing.ends_message else [words, *name])
    for side, markup in wording.before_reply.items():
        # A space before the reply belongs to its first token.
        yield f'if eq $last "{side}"'
        yield from (f"or (and $lead (print {literal(markup)} $lead)) {literal(markup.rstrip(' '))}", "end")


def _between(before: str, value: str, after: str = "") -> str:
    """Empty if the value is."""
    return f"(and {value} (print {literal(before)} {value} {literal(after)}))"


def _joined(variable: str, separator: str, parts: Sequence[str]) -> Iterator[str]:
    """Those that are not empty. Go's `and` gives its first empty argument, or else its last."""
    yield f'{variable} := ""'
    for part in parts:
        yield f"{variable} = print {variable} (and {variable} {part} {literal(separator)}) {part}"


def _each(texts: Sequence[str]) -> str:
    return " ".join(map(literal, texts))


def _fail(message: str) -> str:
    """Go's templates cannot raise, but the error for one that is missing quotes its name."""
    return f"template {literal(message)} ."
