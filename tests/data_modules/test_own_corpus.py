import csv
import json
import random
from pathlib import Path

import pytest

from pame.config import ColumnsConfig, DataConfig
from pame.data_modules.corpora import open_corpus
from pame.dialogue import SPLITS, Dialogue, Media, Turn
from pame.errors import UserError
from support.made_up import random_dialogues, small, write_dialogues

CLEAN = """\
dialogue_id,speaker,text,emotion,media,personality
007,Ana,NA,joy,clips/1.mp4,ENFP
007,01,"Well, 007",,,
7,None,null,anger,,
"""


@pytest.fixture
def read(tmp_path):
    def run(text, name="chats.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return open_corpus(DataConfig(str(tmp_path / name))).dialogues

    return run


def write_table(path, dialogues, separator=","):
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(["dialogue_id", "speaker", "text", "emotion", "personality"])
        writer.writerows(
            (d.id, t.speaker, t.text, t.emotion, t.personality) for d in dialogues for t in d.turns
        )
    return path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("Well;", "Well,"),
        CLEAN.replace(",", "\t").replace("Well\t", "Well,"),
        "Our chats,,,,,\n\n" + CLEAN.replace("\n7", "\n,,,,,\n\n7"),
        CLEAN.replace("dialogue_id,speaker,text,emotion", "Dialogue ID, SPEAKER ,Text,Emotion"),
        CLEAN.replace("Ana,NA,joy", " Ana , NA , Joy ").replace("ENFP", "enfp").replace("clips/", "clips\\"),
        CLEAN.replace("\n7", "\n" + CLEAN.split("\n")[0] + "\n7"),
    ],
)
def test_saved_forms_read_alike_and_text_stays_text(read, text, tmp_path):
    assert read(text) == [
        Dialogue(
            "007",
            (Turn("Ana", "NA", "joy", Media(tmp_path / "clips/1.mp4"), "ENFP"), Turn("01", "Well, 007")),
        ),
        Dialogue("7", (Turn("None", "null", "anger"),)),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("text", "utterance", ": no column text.*data.columns.text=utterance"),
        ("personality", "Emotion", ", line 1: two columns are named emotion"),
        ("007,01", ",01", ", line 3: dialogue_id is empty"),
        ("null", "", ", line 4: the text is missing"),
        ('"Well, 007"', "Well, 007", ", line 3: 7 cells where the header has 6"),
        ("ENFP", "ABCD", ", line 2: unknown personality 'ABCD'"),
        ("clips/1.mp4", "https://example.org/1.mp4", ", line 2: media is .* PAME fetches no media"),
        ("null", "x" * 10_001, ", line 4: the text has 10,001 characters"),
        ("7,None,null,anger,,\n", "7,A,yes,,,\n" * 10_001, ", line 4: the dialogue has 10,001 turns"),
        (CLEAN.split("\n", 1)[1], "", " has a header and no rows"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_table_is_named_with_its_line(read, old, new, message):
    with pytest.raises(UserError, match=rf"chats\.csv({message})"):
        read(CLEAN.replace(old, new))


def test_other_columns_are_ignored_aloud(read, caplog):
    assert read("dialogue_id,speaker,text,Emotions\n1,A,Hi,glad\n")[0].turns == (Turn("A", "Hi"),)
    assert "ignoring the columns 'emotions'" in caplog.text


def test_a_turn_column_orders_the_rows(read):
    first, second = read("dialogue_id,turn,speaker,text\na,10,A,last\nb,1,B,other\na,9,B,first\n")
    assert [turn.text for turn in (*first.turns, *second.turns)] == ["first", "last", "other"]


def test_joined_files_whose_ids_restart_are_noticed(read, caplog):
    with pytest.raises(UserError, match=r"line 4: turn 0 of 1 is also at .*line 2"):
        read("dialogue_id,turn,speaker,text\n1,0,A,a\n1,1,B,b\n1,0,C,c\n")
    read("dialogue_id,speaker,text\n1,A,a\n2,B,b\n1,C,c\n")
    assert "line 4: the id '1' returns after other dialogues" in caplog.text


def test_json_lines_from_a_data_frame(read, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    line = '\ufeff{"dialogue_id": %d, "turns": [{"speaker":1,"text":"Hi","emotion":3,"media":"~/a.png"}]}\n'
    turn = Turn("1", "Hi", "3", Media(tmp_path / "home/a.png"))
    assert read(line % 8 + line % 9, "chats.jsonl") == [Dialogue("8", (turn,)), Dialogue("9", (turn,))]


def test_new_dialogues_need_no_label_column(pame, base):
    Path("old.csv").write_text(
        "dialogue_id,speaker,text,Mood\n" + "".join(f"{n},A,yes,joy\n{n},B,no,\n" for n in range(4))
    )
    Path("new.csv").write_text("dialogue_id,speaker,text\n007,A,yes\n")
    pame("finetune", "old.csv", *small(base), "data.columns.emotion=Mood")
    assert json.loads(pame("generate", "checkpoints/old", "new.csv"))["id"] == "007"


def test_a_part_of_a_video(read, tmp_path):
    header = "dialogue_id;speaker;text;media;media_start;media_end;media_side\n"
    assert read(header + "1;A;Hi;a.mp4;0;6,5;Left")[0].turns[0].media == Media(
        tmp_path / "a.mp4", (0, 6.5), "left"
    )
    for cells in ("3;;", "3;2;", "0:03;0:09;", "nan;9;", "1;2;top"):
        with pytest.raises(UserError, match="line 2: media_s"):
            read(f"{header}1;A;Hi;a.mp4;{cells}")


def test_columns_are_mapped_in_the_config(pame):
    rows = "".join(f"{n},Ana,Hi,glad\n{n},Ben,Hello,\n" for n in range(3))
    Path("chats.tsv").write_text(f"Chat,Who,Said,Mood\n{rows}".replace(",", "\t"))
    Path("mine.yaml").write_text("data:\n  columns: {dialogue_id: chat, speaker: who, text: said}")
    command = ["data", "export", "chats.tsv", "--split", "test", "-c", "mine.yaml"]
    turns = json.loads(pame(*command, "data.columns.emotion=Mood"))["turns"]
    assert turns == [{"speaker": "Ana", "text": "Hi", "emotion": "glad"}, {"speaker": "Ben", "text": "Hello"}]
    assert "no column feeling" in pame(*command, "data.columns.emotion=feeling", fails=True)


@pytest.mark.parametrize("seed", range(5))
def test_one_file_is_split_by_dialogue_whatever_its_format_and_order(tmp_path, seed):
    def splits(path, split_seed=seed):
        corpus = open_corpus(DataConfig(str(path), split_seed=split_seed))
        return [set(corpus.read(split)) for split in SPLITS]

    dialogues = random_dialogues(seed, 40)
    parts = splits(write_dialogues(tmp_path / "a.jsonl", dialogues))
    assert ([len(part) for part in parts], set.union(*parts)) == ([32, 4, 4], set(dialogues))
    random.Random(seed).shuffle(dialogues)
    assert (
        splits(write_table(tmp_path / "b.CSV", dialogues)) == parts != splits(tmp_path / "a.jsonl", seed + 1)
    )


def test_too_few_dialogues_to_split(read, tmp_path):
    read(CLEAN)
    with pytest.raises(UserError, match="2 dialogues leave none to train on"):
        open_corpus(DataConfig(str(tmp_path / "chats.csv"))).read("train")


def test_a_folder_may_mix_formats_and_names(tmp_path):
    train, valid, test = (random_dialogues(seed, 9) for seed in range(3))
    write_table(tmp_path / "Train.csv", train)
    write_table(tmp_path / "dev.tsv", valid, "\t")
    write_dialogues(tmp_path / "test.jsonl", test)
    corpus = open_corpus(DataConfig(str(tmp_path)))
    assert [corpus.read(split) for split in SPLITS] == [train, valid, test]
    (tmp_path / "dev.tsv").write_text("dialogue_id,speaker,text,emotion\n1,A,Hi,joy\n1,B,Ho,joyy\n")
    with pytest.raises(UserError, match=r"dev\.tsv, line 3: the label 'joyy' is not in Train\.csv"):
        corpus.read("valid")
    write_table(tmp_path / "test.csv", test)
    with pytest.raises(UserError, match=r"both test\.csv and test\.jsonl"):
        corpus.read("test")


def test_check_shows_the_labels_and_dialogues_that_are_also_in_train(pame, caplog):
    Path("chats").mkdir()
    for split in SPLITS:
        Path(f"chats/{split}.csv").write_text(
            "dialogue_id,speaker,text,emotion\n1,A,a,1\n1,B,b,1.0\n1,A,c,N/A"
        )
    pame("data", "check", "chats")
    assert "Labels in train: '1' 2, 'n/a' 1." in caplog.text
    assert "1 of 1 test dialogues are also in train" in caplog.text


def test_whole_numbers_are_one_id_or_name_however_they_are_written(read):
    turns = (Turn("2", "a"), Turn("2", "b"))
    assert read("dialogue_id,speaker,text\n1,2,a\n1.0,2.0,b\n") == [Dialogue("1", turns)]


def test_an_id_may_be_several_columns(pame):
    keys = [(season, episode, scene) for season, episode in ((1, 11), (11, 1)) for scene in (1, 2, 3)]
    rows = [f"Line {n}.,{who},{c},{a},{b}\n" for n, (a, b, c) in enumerate(keys) for who in "AB"]
    Path("a.csv").write_text("Utterance,Speaker,Scene_ID,Season,Episode\n" + "".join(rows))
    settings = ["data.columns.text=Utterance", "data.columns.dialogue_id=[Season,Episode,Scene_ID]"]
    splits = json.loads(pame("data", "check", "a.csv", *settings, "--json"))["splits"].values()
    assert [sum(counts[key] for counts in splits) for key in ("dialogues", "replies")] == [6, 6]
    assert "takes a name" in pame("data", "check", "a.csv", "data.columns.dialogue_id=[]", fails=True)
    Path("b.csv").write_text("a,b,speaker,text\n1_2,3,A,x\n1,2_3,B,y\n")
    with pytest.raises(UserError, match=r"line 3: .* both give the id '1_2_3'"):
        open_corpus(DataConfig("b.csv", columns=ColumnsConfig(["a", "b"]))).read("train")


def test_a_files_name_may_have_its_split_anywhere(tmp_path):
    parts = [random_dialogues(seed, 9) for seed in range(3)]
    for name, dialogues in zip(["latestTrainingData", "my-dev_final", "2024 test"], parts, strict=True):
        write_table(tmp_path / f"{name}.csv", dialogues)
    for other in ("._2024 test.csv", "contest.csv", "train_and_test.csv", "test.txt"):
        (tmp_path / other).write_text("no")
    assert [open_corpus(DataConfig(str(tmp_path))).read(split) for split in SPLITS] == parts
    write_table(tmp_path / "old_test.csv", parts[1])
    with pytest.raises(UserError, match=r"both 2024 test\.csv and old_test\.csv"):
        open_corpus(DataConfig(str(tmp_path))).read("test")
    write_table(tmp_path / "test.csv", parts[0])
    assert open_corpus(DataConfig(str(tmp_path))).read("test") == parts[0]


def test_a_setting_says_whose_turns_are_replies(tmp_path):
    rows = "".join(f"1,{name},Hi\n" for name in ("Agent", "Ana", "AGENT", "Agent", "Bo"))
    (tmp_path / "train.csv").write_text("dialogue_id,speaker,text\n" + rows)
    for party, replies in ((None, [1, 2, 3, 4]), ("agent", [2, 3])):
        corpus = open_corpus(DataConfig(str(tmp_path), replies_by=party))
        assert corpus.replies(*corpus.read("train")) == replies
        assert (corpus.one_party_replies, corpus.names_are_people) == (bool(party), not party)
    with pytest.raises(UserError, match=r"data\.replies_by is 'Agnet'.*Did you mean 'Agent'"):
        open_corpus(DataConfig(str(tmp_path), replies_by="Agnet")).read("train")


def test_a_workbook_gets_advice(read):
    with pytest.raises(UserError, match="Save it as CSV"):
        read("PK", "chats.xlsx")
