"""The `predict` and `score` commands."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import dask_twelm

from . import options
from .options import Names

if TYPE_CHECKING:
    from .._types import Metrics

# These are not refused, since release 0.1 wrote a store under any name.
_OTHER_FORMATS = (".arrow", ".feather", ".json", ".jsonl", ".npy", ".npz", ".txt", ".xls", ".xlsx")


@click.command()
@click.argument("model")
@click.argument("data")
@click.argument("output")
@options.keep
@click.option("--probabilities", is_flag=True, help="Also write each class's probability.")
@click.option("--scores", is_flag=True, help="Also write the decision function.")
@options.features
@options.drop
@options.reading
@options.overwrite
@options.session
@options.as_json
def predict(
    model: str,
    data: str,
    output: str,
    keep: Names,
    probabilities: bool,
    scores: bool,
    features: Names,
    drop: Names,
    overwrite: bool,
    as_json: bool,
    **where: Any,
) -> None:
    """Write MODEL's predictions for DATA to OUTPUT, in the order of the rows.

    DATA is Parquet, CSV or a Zarr store. An OUTPUT that ends in .parquet, .csv or .tsv is such a
    file, with the column "prediction". Any other is a store, with the array "y".
    """
    from .._storage.locations import Location
    from .._warnings import warn
    from .files.files import has_table_name
    from .job import Job
    from .outputs import Outputs
    from .selection import Selection

    job, target = Job(output, **where), Location.of(output)
    outputs = Outputs(dask_twelm.load(model), probabilities, scores)
    source, to_table = job.open(data), has_table_name(target)
    job.protect(Location.of(model), "the model")
    (target.check_file_writable if to_table else target.check_writable)(overwrite)
    if output.lower().endswith(_OTHER_FORMATS):
        warn(f"{output} will be a Zarr store. For a table, end its name in .parquet or .csv.")
    write = outputs.write_table if to_table else outputs.write_store
    with job.running():
        selection = Selection(features, drop, {f"keep {name}": name for name in keep})
        result = write(job, source, selection, target, overwrite)
    options.report({"table" if to_table else "store": output, **result}, as_json)


@click.command()
@click.argument("model")
@click.argument("data")
@options.features
@options.drop
@options.labels
@options.reading
@options.session
@options.as_json
def score(
    model: str, data: str, features: Names, drop: Names, labels: str, as_json: bool, **where: Any
) -> None:
    """Print MODEL's metrics on the labelled rows of DATA, and those of a constant answer.

    DATA is Parquet, CSV or a Zarr store. The constant is the classes' shares in DATA, or the mean
    of its targets.
    """
    from .._evaluation.evaluation import evaluate_beside_constant
    from .job import Job
    from .selection import Expected, Selection

    job = Job(None, **where)
    fitted = dask_twelm.load(model).set_params(verbose=job.progress.verbose)
    source = job.open(data)
    with job.running():
        X, columns = source.to_apply(Selection(features, drop, {"y": labels}), Expected.by(fitted))
        metrics, constant = evaluate_beside_constant(fitted, X, columns["y"])
    result = _numbers(metrics) | {"rows": X.array.shape[0], "constant": _numbers(constant)}
    if "curves" in metrics:
        names, counts = metrics["curves"]["labels"], metrics["confusion_matrix"].astype(int)
        result["labels"] = names
        lines = dict(zip(map(str, names), counts, strict=True))
        result["confusion_matrix"] = counts if as_json else lines
    options.report(result, as_json)


def _numbers(metrics: Metrics) -> Metrics:
    """JSON has no NaN."""
    return {name: v if v == v else None for name, v in metrics.items() if isinstance(v, float)}
