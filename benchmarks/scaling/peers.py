"""The jobs that time other libraries.

Doubt favours the peer: its rows are already in memory, scaled and in float32 when its clock starts,
and it has made a small fit before.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import default_client, wait
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import LinearSVC

from dask_twelm import read_zarr

from .meters import measured
from .ours import classifier
from .plan import Data, Record

_WARM_ROWS = 2_000
_BATCH_ROWS = 1_000  # the fastest of 1,000 to 16,000, for both ELM libraries
_CLOSE = 1.2


@cache
def _scaled(data: Data) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    X, y = dask.compute(*read_zarr(data.store), scheduler="threads")
    X_test, y_test = data.test_rows()
    scaler = MinMaxScaler(copy=False) if data.kind == "mnist" else StandardScaler(copy=False)
    X = scaler.fit_transform(X.astype(np.float32, copy=False))
    return X, y, scaler.transform(X_test.astype(np.float32)), y_test


def _spread(*arrays: Any) -> list[da.Array]:
    """The arrays in the workers' memory, one block for each thread."""
    client = default_client()
    places = [worker for worker, threads in client.nthreads().items() for _ in range(threads)]

    def spread(array: np.ndarray) -> da.Array:
        blocks = zip(np.array_split(array, len(places)), places, strict=True)
        return da.concatenate(
            [
                da.from_delayed(client.scatter(b, workers=[w], hash=False), b.shape, b.dtype)
                for b, w in blocks
            ]
        )

    wait(held := client.persist([spread(array) for array in arrays]))
    return held


def _new_hpelm(data: Data, n_hidden: int, norm: float = 1.0) -> Any:
    from hpelm import ELM

    np.seterr(over="ignore")  # its sigmoid overflows, harmlessly, on rare indicator columns
    elm = ELM(data.n_features, data.n_classes, batch=_BATCH_ROWS, precision="single", norm=norm)
    rng = np.random.default_rng(0)
    # The weights are drawn as hpelm draws them, but from a seed that all processes share.
    W = 3 / data.n_features**0.5 * rng.standard_normal((data.n_features, n_hidden))
    elm.add_neurons(n_hidden, "sigm", W, rng.standard_normal(n_hidden))
    return elm


def hpelm(data: Data, n_hidden: int) -> Record:
    """`ELM.train` in single precision, with BLAS on all cores."""
    X, y, X_test, y_test = _scaled(data)
    T, elm = np.eye(data.n_classes, dtype=np.float32)[y], _new_hpelm(data, n_hidden)
    elm.train(X[:_WARM_ROWS], T[:_WARM_ROWS], "c")
    with measured() as record:
        elm.train(X, T, "c")
    return record | {"accuracy": np.mean(elm.predict(X_test).argmax(axis=1) == y_test)}


def hpelm_split(data: Data, n_hidden: int) -> Record:
    """hpelm made parallel by its user: each worker sums a share of the Gram, the driver solves."""
    X, y, X_test, y_test = _scaled(data)
    T, elm = np.eye(data.n_classes, dtype=np.float32)[y], _new_hpelm(data, n_hidden)
    client, held = default_client(), _spread(X, T)
    Xs, Ts = (array.to_delayed().ravel() for array in held)
    client.run(_hpelm_share, data, n_hidden, X[:_WARM_ROWS], T[:_WARM_ROWS], 1.0)
    share = dask.delayed(_hpelm_share)
    shares = [share(data, n_hidden, *block, 1 / len(Xs)) for block in zip(Xs, Ts, strict=True)]
    with measured(client) as record:
        HH, HT = map(sum, zip(*dask.compute(*shares), strict=True))
        elm.nnet.set_corr(HH, HT)
        elm.nnet.solve()
    return record | {"accuracy": np.mean(elm.predict(X_test).argmax(axis=1) == y_test)}


def _hpelm_share(data: Data, n_hidden: int, X: np.ndarray, T: np.ndarray, norm: float) -> Any:
    elm = _new_hpelm(data, n_hidden, norm)
    elm.add_data(X, T)
    return elm.nnet.get_corr()


def scikit_elm(data: Data, n_hidden: int) -> Record:
    """`ELMClassifier` with tanh, its default and its fastest smooth activation."""
    from skelm import ELMClassifier

    X, y, X_test, y_test = _scaled(data)
    elm = ELMClassifier(alpha=1.0, n_neurons=n_hidden, batch_size=_BATCH_ROWS, random_state=0)
    elm.fit(X[:_WARM_ROWS], y[:_WARM_ROWS])
    with measured() as record:
        elm.fit(X, y)
    return record | {"accuracy": np.mean(elm.predict(X_test) == y_test)}


def _features(data: Data, n_hidden: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Our hidden layer's output, centred, which helps iterative solvers. Making it is not timed."""
    with dask.config.set(scheduler="threads"):
        X, y = dask.compute(*read_zarr(data.store))
        layer = classifier(data, n_hidden).set_params(tol=1e9).fit(X, y).hidden_layer_
        X_test, y_test = data.test_rows()
        H, H_test = (layer.transform(rows).astype(np.float32, copy=False) for rows in (X, X_test))
    center = H.mean(axis=0, dtype=float).astype(np.float32)
    H -= center
    return H, y, H_test - center, y_test


def linear_svc(data: Data, n_hidden: int, accuracy: float, cap: float) -> Record:
    """`LinearSVC` on our features, until it reaches `accuracy` or a fit takes `cap` seconds."""
    H, y, H_test, y_test = _features(data, n_hidden)

    # The primal solver is far slower. With a tenth of this C, a fit converges below our accuracy.
    model = LinearSVC(dual=True, C=20_000 / len(y), random_state=0)

    def attempt(max_iter: int) -> Record:
        with measured() as record:
            model.set_params(max_iter=max_iter).fit(H, y)
        return record | {"accuracy": model.score(H_test, y_test)}

    return _climb(attempt, accuracy, cap)


def dask_ml(data: Data, n_hidden: int, accuracy: float, cap: float) -> Record:
    """dask-ml's logistic regression by L-BFGS, on the same terms as `linear_svc`."""
    from dask_ml.linear_model import LogisticRegression

    H, y, H_test, y_test = _features(data, n_hidden)
    warnings.filterwarnings("ignore", "Dask configuration key")
    LogisticRegression(solver="lbfgs", max_iter=1).fit(*_spread(H[:_WARM_ROWS], y[:_WARM_ROWS]))
    held = _spread(H, y)

    def attempt(max_iter: int) -> Record:
        with measured(default_client()) as record:
            model = LogisticRegression(solver="lbfgs", max_iter=max_iter).fit(*held)
        predicted = H_test @ model.coef_ + model.intercept_ > 0
        return record | {"accuracy": np.mean(predicted == y_test)}

    return _climb(attempt, accuracy, cap)


def _climb(attempt: Callable[[int], Record], accuracy: float, cap: float) -> Record:
    """Fit anew with twice the iterations until one fit is accurate enough, or too slow.

    Then close in on the fewest iterations that are enough, as long as those that fall short stay
    under the cap. A fit that scores exactly as the one before has converged.
    """
    rungs: list[Record] = []

    def fit(max_iter: int) -> Record:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            record = attempt(max_iter) | {"max_iter": max_iter}
        rungs.append({name: record[name] for name in ("max_iter", "seconds", "accuracy")})
        return record | {"reached": bool(record["accuracy"] >= accuracy), "rungs": rungs}

    short, last = None, fit(10)
    while not last["reached"]:
        if last["seconds"] >= cap or (short and last["accuracy"] == short["accuracy"]):
            return last
        # Near the cap, aim just past it: two fits of that length would tell no more than one.
        to_cap = 1.2 * cap / last["seconds"]
        short, last = last, fit(round(last["max_iter"] * (to_cap if to_cap < 3.5 else 2)))
    while short and short["seconds"] < cap and last["max_iter"] > _CLOSE * short["max_iter"]:
        between = fit((short["max_iter"] + last["max_iter"]) // 2)
        short, last = (short, between) if between["reached"] else (between, last)
    return last
