"""The `fit` command."""

from __future__ import annotations

import ast
import json
import os
import time
from contextlib import suppress
from typing import Any

import click

import dask_twelm

from . import options
from .info import describe_model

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
@click.argument("store")
@click.argument("model")
@click.option(
    "--estimator", type=click.Choice(list(_ESTIMATORS)), default="lrtelm", show_default=True
)
@click.option("--n-hidden", type=click.IntRange(min=1), metavar="N", help="Hidden units.")
@click.option("--hidden", metavar="KIND", help="uniform, gaussian, rbf, [soft-]anchor or identity.")
@click.option("--C1", "C1", metavar="NUMBER", help="Weight of the ridge term.")
@click.option("--C2", "C2", metavar="NUMBER", help="Weight of the hinge loss.")
@click.option("--C3", "C3", metavar="NUMBER", help="Weight of the graph term.")
@click.option("--solver", metavar="NAME", help="newton or fixed-point.")
@click.option(
    "--missing",
    type=click.Choice(["auto", "indicate", "mean", "skip", "error"]),
    help="What NaN means.",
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
@options.labels
@click.option("--weights", metavar="NAME", help="An array of row weights.")
@click.option("--groups", metavar="NAME", help="An array of groups, which are held out whole.")
@click.option(
    "--unlabeled-store", "unlabeled", metavar="STORE", help="A store of more rows, without labels."
)
@options.overwrite
@options.session
@options.as_json
def fit(
    store: str,
    model: str,
    estimator: str,
    settings: tuple[str, ...],
    features: str,
    labels: str,
    weights: str | None,
    groups: str | None,
    unlabeled: str | None,
    overwrite: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Fit a model to STORE and save it as MODEL.

    Whatever is not given keeps the estimator's default.
    """
    from sklearn.utils.validation import has_fit_parameter

    from .._io.store import Store
    from .session import Session

    parameters = _parameters(settings, rest)
    session = Session(**rest)
    learner = getattr(dask_twelm, _ESTIMATORS[estimator])(verbose=not session.quiet)
    if unknown := sorted(parameters.keys() - learner.get_params().keys()):
        known = ", ".join(learner.get_params())
        raise click.UsageError(f"{estimator} has no parameter {unknown[0]}; it has {known}.")
    if unlabeled and not has_fit_parameter(learner, "X_unlabeled"):
        raise click.UsageError(f"{estimator} cannot use --unlabeled-store; try lap-lrtelm.")
    if "warm_start" in parameters:
        raise click.UsageError("A command has no earlier fit to start from; drop warm_start.")
    if parameters.get("checkpoint") == model:
        raise click.UsageError("--checkpoint is a folder of its own; give another path than MODEL.")
    learner.set_params(**parameters)
    _check_destination(model, overwrite)

    source = Store(store)
    X, y = source.read_with(features, labels)
    columns = {"sample_weight": weights, "groups": groups}
    extras = {argument: source.read(name) for argument, name in columns.items() if name}
    if unlabeled:
        extras["X_unlabeled"] = Store(unlabeled).read(features)
    with session.cluster():
        started = time.perf_counter()
        learner.fit(X, y, **extras).save(model)
        seconds = time.perf_counter() - started
    result = {"model": model, "rows": X.shape[0], "seconds": seconds, **describe_model(learner)}
    options.report(result, as_json)


def _parameters(settings: tuple[str, ...], given: dict[str, Any]) -> dict[str, Any]:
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


def _check_destination(path: str, overwrite: bool) -> None:
    """Find out now, not after hours of fitting, that the model cannot be saved."""
    import fsspec

    filesystem, place = fsspec.url_to_fs(path)
    if filesystem.isdir(place):
        raise IsADirectoryError(f"{path} is a folder; give the name of the model's file.")
    if filesystem.exists(place) and not overwrite:
        raise FileExistsError(f"{path} exists. Pass --overwrite to replace it.")
    if "://" not in path and not os.access(os.path.dirname(place), os.W_OK):
        raise OSError(f"Cannot write {path}: its folder is missing or read-only.")
