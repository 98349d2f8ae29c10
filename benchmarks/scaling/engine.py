"""The cases of the solvers: the fixed point, default fits, many classes, and growing clusters."""

from __future__ import annotations

import logging
from collections.abc import Iterator

from distributed import LocalCluster, default_client

import dask_twelm
from dask_twelm import read_zarr
from dask_twelm._passes.cluster import active_client
from dask_twelm._progress import Progress

from . import ours
from .bench import Bench
from .floor import floor
from .meters import Phases, measured
from .plan import Data, Job, Record, Session, Target

_GIVEN = {"hidden": "gaussian", "scaling": "standard", "C1": 1.0}
_ONE_BLAS_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def fit(data: Data, n_hidden: int, estimator: str = "LRTELMClassifier", **given: object) -> Record:
    """Fit from the store, with the defaults but for the `given` settings."""
    model = getattr(dask_twelm, estimator)(n_hidden, random_state=0, **given)
    client = active_client()
    if client:
        ours.warm_up(data.store, "standard", tuple(client.nthreads()))
    with measured(client) as record, Phases() as phases:
        model.fit(*read_zarr(data.store))
    record |= phases.summary(record["seconds"])
    if history := getattr(model, "history_", None):
        record |= {"gap": history[-1]["gap"], "objective": history[-1]["objective"]}
    return record | {"accuracy": model.score(*data.test_rows())}


def fixed_point(bench: Bench) -> Iterator[Target]:
    """The paper's iteration on a working set, against Newton's method; C1 = C2 = 1, L = 400."""
    sets = [
        bench.data("skin", 245_057, n_features=3, n_classes=2),
        bench.data("real-covertype", 541_012),
        bench.data("mnist", 60_000),
    ]
    if bench.folder:
        sets.append(bench.data("kddcup99_10pct", 494_021, n_features=38, n_classes=5))
    for data in sets:
        given = _GIVEN | {"n_hidden": 400} | ({"scaling": "minmax"} if data.kind == "mnist" else {})
        labels = {solver: f"{data.kind}, {solver}" for solver in ("fixed-point", "newton")}
        bench.run(Session([Job(v, fit, data, given | {"solver": s}) for s, v in labels.items()]))
        found = bench.results[labels["fixed-point"]]
        yield Target(f"{data.kind}: passes", found["passes"], at_most=80)
        yield Target("  gap", found["gap"], at_most=1e-4)
        yield Target("  fixed point ÷ Newton", bench.ratio(*labels.values()), at_most=4)


def defaults(bench: Bench) -> Iterator[Target]:
    """All of Covertype, seven classes, L = 1,000, with and without limits on BLAS's threads."""
    data, given = bench.data("real-covertype", 541_012), {"n_hidden": 1000, "hidden": "gaussian"}
    labels = "fit", "fit with one BLAS thread"
    bench.run(
        Session([Job("floor", floor, data, {"n_hidden": 1000}), Job(labels[0], fit, data, given)]),
        Session([Job(labels[1], fit, data, given)], environment=_ONE_BLAS_THREAD),
    )
    for label in labels:
        yield Target(f"{label} ÷ floor", bench.ratio(label, "floor"), at_most=4)
        yield Target("  passes", bench.results[label]["passes"])


def regression(bench: Bench) -> Iterator[Target]:
    """`LRTELMRegressor` on 2,000,000 × 54, L = 1,000, against the floor."""
    data, layer = bench.data("wavy", 2_000_000, n_features=54, n_classes=1), {"n_hidden": 1000}
    given = layer | _GIVEN | {"estimator": "LRTELMRegressor"}
    bench.run(Session([Job("floor", floor, data, layer), Job("fit", fit, data, given)]))
    yield Target("fit ÷ floor", bench.ratio("fit", "floor"), at_most=2.5)


def classes(bench: Bench) -> Iterator[Target]:
    """1,000 classes, 50,000 × 64, by default settings, in one process: LRTELM against the ELM."""
    data = bench.data("clouds", 50_000, n_features=64, n_classes=100 if bench.quick else 1_000)
    names, layer = ("LRTELMClassifier", "ELMClassifier"), {"n_hidden": 1000}
    jobs = [Job(name, fit, data, layer | {"estimator": name}) for name in names]
    bench.run(*(Session([job], cluster=False, slow=True) for job in jobs))
    twin, plain = (bench.results[name] for name in names)
    yield Target("LRTELM ÷ ELM", bench.ratio(*names), at_most=5)
    yield Target("LRTELM's peak MB", twin["driver_mb"], at_most=2_000)
    yield Target("LRTELM's accuracy", twin["accuracy"], at_least=plain["accuracy"])
    yield Target("LRTELM's gap", twin["gap"], at_most=1e-4)


def elm_classes(bench: Bench) -> Iterator[Target]:
    """`ELMClassifier` on 10,000 classes, 1,000,000 × 64, L = 1,000, with two workers of 2 GB."""
    bench.require_own_cluster()
    data = bench.data("clouds", 1_000_000, n_features=64, n_classes=10_000)
    given = {"n_hidden": 1000, "estimator": "ELMClassifier"} | (_GIVEN if bench.quick else {})
    bench.run(Session([Job("fit", fit, data, given)], workers=2, memory_limit="2GB", slow=True))
    found = bench.results["fit"]
    yield Target("restarts", found["restarts"], at_most=0)
    yield Target("a worker's peak MB", found["worker_mb"], at_most=2_000)
    yield Target("the driver's peak MB", found["driver_mb"])


def growing(data: Data, n_hidden: int, start: str) -> Record:
    """Fit on two workers: from the "start", with one "late" by a pass, or by "adapt" from none."""
    client, logger = default_client(), logging.getLogger("dask_twelm")

    def after_phase(record: logging.LogRecord) -> bool:
        if getattr(record, "phase", None) == "scaling":
            if start == "late":
                client.cluster.scale(2)
            client.wait_for_workers(2)
            logger.removeFilter(after_phase)
            with Progress().phase("start"):
                ours.warm_up(data.store, "standard", tuple(client.nthreads()))
        return True

    client.sync(_resize, client.cluster, {"start": 2, "late": 1, "adapt": 0}[start])
    if start == "adapt":
        # Eager to grow and slow to shrink, as it would be for a fit that is worth a cluster.
        client.cluster.adapt(maximum=2, target_duration="100ms", wait_count=1_000)
    model = dask_twelm.LRTELMClassifier(n_hidden, random_state=0, **_GIVEN)
    logger.addFilter(after_phase)
    with measured() as record, Phases() as phases:
        model.fit(*read_zarr(data.store))
    summary = phases.summary(record["seconds"])
    sweeps = [s for name, s in summary["phases"].items() if name in ("grams", "newton")]
    return record | summary | {"later": sum(sweeps), "objective": model.history_[-1]["objective"]}


async def _resize(cluster: LocalCluster, n_workers: int) -> None:
    cluster.scale(n_workers)
    await cluster


def growth(bench: Bench) -> Iterator[Target]:
    """700,000 × 54, L = 1,000: a worker that joins after the first pass, and `adapt` from none."""
    bench.require_own_cluster()
    data, given = bench.data("covertype", 700_000), {"n_hidden": 1000}
    starts = "start", "late", "adapt"
    bench.run(*(Session([Job(s, growing, data, given | {"start": s})], workers=2) for s in starts))
    for start in starts[1:]:
        yield Target(f"{start}: later passes", bench.ratio(start, "start", "later"), at_most=1.15)
        change = abs(bench.ratio(start, "start", "objective") - 1)
        yield Target("  change of the objective", change, at_most=1e-4)
