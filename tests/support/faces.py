"""Cartoon faces, drawn from each turn's label."""

import json
import math
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image, ImageDraw

from pame.dialogue import Dialogue, Media
from pame.io.atomic import replacing, write_text
from pame.io.dialogues import dialogue_to_json

SIZE = 160
# The skin's colour, the curve and opening of the mouth, the slope of the brows, and the size of the eyes.
EXPRESSIONS = {
    "anger": ("#e5533d", -0.10, 0.00, 0.14, 0.08),
    "disgust": ("#8fbf4d", -0.12, 0.08, 0.05, 0.05),
    "fear": ("#b59ae0", -0.08, 0.14, -0.12, 0.15),
    "joy": ("#ffd23f", 0.22, 0.08, 0.00, 0.09),
    "neutral": ("#d9c9b5", 0.00, 0.00, 0.00, 0.09),
    "sadness": ("#7fa8dd", -0.22, 0.00, -0.14, 0.08),
    "surprise": ("#ffa9c6", 0.00, 0.26, -0.03, 0.15),
}


def draw_face(emotion: str, rng: random.Random) -> Image.Image:
    """The size, place and background vary with `rng`, so that no two pictures are the same."""
    colour, curve, opening, slope, eye = EXPRESSIONS[emotion]
    image = Image.new("RGB", (SIZE, SIZE), tuple(rng.randint(190, 255) for _ in range(3)))
    pen, radius = ImageDraw.Draw(image), SIZE * rng.uniform(0.3, 0.4)
    centre = [SIZE * rng.uniform(0.43, 0.57) for _ in range(2)]

    def at(x: float, y: float) -> tuple[float, float]:
        return centre[0] + radius * x, centre[1] + radius * y

    pen.circle(at(0, 0), radius, colour, "black", 2)
    for side in (-1, 1):
        pen.circle(at(0.35 * side, -0.18), radius * eye, "black")
        pen.line([at(0.15 * side, -0.48 + slope), at(0.55 * side, -0.48 - slope)], "black", 4)
    angles = [step * math.tau / 32 for step in range(33)]
    lips = [at(0.45 * math.cos(a), 0.45 + curve * math.sin(a) ** 2 + opening * math.sin(a)) for a in angles]
    pen.polygon(lips, "black")
    pen.line(lips, "black", 4)
    return image


def write_with_faces(path: Path, dialogues: Sequence[Dialogue]) -> Path:
    """Write JSON Lines, with a face for each turn. A face that is there stays, and so do its features."""
    lines = []
    for dialogue in dialogues:
        turns = []
        for index, turn in enumerate(dialogue.turns):
            face = Path("pictures", f"{dialogue.id}_{index}.png")
            if not (path.parent / face).exists():
                with replacing(path.parent / face) as partial:
                    draw_face(turn.emotion or "neutral", random.Random(face.name)).save(partial, "PNG")
            turns.append(replace(turn, media=Media(face)))
        lines.append(json.dumps(dialogue_to_json(replace(dialogue, turns=tuple(turns)))) + "\n")
    write_text(path, "".join(lines))
    return path
