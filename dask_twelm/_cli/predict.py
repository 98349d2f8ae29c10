"""The commands that apply a model to rows: `predict`, `score`, `suggest` and `suspects`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

import dask_twelm

from . import options
from .options import Names

applying = options.together(
    *map(click.argument, ("model", "data", "output")),
    options.keep,
    options.features,
    options.drop,
    options.overwrite,
)
_reviewing = options.together(
    click.option("-n", required=True, type=click.IntRange(min=1), help="How many rows."),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Fixes the result."),
)


def application(features: Names, drop: Names, keep: Names, **given: Any) -> Any:
    from .inputs import Selection
    from .outputs import Application

    return Application(selection=Selection(features, drop, keep), **given)


@click.command()
@applying
@click.option("--probabilities", is_flag=True, help="Also write each class's probability.")
@click.option("--scores", is_flag=True, help="Also write the decision function.")
@click.option(
    "--quantile",
    "quantiles",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="Q",
    multiple=True,
    help="Also write the value that this share of targets stays below, repeatable.",
)
@options.threshold
@options.job
def predict(
    output: str,
    probabilities: bool,
    scores: bool,
    quantiles: tuple[float, ...],
    threshold: float | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Write MODEL's predictions for DATA to OUTPUT, in the order of the rows.

    DATA is Parquet, CSV or a Zarr store. An OUTPUT that ends in .parquet, .csv or .tsv is such a
    file, with the column "prediction". Any other is a store, with the array "y".
    """
    from .outputs import Predictions, set_threshold

    if output.lower().endswith((*options.OTHER_FORMATS, ".txt")):
        raise click.UsageError("End the name of OUTPUT in .parquet, .csv, .tsv or .zarr.")
    applied = application(output=output, **given)
    set_threshold(applied.model, threshold)
    predictions = Predictions(applied.model, probabilities, scores, quantiles)
    with applied.job.running():
        if applied.to_table:
            result = applied.write_table(predictions.columns)
        else:
            result = applied.write_store(predictions)
    options.report({"table" if applied.to_table else "store": output, **result}, as_json)


@click.command()
@click.argument("model")
@click.argument("data")
@options.features
@options.drop
@options.labels
@options.threshold
@options.job
def score(
    model: str,
    data: str,
    features: Names,
    drop: Names,
    labels: str,
    threshold: float | None,
    as_json: bool,
    **where: Any,
) -> None:
    """Print MODEL's metrics on the labelled rows of DATA, and those of a constant answer.

    DATA is Parquet, CSV or a Zarr store. The constant is the classes' shares in DATA, or the mean
    of its targets.
    """
    from .._evaluation.evaluation import evaluate_beside_constant
    from .inputs import Expected, Selection
    from .job import Job
    from .outputs import set_threshold

    job = Job(None, **where)
    fitted = dask_twelm.load(model).set_params(verbose=job.progress.verbose)
    set_threshold(fitted, threshold)
    selection, expected = Selection(features, drop, columns={"y": labels}), Expected.by(fitted)
    source = job.open(data, selection, expected.names)
    with job.running():
        X, columns = source.to_apply(selection, expected)
        metrics, constant = evaluate_beside_constant(fitted, X, columns["y"])
    result = _numbers(metrics) | {"rows": X.array.shape[0], "constant": _numbers(constant)}
    if "curves" in metrics:
        names, counts = metrics["curves"]["labels"], metrics["confusion_matrix"].astype(int)
        result["labels"] = names
        lines = dict(zip(map(str, names), counts, strict=True))
        result["confusion_matrix"] = counts if as_json else lines
    if drift := metrics.get("drift"):
        result["drift"] = drift if as_json else _in_words(drift)
    options.report(result, as_json)


def _in_words(drift: dict[str, Any]) -> dict[str, list[str] | str]:
    lines: dict[str, list[str] | str] = {
        f"column {name!r}": [
            f"{kind.replace('_', ' ')} {share['now']:.0%} (at fit {share['at_fit']:.0%})"
            for kind, share in found.items()
        ]
        for name, found in drift["columns"].items()
    }
    if drift["far"] is not None:
        lines["rows far from the training data"] = f"{drift['far']:.0%}"
    return lines


def _numbers(metrics: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN."""
    return {name: v if v == v else None for name, v in metrics.items() if isinstance(v, float)}


@click.command()
@applying
@_reviewing
@click.option(
    "--labels",
    metavar="NAME",
    help="The column or array of the labels so far.  [default: y, if there is one]",
)
@options.job
def suggest(n: int, labels: str | None, seed: int | None, as_json: bool, **given: Any) -> None:
    """Write the N rows of DATA that are most worth labelling next to OUTPUT.

    OUTPUT is a .parquet, .csv or .tsv file with the columns "row", counted from 0, and
    "prediction". Rows that have a label are never written.
    """
    from .._evaluation.labelling import rows_to_label

    review = application(**given)
    if labels is None and review.source.has("y") and "y" not in review.expected.names:
        labels = "y"
    with review.job.running():
        X, columns = review.read_to_review(y=labels)
        rows = rows_to_label(review.model, X, n, y=columns.get("y"), random_state=seed)
        if not len(rows):
            raise ValueError("No row is left to label. Leave the labels of new rows empty, or -1.")
        predicted = review.model.predict(replace(X, array=X.array[rows])).compute()
        result = review.write_rows(rows, predicted)
    options.report(result, as_json)


@click.command()
@applying
@_reviewing
@options.labels
@click.option("--groups", metavar="NAME", help="A column or array whose rows are judged together.")
@options.job
def suspects(
    n: int, labels: str, groups: str | None, seed: int | None, as_json: bool, **given: Any
) -> None:
    """Write the N rows of DATA whose labels are most likely wrong to OUTPUT, worst first.

    OUTPUT is a .parquet, .csv or .tsv file with "row", counted from 0, the labels, and the
    "prediction" of a model like MODEL that was fitted without that row. It takes five such fits.
    """
    from .._evaluation.labelling import find_suspects

    review = application(keep=(*given.pop("keep"), labels), **given)
    with review.job.running():
        X, columns = review.read_to_review(y=labels, groups=groups)
        found = find_suspects(review.model, X, columns["y"], n, columns.get("groups"), seed)
        result = review.write_rows(found.index, found.predicted)
    options.report(result, as_json)
