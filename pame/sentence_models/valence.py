"""Which emotions of EmpatheticDialogues, MELD and IEMOCAP come with good news, and which with bad.

Left out as mixed: surprise, surprised, sentimental, nostalgic, caring, faithful, trusting and neutral.
"""

_GOOD = (
    "anticipating", "confident", "content", "excited", "grateful", "hopeful", "impressed", "joyful",
    "prepared", "proud",
    "joy", "happy",
)  # fmt: skip
_BAD = (
    "afraid", "angry", "annoyed", "anxious", "apprehensive", "ashamed", "devastated", "disappointed",
    "disgusted", "embarrassed", "furious", "guilty", "jealous", "lonely", "sad", "terrified",
    "anger", "disgust", "fear", "sadness", "frustrated",
)  # fmt: skip
VALENCE: dict[str, str] = dict.fromkeys(_GOOD, "good") | dict.fromkeys(_BAD, "bad")
