"""The command `update`, which adds rows to a saved model."""

from __future__ import annotations

import time
from typing import Any

import click

import dask_twelm

from . import options
from .models import describe_model
from .options import Names


@click.command()
@click.argument("model")
@click.argument("data")
@click.option(
    "--decay",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="SHARE",
    help="What is left of the earlier rows' weight, in this update.  [default: the model's]",
)
@options.features
@options.drop
@options.labels
@click.option("--weights", metavar="NAME", help="A column or array of row weights.")
@click.option("--groups", metavar="NAME", help="A column or array of groups, held out whole.")
@options.job
def update(
    model: str,
    data: str,
    decay: float | None,
    features: Names,
    drop: Names,
    labels: str,
    weights: str | None,
    groups: str | None,
    as_json: bool,
    **where: Any,
) -> None:
    """Add the rows of DATA to MODEL, which `fit --updatable` made.

    DATA is Parquet, CSV or a Zarr store, and holds only new rows. MODEL is replaced whole, or on
    any error not at all.
    """
    from .._storage.locations import Location
    from .inputs import Expected, Selection
    from .job import Job

    job, learner = Job(model, **where), dask_twelm.load(model)
    if not hasattr(learner, "sums_"):
        raise ValueError(
            f"{Location.of(model)} keeps no sums of its rows. Make it with fit --updatable."
        )
    Location.of(model).check_file_writable(overwrite=True)
    named = {"y": labels, "sample_weight": weights, "groups": groups}
    selection = Selection(features, drop, columns={k: name for k, name in named.items() if name})
    expected, kept = Expected.by(learner), {"verbose": learner.verbose, "decay": learner.decay}
    source = job.open(data, selection, expected.names)
    with job.running():
        started = time.perf_counter()
        X, columns = source.to_apply(selection, expected, staged=True)
        learner.set_params(verbose=job.progress.verbose, decay=decay or learner.decay)
        learner.partial_fit(X, **columns).set_params(**kept).save(model)
        seconds = time.perf_counter() - started
    result = {"model": model, "rows": X.array.shape[0], "seconds": seconds}
    options.report(result | describe_model(learner), as_json)
