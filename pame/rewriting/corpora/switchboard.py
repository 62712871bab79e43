"""The Switchboard Dialog Act corpus (Jurafsky et al. 1997), as cleaned and split by Duran et al. 2021."""

import gzip
import re
import tarfile
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from pame.data_modules.corpus import known_split
from pame.data_modules.download import DownloadError, fetch_resumably
from pame.errors import UserError
from pame.io.cache import cache_folder, sole_writer
from pame.io.text import clean_text, read_text
from pame.rewriting.corpora.sentences import Sentence, SentenceCorpus
from pame.sentence_models.acts import SWITCHBOARD

URL = "https://github.com/NathanDuran/Switchboard-Corpus/archive/2aec5da.tar.gz"
FOLDERS = {"train": "train", "valid": "val", "test": "test"}
PUBLISHED = {"train": 192_390, "valid": 3_272, "test": 4_078}
_MEMBER = re.compile(r"(?:.*/)?(train|val|test)/(\d+)\.txt")


class Switchboard(SentenceCorpus):
    name = "swda"
    labels = SWITCHBOARD

    def read(self, split: str) -> list[Sentence]:
        files = sorted(self._files.get(FOLDERS[known_split(split)], {}).items())
        sentences = [sentence for id, (where, text) in files for sentence in _utterances(id, where, text)]
        if self.root is None and len(sentences) != PUBLISHED[split]:
            raise DownloadError(
                f"{self._source} has {len(sentences):,} {split} utterances, and not {PUBLISHED[split]:,}. "
                "Delete it to download it again."
            )
        if not sentences:
            raise UserError(
                f"There is no {FOLDERS[split]}/<number>.txt in {self.root}. Point data.root at the folder "
                "or the .tar.gz that holds train, val and test."
            )
        return sentences

    @cached_property
    def _source(self) -> Path:
        if self.root is None:
            with sole_writer(folder := cache_folder(self.name)):
                if not (archive := folder / Path(URL).name).exists():
                    fetch_resumably(URL, archive)
            return archive
        places = (self.root, self.root / "swda_data", self.root / self.name)
        unpacked = (place for place in places if (place / "test").is_dir())
        return next(unpacked, None) or next(
            (a for p in places for a in sorted(p.glob("*.tar.gz"))), self.root
        )

    @cached_property
    def _files(self) -> dict[str, dict[str, tuple[str, str]]]:
        """By folder and conversation: where each file is, and its text."""
        files: dict[str, dict[str, tuple[str, str]]] = {}
        read = _packed if self._source.is_file() else _unpacked
        for where, match, text in read(self._source):
            files.setdefault(match[1], {})[match[2]] = where, text
        return files


def _unpacked(folder: Path) -> Iterator[tuple[str, re.Match[str], str]]:
    for path in folder.glob("*/*.txt"):
        if match := _MEMBER.fullmatch(path.as_posix()):
            yield str(path), match, read_text(path)


def _packed(archive: Path) -> Iterator[tuple[str, re.Match[str], str]]:
    try:
        with tarfile.open(archive) as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                if (match := _MEMBER.fullmatch(member.name)) and (file := tar.extractfile(member)):
                    yield f"{archive}, {member.name}", match, file.read().decode("utf-8-sig")
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
        raise UserError(f"{archive} is damaged ({error}). Fetch it again.") from None


def _utterances(conversation: str, where: str, text: str) -> Iterator[Sentence]:
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip("| \t\r"):
            continue
        words, _, tag = line.partition("|")[2].rpartition("|")
        if not words.strip() or (tag := tag.strip().lower()) not in SWITCHBOARD:
            raise UserError(f"{where}, line {number}: expected speaker|text|tag, with one of SwDA's 41 tags.")
        yield Sentence(conversation, clean_text(words), SWITCHBOARD.index(tag))
