"""The cases that compare a fit or a prediction with the floor, and with other libraries."""

from __future__ import annotations

from collections.abc import Iterator

from . import ours, peers
from .bench import Bench, Skipped
from .floor import floor
from .plan import Data, Job, Session, Target

_HELP_FOR_PEERS = {
    # NumPy and SciPy each bring an OpenBLAS, whose idle threads would spin against each other's.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # Reuse the memory of temporary arrays, instead of faulting it in again for each batch.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TOP_PAD_": str(64 * 2**20),
}
# The same for our workers, and no sampling of their stacks a hundred times a second.
_TUNED_CLUSTER = _HELP_FOR_PEERS | {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}
# A linear peer counts as equally accurate within this much, about a third of a standard error.
_EQUAL_ACCURACY = 0.001
_LINEAR_CAP = 10


def floor_and_fit(data: Data, n_hidden: int, suffix: str = "", **floor_settings: int) -> list[Job]:
    return [
        Job(f"floor{suffix}", floor, data, {"n_hidden": n_hidden, **floor_settings}),
        Job(f"dask_twelm{suffix}", ours.fit, data, {"n_hidden": n_hidden}),
    ]


def _elm_peer(label: str, data: Data) -> Session:
    run, needs, split = {
        "hpelm": (peers.hpelm, "hpelm", False),
        "hpelm, split": (peers.hpelm_split, "hpelm", True),
        "scikit-elm": (peers.scikit_elm, "skelm", False),
    }[label]
    job = Job(label, run, data, {"n_hidden": 1000})
    return Session([job], cluster=split, slow=split, needs=needs, environment=_HELP_FOR_PEERS)


def _speedups(bench: Bench, bounds: dict[str, float | None]) -> Iterator[Target]:
    for peer, bound in bounds.items():
        if peer in bench.results:
            yield Target(f"{peer} ÷ fit", bench.ratio(peer, "dask_twelm"), at_least=bound)


def covertype(bench: Bench) -> Iterator[Target]:
    """400,000 × 54, two classes, L = 1,000, against the floor."""
    bench.run(Session(floor_and_fit(bench.data("covertype", 400_000), 1000)))
    yield Target("fit ÷ floor", bench.ratio("dask_twelm", "floor"), at_most=2.5)


def elm(bench: Bench) -> Iterator[Target]:
    """2,000,000 × 54, two classes, L = 1,000, against the floor and the ELM libraries."""
    data = bench.data("covertype", 2_000_000)
    tuned = Job("dask_twelm, tuned cluster", ours.fit, data, {"n_hidden": 1000})
    extra = [] if bench.scheduler or bench.quick else [Session([tuned], environment=_TUNED_CLUSTER)]
    bounds = {"hpelm": 1.5, "scikit-elm": 1.5, "hpelm, split": None}
    bench.run(Session(floor_and_fit(data, 1000)), *(_elm_peer(p, data) for p in bounds), *extra)
    yield Target("fit ÷ floor", bench.ratio("dask_twelm", "floor"), at_most=2)
    yield Target("passes", bench.results["dask_twelm"]["passes"], at_most=6)
    yield from _speedups(bench, bounds)
    if extra and "hpelm" in bench.results:
        yield Target("hpelm ÷ fit on a tuned cluster", bench.ratio("hpelm", tuned.label))


def dense(bench: Bench) -> Iterator[Target]:
    """As `elm` and `predict`, on synthetic rows, which have no indicator columns to skip."""
    data, layer = bench.data("synthetic", 2_000_000, n_features=54), {"n_hidden": 1000}
    xw = Job("XW", floor, data, layer | {"gram": False})
    predicting = Job("predict", ours.predict, data, layer | {"source": "zarr"})
    bench.run(Session([*floor_and_fit(data, 1000), xw, predicting]), _elm_peer("hpelm", data))
    yield Target("fit ÷ floor", bench.ratio("dask_twelm", "floor"))
    yield from _speedups(bench, {"hpelm": None})
    yield Target("predict from zarr ÷ XW", bench.ratio("predict", "XW"))


def mnist(bench: Bench) -> Iterator[Target]:
    """MNIST, ten classes, L = 2,000, against the floor."""
    n_hidden = 500 if bench.quick else 2000
    bench.run(Session(floor_and_fit(bench.data("mnist", 60_000), n_hidden)))
    yield Target("fit ÷ floor", bench.ratio("dask_twelm", "floor"), at_most=4)


def linear(bench: Bench) -> Iterator[Target]:
    """200,000 × 54: the time that linear models need to match our accuracy on our features."""
    if not bench.peers:
        raise Skipped("it only compares with peers")
    data, layer = bench.data("covertype", 200_000), {"n_hidden": 1000}
    bench.run(Session([Job("dask_twelm", ours.fit, data, layer)]))
    fit = bench.results["dask_twelm"]
    goal = layer | {
        "accuracy": fit["accuracy"] - _EQUAL_ACCURACY,
        "cap": _LINEAR_CAP * fit["seconds"],
    }
    bench.run(
        Session([Job("dask-ml", peers.dask_ml, data, goal)], slow=True, needs="dask_ml"),
        Session(
            [Job("LinearSVC", peers.linear_svc, data, goal)], False, slow=True, needs="sklearn"
        ),
    )
    for peer, result in bench.results.items():
        if rungs := result.get("rungs"):
            # The time that the peer needs is longer than its longest fit that fell short.
            short = [rung["seconds"] for rung in rungs if rung["accuracy"] < goal["accuracy"]]
            name = f"{peer}'s {'longest fit that fell short' if short else 'first fit'} ÷ fit"
            yield Target(name, max(short, default=result["seconds"]) / fit["seconds"], at_least=10)


def predict(bench: Bench) -> Iterator[Target]:
    """`predict` on 2,000,000 × 54, L = 1,000, against XW alone; and on one row."""
    data, layer = bench.data("covertype", 2_000_000), {"n_hidden": 1000}
    sources = ("zarr", "one row") if bench.scheduler else ("zarr", "numpy", "one row")
    jobs = [Job(source, ours.predict, data, layer | {"source": source}) for source in sources]
    bench.run(Session([Job("XW", floor, data, layer | {"gram": False}), *jobs]))
    for source in sources[:-1]:
        yield Target(f"predict from {source} ÷ XW", bench.ratio(source, "XW"), at_most=2)
    yield Target("ms for one row", 1000 * bench.results["one row"]["seconds"], at_most=1)
