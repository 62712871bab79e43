"""Loading a model that the user names by a folder or by a Hugging Face Hub id."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from pame.errors import UserError, first_line
from pame.io.atomic import writing
from pame.io.paths import Name, with_home
from pame.io.versioned import read_versioned

PROBE_SECONDS = 10
_ID = re.compile(r"(\w[\w.-]*)(/[\w.-]+)?", re.ASCII)
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_TODAY = datetime(2026, 1, 1)
_NOW = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


def is_hub_id(name: Name, bare: bool = False) -> bool:
    """A mistyped run must not fetch a stranger's model, so `a/b` is local if there is a folder `a`.

    With `bare`, an id may lack its owner, as `roberta-base` does.
    """
    match = _ID.fullmatch(name) if isinstance(name, str) else None
    return bool(match and (bare or match[2]) and match[1] != "checkpoints" and not Path(match[1]).is_dir())


def is_unfinished_run(name: Name) -> bool:
    record = with_home(name) / "run.json"
    return record.exists() and not read_versioned(record, sys.maxsize).get("finished")


def refuse_run_without_model(name: Name) -> None:
    """`name` is a run of any kind, or its `model/` folder."""
    run = path.parent if (path := with_home(name)).name == "model" else path
    if not any(
        (run / "model" / file).exists() for file in ("model.json", "config.json")
    ) and is_unfinished_run(run):
        raise UserError(
            f"{run} has no model yet, as its training has not saved one. Wait for its first validation or, "
            "if it has stopped, repeat the command that began it."
        )


@contextmanager
def loading(what: str, name: Name, cure: str) -> Iterator[str]:
    """Yields what `from_pretrained` takes, and turns the block's failure into a message."""
    from huggingface_hub.constants import HF_HUB_CACHE
    from transformers.utils import logging

    refuse_run_without_model(name)
    path = with_home(name)
    folder = next((place for place in (path / "model", path) if (place / "config.json").is_file()), None)
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        if folder is None and not is_hub_id(name, bare=True):
            raise UserError(f"There is no {what} in {name}. {cure}")
        with writing(HF_HUB_CACHE):
            yield str(folder or name)
    except UserError:
        raise
    except Exception as error:  # each format of weights has errors of its own
        raise UserError(f"Cannot load the {what} '{name}': {first_line(error)}\n{cure}") from None
    finally:
        logging.set_verbosity(verbosity)


def load_model(kind: Any, source: str, needs: Callable[[str], bool] = lambda _: True, **options: Any) -> Any:
    """For inside `loading`. transformers would fill a missing weight at random, which looks plausible."""
    options = {"dtype": "float32", "trust_remote_code": False} | options
    with _without_conversion():
        model, found = kind.from_pretrained(source, output_loading_info=True, **options)
    if missing := sorted(key for key in found["missing_keys"] if needs(key) and "pooler." not in key):
        raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
    return model


def cached_or_reachable(name: str, files: Sequence[str], cure: str) -> str:
    """A Hub id's folder in the cache if that has `files`, or else `name`.

    For a model that one can do without. With no network, the Hub's client would try for a minute each time.
    """
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    if not is_hub_id(name):
        return name
    cached = [try_to_load_from_cache(name, file) for file in files]
    if all(isinstance(path, str) for path in cached):
        return str(Path(str(cached[0])).parent)
    try:
        get_hf_file_metadata(hf_hub_url(name, files[0]), timeout=PROBE_SECONDS)
    except Exception as error:  # the client raises many kinds
        raise UserError(f"Cannot download '{name}': {first_line(error)}\n{cure}") from None
    return name


def model_identity(source: str) -> str:
    """It differs whenever the weights may: a Hub id's commit, or the sizes and times of a folder's files."""
    from huggingface_hub import hf_hub_download

    if not (folder := Path(source)).is_dir():
        commit = Path(hf_hub_download(source, "config.json")).parent.name
        return f"{source}@{commit}"
    files = sorted((file.name, file.stat()) for file in folder.iterdir() if file.is_file())
    return json.dumps([str(folder.resolve()), [(name, s.st_size, s.st_mtime_ns) for name, s in files]])


def with_fixed_date(chat_template: str) -> str:
    """One that writes today's date would give other tokens, and so other results, on a later day."""
    return _NOW.sub(lambda call: repr(_TODAY.strftime(call[2])), chat_template)


@contextmanager
def _without_conversion() -> Iterator[None]:
    """Of a model without safetensors, such as BLIP, transformers would also download a converted copy."""
    was_set = _NO_CONVERSION in os.environ
    os.environ.setdefault(_NO_CONVERSION, "1")
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop(_NO_CONVERSION, None)
