"""The `fit` command."""

from __future__ import annotations

import ast
import json
import time
from contextlib import suppress
from typing import Any

import click

import dask_twelm

from . import options
from .info import describe_model
from .options import Names

_ESTIMATORS = {
    "lrtelm": "LRTELMClassifier",
    "local-lrtelm": "LocalLRTELMClassifier",
    "lrtelm-cv": "LRTELMClassifierCV",
    "lap-lrtelm": "LapLRTELMClassifier",
    "lap-lrtelm-cv": "LapLRTELMClassifierCV",
    "telm": "TELMClassifier",
    "lap-telm": "LapTELMClassifier",
    "lelm": "LELMClassifier",
    "lap-lelm": "LapLELMClassifier",
    "elm": "ELMClassifier",
    "ss-elm": "SSELMClassifier",
    "lrtelm-regressor": "LRTELMRegressor",
    "lap-lrtelm-regressor": "LapLRTELMRegressor",
    "local-lrtelm-regressor": "LocalLRTELMRegressor",
    "elm-regressor": "ELMRegressor",
}


def _value(text: str) -> Any:
    """JSON, a Python literal or a number if it reads as one; else the text itself."""
    for parse in (json.loads, ast.literal_eval, float):
        with suppress(ValueError, SyntaxError):
            return parse(text)
    return text


@click.command()
@click.argument("data")
@click.argument("model")
@click.option(
    "--estimator", type=click.Choice(list(_ESTIMATORS)), default="lrtelm", show_default=True
)
@click.option("--n-hidden", type=click.IntRange(min=1), metavar="N", help="Hidden units.")
@click.option(
    "--hidden",
    metavar="KIND",
    help="auto, learned, laplace, uniform, gaussian, rbf, [soft-]anchor or identity.",
)
@click.option("--C1", "C1", metavar="NUMBER", help="Weight of the ridge term.")
@click.option("--C2", "C2", metavar="NUMBER", help="Weight of the hinge loss.")
@click.option("--C3", "C3", metavar="NUMBER", help="Weight of the graph term.")
@click.option("--solver", metavar="NAME", help="newton or fixed-point.")
@click.option(
    "--missing",
    type=click.Choice(["auto", "indicate", "mean", "skip", "error"]),
    help="What is done about gaps.",
)
@click.option("--seed", type=int, help="Fixes the hidden layer.")
@click.option("--checkpoint", metavar="PATH", help="Keep progress here, and resume from it.")
@click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    help="Any other parameter of the estimator, repeatable.",
)
@options.features
@options.drop
@click.option(
    "--categorical",
    metavar="NAME",
    multiple=True,
    help="A column of categories that look like numbers or dates, repeatable.",
)
@click.option(
    "--time-column",
    metavar="NAME",
    help="A column that orders the rows, which are then held out in stretches of it.",
)
@options.labels
@click.option("--weights", metavar="NAME", help="A column or array of row weights.")
@click.option("--groups", metavar="NAME", help="A column or array of groups, held out whole.")
@click.option(
    "--unlabeled",
    "--unlabeled-store",
    "unlabeled",
    metavar="DATA",
    help="A table or store of more rows, without labels.",
)
@options.reading
@options.overwrite
@options.session
@options.as_json
def fit(
    data: str,
    model: str,
    estimator: str,
    settings: Names,
    features: Names,
    drop: Names,
    categorical: Names,
    time_column: str | None,
    labels: str,
    weights: str | None,
    groups: str | None,
    unlabeled: str | None,
    overwrite: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Fit a model to DATA and save it as MODEL.

    DATA is Parquet, CSV or a Zarr store. Whatever is not given keeps the estimator's default.
    """
    from sklearn.base import is_regressor
    from sklearn.utils.validation import has_fit_parameter

    from .._storage.locations import Location
    from .job import Job
    from .selection import Expected, Selection

    parameters = _parameters(settings, rest)
    if categorical:
        parameters["categorical_features"] = list(categorical)
    if time_column:
        parameters["time_column"] = time_column
    job = Job(model, **rest)
    learner = getattr(dask_twelm, _ESTIMATORS[estimator])(verbose=job.progress.verbose)
    if unknown := sorted(parameters.keys() - learner.get_params().keys()):
        known = ", ".join(learner.get_params())
        raise click.UsageError(f"{estimator} has no parameter {unknown[0]}; it has {known}.")
    if unlabeled and not has_fit_parameter(learner, "X_unlabeled"):
        raise click.UsageError(f"{estimator} cannot use --unlabeled; try lap-lrtelm.")
    if "warm_start" in parameters:
        raise click.UsageError("A command has no earlier fit to start from; drop warm_start.")
    if parameters.get("checkpoint") == model:
        raise click.UsageError("--checkpoint is a folder of its own; give another path than MODEL.")
    learner.set_params(**parameters)
    # Find out now, not after hours of fitting, that the model cannot be saved.
    Location.of(model).check_file_writable(overwrite)

    source, pool = job.open(data), job.open(unlabeled) if unlabeled else None
    named = {"y": labels, "sample_weight": weights, "groups": groups}
    selection = Selection(features, drop, {use: name for use, name in named.items() if name})
    categories = parameters.get("categorical_features")
    categories = categories if isinstance(categories, list | tuple) else ()
    with job.running():
        started = time.perf_counter()
        X, columns = source.to_fit(selection, categories, is_regressor(learner))
        arguments: dict[str, object] = dict(columns)
        if pool:
            # An array has the same name in a second store; a table's columns are found by name.
            chosen = Selection(features if type(pool) is type(source) else ())
            arguments["X_unlabeled"] = pool.to_apply(chosen, Expected.like(X), staged=True)[0]
        learner.fit(X, **arguments)
        if "verbose" not in parameters:
            # The progress was for this command, not for a program that loads the model.
            for part in (learner, getattr(learner, "global_model_", learner)):
                part.set_params(verbose=False)
        learner.save(model)
        seconds = time.perf_counter() - started
    rows = X.array.shape[0]
    result = {"model": model, "rows": rows, "seconds": seconds, **describe_model(learner)}
    options.report(result, as_json)


def _parameters(settings: Names, given: dict[str, Any]) -> dict[str, Any]:
    """Take the estimator's parameters out of the options `given`, and add the `settings`."""
    names = ("n_hidden", "hidden", "C1", "C2", "C3", "solver", "missing", "seed", "checkpoint")
    parameters = {
        name.replace("seed", "random_state"): _value(value) if name[0] == "C" else value
        for name in names
        if (value := given.pop(name)) is not None
    }
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise click.UsageError(f"--set takes NAME=VALUE, not {setting!r}.")
        parameters[name] = _value(text)
    return parameters
