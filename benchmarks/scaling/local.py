"""The cases of the local model: what more rows and more time buy, beside boosted trees."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from statistics import median

import dask
import numpy as np
from dask.system import CPU_COUNT
from distributed import default_client
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import dask_twelm
from dask_twelm import read_zarr

from . import projection
from .bench import Bench
from .meters import Phases, measured
from .plan import Data, Job, Record, Session, Target

_WARM_ROWS = 3_000
_COVERTYPE_ROWS = (5_000, 50_000, 541_012)
_DEEP = {"max_depth": 20, "n_estimators": 40, "learning_rate": 0.5}
_LEAFY = {"num_leaves": 1023, "n_estimators": 100, "min_child_samples": 5, "reg_lambda": 1.0}
# xRFM solves dense systems of up to 60,000 rows, for which it is meant to have a GPU.
_MOST_XRFM_ROWS = 5_000


def default_fit(data: Data, estimator: str) -> Record:
    """One of our estimators with its defaults, from the store."""
    client, model = default_client(), getattr(dask_twelm, estimator)(random_state=0)
    warm = [
        client.submit(_small_fit, data.store, workers=[worker], pure=False)
        for worker in client.nthreads()
    ]
    _small_fit(data.store)
    client.gather(warm)
    with measured(client) as record, Phases() as phases:
        model.fit(*read_zarr(data.store))
    record |= phases.summary(record["seconds"])
    X, y = data.test_rows()
    if data.n_classes == 2:
        record["auc"] = roc_auc_score(y, model.decision_function(X))
    return record | _predicting(model.predict, X, y)


def _small_fit(store: str) -> None:
    """Have a process import the library and load its compiled kernels."""
    X, y = (array[:_WARM_ROWS].compute(scheduler="sync") for array in read_zarr(store))
    with dask.config.set(scheduler="sync"):
        model = dask_twelm.LocalLRTELMClassifier(64, hidden="learned", dtype="float32")
        model.fit(X, y).predict(X)


def trees(data: Data, library: str, **settings: float) -> Record:
    """Boosted trees on all cores, in one process, with their rows in memory already."""
    if library == "xgboost":
        from xgboost import XGBClassifier as Trees
    else:
        from lightgbm import LGBMClassifier as Trees

        settings["verbose"] = -1
    X, y = dask.compute(*read_zarr(data.store))
    Trees(**settings | {"n_estimators": 2}).fit(X, y)
    with measured() as record:
        model = Trees(n_jobs=CPU_COUNT, **settings).fit(X, y)
    return record | _predicting(model.predict, *data.test_rows())


def xrfm(data: Data) -> Record:
    """xRFM's defaults, on standardised rows, of which it needs a tenth to validate on."""
    from xrfm import xRFM

    X, y = dask.compute(*read_zarr(data.store))
    scaler, cut = StandardScaler().fit(X), len(X) // 10
    X, model = scaler.transform(X), xRFM(random_state=0, verbose=False, n_threads=CPU_COUNT)
    with measured() as record:
        model.fit(X[cut:], y[cut:], X[:cut], y[:cut])
    X, y = data.test_rows()
    return record | {"accuracy": np.mean(model.predict(scaler.transform(X)) == y)}


def _predicting(
    predict: Callable[[np.ndarray], np.ndarray], X: np.ndarray, y: np.ndarray
) -> Record:
    def seconds(rows: np.ndarray) -> float:
        started = time.perf_counter()
        predict(rows)
        return time.perf_counter() - started

    return {
        "accuracy": np.mean(predict(X) == y),
        "batch_seconds": min(seconds(X), seconds(X)),
        "row_seconds": median(seconds(row[None]) for row in X[:200]),
    }


def boosting(bench: Bench) -> Iterator[Target]:
    """Covertype, seven classes, from 5,000 rows to all: accuracy and time, beside the peers."""
    sets = {n: bench.data("real-covertype", n) for n in _COVERTYPE_ROWS}

    def jobs(name: str, run: Callable[..., Record], **settings: object) -> list[Job]:
        return [Job(f"{name}, {n:,}", run, data, settings) for n, data in sets.items()]

    def peer(name: str, library: str, **settings: object) -> Session:
        found = jobs(name, trees, library=library, **settings)
        return Session(found, cluster=False, slow=True, needs=library)

    local = jobs("LocalLRTELM", default_fit, estimator="LocalLRTELMClassifier")
    small = [job for job in jobs("xRFM", xrfm) if job.data.n_rows <= _MOST_XRFM_ROWS]
    bench.run(
        Session(local + jobs("LRTELM", default_fit, estimator="LRTELMClassifier"), slow=True),
        peer("xgboost", "xgboost"),
        peer("deep xgboost", "xgboost", **_DEEP),
        peer("LightGBM", "lightgbm"),
        peer("leafy LightGBM", "lightgbm", **_LEAFY),
        Session(small, cluster=False, slow=True, needs="xrfm"),
    )
    ours, plain, deep = (
        f"{name}, {_COVERTYPE_ROWS[-1]:,}" for name in ("LocalLRTELM", "xgboost", "deep xgboost")
    )
    yield Target("accuracy from all rows", bench.results[ours]["accuracy"], at_least=0.975)
    yield Target("ms for one row", 1000 * bench.results[ours]["row_seconds"], at_most=2)
    if deep in bench.results:
        yield Target("time ÷ that of xgboost's defaults", bench.ratio(ours, plain), at_most=1.5)
        yield Target("time ÷ that of deep xgboost", bench.ratio(ours, deep), at_most=1)
        yield Target("predict ÷ deep xgboost's", bench.ratio(ours, deep, "batch_seconds"), 3)


def field(bench: Bench) -> Iterator[Target]:
    """A synthetic border with detail at every scale, 5 and 50 million rows, two workers of 2 GB."""
    bench.require_own_cluster()
    local = {"estimator": "LocalLRTELMClassifier"}
    sizes = {"few": 5_000_000, "many": 50_000_000}
    jobs = [Job(label, default_fit, bench.data("field", n), local) for label, n in sizes.items()]
    bench.run(*(Session([job], workers=2, memory_limit="2GB", slow=True) for job in jobs))
    yield Target("AUC from the few", few := bench.results["few"]["auc"])
    yield Target("AUC from the many", bench.results["many"]["auc"], at_least=few)
    yield Target("time, ten times the rows", bench.ratio("many", "few"), at_most=12)
    for process in ("driver", "worker"):
        yield Target(f"{process}'s peak memory", bench.ratio("many", "few", f"{process}_mb"))
    yield Target("workers restarted", bench.results["many"]["restarts"], at_most=0)
    for term, seconds in projection.extrapolate(*map(bench.results.get, sizes)).items():
        yield Target(f"projected seconds for a billion rows on 100 workers, {term}", seconds)
