"""A turn's recording, or its clip's sound -> one channel at 16 kHz."""

from collections.abc import Iterator
from itertools import chain

import av
import numpy as np
from av.container import InputContainer

from pame.dialogue import Media
from pame.features.encoder import Unreadable

RATE = 16_000
SHORTEST, LONGEST = 0.05, 600  # seconds
SILENCE = 1e-4  # about three steps of 16-bit sound
LEAD = 0.5  # seconds that are decoded before a span, as a codec needs some to settle


def read_sound(media: Media) -> np.ndarray:
    """[samples]: the mean of all channels, as the first may not be the speech."""
    try:
        with av.open(str(media.path.absolute()), metadata_errors="ignore") as container:
            pieces = list(_pieces(container, *(media.span or (0, np.inf))))
    except (av.FFmpegError, OSError, ValueError) as error:
        raise Unreadable(f"cannot be decoded ({getattr(error, 'strerror', None) or error})") from None
    samples = np.concatenate([np.zeros(0, np.float32), *pieces])
    if len(samples) < SHORTEST * RATE:
        span = f" between {media.span[0]:g} and {media.span[1]:g} s" if media.span else ""
        raise Unreadable(f"has less than {SHORTEST} s of sound{span}")
    if not np.isfinite(samples).all():
        raise Unreadable("holds samples that are not numbers")
    if np.ptp(samples) < 2 * SILENCE:
        raise Unreadable("is silent")
    return samples


def _pieces(container: InputContainer, start: float, end: float) -> Iterator[np.ndarray]:
    if not container.streams.audio:
        raise Unreadable("has no sound track")
    stream = container.streams.best("audio") or container.streams.audio[0]
    assert isinstance(stream, av.AudioStream)
    tick, origin = float(stream.time_base or 1), stream.start_time or 0
    if start > LEAD:
        container.seek(origin + int((start - LEAD) / tick), stream=stream)
    # Packed, as PyAV cannot read the planes of more than seven channels.
    resampler, at, first = av.AudioResampler("flt", rate=RATE), None, round(start * RATE)
    for frame in chain(container.decode(stream), [None]):
        if at is None:
            at = round((frame.pts - origin) * tick * RATE) if frame and frame.pts is not None else 0
        for part in resampler.resample(frame):
            samples = part.to_ndarray().reshape(part.samples, -1).mean(1)
            yield samples[max(0, first - at) : int(max(0, min(len(samples), end * RATE - at)))]
            at += len(samples)
        if at >= end * RATE:
            return
        if at - first > LONGEST * RATE:
            raise Unreadable(f"has over {LONGEST} s of sound; give the turn's start and end")
