"""The `predict` and `score` commands."""

from __future__ import annotations

from typing import Any

import click

import dask_twelm

from . import options


@click.command()
@click.argument("model")
@click.argument("store")
@click.argument("output")
@click.option("--scores", is_flag=True, help='Also write the decision function, as "scores".')
@options.features
@options.overwrite
@options.session
@options.as_json
def predict(
    model: str,
    store: str,
    output: str,
    scores: bool,
    features: str,
    overwrite: bool,
    as_json: bool,
    **where: Any,
) -> None:
    """Write MODEL's predictions for STORE to a new store.

    They are the array "y" of OUTPUT, in the order of the rows.
    """
    from .._io.locations import Location
    from .._io.store import Store
    from .._io.zarr_writing import write_arrays
    from .session import Session

    session, source, target = Session(**where), Store(store), Location.of(output)
    if target == source.location:
        raise click.UsageError("OUTPUT is the input store; predictions need a store of their own.")
    target.check_writable(overwrite)
    fitted = dask_twelm.load(model)
    if scores and not hasattr(fitted, "decision_function"):
        raise click.UsageError(f"{type(fitted).__name__} has no scores besides its predictions.")
    X = source.read(features)
    arrays = {"y": fitted.predict(X)}
    if scores:
        arrays["scores"] = fitted.decision_function(X)
    with session.cluster():
        write_arrays(
            output,
            arrays,
            attributes={"classes": fitted.classes_.tolist()} if scores else None,
            chunk_rows=int(X.chunksize[0]),  # Each block is written as soon as it is made.
            overwrite=overwrite,
            compute=session.write,
        )
    options.report({"store": output, "rows": X.shape[0], "arrays": list(arrays)}, as_json)


@click.command()
@click.argument("model")
@click.argument("store")
@options.features
@options.labels
@options.session
@options.as_json
def score(model: str, store: str, features: str, labels: str, as_json: bool, **where: Any) -> None:
    """Print MODEL's accuracy on STORE, or R² for a regressor."""
    from sklearn.base import is_classifier

    from .._io.store import Store
    from .session import Session

    session = Session(**where)
    fitted = dask_twelm.load(model).set_params(verbose=not session.quiet)
    X, y = Store(store).read_with(features, labels)
    with session.cluster():
        value = fitted.score(X, y)
    metric = "accuracy" if is_classifier(fitted) else "r2"
    options.report({metric: value, "rows": X.shape[0]}, as_json)
