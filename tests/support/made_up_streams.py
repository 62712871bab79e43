"""Sounds, sound encoders, and corpora whose labels only a stream shows."""

import random

import av
import numpy as np
import torch
import transformers

from support.made_up import LABELS, WORDS

PITCHES = dict(zip(LABELS, (200, 500, 1200, 3000), strict=True))
WIDTH = 74
PATTERNS = dict(zip(LABELS, np.random.default_rng(0).normal(size=(len(LABELS), WIDTH)), strict=True))


def save_whisper(folder, seed=0):
    torch.manual_seed(seed)
    layers = {"encoder_layers": 4, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    config = transformers.WhisperConfig(vocab_size=8, d_model=16, init_std=0.2, **layers, **tokens, **heads)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    return str(folder)


def save_wav2vec2(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.Wav2Vec2Config(conv_dim=[8] * 7, num_conv_pos_embeddings=16, **sizes)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return str(folder)


def tone(pitch, seconds=0.3, rate=16_000):
    return (0.3 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def pitch_of(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples)


def write_sound(path, samples, rate=16_000, codec="pcm_s16le", picture=None):
    """`samples` may have a row for each channel. With a `picture`, it is a clip."""
    samples = np.atleast_2d(samples).astype(np.float32)
    layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[len(samples)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        sound = container.add_stream(codec, rate, layout=layout)
        if picture is not None:
            video = container.add_stream("libx264", 10, width=picture.width, height=picture.height)
            for _ in range(round(10 * samples.shape[1] / rate)):
                container.mux(video.encode(av.VideoFrame.from_image(picture)))
            container.mux(video.encode())
        frame = av.AudioFrame.from_ndarray(samples.T.reshape(1, -1).copy(), "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*sound.encode(frame), *sound.encode()])
    return path


def like_meld(samples):
    """Six channels, with the speech in the centre alone."""
    return np.outer([0, 0, 1, 0, 0, 0], samples)


def vectors(label, rng):
    """One to eight rows of numbers near 500."""
    noise = np.random.default_rng(rng.getrandbits(32)).normal(size=(rng.randint(1, 8), WIDTH))
    return (500 + PATTERNS[label] + noise).astype(np.float32)


def dialogues_with(keys, counts=(8, 2, 4)):
    """By split. `keys` gives those of a turn, from its label, a name for it and random numbers."""
    rng = random.Random(0)

    def turn(name, index):
        label, text = rng.choice(LABELS), " ".join(rng.choices(WORDS, k=3))
        return {"speaker": "AB"[index % 2], "text": text, "emotion": label} | keys(label, name, rng)

    return {
        split: [{"turns": [turn(f"{split}{n}_{i}", i) for i in range(4)]} for n in range(count)]
        for split, count in zip(("train", "valid", "test"), counts, strict=True)
    }
