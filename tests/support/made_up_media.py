"""Clips, encoders and whole releases for the tests."""

import csv
import io
import random
import tarfile

import av
import numpy as np
import torch
from PIL import Image
from transformers import ViTConfig, ViTModel
from transformers.models.vit.image_processing_pil_vit import ViTImageProcessorPil

from support.faces import draw_face

SMALL_VIT = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
SMALL_VIT |= {"image_size": 32, "patch_size": 8, "initializer_range": 0.1}
MELD_FOLDERS = {"train": "train_splits", "dev": "dev_splits_complete", "test": "output_repeated_splits_test"}
MELD_EMOTIONS = ("anger", "fear", "joy", "sadness")
FACE_OF_CODE = {
    "ang": "anger",
    "exc": "surprise",
    "fru": "disgust",
    "hap": "joy",
    "neu": "neutral",
    "sad": "sadness",
}


def save_vit(folder, seed=0):
    torch.manual_seed(seed)
    ViTModel(ViTConfig(**SMALL_VIT), add_pooling_layer=False).save_pretrained(folder)
    ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    return str(folder)


def write_video(path, frames, rate=10, codec="libx264", options=None, rotation=0, first=0, muxer=None):
    """`frames` are images or arrays, and `first` is the first one's time stamp."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer) as container:
        stream = container.add_stream(codec, rate, options)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")
            frame.pts = first + number
            if not number:
                stream.width, stream.height = frame.width, frame.height
                stream.pix_fmt = "rgb8" if codec == "gif" else "yuv420p"
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def face(emotion, rng, size):
    """A small one is a close-up: the random encoder that reads it could not tell face from background."""
    whole = draw_face(emotion, rng)
    return (whole.crop((55, 55, 105, 105)) if size < whole.width else whole).resize((size, size))


def write_meld(root, dialogues=(3, 2, 2), size=32):
    """MELD.Raw, unpacked, with four turns a dialogue. Only the clips show the emotion."""
    rng = random.Random(0)
    for (split, folder), count in zip(MELD_FOLDERS.items(), dialogues, strict=True):
        rows = [["Utterance", "Speaker", "Emotion", "Dialogue_ID", "Utterance_ID"]]
        for dialogue in range(count):
            for turn in range(4):
                emotion = rng.choice(MELD_EMOTIONS)
                rows.append(["we run home", "AB"[turn % 2], emotion, dialogue, turn])
                write_video(root / folder / f"dia{dialogue}_utt{turn}.mp4", [face(emotion, rng, size)] * 4)
        with (root / f"{split}_sent_emo.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return root


def tar_gz(members):
    """`members` maps a name to its bytes, or to the target of a link."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size, member.mtime = len(content), 1_500_000_000
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def meld_members(root):
    """What MELD.Raw.tar.gz holds: an archive for each split, with the train table inside its own."""
    members = {}
    for split, folder in MELD_FOLDERS.items():
        inner = {f"./{folder}/{path.name}": path.read_bytes() for path in (root / folder).iterdir()}
        table = f"{split}_sent_emo.csv"
        if split == "train":
            inner[table] = (root / table).read_bytes()
        else:
            members[f"MELD.Raw/{table}"] = (root / table).read_bytes()
        members[f"MELD.Raw/{split}.tar.gz"] = tar_gz(inner)
    return members


def write_iemocap(root, turns=6, dialogues=2, size=32):
    """A release with a turn a second. The words say nothing, and the listener shows another emotion."""
    rng = random.Random(0)
    for session in range(1, 6):
        folder = root / f"Session{session}" / "dialog"
        for number in range(dialogues):
            left = "FM"[(session + number) % 2]
            name = f"Ses0{session}{left}_" + (f"script0{number}_1" if number % 2 else f"impro0{number}")
            spoken, rated, frames = [], [], []
            for turn in range(turns):
                speaker, (code, other) = rng.choice("FM"), rng.sample(sorted(FACE_OF_CODE), 2)
                id, start, end = f"{name}_{speaker}{turn:03}", turn + 0.05, turn + 0.9
                spoken.append(f"{id} [{start:08.4f}-{end:08.4f}]: we run home\n")
                rated.append(
                    f"[{start:.4f} - {end:.4f}]\t{id}\t{code}\t[2.5, 2.5, 2.5]\nC-E1:\tNeutral;\t()\n\n"
                )
                picture = Image.new("RGB", (2 * size, size))
                for shown, is_left in ((code, speaker == left), (other, speaker != left)):
                    picture.paste(face(FACE_OF_CODE[shown], rng, size), (0 if is_left else size, 0))
                frames += [picture] * 10
            header = "% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]\n\n"
            for kind, text in (("transcriptions", spoken), ("EmoEvaluation", [header, *reversed(rated)])):
                (folder / kind).mkdir(parents=True, exist_ok=True)
                (folder / kind / f"{name}.txt").write_text("".join(text))
            write_video(
                folder / "avi/DivX" / f"{name}.avi", frames, codec="mpeg4", options={"bf": "2", "b": "2M"}
            )
    return root
