"""The `convert` command."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import Any

import click

from . import options

Names = tuple[str, ...]

# These are gaps among numbers. Among words, only an empty cell is.
_GAPS = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"]
# "01" is a code, not the number 1.
_NUMBER = r" *[-+]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)? *"


@click.command()
@click.argument("source")
@click.argument("store")
@click.option(
    "--labels",
    metavar="NAME",
    help="The column of labels; for .npz, their array (default: y); for .npy, their file.",
)
@click.option(
    "--features",
    metavar="NAME",
    multiple=True,
    help="A column to keep, repeatable (default: all); for .npz, the array (default: X).",
)
@click.option("--drop", metavar="NAME", multiple=True, help="A column to leave out, repeatable.")
@click.option(
    "--array",
    "extras",
    metavar="NAME",
    multiple=True,
    help="A column or .npz array to store on its own, such as weights or groups; repeatable.",
)
@click.option(
    "--chunk-rows", type=click.IntRange(min=1), metavar="N", help="[default: 8 MiB a chunk]"
)
@options.overwrite
@options.session
@options.as_json
def convert(
    source: str,
    store: str,
    labels: str | None,
    features: tuple[str, ...],
    drop: tuple[str, ...],
    extras: tuple[str, ...],
    chunk_rows: int | None,
    overwrite: bool,
    as_json: bool,
    **where: Any,
) -> None:
    """Convert Parquet, CSV, .npy or .npz to a Zarr store.

    Parquet and CSV may be a URL or a quoted pattern such as 'part-*.csv'; Parquet, a folder too.
    """
    from .._io.locations import Location
    from .._io.store import dataset_arrays
    from .._io.zarr_writing import write_arrays
    from .session import Session

    session = Session(**where)
    Location.of(store).check_writable(overwrite)
    is_numpy = source.endswith((".npy", ".npz"))
    if {"X", "y"} & set(extras):
        raise click.UsageError("--array cannot be X or y, which hold the features and the labels.")
    X, y, more = (_read_numpy if is_numpy else _read_frame)(source, labels, features, drop, extras)
    # NumPy files are copied by this process, so a cluster would only stand idle.
    with nullcontext() if is_numpy else session.cluster():
        arrays, names = dataset_arrays(X, y, more)
        write_arrays(
            store,
            arrays,
            feature_names=names,
            chunk_rows=chunk_rows,
            overwrite=overwrite,
            compute=session.write,
        )
    rows, columns = arrays["X"].shape
    result = {"store": store, "rows": rows, "features": columns, "labeled": y is not None}
    options.report(result, as_json)


def _read_numpy(
    source: str, labels: str | None, features: Names, drop: Names, extras: Names
) -> tuple[Any, Any, dict[str, Any]]:
    is_archive = source.endswith(".npz")
    if drop or len(features) > is_archive or (extras and not is_archive):
        raise click.UsageError("NumPy files have no named columns to keep or drop.")
    if not is_archive:
        return _load(source), _load(labels) if labels else None, {}
    with _load(source) as archive:
        name = features[0] if features else "X"
        labels = labels or ("y" if "y" in archive else None)
        _check_names([name, labels, *extras], archive.files, f"{source} has no array")
        return archive[name], archive[labels] if labels else None, {n: archive[n] for n in extras}


def _load(path: str) -> Any:
    from zipfile import BadZipFile

    import numpy as np

    try:
        return np.load(path, mmap_mode="r")
    except (ValueError, EOFError, BadZipFile) as error:
        raise ValueError(f"{path} is damaged, or is not a NumPy file of plain arrays.") from error


def _read_frame(
    source: str, labels: str | None, features: Names, drop: Names, extras: Names
) -> tuple[Any, Any, dict[str, Any]]:
    try:
        import dask.dataframe as dd
    except ImportError as error:
        raise ImportError('Parquet and CSV need the extra "frames": install it.') from error

    if source.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
        frame = _read_csv(dd, source, [name for name in (labels, *extras) if name])
    else:
        try:
            frame = dd.read_parquet(source)
            frame.columns  # noqa: B018 (the files are opened only now)
        except (ValueError, FileNotFoundError) as error:
            raise ValueError(f"Cannot read {source} as Parquet: {error}") from error
    _check_names(
        [labels, *features, *drop, *extras], list(frame.columns), f"{source} has no column"
    )
    kept = [name for name in features or frame.columns if name not in (labels, *drop, *extras)]
    return frame[kept], frame[labels] if labels else None, {name: frame[name] for name in extras}


def _read_csv(dd: Any, source: str, label_columns: list[str]) -> Any:
    """Labels are numbers if all of them are. Otherwise they are text, exactly as written."""
    read = partial(
        dd.read_csv,
        source,
        sep="\t" if source.lower().removesuffix(".gz").endswith(".tsv") else ",",
        blocksize=None if source.lower().endswith(".gz") else "default",
        keep_default_na=False,
    )
    # Types are guessed from the first rows, and integers there may be followed by gaps.
    guess = read(dtype_backend="numpy_nullable", na_values=_GAPS)
    types = guess.dtypes.to_dict() | dict.fromkeys(guess.select_dtypes("integer"), "float64")
    as_text = {name: str for name in label_columns if types.pop(name, None) is not None}
    frame = read(dtype=types | as_text, na_values=dict.fromkeys(types, _GAPS))
    for name in as_text:
        text = frame[name]
        if (text.str.fullmatch(_NUMBER) | text.isin(_GAPS)).all().compute():
            frame[name] = dd.to_numeric(text, errors="coerce")
        else:
            frame[name] = text.mask(text == "")
    return frame


def _check_names(wanted: list[str | None], present: list[str], complaint: str) -> None:
    for name in wanted:
        if name is not None and name not in present:
            more = ", ..." if len(present) > 20 else "."
            raise ValueError(f"{complaint} {name!r}; it has {', '.join(present[:20])}{more}")
