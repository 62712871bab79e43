"""The Python API, against `pame generate` and against itself without a cache."""

import json
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tokenizers.decoders import ByteFallback

from pame import Reply, Responder, Stream, UserError
from pame.dialogue import TYPES
from pame.model.network import Network
from pame.runs import saved_model as hub
from support.files import parse_lines
from support.made_up import ABLATIONS, LABELS
from support.made_up_media import write_video
from support.served import noise, said, save_model, sentence


@pytest.fixture(scope="module")
def model(tmp_path_factory, base, vit):
    return save_model(tmp_path_factory.mktemp("model"), base, vit)


@pytest.fixture(scope="module")
def responder(model):
    return Responder.load(model, device="cpu")


def generated(pame, model, dialogues, *settings):
    Path("in.jsonl").write_text("".join(json.dumps(dialogue) + "\n" for dialogue in dialogues))
    rows = parse_lines(pame("generate", model, "in.jsonl", *settings))
    return [(row["reply"], row["emotion"], row["personality"]) for row in rows]


def brief(reply):
    return reply.text, reply.emotion, reply.personality


def assert_same(ours, theirs):
    assert brief(ours) == brief(theirs)
    assert ours.emotion_probabilities == pytest.approx(theirs.emotion_probabilities, abs=1e-4)


@pytest.mark.parametrize("options", [{"seed": 3}, {"top_p": 0}, {"temperature": 0.5, "max_steps": 7}])
def test_every_way_to_ask_gives_what_generate_gives(pame, model, responder, options):
    rng = random.Random(0)
    dialogues = [said(*(sentence(rng) for _ in range(turns)), speakers="ABC") for turns in (1, 2, 5, 90)]
    noise(0).save("face.png")
    write_video(Path("clip.mp4"), [noise(seed, (32, 32)) for seed in range(6)])
    dialogues[1][-1]["media"], dialogues[2][-1]["media"] = "face.png", "clip.mp4"
    dialogues[2][1]["personality"] = "intj"
    settings = [f"{'' if key == 'seed' else 'decode.'}{key}={value}" for key, value in options.items()]
    rows = [{"id": f"any name {number}", "turns": turns} for number, turns in enumerate(dialogues)]
    expected = generated(pame, model, rows, *settings)
    assert len({text for text, *_ in expected}) > 1
    assert [brief(responder.reply(turns, **options)) for turns in dialogues] == expected
    assert [*map(brief, responder.reply_many(rows, **options))] == expected
    assert [brief(responder.stream(turns, **options).finish()) for turns in dialogues] == expected
    small_batches = Responder.load(model, "decode.batch_size=3", *settings)
    assert [*map(brief, small_batches.reply_many(dialogues))] == expected


def test_pieces_add_up_to_the_reply_though_tokens_split_characters(responder):
    texts = []
    for seed in range(25):
        stream = responder.stream(said("red cat"), seed=seed, top_p=1, temperature=3)
        assert (stream.reply.text, stream.reply.emotion in LABELS) == ("", True)
        pieces = list(stream)
        texts.append(responder.reply(said("red cat"), seed=seed, top_p=1, temperature=3).text)
        assert all(pieces)
        assert "".join(pieces) == stream.reply.text == texts[-1]
    assert any(ord(character) > 127 and character != "\ufffd" for character in "".join(texts))


def test_no_piece_is_repeated_when_a_decoder_takes_characters_back():
    """SentencePiece's gives up a whole run of bytes while its last character is unfinished."""
    tokens = [f"<0x{byte:02X}>" for byte in "😀😢".encode()]
    texts = [ByteFallback().decode(tokens[:count]).rstrip("\ufffd") for count in range(len(tokens) + 1)]
    assert list(Stream(Reply(text, None, "ENFP", {}, {}, False) for text in texts)) == ["😀", "😢"]


def test_probabilities_bear_out_the_choices(responder):
    reply = responder.reply(said("we run home", "no rain"))
    emotions, letters = reply.emotion_probabilities, reply.personality_probabilities
    assert (tuple(emotions), max(emotions, key=emotions.get)) == (responder.emotions, reply.emotion)
    assert sum(emotions.values()) == pytest.approx(1)
    assert all(letters[letter] >= 0.5 for letter in reply.personality)
    assert json.loads(json.dumps(asdict(reply)))["text"] == reply.text


def test_an_emotion_or_type_that_is_given_controls_the_reply(responder):
    turns, plain = said("red cat"), responder.reply(said("red cat"))
    by_emotion = {label: responder.reply(turns, emotion=label.upper()) for label in LABELS}
    assert by_emotion[plain.emotion].text == plain.text
    assert len({reply.text for reply in by_emotion.values()}) > 1
    assert all(r.emotion == label and r.emotion_probabilities[label] == 1 for label, r in by_emotion.items())
    by_type = [responder.reply(turns, personality=name) for name in TYPES]
    assert tuple(reply.personality for reply in by_type) == TYPES
    assert len({reply.text for reply in by_type}) > 1
    assert turns == said("red cat")


def test_candidates_differ_as_repeats_in_a_file_do(pame, model, responder):
    candidates = [*map(brief, responder.candidates(said("red cat"), 4))]
    assert candidates[0] == brief(responder.reply(said("red cat")))
    assert len(set(candidates)) == 4
    assert candidates == generated(pame, model, [{"turns": said("red cat")}] * 4)


def test_a_low_temperature_is_greedy(responder):
    cold, greedy = ({"temperature": 0.01, "top_p": 1}, {"top_p": 0})
    assert (
        len({responder.reply(said("no"), max_steps=3, **options).text for options in (cold, greedy, {})}) == 2
    )
    assert responder.reply(said("no"), max_steps=3, **cold) == responder.reply(
        said("no"), max_steps=3, **greedy
    )


def test_an_image_in_memory_is_seen_as_its_file(responder, tmp_path, cache):
    noise(1).save(tmp_path / "one.png")
    file, image, other, none = (
        responder.reply([{"speaker": "A", "text": "red", "media": media}])
        for media in (tmp_path / "one.png", noise(1).convert("RGBA"), noise(2), None)
    )
    assert file == image
    assert (image.with_picture, none.with_picture) == (True, False)
    assert len({reply.emotion_probabilities["joy"] for reply in (image, other, none)}) == 3
    assert not list(cache.iterdir())


@pytest.mark.parametrize("settings", [*ABLATIONS, {"personality_mixture": True}])
def test_a_cached_conversation_equals_one_computed_afresh(tmp_path, base, vit, settings):
    """96 positions make the window move every few turns."""
    responder = Responder.load(
        save_model(tmp_path, base, vit, positions=96, **settings), "decode.max_steps=4"
    )
    rng, conversation = random.Random(str(settings)), responder.conversation(seed=5)
    for step in range(25):
        turn = {
            "speaker": rng.choice("AAAB"),
            "text": sentence(rng, 4),
            "media": rng.choice([None, noise(step)]),
        }
        options = rng.choice([{}, {}, {"emotion": "joy"}, {"personality": rng.choice(TYPES)}])
        if step % 5 == 2:
            next(conversation.stream("a message that is given up"))
        if step % 7 == 3:
            conversation.turns[-2]["text"] = "edited"
        afresh = responder.reply([*conversation.turns, turn], seed=5, **options)
        assert_same(conversation.say(**turn, **options), afresh)
    assert len(conversation.turns) > 45


def test_a_conversation_reads_only_what_is_new(responder, monkeypatch):
    counts, read = [], Network.read
    monkeypatch.setattr(
        Network, "read", lambda n, tokens, c: counts.append(len(tokens)) or read(n, tokens, c)
    )
    conversation = responder.conversation(said(*["red cat sun"] * 50))
    conversation.say("yes", max_steps=1)
    assert counts[0] > 200
    counts.clear()
    conversation.say("yes", max_steps=1)
    assert sum(counts) < 15


def test_a_failed_or_interrupted_message_leaves_the_conversation_as_it_was(responder, monkeypatch):
    conversation = responder.conversation()
    conversation.say("red cat")
    before = list(conversation.turns)
    with pytest.raises(UserError, match="tokens"):
        conversation.say("red " * 500)
    stale = conversation.stream("given up")
    with monkeypatch.context() as patch:
        patch.setattr(
            "pame.model.backbones.gpt2.Block.forward", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        with pytest.raises(KeyboardInterrupt):
            conversation.say("we run")
    assert (list(stale), conversation.turns) == ([], before)
    assert_same(conversation.say("we run"), responder.reply([*before, {"speaker": "User", "text": "we run"}]))


def test_saved_conversations_are_read_by_generate(pame, model, responder):
    conversation = responder.conversation()
    conversation.say("red cat", personality="ENFP")
    last = conversation.say("Ça va? 😀", noise(3))
    del conversation.turns[-1]
    Path("chats.jsonl").write_text(json.dumps({"turns": said("no")}))  # with no line end
    conversation.save("chats.jsonl")
    rows = parse_lines(pame("generate", model, "chats.jsonl"))
    assert (len(rows), rows[1]["reply"], rows[1]["personality"]) == (2, last.text, "ENFP")
    Path("notes.txt").write_text("mine")
    with pytest.raises(UserError, match="other than dialogues"):
        conversation.save("notes.txt")
    assert Path("notes.txt").read_text() == "mine"


def test_threads_share_a_responder(responder):
    asked = [said("red " * count) for count in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda turns: "".join(responder.stream(turns)), asked))
    assert together == [responder.reply(turns).text for turns in asked]


@pytest.mark.parametrize(
    "turns",
    [
        said("😀", "こんにちは مرحبا привет", "\ud83d half a pair"),
        said(*["red"] * 40, speakers=[f"Speaker {number}" for number in range(20)]),
        said(*["we run far home"] * 2000),
        [{"Speaker": 7, " TEXT": "two\nlines", "emotion": "unheard of", "media": float("nan")}],
    ],
)
def test_unusual_dialogues_get_a_reply(responder, turns):
    assert responder.reply(turns).text


def test_a_literal_end_of_text_stays_text(responder, monkeypatch):
    ids, read = [], Network.read
    monkeypatch.setattr(
        Network, "read", lambda n, tokens, c: ids.extend(tokens.id.tolist()) or read(n, tokens, c)
    )
    responder.reply(said("red <|endoftext|> cat"))
    assert ids.count(ids[0]) == 1


@pytest.mark.parametrize(
    ("turns", "options", "message"),
    [
        ([], {}, "list of one dict or more"),
        ("hello", {}, "list of one dict or more"),
        (said(" \n"), {}, "turn 1: the text is missing or empty"),
        ([{"speaker": "A", "txt": "hello"}], {}, "Did you mean 'text'"),
        ([{"speaker": "A", "text": b"hello"}], {}, "Give it as text"),
        (said("no", "red " * 171), {}, "turn 2 has 171 tokens, and this model takes 170"),
        (said("x" * 10**7), {}, "over the limit"),
        ([{"speaker": "A", "text": "no", "media": b"..."}], {}, "path or a PIL image"),
        ([{"speaker": "A", "text": "no", "media": "lost.png"}], {}, "lost.png: missing"),
        ([{"speaker": "A", "text": "no", "media": Image.new("RGB", (0, 0))}], {}, "has no pixel"),
        (said("no"), {"emotion": "jo"}, "Did you mean 'joy'"),
        (said("no"), {"personality": "ABCD"}, "unknown personality"),
        (said("no"), {"top_p": 2}, "must be from 0 to 1"),
        (said("no"), {"temperature": 0}, "temperature is 0"),
        (said("no"), {"seed": "x"}, "seed"),
        (said("no"), {"max_steps": 999}, "has room for 170"),
    ],
)
def test_a_mistake_is_named(responder, turns, options, message):
    for ask in (responder.reply, responder.stream):
        with pytest.raises(UserError, match=message):
            ask(turns, **options)


def test_an_unknown_option_is_refused(responder):
    with pytest.raises(TypeError, match="Did you mean 'top_p'"):
        responder.reply(said("no"), topp=0.5)


def test_a_broken_image_is_named(responder, tmp_path):
    noise(0).save(path := tmp_path / "cut.png")
    path.write_bytes(path.read_bytes()[:200])
    with Image.open(path) as lazy:
        for media in (path, lazy):
            with pytest.raises(UserError, match="cannot be decoded"):
                responder.reply([{"speaker": "A", "text": "no", "media": media}])


def test_text_needs_no_vision_encoder(model, responder):
    blind = Responder.load(model, "vision.encoder=/nowhere/vit")
    assert blind.reply(said("red cat")) == responder.reply(said("red cat"))
    with pytest.raises(UserError, match="no vision encoder in /nowhere/vit"):
        blind.reply([{"speaker": "A", "text": "no", "media": noise(0)}])


def test_a_model_without_pictures_says_that_it_ignores_one(tmp_path, base, caplog):
    responder = Responder.load(save_model(tmp_path, base))
    assert responder.reply([{"speaker": "A", "text": "no", "media": noise(0)}]) == responder.reply(said("no"))
    assert "without pictures" in caplog.text


@pytest.mark.parametrize(
    "name", ["model.json", "model.safetensors", "tokenizer.json", "personality.safetensors"]
)
@pytest.mark.parametrize("kept", [None, 0, 0.5])
def test_a_truncated_folder_names_its_file(model, tmp_path, name, kept):
    path = shutil.copytree(model, tmp_path / "copy") / name
    if kept is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=name):
        Responder.load(path.parent)


def test_a_newer_format_asks_for_an_upgrade(model, tmp_path):
    path = shutil.copytree(model, tmp_path / "copy") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(UserError, match="Upgrade PAME"):
        Responder.load(path.parent)


def test_a_hub_id_loads_and_a_mistyped_run_does_not_ask_the_hub(model, responder, tmp_path, monkeypatch):
    """The real client, reading its cache."""
    repository = tmp_path / "hub/models--someone--pame"
    shutil.copytree(model, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    asked, download = [], hub.snapshot_download

    def from_cache(name, **options):
        asked.append(name)
        return download(name, cache_dir=tmp_path / "hub", local_files_only=True, **options)

    monkeypatch.setattr(hub, "snapshot_download", from_cache)
    monkeypatch.chdir(tmp_path)
    assert Responder.load("someone/pame").reply(said("no")) == responder.reply(said("no"))
    with pytest.raises(UserError, match="Hub did not give it"):
        Responder.load("someone/else")
    for local in ("checkpoints/meld", "hub/typo", "./someone/pame", Path("someone/pame")):
        with pytest.raises(UserError, match="Give a trained run"):
            Responder.load(local)
    assert asked == ["someone/pame", "someone/else"]


def test_importing_the_package_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import sys, pame; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.gpu
def test_a_conversation_on_a_gpu_is_that_on_the_cpu(model, responder):
    ours, theirs = Responder.load(model, device="cuda").conversation(top_p=0), responder.conversation(top_p=0)
    for text in ("red cat", "we run", "no"):
        assert_same(ours.say(text, noise(0), max_steps=3), theirs.say(text, noise(0), max_steps=3))


def test_numpy_numbers_are_options(responder):
    turns = said("red cat")
    assert responder.reply(turns, seed=np.int64(3), top_p=np.float32(0.5)) == responder.reply(
        turns, seed=3, top_p=0.5
    )


def test_a_conversation_refuses_an_unknown_type_at_once(responder):
    with pytest.raises(UserError, match="no type 'ABCD'"):
        responder.conversation(personality="ABCD")


def test_the_home_of_an_unknown_user_is_a_plain_name(pame, responder, base):
    responder.conversation(said("red cat")).save("~no-such-user/chat.jsonl")
    assert Path("~no-such-user/chat.jsonl").exists()
    for arguments in (["init_from=~no-such-user/run"], ["init_from=null", "data.root=~no-such-user/meld"]):
        assert "no-such-user" in pame("finetune", "meld", f"model.base={base}", *arguments, fails=True)
