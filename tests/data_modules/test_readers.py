import csv
import io
import json
import random
from pathlib import Path

import pytest

from pame.config import DataConfig
from pame.data_modules.corpora import open_corpus
from pame.dialogue import SPLITS, Dialogue, Turn
from pame.errors import UserError

MELD = """\
Sr No.,Utterance,Speaker,Emotion,Sentiment,Dialogue_ID,Utterance_ID,StartTime
1,"Oh, it\x92s shut\x85",Ben,Sadness,negative,4,10,"00:00:09,000"
2,Fancy a coffee?,Ana,neutral,neutral,4,2,"00:00:01,000"
3,I won!,Cy,joy,positive,0,0,"00:01:00,000"
"""
ED_HEADER = "conv_id,utterance_idx,context,prompt,speaker_idx,utterance,selfeval,tags\n"
ED = f"""{ED_HEADER}\
hit:0_conv:1,1,proud,A race.,412,"I won_comma_ at last.,5|5|5_2|2|5,
hit:0_conv:1,2,proud,A race.,77,Who is the "champ"?,5|5|5_2|2|5,<HI>,Oh_comma_ no.|"Why?|Good.
hit:0_conv:1,3,proud,A race.,412,"Me",5|5|5_2|2|5,
hit:1_conv:2,1,sad,A cat.,9,My cat left.,,
"""
ED_READ = [
    Dialogue(
        "hit:0_conv:1",
        (
            Turn("speaker", '"I won, at last.', "proud"),
            Turn("listener", 'Who is the "champ"?'),
            Turn("speaker", '"Me"', "proud"),
        ),
    ),
    Dialogue("hit:1_conv:2", (Turn("speaker", "My cat left.", "sad"),)),
]


def read_meld(folder, text):
    (folder / "dev_sent_emo.csv").write_bytes(text.encode())
    return open_corpus(DataConfig("meld", folder)).read("valid")


def read_ed(folder, text):
    (folder / "valid.csv").write_bytes(text.encode())
    return open_corpus(DataConfig("empatheticdialogues", folder)).read("valid")


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def write_folder(folder, **emotions):
    for split, emotion_list in emotions.items():
        turns = [{"speaker": "Ana", "text": "Hello.", "emotion": emotion} for emotion in emotion_list]
        (folder / f"{split}.jsonl").write_text("\n" + json.dumps({"turns": turns}))
    return open_corpus(DataConfig(str(folder)))


def test_meld_orders_turns_by_number_and_repairs_text(tmp_path):
    assert read_meld(tmp_path, MELD) == [
        Dialogue(
            "valid_dia4",
            (Turn("Ana", "Fancy a coffee?", "neutral"), Turn("Ben", "Oh, it's shut…", "sadness")),
        ),
        Dialogue("valid_dia0", (Turn("Cy", "I won!", "joy"),)),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",joy,", ",joyy,", "line 4: unknown label 'joyy'.*Did you mean 'joy'"),
        (",Emotion,", ",Feeling,", "no column Emotion"),
        (",4,2,", ",4,10,", "line 3: turn 10 of valid_dia4 is also at .*line 2"),
        (",4,2,", ",4,two,", "line 3: Utterance_ID is 'two'"),
        ("I won!", "", "line 4: the text is missing"),
        ("I won!", "I won, hooray!", "line 4: 9 cells"),
        pytest.param("I won!", "a" * 10_001, "line 4: .*over the limit", id="long"),
        pytest.param(MELD.partition("\n")[2], "", "no rows", id="header-only"),
    ],
)
def test_meld_faults(tmp_path, old, new, message):
    with pytest.raises(UserError, match=f"dev_sent_emo.csv.*{message}"):
        read_meld(tmp_path, MELD.replace(old, new))


def test_empathetic_dialogues_in_the_official_layout(tmp_path):
    assert read_ed(tmp_path, ED) == ED_READ
    corpus = open_corpus(DataConfig("empatheticdialogues", tmp_path))
    assert [corpus.replies(dialogue) for dialogue in ED_READ] == [[1], []]
    assert corpus.count(ED_READ) == (2, 4, 1, 3)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_empathetic_dialogues_saved_again_as_quoted_csv(tmp_path, separator, quoting):
    rows = [[*line.split(","), ""][:9] for line in ED.splitlines()]
    assert read_ed(tmp_path, "\ufeff" + as_csv(rows, delimiter=separator, quoting=quoting)) == ED_READ


@pytest.mark.parametrize("separator", ",;")
def test_rows_that_a_spreadsheet_merged_are_refused(tmp_path, separator):
    text = ED.replace(',Oh_comma_ no.|"Why?|Good.', "").replace('"Me"', 'Just "me"')
    with pytest.raises(UserError, match=r"line 2: a (spreadsheet .* merged|double quote joins 2 lines)"):
        read_ed(tmp_path, as_csv(csv.reader(io.StringIO(text)), delimiter=separator))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("My cat left.", "Well, my cat left.", "line 5: .*_comma_"),
        ("A cat.", "A cat, gone.", "line 5: .*_comma_"),
        ("My cat left.,,", "My cat le", "line 5: 6 cells"),
        ("conv:1,3,", "conv:1,4,", "line 4: .*turn 4 where turn 3 is due"),
        (",sad,", ",blue,", "line 5: unknown label 'blue'"),
        ("hit:1_conv:2", "", "line 5: conv_id is empty"),
    ],
)
def test_empathetic_dialogues_faults(tmp_path, old, new, message):
    with pytest.raises(UserError, match=f"valid.csv, {message}"):
        read_ed(tmp_path, ED.replace(old, new))


@pytest.mark.parametrize("seed", range(10))
def test_random_dialogues_survive_shuffled_rows_in_both_layouts(tmp_path, seed):
    rng = random.Random(seed)
    words = ['"', '"so', 'no"', "well,", "a;b", "c|d", "café", "NA", "it's"]
    texts = [[" ".join(rng.choices(words, k=3)) for _ in range(rng.randint(1, 12))] for _ in range(6)]
    rows = [(d, n, text) for d, turns in enumerate(texts) for n, text in enumerate(turns, start=1)]
    rng.shuffle(rows)
    header = ["Dialogue_ID", "Utterance_ID", "Utterance", "Speaker", "Emotion"]
    meld = as_csv([header, *([*row, "Ana", "joy"] for row in rows)], delimiter=rng.choice(",;\t"))
    ed = ED_HEADER + "".join(f"c{d},{n},sad,x,0,{text.replace(',', '_comma_')},,\n" for d, n, text in rows)
    for dialogues in (read_meld(tmp_path, meld), read_ed(tmp_path, ed)):
        assert [[turn.text for turn in d.turns] for d in sorted(dialogues, key=lambda d: d.id)] == texts


def test_the_root_may_be_the_folder_above(tmp_path):
    (tmp_path / "empatheticdialogues").mkdir()
    read_ed(tmp_path / "empatheticdialogues", ED)
    corpus = open_corpus(DataConfig("EmpatheticDialogues", tmp_path))
    assert corpus.read("valid") == ED_READ
    with pytest.raises(UserError, match=r"no train\.csv in .*data\.root"):
        corpus.read("train")
    with pytest.raises(UserError, match="Unknown split 'dev'"):
        corpus.read("dev")


def test_a_folder_takes_its_labels_from_train(tmp_path):
    corpus = write_folder(tmp_path, train=["Sad", None, "glad"], valid=["sad"], test=[None, "gladd"])
    assert (corpus.name, corpus.labels) == (tmp_path.name, ("glad", "sad"))
    assert corpus.read("valid")[0].turns[0].emotion == "sad"
    with pytest.raises(UserError, match=r"test\.jsonl, line 2, turn 2: .*'gladd'.*Did you mean 'glad'"):
        corpus.read("test")


def test_a_folder_needs_no_labels_and_is_read_on_demand(tmp_path):
    corpus = write_folder(tmp_path, train=[None, None])
    assert corpus.labels == ()
    assert corpus.count(corpus.read("train")) == (1, 2, 1, 0)
    with pytest.raises(UserError, match=r"no .*valid\.jsonl"):
        corpus.read("valid")


@pytest.mark.parametrize(
    ("name", "root", "message"),
    [
        ("empathetic_dialogs", None, "Did you mean 'empatheticdialogues'"),
        ("", None, "not a known corpus, a folder or a file"),
        ("IEMOCAP", None, "licensed by USC"),
        ("sample", Path("elsewhere"), "Leave it out"),
    ],
)
def test_names_that_open_nothing(name, root, message):
    with pytest.raises(UserError, match=message):
        open_corpus(DataConfig(name, root))


@pytest.mark.parametrize("name", ["sample", "sample_pretrain"])
def test_no_turn_of_a_bundled_corpus_recurs_in_any_split(name):
    corpus = open_corpus(DataConfig(name))
    texts = [turn.text for split in SPLITS for dialogue in corpus.read(split) for turn in dialogue.turns]
    assert len(set(texts)) == len(texts) > 200


def test_the_bundled_corpora_are_labelled_like_the_public_ones():
    assert open_corpus(DataConfig("sample")).labels == open_corpus(DataConfig("meld")).labels
    assert set(open_corpus(DataConfig("sample_pretrain")).labels) < set(
        open_corpus(DataConfig("empatheticdialogues")).labels
    )
