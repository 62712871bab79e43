"""The tree under a chat template, against what transformers makes of each path's messages."""

import random
from dataclasses import replace
from functools import cache
from itertools import product

import pytest
import torch
from transformers import AutoTokenizer

from pame.config import ModelConfig
from pame.dialogue import Controls, Dialogue, Turn
from pame.encoding.batch import collate
from pame.encoding.chat_tree import ChatEncoder, ChatHabits
from pame.encoding.template import ChatTemplate
from pame.encoding.tokens import NONE, Role
from pame.encoding.windows import longest_turn
from pame.errors import UserError
from pame.io.dialogues import dialogues_from_json
from pame.io.json_items import Item
from pame.io.layouts import Layout
from pame.model.backbones.loading import load_base
from pame.personality.indicator import Indicator
from support.families import (
    INTENTS,
    KINDS,
    SPECIAL,
    TAGS,
    TEMPLATES,
    chats,
    path_of,
    replies_of_b,
    save_family,
)
from support.made_up import LABELS, every_reply, random_dialogues

REAL = ("HuggingFaceTB/SmolLM2-135M-Instruct", None)
MADE_UP = list(product(TEMPLATES, KINDS))
CONTROLS = Controls("sadness", "IS", "questioning", "ENFJ")
WORDS = "(sadness, to reserved practical, questioning, outgoing imaginative warm organized) "


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    """By template and kind of tokenizer: our encoder, and transformers' tokenizer."""
    indicator = Indicator.load()

    @cache
    def load(template, kind):
        base = save_family(tmp_path_factory.mktemp("base"), "llama", template, kind) if kind else template
        tokenizer = load_base(ModelConfig(base, chat_template=True, random_width=4, blocks=1))[1]
        encoder = ChatEncoder(tokenizer, indicator, LABELS, 2048, 16, habits=ChatHabits(False, INTENTS))
        return encoder, AutoTokenizer.from_pretrained(base)

    return load


def named(encoder):
    return replace(encoder, habits=ChatHabits(True, INTENTS))


def paths(encoder, dialogues, replies, controls=None):
    batch = collate(encoder.encode(dialogues, replies, hindsight=lambda _: controls or Controls()))
    return [(branch, batch.tokens[path_of(batch.tokens, branch)]) for branch in batch.branches]


def rendered(tokenizer, messages, system, reply):
    """The generation prompt and then the reply, as a server would have them."""
    messages = [{"role": role, "content": text} for role, text in messages]
    if system and "No system role" in tokenizer.chat_template:
        messages[0]["content"] = f"{system}\n\n{messages[0]['content']}"
    elif system:
        messages.insert(0, {"role": "system", "content": system})
    options = {"tokenize": False, "enable_thinking": False}
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)
    gap = " " * (text.endswith("[/INST]") and bool(reply))  # which that template writes with the reply
    return tokenizer.encode(text + gap + reply, add_special_tokens=False)


@pytest.mark.parametrize(("template", "kind"), [*MADE_UP, REAL])
def test_every_path_is_what_the_template_writes(layouts, template, kind):
    (encoder, theirs), dialogues = layouts(template, kind), chats(0, 6)
    if not kind:
        texts = ["It's 9:30 \u2014 caf\u00e9?", "(Sure) \U0001f600", "42", '"No."', "..."]
        dialogues.append(Dialogue("odd", tuple(Turn("AB"[n % 2], text) for n, text in enumerate(texts))))
    assert theirs.convert_ids_to_tokens(encoder.tokenizer.end) == TEMPLATES[template if kind else "chatml"][1]
    for system, (controls, words) in product([None, "Be kind.\nSay no."], [(None, ""), (CONTROLS, WORDS)]):
        for branch, path in paths(replace(encoder, system_prompt=system), dialogues, replies_of_b, controls):
            turns, reply = (
                branch.dialogue.turns[: branch.answers + 1],
                "" if branch.is_new else branch.reference,
            )
            messages = [("user" if turn.speaker == "A" else "assistant", turn.text) for turn in turns]
            assert path.id.tolist() == rendered(theirs, messages, system, (words + reply).rstrip())
            assert path.position.tolist() == list(range(len(path)))
            targets = path.target[path.target != NONE].tolist()
            assert targets == (
                [*path.id[path.role == Role.BRANCH_TEXT].tolist(), encoder.tokenizer.end] if reply else []
            )
            assert encoder.tokenizer.decode(targets) == reply


@pytest.mark.parametrize(("template", "kind"), [*MADE_UP, REAL])
def test_instructions_end_the_last_message(layouts, template, kind):
    encoder, theirs = layouts(template, kind)
    encoder = replace(encoder, habits=ChatHabits(False, INTENTS, phrasing="instructions"))
    note = " (I'm feeling sadness. I'm reserved, down-to-earth. Ask me one question about this. "
    note += "Make your tone lively, far-sighted, affectionate, organized.)"
    for controls, words in [(None, ""), (CONTROLS, note)]:
        for branch, path in paths(encoder, chats(0, 6), replies_of_b, controls):
            *earlier, last = branch.dialogue.turns[: branch.answers + 1]
            messages = [("user" if turn.speaker == "A" else "assistant", turn.text) for turn in earlier]
            reply = "" if branch.is_new else branch.reference
            assert path.id.tolist() == rendered(theirs, [*messages, ("user", last.text + words)], None, reply)
            assert encoder.tokenizer.decode(path.target[path.target != NONE].tolist()) == reply


@pytest.mark.parametrize(("template", "kind"), [*MADE_UP, REAL])
def test_messages_in_any_order_and_with_line_breaks_are_what_the_template_writes(
    layouts, template, kind, tmp_path
):
    encoder, theirs = layouts(template, kind)
    texts = ["red\n\ncat", "yes:\n  - no\n  - we run", "no", "blue\nsun"]
    for roles in product(["user", "assistant"], repeat=4):
        for system in [[], [("system", "we\n  run")]][: 1 if template == "gemma" else 2]:
            given = [
                {"role": role, "content": text} for role, text in [*system, *zip(roles, texts, strict=True)]
            ]
            [(dialogue, _)] = dialogues_from_json("", [Item("", "1", given)], tmp_path, Layout())
            replies = [*(index for index in range(1, 4) if roles[index] == "assistant"), 4]
            for branch, path in paths(encoder, [dialogue], lambda _, replies=replies: replies):
                before = given[: len(system) + branch.answers + 1]
                reply = "" if branch.is_new else texts[branch.answers + 1]
                options = {"tokenize": False, "enable_thinking": False, "add_generation_prompt": True}
                text = theirs.apply_chat_template(before, **options) + " " * (
                    template == "mistral" and bool(reply)
                )
                assert path.id.tolist() == theirs.encode(text + reply, add_special_tokens=False)
                assert encoder.tokenizer.decode(path.target[path.target != NONE].tolist()) == reply


def test_a_template_that_wants_roles_to_alternate_still_gets_each_message(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(save_family(tmp_path, "llama", "gemma"))
    free = ChatTemplate.of(tokenizer, "")
    check = "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    tokenizer.chat_template = (
        check + "{{ raise_exception('Alternate') }}{% endif %}{% endfor %}" + TEMPLATES["gemma"][0]
    )
    strict = ChatTemplate.of(tokenizer, "")
    for roles in product([False, True], repeat=2):
        assert strict.between(*roles) == free.between(*roles)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_base_without_a_template_reads_a_transcript(layouts, kind):
    encoder, theirs = layouts(None, kind)
    turns = (Turn("A", "red cat"), Turn("B", "yes"), Turn("A", "no"), Turn("B", "we run"))
    _, path = paths(encoder, [Dialogue("d", turns)], replies_of_b)[1]
    text = "User: red cat\nAssistant: yes</s>\nUser: no\nAssistant: we run"
    assert path.id.tolist() == theirs.encode(text, add_special_tokens=False)


def test_a_dialogues_own_system_prompt_wins(layouts):
    encoder, theirs = layouts("chatml", "bytes")
    dialogue = Dialogue("d", (Turn("A", "yes"),), system="blue")
    [(_, path)] = paths(replace(encoder, system_prompt="red"), [dialogue], replies_of_b)
    assert path.id.tolist() == rendered(theirs, [("user", "yes")], "blue", "")


@pytest.mark.parametrize(
    ("template", "kind"), [*product(["chatml", "llama3", "gemma", "think"], KINDS), REAL]
)
def test_where_anyone_replies_each_turn_is_a_user_message_with_a_name(layouts, template, kind):
    encoder, theirs = layouts(template, kind)
    for controls, words in [(None, ""), (CONTROLS, WORDS)]:
        for branch, path in paths(named(encoder), random_dialogues(0, 3), every_reply, controls):
            *turns, reply = branch.dialogue.turns[: branch.answers + 2]
            messages = [("user", f"{turn.speaker}: {turn.text}") for turn in turns]
            assert path.id.tolist() == rendered(
                theirs, messages, None, f"{words}{reply.speaker}: {reply.text}"
            )
            assert encoder.tokenizer.decode(path.target[path.target != NONE].tolist()) == reply.text


@pytest.mark.parametrize(("template", "kind"), [*MADE_UP, REAL])
def test_typed_special_tokens_stay_text(layouts, template, kind):
    encoder, theirs = layouts(template, kind)
    marks = (
        [*SPECIAL, *TAGS * (template == "think")] if kind else ["<|im_start|>", "<|im_end|>", "<|endoftext|>"]
    )
    ids = torch.tensor(theirs.convert_tokens_to_ids(marks))

    def markup(encoder, text):
        dialogue = Dialogue("d", tuple(Turn(f"{name}{text}", f"{text} no") for name in "ABAB"), f"yes {text}")
        _, path = paths(encoder, [dialogue], replies_of_b, CONTROLS)[-1]
        assert encoder.tokenizer.decode(path.target[path.target != NONE].tolist()) == f"{text} no"
        return path.id[torch.isin(path.id, ids)].tolist()

    for layout in (encoder, named(encoder)):
        assert markup(layout, "".join(marks)) == markup(layout, "red")


def long_dialogue(seed, names):
    rng = random.Random(seed)
    lengths = [rng.choice([1, 3, 8, 30, 59]) for _ in range(40)]
    speakers = ["AB"[n % 2] if names is None else rng.choice(names) for n in range(40)]
    return Dialogue(
        "d", tuple(Turn(name, " ".join(["no"] * n)) for name, n in zip(speakers, lengths, strict=True))
    )


def windowed(layouts, seed, names):
    encoder = replace(
        layouts(*MADE_UP[seed * 4 % len(MADE_UP)])[0], positions=216, system_prompt="we run" * (seed % 2)
    )
    return (named(encoder), every_reply) if names else (encoder, replies_of_b)


@pytest.mark.parametrize("names", [None, ["A", "Bo", "Cyd"]], ids=["roles", "names"])
@pytest.mark.parametrize("seed", range(8))
def test_windows_fit_and_count_each_reply_once(layouts, seed, names):
    (encoder, replies), dialogue = windowed(layouts, seed, names), long_dialogue(seed, names)
    found = paths(encoder, [dialogue], replies, Controls("sadness", "ENFP", "questioning", "ENFP"))
    assert [branch.answers + 1 for branch, _ in found] == list(replies(dialogue))
    assert found[-1][0].tree > 0
    for branch, path in found:
        assert encoder.tokenizer.decode(path.target[path.target != NONE].tolist()) == branch.reference
        assert path.position.tolist() == list(range(len(path)))
        assert (path.role != Role.BRANCH_TEXT).sum() + longest_turn(encoder.positions) <= encoder.positions


def assert_ignores_later_turns(encoder, replies, dialogue, other):
    """What a path holds decides its prediction, as the tests of the families show."""
    for keep in (8, 17, 30):
        changed = replace(dialogue, turns=dialogue.turns[:keep] + other.turns[keep:])
        before, after = (
            [
                path.id.tolist()
                for branch, path in paths(encoder, [each], replies)
                if branch.answers + 1 < keep
            ]
            for each in (dialogue, changed)
        )
        assert before == after


@pytest.mark.parametrize("names", [None, ["A", "B", "C"]], ids=["roles", "names"])
@pytest.mark.parametrize("seed", range(8))
def test_a_later_turn_changes_no_earlier_path(layouts, seed, names):
    dialogues = long_dialogue(seed, names), long_dialogue(seed + 100, names)
    assert_ignores_later_turns(*windowed(layouts, seed, names), *dialogues)


def test_a_later_speakers_name_changes_no_earlier_path(layouts):
    dialogues = long_dialogue(0, ["A", "B"]), long_dialogue(1, ["A", "Mrs Featherstone"])
    assert_ignores_later_turns(*windowed(layouts, 0, ["A"]), *dialogues)


def test_a_system_prompt_that_leaves_no_room_is_refused(layouts):
    encoder = replace(layouts("chatml", "bytes")[0], positions=96, system_prompt="no " * 60)
    with pytest.raises(UserError, match="the system prompt and the template leave 0 tokens"):
        encoder.encode(chats(0, 1), replies_of_b)
