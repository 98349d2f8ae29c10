"""Which files a path names, and the pieces of Parquet that tasks read."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate
from math import ceil
from pathlib import Path
from posixpath import splitext
from typing import IO
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from dask.utils import natural_sort_key

from .._progress import warn
from .._storage.locations import Location, with_retries
from .._tables.table import match_columns

OTHER_FORMATS = (".arrow", ".feather", ".json", ".jsonl", ".npy", ".npz", ".ods", ".xls", ".xlsx")
PIECE_ROWS, _PIECE_VALUES, _PIECE_BYTES = 2**18, 2**23, 2**26
_COMPRESSIONS: dict[str, Callable] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda it, mode: (pa.input_stream if mode == "rb" else pa.output_stream)(it, "zstd"),
}
_WILDCARD = re.compile(r"[*?\[]")
# Such as .DS_Store, Spark's _SUCCESS and _temporary/, and notes. But "_year=2024/" holds rows.
_NO_ROWS = re.compile(
    r"/\.|/_[^/=]*/|/_[^/.]*$|/(readme|licen[cs]e|thumbs\.db)[^/]*$|\.(md|json|ya?ml|crc|ini)$",
    re.IGNORECASE,
)


def through_compression(file: Location, stream: IO[bytes], mode: str) -> IO[bytes]:
    """The plain bytes of a stream that is compressed as the name of `file` says."""
    opener = _COMPRESSIONS.get(splitext(file.url.lower())[1])
    return opener(stream, mode) if opener else stream


def separator_of(file: Location) -> str | None:
    """The separator that a file's extension stands for; None if it is not one of text."""
    name, ending = splitext(file.url.lower())
    return {".csv": ",", ".tsv": "\t"}.get(splitext(name)[1] if ending in _COMPRESSIONS else ending)


def has_table_name(file: Location) -> bool:
    return bool(separator_of(file)) or file.url.lower().endswith((".parquet", ".parq", ".pq"))


def is_parquet(file: Location) -> bool:
    """By its name, or else by its first bytes."""
    if has_table_name(file):
        return not separator_of(file)
    filesystem, path = file.filesystem()
    return with_retries(file, lambda: filesystem.head(path, 4)) == b"PAR1"


def is_table(place: Location) -> bool:
    """Whether to read table files here, and not a store."""
    if place.url.lower().endswith((*OTHER_FORMATS, ".csv.zip")) and not place.is_zarr():
        raise ValueError(
            f"{place} is not CSV, Parquet or a Zarr store. Save or unpack it as one; `convert` "
            "does that for NumPy files."
        )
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
        matches = with_retries(place, lambda: filesystem.glob(pattern, detail=True))
        for name, facts in matches.items():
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
    how = {"schema": pa.schema([]), "filesystem": filesystem, "ignore_prefixes": ["."]}
    found = with_retries(folder, lambda: ds.dataset(path, **how).files)
    if folder.local:  # It passes over a broken link, which should fail when it is opened.
        found += [str(link) for link in Path(path).rglob("*") if not link.exists()]
    names = [name.removeprefix(path) for name in found]
    if any("/_delta_log/" in name for name in names):
        raise ValueError(f"{folder} is a Delta table, which keeps deleted rows. Export it first.")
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
class FilePiece:
    """Some rows of a Parquet file. `implied` has the columns that it does not store."""

    file: Location
    rows: range
    implied: Mapping[str, str | range | None] = field(default_factory=dict)

    def read(self, names: Sequence[str]) -> dict[str, pa.Array]:
        stored = [name for name in names if name not in self.implied]
        columns = with_retries(self.file, lambda: self._read(stored)) if stored else {}
        for name in self.implied.keys() & names:
            if isinstance(value := self.implied[name], range):
                columns[name] = pa.array(value[self.rows.start : self.rows.stop])
            else:
                columns[name] = pa.repeat(pa.scalar(value, pa.string()), len(self.rows))
        return columns

    def _read(self, names: list[str]) -> dict[str, pa.Array]:
        start, stop, batches = self.rows.start, self.rows.stop, []
        with _opened(self.file) as parquet:
            present = parquet.schema_arrow.names
            own = [present[at] for at in match_columns(names, present) if at is not None]
            starts = list(accumulate((group.num_rows for group in _groups(parquet)), initial=0))
            groups = range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
            # Parquet cannot seek within a row group, so the rows before ours are read and dropped.
            at, size = starts[groups[0]], min(2**13, len(self.rows))
            for batch in parquet.iter_batches(size, list(groups), own, use_threads=False):
                if at + len(batch) > start:
                    batches.append(batch[max(start - at, 0) : stop - at])
                if (at := at + len(batch)) >= stop:
                    break
        table = pa.Table.from_batches(batches)
        return {name: table[it].combine_chunks() for name, it in zip(names, own, strict=True)}


def cut_parquet(file: Location, keys: Mapping[str, str | None]) -> tuple[pa.Schema, list]:
    """A file's columns and its pieces, which join small row groups and cut large ones evenly."""
    with _opened(file) as parquet:
        schema, groups, n_rows = parquet.schema_arrow, _groups(parquet), parquet.metadata.num_rows
    implied: dict[str, str | range | None] = {n: keys[n] for n in keys if n not in schema.names}
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        # Of an index that counts up evenly, pandas saves only the ends.
        is_range = isinstance(index, dict) and index["name"] not in (None, *schema.names)
        if is_range and len(values := range(*map(index.get, ("start", "stop", "step")))) == n_rows:
            implied[index["name"]] = values
    for name, value in implied.items():
        schema = schema.append(pa.field(name, "int64" if isinstance(value, range) else "string"))
    if not n_rows:
        return schema, []
    group = max(groups, key=lambda it: it.num_rows)
    n_values = sum(group.column(at).num_values for at in range(group.num_columns))
    load = max(n_values / _PIECE_VALUES, group.total_byte_size / _PIECE_BYTES)
    load = max(load, group.num_rows / PIECE_ROWS)
    size = ceil(group.num_rows / ceil(load)) if load > 1 else group.num_rows * int(1 / load)
    spans = (range(n_rows)[start : start + size] for start in range(0, n_rows, size))
    return schema, [FilePiece(file, rows, implied) for rows in spans]


def _groups(parquet: pq.ParquetFile) -> list[pq.RowGroupMetaData]:
    return list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))


@contextmanager
def _opened(file: Location) -> Iterator[pq.ParquetFile]:
    filesystem, path = file.filesystem()
    with pa.OSFile(path) if file.local else filesystem.open(path, "rb") as stream:
        try:
            # As nanoseconds, the far dates of Spark's and Hive's files would wrap round.
            yield pq.ParquetFile(
                stream, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
        except (pa.ArrowInvalid, OSError) as error:
            if type(error) not in (pa.ArrowInvalid, OSError) or getattr(error, "errno", None):
                raise  # The disk or the network is at fault, and not the content.
            raise ValueError(f"{file} is damaged, or is not Parquet: {error}") from error
