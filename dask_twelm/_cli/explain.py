"""The command `explain`."""

from __future__ import annotations

from functools import partial
from typing import Any

import click

from . import options
from .predict import application, applying


@click.command()
@applying
@click.option("--label", metavar="CLASS", help="The class, or the output's position, to explain.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Draws other orders of columns.")
@options.job
def explain(output: str, label: str | None, seed: int | None, as_json: bool, **given: Any) -> None:
    """Write how much each column adds to MODEL's answer for each row of DATA.

    OUTPUT is a .parquet, .csv or .tsv file with a column for each feature, then "baseline". A row
    adds up to the prediction, or to the probability of --label: by default the second of two
    classes, and else the predicted one. A row costs a few thousand predictions.
    """
    from .._evaluation.explanation import Explainer

    applied = application(output=output, **given)
    if not applied.to_table:
        raise click.UsageError("OUTPUT is a table: end its name in .parquet, .csv or .tsv.")
    is_output = label and label.isdecimal() and not hasattr(applied.model, "classes_")
    explainer = Explainer.of(applied.model, int(label or 0) if is_output else label, None, seed)
    # A feature may be kept too, to be seen beside its share.
    kept = applied.selection.keep
    names = [f"{name}_share" if name in kept else name for name in explainer.names]
    if len(set(names)) < len(names):
        raise click.UsageError("A kept feature's share would take another's name. Drop --keep.")
    with applied.job.running():
        result = applied.write_table(partial(_columns, explainer, names))
    options.report({"table": output, **result}, as_json)


def _columns(explainer: Any, names: list[str], X: Any) -> dict[str, Any]:
    return dict(zip(names, explainer.values(explainer.model._table(X)).T, strict=True))
