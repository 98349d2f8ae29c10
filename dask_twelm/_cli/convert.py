"""The `convert` command."""

from __future__ import annotations

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from . import options
from .options import Names

if TYPE_CHECKING:
    from .._types import Input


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
@options.drop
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
@options.job
def convert(
    source: str,
    store: str,
    labels: str | None,
    features: Names,
    drop: Names,
    extras: Names,
    chunk_rows: int | None,
    overwrite: bool,
    as_json: bool,
    **where: Any,
) -> None:
    """Convert Parquet, CSV, .npy or .npz to a Zarr store.

    Parquet and CSV may be a folder, a URL or a quoted pattern such as 'part-*.csv'. A store holds
    only numbers: give a table with text or dates straight to `fit`.
    """
    from .._storage.locations import Location
    from .._storage.zarr_writing import write_arrays
    from .._tables.containers import dataset_arrays
    from .inputs import Selection
    from .job import Job

    job = Job(store, **where)
    Location.of(store).check_writable(overwrite)
    if {"X", "y"} & set(extras):
        raise click.UsageError("--array cannot be X or y, which hold the features and the labels.")
    columns = ({"y": labels} if labels else {}) | {name: name for name in extras}
    selection = Selection(features, drop, columns=columns)
    table = None if source.endswith((".npy", ".npz")) else job.open(source, selection)
    # NumPy files are copied by this process, so a cluster would only stand idle.
    with job.running() if table else nullcontext():
        if table:
            X, more = table.to_store(selection)
            y = more.pop("y", None)
        else:
            X, y, more = _read_numpy(source, labels, features, drop, extras)
        arrays, names = dataset_arrays(X, y, more)
        write_arrays(
            store,
            arrays,
            feature_names=names,
            chunk_rows=chunk_rows,
            overwrite=overwrite,
            compute=job.write,
        )
    rows, columns = arrays["X"].shape
    result = {"store": store, "rows": rows, "features": columns, "labeled": y is not None}
    options.report(result, as_json)


def _read_numpy(
    source: str, labels: str | None, features: Names, drop: Names, extras: Names
) -> tuple[Input, Input, dict[str, Input]]:
    is_archive = source.endswith(".npz")
    if drop or len(features) > is_archive or (extras and not is_archive):
        raise click.UsageError("NumPy files have no named columns to keep or drop.")
    if not is_archive:
        return _load(source), _load(labels) if labels else None, {}
    with _load(source) as archive:
        name = features[0] if features else "X"
        labels = labels or ("y" if "y" in archive else None)
        if absent := [n for n in (name, labels, *extras) if n and n not in archive]:
            raise ValueError(f"{source} has no array {absent[0]!r}; it has {archive.files[:20]}.")
        return archive[name], archive[labels] if labels else None, {n: archive[n] for n in extras}


def _load(path: str) -> Input:
    from zipfile import BadZipFile

    import numpy as np

    try:
        return np.load(path, mmap_mode="r")
    except (ValueError, EOFError, BadZipFile) as error:
        raise ValueError(f"{path} is damaged, or is not a NumPy file of plain arrays.") from error
