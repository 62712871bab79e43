"""The test inputs of Qu et al. 2023, and GPT-4's rewrites of them under the seven methods."""

from pathlib import Path

from pame.data_modules.download import fetch_files
from pame.data_modules.rows import find_file
from pame.errors import UserError
from pame.io.cache import cache_folder
from pame.io.table import Row, read_table

NAME = "style_transfer"
URL = "https://raw.githubusercontent.com/toastedqu/empathy_style_transfer/f8e9eaf/data"
INPUTS = "inputs"
_FILES = {  # each with the end of its name, and its SHA-256
    INPUTS: ("", "747ab137014106c2e1eab35e9b7a5da1af54de54581a3b366f79b3452337dd96"),
    "zero-shot": ("_gen_zero", "91f179a79971c7666ffe83526456b3634a8cd2aeed98536483089e996119b13e"),
    "pairwise": ("_gen_pair", "a65cf5b75044f3a79c4d76fe46b19d9f3c07cb33239fd021997f1155cea07935"),
    "da-pairwise-implicit": (
        "_gen_pair_da",
        "ae324deb45a463bb8b36d8f8267f10841f869f6123b41fae8ec3e7d06764a867",
    ),
    "da-pairwise-explicit": (
        "_gen_pair_da_exp",
        "2e363162a8a8192366da7b7cd10856188e066b99d9c2e710ce664312a80f5fa5",
    ),
    "target": ("_gen", "8b0d1bc9f1fbbb3571c996a1bd25516804321e42a9367442f68ac0c3298ba655"),
    "da-target-implicit": ("_gen_da", "497ae969fabdedab05f01b1ce02c605014f283ee82d95c36aa502537df1fe90e"),
    "da-target-explicit": ("_gen_da_exp", "467c3bc28aeecd0f855c192a3b8b8afbf65469e66da1413e21312a90c691fa01"),
}
_NAMES = {key: f"ec_low_mean_emp{suffix}.csv" for key, (suffix, _) in _FILES.items()}


def read_released(root: Path | None) -> dict[str, list[dict[str, str]]]:
    """The rows of INPUTS and of each method, with the text as it was written."""
    if root is None:
        root = cache_folder(NAME)
        fetch_files(URL, {_NAMES[key]: digest for key, (_, digest) in _FILES.items()}, root)
    paths = {key: find_file(root, (NAME, "data"), name) for key, name in _NAMES.items()}
    tables = {key: list(read_table(path, ("conv_id", "turn_id", "utterance"))) for key, path in paths.items()}
    sources = tables.pop(INPUTS)
    inputs = [
        {"id": _id(row), "conversation": str(row.number("conv_id")), "source": row.cells["utterance"]}
        for row in sources
    ]
    released = {INPUTS: inputs}
    for method, rows in tables.items():
        if [*map(_id, rows)] != [*map(_id, sources)]:
            raise UserError(f"{paths[method]} has other turns than {paths[INPUTS]}. Fetch both again.")
        released[method] = [
            given | {"rewrite": row.cells["utterance"]} for given, row in zip(inputs, rows, strict=True)
        ]
    return released


def _id(row: Row) -> str:
    return f"{row.number('conv_id')}:{row.number('turn_id')}"
