"""The commands that make and describe models: `fit`, `export` and `info`."""

from __future__ import annotations

import ast
import json
import re
import time
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

import dask_twelm

from . import options
from .options import Names

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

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
_FITTED = (
    "classes_",
    "n_features_in_",
    "feature_names_in_",
    "C1_",
    "C3_",
    "n_iter_",
    "n_passes_",
    "graph_recall_",
    "n_cells_",
    "blend_",
    "shrinkage_",
)
# More whole numbers than this are as likely amounts or counts as they are classes.
_MOST_CLASSES = 20
_AMOUNT = re.compile(r"\W*\d[\d\W]*[a-zA-Z]{0,3}")  # such as 12, $1,200 and 5 kg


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
    "--estimator",
    type=click.Choice(list(_ESTIMATORS)),
    help="[default: local-lrtelm, or local-lrtelm-regressor if the labels have fractions]",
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
@click.option("--seed", "random_state", type=int, help="Fixes the hidden layer.")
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
@click.option("--text", metavar="NAME", multiple=True, help="A column of free text, repeatable.")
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
    metavar="DATA",
    help="A table or store of more rows, without labels.",
)
@click.option(
    "--updatable",
    is_flag=True,
    help="Keep what `update` needs. The estimator is then lrtelm or lrtelm-regressor.",
)
@options.overwrite
@options.job
def fit(
    data: str,
    model: str,
    estimator: str | None,
    settings: Names,
    features: Names,
    drop: Names,
    labels: str,
    weights: str | None,
    groups: str | None,
    unlabeled: str | None,
    updatable: bool,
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
    from .._tables.learning import EncodingSpec
    from .inputs import Expected, Selection
    from .job import Job

    parameters = _parameters(settings, rest)
    job = Job(model, **rest)
    family = "lrtelm" if updatable else "local-lrtelm"
    if updatable and estimator not in (None, "lrtelm", "lrtelm-regressor"):
        raise click.UsageError("--updatable needs --estimator lrtelm or lrtelm-regressor.")
    learner = _learner(estimator or family, parameters)
    if unlabeled and not has_fit_parameter(learner, "X_unlabeled"):
        raise click.UsageError("This --estimator cannot use --unlabeled; try lap-lrtelm.")
    if parameters.get("checkpoint") == model:
        raise click.UsageError("--checkpoint is a folder of its own; give another path than MODEL.")
    # Find out now, not after hours of fitting, that the model cannot be saved.
    Location.of(model).check_file_writable(overwrite)

    named = {"y": labels, "sample_weight": weights, "groups": groups}
    selection = Selection(features, drop, columns={k: name for k, name in named.items() if name})
    source = job.open(data, selection)
    pool = job.open(unlabeled, selection) if unlabeled else None
    text = getattr(learner, "text_features", ())
    spec = EncodingSpec(learner.categorical_features, targets="classes", text_features=text)
    with job.running():
        started = time.perf_counter()
        X, columns = source.to_fit(selection, spec, "number" if is_regressor(learner) else "label")
        if not estimator and _are_amounts(columns["y"], labels, family):
            learner = _learner(f"{family}-regressor", parameters)
        arguments: dict[str, object] = dict(columns)
        if pool:
            # An array has the same name in a second store; a table's columns are found by name.
            chosen = Selection(features if type(pool) is type(source) else ())
            arguments["X_unlabeled"] = pool.to_apply(chosen, Expected.like(X), staged=True)[0]
        learner.set_params(verbose=parameters.get("verbose", job.progress.verbose))
        (learner.partial_fit if updatable else learner.fit)(X, **arguments)
        # The progress was for this command, not for a program that loads the model.
        for part in (learner, getattr(learner, "global_model_", learner)):
            part.set_params(verbose=parameters.get("verbose", False))
        learner.save(model)
        seconds = time.perf_counter() - started
    result = {"model": model, "rows": X.array.shape[0], "seconds": seconds}
    options.report(result | describe_model(learner), as_json)


def _learner(estimator: str, parameters: dict[str, Any]) -> BaseEstimator:
    learner = getattr(dask_twelm, _ESTIMATORS[estimator])()
    if unknown := sorted(parameters.keys() - learner.get_params().keys()):
        raise click.UsageError(
            f"{estimator} has no parameter {unknown[0]}; it has {', '.join(learner.get_params())}. "
            "Drop it, or name another --estimator."
        )
    if "warm_start" in parameters:
        raise click.UsageError("A command has no earlier fit to start from; drop warm_start.")
    return learner.set_params(**parameters)


def _are_amounts(y: Any, name: str, family: str) -> bool:
    """Whether labels are for a regressor. Many whole numbers, or prices, could be for either."""
    import dask

    from .._core.labels import factorize

    def summary(block: Any) -> tuple[bool, list[object]]:
        values = factorize(block.ravel())[0]
        numbers = (value for value in values if _AMOUNT.fullmatch(str(value)))
        has_fractions = any(isinstance(v, float) and not v.is_integer() for v in values)
        return has_fractions, list(islice(numbers, _MOST_CLASSES + 1))

    if (y.ndim == 2 and y.shape[1] > 1) or y.dtype.kind in "mM":
        return True
    summaries = dask.compute(*map(dask.delayed(summary), y.to_delayed().ravel()))
    if any(has_fractions for has_fractions, _ in summaries):
        return True
    if len(numbers := {number for _, some in summaries for number in some}) > _MOST_CLASSES:
        raise click.UsageError(
            f"The labels {name!r} are more than {_MOST_CLASSES} different numbers, such as "
            f"{max(map(str, numbers))}. Pass --estimator {family}-regressor if they are "
            f"amounts or counts, or --estimator {family} if they are classes."
        )
    return False


def _parameters(settings: Names, given: dict[str, Any]) -> dict[str, Any]:
    """Take the estimator's parameters out of the options `given`, and add the `settings`."""
    names = ["n_hidden", "hidden", "C1", "C2", "C3", "solver", "missing", "random_state"]
    names += ["checkpoint", "time_column"]
    parameters = {
        name: _value(value) if name[0] == "C" else value
        for name in names
        if (value := given.pop(name)) is not None
    }
    for option in ("categorical", "text"):
        if columns := given.pop(option):
            parameters[f"{option}_features"] = list(columns)
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise click.UsageError(f"--set takes NAME=VALUE, not {setting!r}.")
        parameters[name] = _value(text)
    return parameters


@click.command()
@click.argument("model")
@click.argument("output")
@options.overwrite
@options.as_json
def export(model: str, output: str, overwrite: bool, as_json: bool) -> None:
    """Write MODEL to OUTPUT as an ONNX graph, and list its inputs and outputs."""
    from .._storage.drafts import replacing
    from .._storage.locations import Location

    target = Location.of(output)
    if target == Location.of(model):
        raise ValueError(f"{target} is the model itself; give the ONNX file another name.")
    target.check_file_writable(overwrite)
    proto = dask_twelm.to_onnx(dask_twelm.load(model))
    content = proto.SerializeToString()
    with replacing(target, overwrite) as draft, open(draft, "wb") as file:
        file.write(content)

    from .._onnx.graph import signature

    inputs, outputs = signature(proto.graph.input), signature(proto.graph.output)
    result = {"output": output, "bytes": len(content), "inputs": inputs, "outputs": outputs}
    options.report(result, as_json)


@click.command()
@click.argument("path")
@options.as_json
def info(path: str, as_json: bool) -> None:
    """Describe a store or a model."""
    from .._storage.locations import Location

    place = Location.of(path)
    # A web server gives the index of a store's folder as a file.
    if (
        not path.endswith(".zip")
        and place.kind() == "file"
        and (place.local or not place.is_zarr())
    ):
        result = {"model": path, **describe_model(dask_twelm.load(path))}
    else:
        result = {"store": path, **_describe_store(path)}
    options.report(result, as_json)


def describe_model(model: BaseEstimator) -> dict[str, object]:
    fitted = {name.rstrip("_"): getattr(model, name, None) for name in _FITTED}
    default = type(model)().get_params(deep=False)
    changed = {
        name: value
        for name, value in model.get_params(deep=False).items()
        if repr(value) != repr(default[name]) and name != "verbose"
    }
    return {
        "estimator": type(model).__name__,
        "n_hidden": model.hidden_layer_.n_hidden,
        **{name: value for name, value in fitted.items() if value is not None},
        "parameters": changed,
    }


def _describe_store(path: str) -> dict[str, object]:
    from .._storage.store import Store

    store = Store(path)
    arrays, names = {}, {}
    for name in store.names():
        stored = store.stored(name)
        arrays[name] = {"shape": stored.shape, "dtype": str(stored.dtype), "chunks": stored.chunks}
        # Opening an array is also what warns of its absent chunks.
        if stored.ndim and hasattr(lazy := store.read(name), "feature_names"):
            names["feature_names"] = lazy.feature_names
    return {
        "zarr_format": store.root.metadata.zarr_format,
        "written_by_dask_twelm": store.is_ours(),
        "arrays": arrays,
        **names,
    }
