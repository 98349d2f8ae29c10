"""Which files a path names, whether they are text, Parquet or Zarr, and where they are staged."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import splitext
from typing import IO, Self
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
from dask.utils import natural_sort_key

from ..._storage.locations import Location, with_retries
from ..._warnings import warn

_COMPRESSIONS: dict[str, Callable] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file, mode: (pa.input_stream if mode == "rb" else pa.output_stream)(
        file, "zstd"
    ),
}
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_PARQUET = (".parquet", ".parq", ".pq")
_WILDCARD = re.compile(r"[*?\[]")
# Such as .DS_Store, Spark's _SUCCESS and _temporary/, and notes. But "_year=2024/" holds rows.
_NO_ROWS = re.compile(
    r"/\.|/_[^/=]*/|/_[^/.]*$|/(readme|licen[cs]e|thumbs\.db)[^/]*$|\.(md|json|ya?ml|crc|ini)$",
    re.IGNORECASE,
)

_MARKER = "in-use"


def through_compression(file: Location, stream: IO[bytes], mode: str) -> IO[bytes]:
    """The plain bytes of a stream that is compressed as the name of `file` says."""
    opener = _COMPRESSIONS.get(splitext(file.url.lower())[1])
    return opener(stream, mode) if opener else stream


def separator_of(file: Location) -> str | None:
    """The separator that a file's extension stands for; None if it is not one of text."""
    name, ending = splitext(file.url.lower())
    return _SEPARATORS.get(splitext(name)[1] if ending in _COMPRESSIONS else ending)


def has_table_name(file: Location) -> bool:
    return bool(separator_of(file)) or file.url.lower().endswith(_PARQUET)


def is_parquet(file: Location) -> bool:
    """By its name, or else by its first bytes."""
    if has_table_name(file):
        return not separator_of(file)
    filesystem, path = file.filesystem()
    return with_retries(file, lambda: filesystem.head(path, 4)) == b"PAR1"


def is_table(place: Location) -> bool:
    """Whether to read table files here, and not a store."""
    is_zip = place.local and not has_table_name(place) and zipfile.is_zipfile(place.url)
    if is_zip or place.url.endswith(".zip") or place.is_zarr():
        return False
    return has_table_name(place) or bool(place.kind() or _WILDCARD.search(place.url))


def find_files(place: Location) -> list[tuple[Location, dict[str, str | None]]]:
    """The files of a path, a folder or a pattern in order, each with the keys of its folders."""
    kind, root = place.kind(), place.url
    files = [place] if kind == "file" else _files_in(place) if kind else []
    if kind is None and _WILDCARD.search(place.url):
        filesystem, pattern = place.filesystem()
        root = place.url[: _WILDCARD.split(place.url)[0].rfind("/")]
        below = place.url.removeprefix(root)
        for name, facts in with_retries(
            place, lambda: filesystem.glob(pattern, detail=True)
        ).items():
            rest, is_folder = name[len(pattern) - len(below) :], facts["type"] == "directory"
            if not _NO_ROWS.search(rest + "/" * is_folder) or _NO_ROWS.search(below):
                match = replace(place, url=root + rest)
                files += _files_in(match) if is_folder else [match]
    if not files:
        raise FileNotFoundError(f"There is no table file at {place}.")
    # As Dask does: part.2.parquet comes before part.10.parquet, and text files go by their names.
    is_text = all(map(separator_of, files))
    files.sort(key=lambda file: [file.url] if is_text else natural_sort_key(file.url))
    return [(file, _keys(file.url.removeprefix(root))) for file in files]


def _files_in(folder: Location) -> list[Location]:
    """All that may hold rows, whatever their endings."""
    filesystem, path = folder.filesystem()
    # Given a schema, Arrow lists the files without opening any.
    found = with_retries(
        folder,
        lambda: ds.dataset(path, pa.schema([]), filesystem=filesystem, ignore_prefixes=["."]).files,
    )
    if folder.local:  # It passes over a broken link, which should fail when it is opened.
        found += [str(link) for link in Path(path).rglob("*") if not link.exists()]
    names = [name.removeprefix(path) for name in found]
    if any("/_delta_log/" in name for name in names):
        raise ValueError(
            f"{folder} is a Delta table, whose folder also keeps rows that were deleted. "
            "Export it to Parquet."
        )
    if described := [name for name in names if re.fullmatch(r"(/[^_/][^/]*)+\.json", name)]:
        warn(f"{folder}{described[0]} is left out, since JSON is taken to describe a table.")
    return [folder.sibling(name) for name in names if not _NO_ROWS.search(name)]


def _keys(path: str) -> dict[str, str | None]:
    """Folders such as month=01 as text, since Arrow's own partitioning would make 1 of 01."""
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, value in re.findall(r"/([^/=]+)=([^/]*)(?=/)", path)
    }


@dataclass(frozen=True)
class Scratch:
    """It is made when it is first needed, and removed on leaving."""

    location: Location
    private: bool  # whether other users are kept out; remote workers may run as another user

    @classmethod
    def under(cls, parent: Location, private: bool) -> Scratch:
        # Readers of a folder of tables, this package's too, pass over names that begin with a dot.
        return cls(parent / f".dask-twelm-{uuid.uuid4().hex[:12]}", private)

    def make(self) -> Location:
        try:
            if self.location.local:
                os.makedirs(self.location.url, 0o700 if self.private else 0o777, exist_ok=True)
            (self.location / _MARKER).write(b"")
        except OSError as error:
            raise OSError(
                f"Cannot make the temporary folder {self.location}: {error} "
                "Name another place with --scratch."
            ) from error
        return self.location

    def check_shared(self) -> None:
        """A worker calls this before it writes here."""
        if (self.location / _MARKER).kind() is None:
            raise FileNotFoundError(
                f"A worker cannot see the temporary folder {self.location}. Name a folder or a "
                "bucket that all workers share with --scratch."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            (self.location / _MARKER).remove()  # Tasks that are still running stop at this.
            if self.location.local:
                shutil.rmtree(self.location.url)
            else:
                for key in self.location.keys():  # noqa: SIM118
                    (self.location / key).remove()
