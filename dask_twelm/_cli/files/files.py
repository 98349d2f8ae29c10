"""Which files a path names, and whether they are text, Parquet or a Zarr store."""

from __future__ import annotations

import re
import zipfile
from dataclasses import dataclass, replace
from posixpath import splitext

from dask.utils import natural_sort_key

from ..._storage.locations import Location, with_retries

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_PARQUET = (".parquet", ".parq", ".pq")
_WILDCARD = re.compile(r"[*?\[]")
_HIDDEN = re.compile(r"(^|/)[._]")  # such as _SUCCESS and .DS_Store


@dataclass(frozen=True)
class CsvOptions:
    """What the user has said about a file of text. None and empty values are not said."""

    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    na_values: tuple[str, ...] = ()
    date_formats: tuple[str, ...] = ()

    @property
    def mean_text(self) -> bool:
        """Whether the file is text whatever its name. Dates may be text in Parquet too."""
        return replace(self, date_formats=()) != CsvOptions()


def compression_of(file: Location) -> str | None:
    return _COMPRESSIONS.get(splitext(file.url.lower())[1])


def separator_of(file: Location) -> str | None:
    """The separator that a file's extension stands for; None if it is not one of text."""
    name = file.url.lower()
    return _SEPARATORS.get(splitext(splitext(name)[0] if compression_of(file) else name)[1])


def has_table_name(file: Location) -> bool:
    return bool(separator_of(file)) or file.url.lower().endswith(_PARQUET)


def is_table(place: Location, options: CsvOptions) -> bool:
    """Whether to read table files here, and not a store."""
    if options.mean_text:
        return True
    if place.url.endswith(".zip") or (place.local and _is_zip(place.url)):
        return False
    if place.is_zarr():
        return False
    return has_table_name(place) or bool(place.kind() or _WILDCARD.search(place.url))


def _is_zip(path: str) -> bool:
    return not path.lower().endswith(_PARQUET) and zipfile.is_zipfile(path)


def find_files(place: Location) -> tuple[list[Location], str]:
    """The files of a path, a folder or a pattern in order, and the start that they all share."""
    kind = place.kind()
    if kind == "file":
        return [place], place.url
    if kind is None and _WILDCARD.search(place.url):
        filesystem, pattern = place.filesystem()
        root = place.url[: _WILDCARD.split(place.url)[0].rfind("/")]
        found = with_retries(place, lambda: filesystem.glob(pattern, detail=True))
        skipped = len(pattern) - len(place.url.removeprefix(root))
        files = []
        for name, facts in found.items():
            match = replace(place, url=root + name[skipped:])
            if not _HIDDEN.search(name[skipped:]) or _HIDDEN.search(place.url.removeprefix(root)):
                files += _files_in(match) if facts["type"] == "directory" else [match]
    else:
        root, files = place.url, _files_in(place) if kind else []
    if not files:
        raise FileNotFoundError(f"There is no table file at {place}.")
    # As Dask does: part.2.parquet comes before part.10.parquet, and text files go by their names.
    is_text = all(map(separator_of, files))
    return sorted(files, key=lambda f: [f.url] if is_text else natural_sort_key(f.url)), root


def _files_in(folder: Location) -> list[Location]:
    """Parquet files if there are any, else text files, else all that are not hidden."""
    files = [folder / key for key in folder.keys() if not _HIDDEN.search(key)]  # noqa: SIM118
    parquet = [file for file in files if file.url.lower().endswith(_PARQUET)]
    return parquet or list(filter(separator_of, files)) or files
