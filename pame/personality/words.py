"""Text -> the hash buckets of its words, less the words that give a type away."""

import re
from zlib import crc32

from pame.dialogue import AXES
from pame.io.text import clean_text

BUCKETS = 2**17

_LETTER = r"[^\W\d_]"
_URL = re.compile(r"(?:https?://|www\.)\S+")
_WORD = re.compile(rf"{_LETTER}+(?:'{_LETTER}+)*|[!?]")

_AXES = [axis.lower() for axis in AXES]
_TYPE = "".join(f"[{axis}]" for axis in _AXES)
_OPEN_TYPE = "".join(f"[{axis}x*_]" for axis in _AXES)
# Pairs that start with E or I are left out: "in", "is" and "it" are words.
_PART_OF_TYPE = "[ei][sn][tf]|[sn][tf][jp]?|[eisntf][jp]"
_NAME = re.compile(
    rf"""(?<!{_LETTER})
    (?:
        {_LETTER}*{_TYPE}{_LETTER}*(?:-[at])?                 # INFP, INFP-T, INFPness, anINFP
      | {_OPEN_TYPE}(?:-[at])?                                # xNFP, INxx, E*T*
      | {_PART_OF_TYPE}                                       # NF, STJ
      | (?!fine|nine|sine|site|tine|fete)(?:[nstf][ie]){{1,2}}  # Ni, NiFe
    )
    (?:'?s)?(?!{_LETTER})""",
    re.VERBOSE,
)


def words(text: str, masked: bool = True) -> list[str]:
    """Lower-cased words, `!` and `?`. A masked name leaves no token, since its count is a hint too."""
    text = _URL.sub(" ", clean_text(text).lower())
    return _WORD.findall(_NAME.sub(" ", text) if masked else text)


def buckets(text: str, masked: bool = True) -> list[int]:
    return [crc32(word.encode()) % BUCKETS for word in words(text, masked)]
