"""Files -> samples -> a sound encoder's vectors."""

import numpy as np
import pytest
import torch
import transformers

from pame.dialogue import Media
from pame.errors import UserError
from pame.features.encoder import Unreadable
from pame.features.sound import read_sound
from pame.features.sound_encoder import SoundEncoder
from support.made_up_media import write_video
from support.made_up_streams import like_meld, pitch_of, save_wav2vec2, tone, write_sound
from support.served import noise

FORMATS = [
    ("a.wav", "pcm_s16le", 44_100),
    ("a.flac", "flac", 8_000),
    ("a.mp3", "libmp3lame", 44_100),
    ("a.ogg", "libopus", 48_000),
    ("a.webm", "libopus", 48_000),
    ("a.m4a", "aac", 48_000),
]


@pytest.mark.parametrize(("name", "codec", "rate"), FORMATS)
def test_a_span_is_that_part_of_the_file_at_16_khz(tmp_path, name, codec, rate):
    scale = np.concatenate([tone(pitch, 1, rate) for pitch in (300, 600, 900, 1200)])
    path = write_sound(tmp_path / name, scale, rate, codec)
    assert len(read_sound(Media(path))) == pytest.approx(64_000, abs=800)
    for second in range(4):
        samples = read_sound(Media(path, (second + 0.1, second + 0.9)))
        assert len(samples) == pytest.approx(12_800, abs=2)
        for end in (samples[:800], samples[-800:]):
            assert pitch_of(end) == pytest.approx(300 * (second + 1), abs=20)
    with pytest.raises(Unreadable, match="between 9 and 10 s"):
        read_sound(Media(path, (9, 10)))


def test_speech_in_any_channel_is_heard(tmp_path):
    speech = tone(440, 1, 48_000)
    clip = write_sound(tmp_path / "meld.mp4", like_meld(speech), 48_000, "aac", noise(0, (32, 32)))
    eight = write_sound(tmp_path / "eight.wav", np.outer(np.arange(8) == 7, speech), 48_000)
    assert [pitch_of(read_sound(Media(path))) for path in (clip, eight)] == pytest.approx([440] * 2, abs=2)


def test_a_file_without_sound_says_why(tmp_path):
    (text := tmp_path / "text.wav").write_text("version https://git-lfs.github.com/spec/v1")
    for path, cause in {
        text: "cannot be decoded",
        write_sound(tmp_path / "zeros.wav", np.zeros(8000)): "is silent",
        write_sound(tmp_path / "click.wav", tone(440, 0.01)): "less than 0.05 s",
        write_sound(tmp_path / "nan.wav", tone(440) * np.nan, codec="pcm_f32le"): "not numbers",
        write_video(tmp_path / "mute.mp4", [noise(0, (32, 32))] * 3): "no sound track",
    }.items():
        with pytest.raises(Unreadable, match=cause):
            read_sound(Media(path))


def test_the_unpadded_pass_is_whispers_own_on_thirty_seconds(whisper):
    samples = np.random.default_rng(0).normal(0, 0.1, 480_000).astype(np.float32)
    stock = transformers.WhisperModel.from_pretrained(whisper).encoder
    inputs = transformers.WhisperFeatureExtractor()(samples, sampling_rate=16_000, return_tensors="pt")
    with torch.no_grad():
        expected = stock(inputs.input_features, output_hidden_states=True).hidden_states
        *inner, last = (encoder := SoundEncoder(whisper)).layers(samples)
        torch.testing.assert_close(
            torch.stack([*inner, stock.layer_norm(last)]), torch.cat(expected), atol=1e-4, rtol=1e-4
        )
        assert len(encoder.layers(samples[:16_000])[0]) == 50


@pytest.mark.parametrize("kind", ["whisper", "wav2vec2"])
def test_a_sound_of_any_length_gives_the_same_few_vectors_in_any_batch(kind, whisper, tmp_path):
    encoder = SoundEncoder(whisper if kind == "whisper" else save_wav2vec2(tmp_path))
    sounds = [tone(300, 0.05), tone(900, 1), tone(300, 30.01)]
    together = encoder.encode(sounds, 4)
    assert together.shape[:2] == (3, 5)
    assert together.isfinite().all()
    assert torch.equal(together[1], encoder.encode(sounds[1:2], 4)[0])
    assert not torch.allclose(together[1], encoder.encode([tone(300, 1)], 4)[0], atol=1e-2)


def test_another_kind_of_model_is_refused(vit):
    with pytest.raises(UserError, match=r"is a vit\. Set audio\.encoder"):
        SoundEncoder(vit)
