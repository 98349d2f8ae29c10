"""What each command does. Its function takes the options of `commands`, and gives the result."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import islice
from typing import Any
from zipfile import BadZipFile

import click
import dask
import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils.validation import has_fit_parameter

import dask_twelm

from .._core.labels import factorize
from .._evaluation.evaluation import evaluate_beside_constant
from .._evaluation.explanation import Explainer
from .._evaluation.labelling import find_suspects
from .._storage.drafts import replacing
from .._storage.locations import Location
from .._storage.store import Store
from .._storage.zarr_writing import write_arrays
from .._tables.containers import as_table, dataset_arrays
from .._tables.learning import EncodingSpec
from .files import OTHER_FORMATS, has_table_name, is_table
from .job import Job
from .names import ESTIMATORS
from .outputs import Predictions, Result, Rows, check_apart, write_rows, write_store, write_table
from .spellings import CsvOptions, Use
from .stores import CubeInput, Expected, Selection, StoreInput, holds_cube
from .tables import TableInput

# More whole numbers than this are as likely amounts or counts as they are classes.
_MOST_CLASSES = 20
_AMOUNT = re.compile(r"\W*\d[\d\W]*[a-zA-Z]{0,3}")  # such as 12, $1,200 and 5 kg


def run(command: str, given: dict[str, Any]) -> Result:
    """A command that reads rows gets the options of that as a `job`, and the `chosen` columns."""

    def taken(cls: type) -> Any:
        return cls(**{it.name: given.pop(it.name) for it in fields(cls) if it.name in given})

    if "workers" in given:
        given["csv"] = taken(CsvOptions)
        given |= {"job": taken(Job), "chosen": taken(Selection)}
    return globals()[command](**given)


def _open(job: Job, path: str, chosen: Selection, expected: Expected) -> Rows | CubeInput:
    if not is_table(place := Location.of(path)):
        job.protect(place, "the input store")
        is_cube = holds_cube(store := Store(path), chosen)
        return CubeInput(store, chosen, expected) if is_cube else StoreInput(store, chosen)
    table = TableInput(place, chosen, expected, job)
    for file in table.files:
        job.protect(file, "a file of the input")
    return table


def _rows(source: Rows | CubeInput) -> Rows:
    if isinstance(source, CubeInput):
        raise click.UsageError("DATA is a cube, which only fit, score and predict to a .zarr take.")
    return source


def _load(job: Job, path: str, threshold: float | None = None) -> Any:
    job.protect(Location.of(path), "the model")
    model = dask_twelm.load(path)
    if threshold is not None:
        if not hasattr(model, "threshold") or len(model.classes_) != 2:
            raise click.UsageError("--threshold needs a model with probabilities of two classes.")
        model.set_params(threshold=threshold)
    return model


def _claim_table(job: Job, output: str) -> Location:
    if not has_table_name(Location.of(output)):
        raise click.UsageError("OUTPUT is a table: end its name in .parquet, .csv or .tsv.")
    return job.claim(output, is_file=True)


def convert(
    job: Job, chosen: Selection, source: str, store: str, arrays: Sequence[str], chunk_rows: int
) -> Result:
    job.claim(store, is_file=False)
    if {"X", "y"} & set(arrays):
        raise click.UsageError("--array cannot be X or y, which hold the features and the labels.")
    table, expected = None, Expected(partial(as_table, sized=False), features="number")
    if source.endswith((".npy", ".npz")):
        job.workers = 0  # This process copies them, so a cluster would only stand idle.
    else:
        table = _rows(_open(job, source, chosen, expected))
    with job.running():
        beside = chosen.beside | {name: name for name in arrays}
        X, more = table.read(beside, staged=False) if table else _read_numpy(source, chosen, beside)
        stored, names = dataset_arrays(X, more.pop("y", None), more)
        write = partial(write_arrays, overwrite=job.overwrite, compute=job.write)
        write(store, stored, feature_names=names, chunk_rows=chunk_rows)
    n_rows, n_features = stored["X"].shape
    return {"store": store, "rows": n_rows, "features": n_features, "labeled": "y" in stored}


def _read_numpy(source: str, chosen: Selection, beside: dict[str, str]) -> tuple[Any, dict]:
    def load(path: str) -> Any:
        try:
            return np.load(path, mmap_mode="r")
        except (ValueError, EOFError, BadZipFile) as error:
            raise ValueError(f"{path} is damaged, or is no NumPy file of plain arrays.") from error

    is_archive = source.endswith(".npz")
    if chosen.drop or len(chosen.features) > is_archive or not (is_archive or {*beside} <= {"y"}):
        raise click.UsageError("NumPy files have no named columns to keep or drop.")
    if not is_archive:
        return load(source), {role: load(path) for role, path in beside.items()}
    with load(source) as archive:
        X, beside = [*chosen.features, "X"][0], {"y": "y"} | beside if "y" in archive else beside
        if absent := [name for name in (X, *beside.values()) if name not in archive]:
            raise ValueError(f"{source} has no array {absent[0]!r}; it has {archive.files[:20]}.")
        return archive[X], {role: archive[name] for role, name in beside.items()}


def fit(
    job: Job,
    chosen: Selection,
    data: str,
    model: str,
    estimator: str | None,
    settings: Sequence[tuple[str, Any]],
    unlabeled: str | None,
    updatable: bool,
    **given: Any,
) -> Result:
    given = {
        name: list(it) or None if name.endswith("_features") else it for name, it in given.items()
    }
    parameters = {name: value for name, value in given.items() if value is not None}
    parameters |= dict(settings)
    family = "lrtelm" if updatable else "local-lrtelm"
    if updatable and estimator not in (None, "lrtelm", "lrtelm-regressor"):
        raise click.UsageError("--updatable needs --estimator lrtelm or lrtelm-regressor.")
    learner = _learner(estimator or family, parameters)
    if unlabeled and not has_fit_parameter(learner, "X_unlabeled"):
        raise click.UsageError("This --estimator cannot use --unlabeled; try lap-lrtelm.")
    if parameters.get("checkpoint") == model:
        raise click.UsageError("--checkpoint is a folder of its own; give another path than MODEL.")
    job.claim(model, is_file=True)
    categories, text = learner.categorical_features, getattr(learner, "text_features", ())
    spec = EncodingSpec(categories, targets="classes", text_features=text)
    named: dict[Use, Any] = {"category": categories, "text": text}
    labels: Use = "number" if is_regressor(learner) else "label"
    expected = Expected(partial(spec.read, sized=False), labels=labels, named=named)
    source = _open(job, data, chosen, expected)
    with job.running():
        started = time.perf_counter()
        X, columns = source.read(chosen.beside, staged=True)
        if not estimator and _are_amounts(columns["y"], family):
            learner = _learner(f"{family}-regressor", parameters)
        arguments: dict[str, object] = dict(columns)
        if unlabeled:
            # An array has the same name in a second store; a table's columns are found by name.
            is_alike = is_table(Location.of(unlabeled)) == isinstance(source, TableInput)
            alike = Selection(chosen.features if is_alike else ())
            pool = _open(job, unlabeled, alike, Expected.like(X))
            arguments["X_unlabeled"] = pool.read({}, staged=True)[0]
        learner.set_params(verbose=parameters.get("verbose", not job.quiet))
        (learner.partial_fit if updatable else learner.fit)(X, **arguments)
        # The progress was for this command, not for a program that loads the model.
        for part in (learner, getattr(learner, "global_model_", learner)):
            part.set_params(verbose=parameters.get("verbose", False))
        return _saved(learner, model, X.array.shape[0], started)


def _learner(estimator: str, parameters: dict[str, Any]) -> BaseEstimator:
    learner = getattr(dask_twelm, ESTIMATORS[estimator])()
    if unknown := sorted(parameters.keys() - learner.get_params().keys()):
        raise click.UsageError(
            f"{estimator} has no parameter {unknown[0]}; it has {', '.join(learner.get_params())}. "
            "Drop it, or name another --estimator."
        )
    if "warm_start" in parameters:
        raise click.UsageError("A command has no earlier fit to start from; drop warm_start.")
    return learner.set_params(**parameters)


def _are_amounts(y: Any, family: str) -> bool:
    """Whether labels are for a regressor. Many whole numbers, or prices, could be for either."""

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
            f"The labels are more than {_MOST_CLASSES} different numbers, such as "
            f"{max(map(str, numbers))}. Pass --estimator {family}-regressor if they are "
            f"amounts or counts, or --estimator {family} if they are classes."
        )
    return False


def update(job: Job, chosen: Selection, model: str, data: str, decay: float | None) -> Result:
    learner, job.overwrite = _load(job, model), True
    if not hasattr(learner, "sums_"):
        raise ValueError("MODEL keeps no sums of its rows. Make it with fit --updatable.")
    job.claim(model, is_file=True)
    source = _open(job, data, chosen, Expected.by(learner))
    with job.running():
        started, own = time.perf_counter(), {"verbose": learner.verbose, "decay": learner.decay}
        X, columns = source.read(chosen.beside, staged=True)
        learner.set_params(verbose=not job.quiet, decay=decay or learner.decay)
        learner.partial_fit(X, **columns).set_params(**own)
        return _saved(learner, model, X.array.shape[0], started)


def _saved(learner: BaseEstimator, path: str, n_rows: int, started: float) -> Result:
    learner.save(path)
    seconds = time.perf_counter() - started
    return {"model": path, "rows": n_rows, "seconds": seconds, **_describe(learner)}


def predict(
    job: Job, chosen: Selection, model: str, data: str, output: str, threshold: float, **made: Any
) -> Result:
    if output.lower().endswith((*OTHER_FORMATS, ".txt")):
        raise click.UsageError("End the name of OUTPUT in .parquet, .csv, .tsv or .zarr.")
    target = job.claim(output, is_file=has_table_name(Location.of(output)))
    predictions = Predictions(_load(job, model, threshold), **made)
    source = _open(job, data, chosen, Expected.by(predictions.model))
    with job.running():
        if has_table_name(target):
            return {"table": output} | write_table(_rows(source), predictions.columns, target, job)
        return {"store": output} | write_store(source, predictions, target, job)


def score(job: Job, chosen: Selection, model: str, data: str, threshold: float | None) -> Result:
    def numbers(metrics: dict[str, Any]) -> Result:  # JSON has no NaN.
        return {name: v if v == v else None for name, v in metrics.items() if isinstance(v, float)}

    fitted = _load(job, model, threshold).set_params(verbose=not job.quiet)
    source = _open(job, data, chosen, Expected.by(fitted))
    with job.running():
        X, columns = source.read(chosen.beside, staged=False)
        metrics, constant = evaluate_beside_constant(fitted, X, columns["y"])
    result = numbers(metrics) | {"rows": X.array.shape[0], "constant": numbers(constant)}
    if "curves" in metrics:
        result["labels"] = metrics["curves"]["labels"]
        result["confusion_matrix"] = metrics["confusion_matrix"].astype(int)
    return result | ({"drift": metrics["drift"]} if metrics.get("drift") else {})


def explain(
    job: Job, chosen: Selection, model: str, data: str, output: str, label: Any, random_state: int
) -> Result:
    target, fitted = _claim_table(job, output), _load(job, model)
    if label and label.isdecimal() and not is_classifier(fitted):
        label = int(label)
    explainer = Explainer.of(fitted, label, None, random_state)
    # A feature may be kept too, to be seen beside its share.
    names = [f"{name}_share" if name in chosen.keep else name for name in explainer.names]
    if len(set(names)) < len(names):
        raise click.UsageError("A kept feature's share would take another's name. Drop --keep.")
    source = _rows(_open(job, data, chosen, Expected.by(fitted)))
    with job.running():
        shares = partial(_shares, explainer, names)
        return {"table": output} | write_table(source, shares, target, job)


def _shares(explainer: Explainer, names: list[str], X: Any) -> dict[str, np.ndarray]:
    return dict(zip(names, explainer.values(explainer.model._table(X)).T, strict=True))


def suggest(job: Job, chosen: Selection, n: int, random_state: int | None, **paths: str) -> Result:
    fitted, source, target = _to_review(job, chosen, **paths)
    has_y = source.has("y") and "y" not in getattr(fitted, "feature_names_in_", ())
    if has_y and not chosen.labels:
        source.selection = replace(chosen, labels="y")
    with job.running():
        X, columns = source.read(source.selection.beside, staged=True)
        rows = dask_twelm.rows_to_label(fitted, X, n, random_state=random_state, **columns)
        if not len(rows):
            raise ValueError("No row is left to label. Leave the labels of new rows empty, or -1.")
        predicted = fitted.predict(replace(X, array=X.array[rows])).compute()
        return {"table": target.url} | write_rows(source, rows, predicted, target, job)


def suspects(job: Job, chosen: Selection, n: int, random_state: int | None, **paths: str) -> Result:
    chosen = replace(chosen, keep=[*chosen.keep, chosen.beside["y"]])
    fitted, source, target = _to_review(job, chosen, **paths)
    with job.running():
        X, columns = source.read(chosen.beside, staged=True)
        found = find_suspects(fitted, X, columns["y"], n, columns.get("groups"), random_state)
        return {"table": target.url} | write_rows(source, found.index, found.predicted, target, job)


def _to_review(
    job: Job, chosen: Selection, model: str, data: str, output: str
) -> tuple[BaseEstimator, Rows, Location]:
    """Whatever can be wrong is found before any fit."""
    target, fitted = _claim_table(job, output), _load(job, model)
    if not is_classifier(fitted):
        raise click.UsageError(f"MODEL must be a classifier, not {type(fitted).__name__}.")
    check_apart(chosen.keep, ("row", "prediction"))
    source = _rows(_open(job, data, chosen, Expected.by(fitted)))
    if absent := [name for name in chosen.keep if not source.has(name)]:
        raise ValueError(f"DATA has no column or array {absent[0]!r}. Check the name.")
    return fitted.set_params(verbose=not job.quiet), source, target


def export(model: str, output: str, quantiles: Sequence[float], overwrite: bool) -> Result:
    from .._onnx.graph import signature  # It imports onnx, which no other command needs.

    if (target := Location.of(output)) == Location.of(model):
        raise ValueError(f"{target} is the model itself; give the ONNX file another name.")
    with replacing(target, overwrite) as draft, open(draft, "wb") as file:
        proto = dask_twelm.to_onnx(dask_twelm.load(model), quantiles=list(quantiles) or None)
        n_bytes = file.write(proto.SerializeToString())
    inputs, outputs = signature(proto.graph.input), signature(proto.graph.output)
    return {"output": output, "bytes": n_bytes, "inputs": inputs, "outputs": outputs}


def info(path: str) -> Result:
    place = Location.of(path)
    # A web server gives the index of a store's folder as a file.
    is_file = place.kind() == "file" and (place.local or not place.is_zarr())
    if is_file and not path.endswith(".zip"):
        return {"model": path, **_describe(dask_twelm.load(path))}
    store, arrays, names = Store(path), {}, {}
    for name in store.names():
        stored = store.stored(name)
        arrays[name] = {"shape": stored.shape, "dtype": str(stored.dtype), "chunks": stored.chunks}
        # Opening an array is also what warns of its absent chunks.
        if stored.ndim and hasattr(lazy := store.read(name), "feature_names"):
            names["feature_names"] = lazy.feature_names
    result = {"store": path, "zarr_format": store.root.metadata.zarr_format}
    return {**result, "written_by_dask_twelm": store.is_ours(), "arrays": arrays, **names}


def _describe(model: BaseEstimator) -> Result:
    names = ["classes", "n_features_in", "feature_names_in", "C1", "C3", "n_iter", "n_passes"]
    names += ["graph_recall", "n_cells", "blend", "shrinkage"]
    fitted = {name: it for name in names if (it := getattr(model, f"{name}_", None)) is not None}
    given, default = model.get_params(deep=False), type(model)().get_params(deep=False)
    changed = {n: it for n, it in given.items() if repr(it) != repr(default[n]) and n != "verbose"}
    result = {"estimator": type(model).__name__, "n_hidden": model.hidden_layer_.n_hidden}
    return {**result, **fitted, "parameters": changed}
