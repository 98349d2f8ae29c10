"""The `suggest` and `suspects` commands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from . import options
from .options import Names


def _review_command(function: Callable[..., None]) -> click.Command:
    """A command with the arguments of `Review`."""
    for decorate in (
        options.as_json,
        options.session,
        options.overwrite,
        options.reading,
        click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Fixes the result."),
        options.drop,
        options.features,
        options.keep,
        click.option("-n", required=True, type=click.IntRange(min=1), help="How many rows."),
        *map(click.argument, ("output", "data", "model")),
    ):
        function = decorate(function)
    return click.command()(function)


@_review_command
@click.option(
    "--labels",
    metavar="NAME",
    help="The column or array of the labels so far.  [default: y, if there is one]",
)
def suggest(n: int, labels: str | None, seed: int | None, as_json: bool, **given: Any) -> None:
    """Write the N rows of DATA that are most worth labelling next to OUTPUT.

    OUTPUT is a .parquet, .csv or .tsv file with the columns "row", counted from 0, and
    "prediction". Rows that have a label are never written.
    """
    from dataclasses import replace

    from .._evaluation.suggestions import rows_to_label
    from .review import Review

    review = Review(**given)
    if labels is None and review.has_spare("y"):
        labels = "y"
    with review.job.running():
        X, columns = review.read(y=labels)
        rows = rows_to_label(review.model, X, n, y=columns.get("y"), random_state=seed)
        if not len(rows):
            raise ValueError("No row is left to label. Leave the labels of new rows empty, or -1.")
        predicted = review.model.predict(replace(X, array=X.array[rows])).compute()
        result = review.write(rows, predicted)
    options.report(result, as_json)


@_review_command
@options.labels
@click.option("--groups", metavar="NAME", help="A column or array whose rows are judged together.")
def suspects(
    n: int, labels: str, groups: str | None, seed: int | None, as_json: bool, **given: Any
) -> None:
    """Write the N rows of DATA whose labels are most likely wrong to OUTPUT, worst first.

    OUTPUT is a .parquet, .csv or .tsv file with "row", counted from 0, the labels, and the
    "prediction" of a model like MODEL that was fitted without that row. It takes five such fits.
    """
    from .._evaluation.suspects import find_suspects
    from .review import Review

    keep: Names = (*given.pop("keep"), labels)
    review = Review(keep=keep, **given)
    with review.job.running():
        X, columns = review.read(y=labels, groups=groups)
        found = find_suspects(review.model, X, columns["y"], n, columns.get("groups"), seed)
        result = review.write(found.index, found.predicted)
    options.report(result, as_json)
