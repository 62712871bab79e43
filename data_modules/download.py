"""Fetching a corpus into the cache. A file gets its final name only once it is verified."""

import gzip
import logging
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import pooch
import requests
from tqdm import tqdm

from pame.errors import UserError
from pame.io.atomic import writing
from pame.io.cache import sole_writer

TIMEOUT = (5, 30)  # seconds to connect, and between bytes
USE_A_COPY = "Or point data.root (or --root) at a copy that you already have."

log = logging.getLogger(__name__)


class DownloadError(UserError):
    """The corpus could not be fetched, so trying another split is of no use."""


def fetch_files(base_url: str, sha256: Mapping[str, str], folder: Path) -> None:
    """Download those of the files named in `sha256` that `folder` lacks."""
    with _staging(folder) as staging:
        urls = {name: f"{base_url}/{name}" for name in sha256 if not (folder / name).is_file()}
        cure = "\n  ".join(["Fetch", *urls.values()]) + f"\ninto {folder}. {USE_A_COPY}"
        for name, url in urls.items():
            _download(url, staging / name, cure)
            if pooch.file_hash(str(staging / name)) != sha256[name]:
                raise DownloadError(f"The download of {name} has the wrong checksum. Try again. {cure}")
            (staging / name).replace(folder / name)


def fetch_archive(url: str, names: Sequence[str], folder: Path, sha256: str | Mapping[str, str]) -> None:
    """Put the named members of a .tar.gz or .zip into `folder`, from a copy of it there or else from `url`.

    `sha256` is the archive's, or that of each of those members.
    """
    archive = folder / PurePosixPath(url).name
    cure = f"Fetch\n  {url}\ninto {folder}. {USE_A_COPY}"
    with _staging(folder) as staging:
        if all((folder / name).exists() for name in names):
            return
        source = str(archive) if archive.is_file() else url
        if source == url:
            archive = staging / archive.name
            _download(url, archive, cure)
        try:
            if isinstance(sha256, str):
                _verify(archive, sha256)
            (_unzip if archive.suffix == ".zip" else _extract)(archive, names, staging)
            if missing := [name for name in names if not (staging / name).exists()]:
                raise UserError(f"it lacks {', '.join(missing)}")
            for name, digest in sha256.items() if isinstance(sha256, Mapping) else ():
                _verify(staging / name, digest)
        except (
            UserError,
            tarfile.TarError,
            gzip.BadGzipFile,
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
        ) as error:
            cause = str(error).replace(f"{staging}{os.sep}", "")
            raise DownloadError(
                f"{source} is damaged or not the expected archive ({cause}). {cure}"
            ) from None
        for name in names:
            if not (folder / name).exists():
                (staging / name).replace(folder / name)


def fetch_resumably(url: str, path: Path) -> None:
    """Download a large file, continuing from what an earlier attempt left. The caller verifies it."""
    partial = path.with_name(f"{path.name}.partial")
    have = partial.stat().st_size if partial.exists() else 0
    log.info("Downloading %s", url)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            whole_already = have and response.status_code == requests.codes.range_not_satisfiable
            if not whole_already:
                response.raise_for_status()
                have = have if response.status_code == requests.codes.partial_content else 0
                size = have + int(response.headers.get("Content-Length", 0))
                with (
                    writing(partial),
                    partial.open("ab" if have else "wb") as file,
                    tqdm(total=size, initial=have, unit="B", unit_scale=True, mininterval=1) as progress,
                ):
                    for chunk in response.iter_content(2**16):
                        progress.update(file.write(chunk))
    except requests.RequestException as error:
        raise DownloadError(
            f"Cannot download {path.name} ({_cause(error)}). The same command continues from here. "
            f"Or fetch\n  {url}\ninto {path.parent}. {USE_A_COPY}"
        ) from None
    partial.replace(path)


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A scratch folder for one process at a time, inside `folder` so that a move out of it is atomic."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(prefix=".partial-", dir=folder)
    except OSError as error:
        raise DownloadError(
            f"Cannot write to {folder}: {error.strerror}. Set PAME_CACHE to another folder. {USE_A_COPY}"
        ) from None
    with scratch as name, sole_writer(folder), writing(folder):
        yield Path(name)


def _download(url: str, path: Path, cure: str) -> None:
    log.info("Downloading %s", url)
    try:
        pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT, chunk_size=2**16)(url, str(path), None)
    except requests.RequestException as error:
        raise DownloadError(f"Cannot download {path.name} ({_cause(error)}). {cure}") from None


def _verify(path: Path, sha256: str) -> None:
    if pooch.file_hash(str(path)) != sha256:
        raise UserError(f"{path.name} has the wrong checksum")


def _cause(error: requests.RequestException) -> str:
    return "no connection, or it broke" if error.response is None else f"HTTP {error.response.status_code}"


def _extract(archive: Path, names: Sequence[str], folder: Path) -> None:
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for member in tar:
            name = PurePosixPath(member.name).name
            if name in names and member.isfile() and (content := tar.extractfile(member)):
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
        # gzip checks its CRC only at the end of the stream, which tar stops short of.
        while stream.read(2**16):
            pass


def _unzip(archive: Path, names: Sequence[str], folder: Path) -> None:
    with zipfile.ZipFile(archive) as packed:
        for member in packed.namelist():
            if (name := PurePosixPath(member).name) in names:
                (folder / name).write_bytes(packed.read(member))
