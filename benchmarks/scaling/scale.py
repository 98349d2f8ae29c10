"""The cases that vary the size of the problem, or of the cluster."""

from __future__ import annotations

from collections.abc import Iterator

from dask.system import CPU_COUNT

from . import ours, projection
from .bench import Bench, Skipped
from .floor import floor
from .plan import Data, Job, Session, Target
from .speed import floor_and_fit

_FLOOR_ROWS = 5_000_000


def _fit(label: str, data: Data, n_hidden: int, **settings: int) -> Job:
    return Job(label, ours.fit, data, {"n_hidden": n_hidden, **settings})


def workers(bench: Bench) -> Iterator[Target]:
    """Strong and weak scaling, from one worker to one for each core."""
    bench.require_own_cluster()
    counts = [2**i for i in range(CPU_COUNT.bit_length())]
    if len(counts) == 1:
        raise Skipped("it needs two cores")
    whole, sessions = bench.data("covertype", 1_000_000 * counts[-1]), []
    for count in counts:
        settings = {"n_hidden": 1000, "most_rows": 200_000 * count}
        jobs = [
            Job(f"floor, {count}", floor, whole, settings),
            _fit(f"strong, {count}", whole, 1000),
        ]
        if count < counts[-1]:
            jobs.append(_fit(f"weak, {count}", bench.data("covertype", 1_000_000 * count), 1000))
        sessions.append(Session(jobs, workers=count))
    bench.run(*sessions)
    bench.results[f"weak, {counts[-1]}"] = bench.results[f"strong, {counts[-1]}"]
    for count in counts[1:]:
        speedup = bench.ratio("strong, 1", f"strong, {count}")
        yield Target(f"speed-up with {count} workers", speedup, at_least=0.9 * count)
        yield Target("  the floor's own", bench.ratio("floor, 1", f"floor, {count}"))
        yield Target(f"weak efficiency with {count}", bench.ratio("weak, 1", f"weak, {count}"))


def rows(bench: Bench) -> Iterator[Target]:
    """Synthetic, 28 features, L = 256: what ten times the rows cost in time and memory."""
    sizes = {"few": 800_000, "many": 8_000_000}
    jobs = [_fit(label, bench.data("synthetic", n), 256) for label, n in sizes.items()]
    bench.run(*(Session([job], slow=True) for job in jobs))
    yield Target("time, ten times the rows", bench.ratio("many", "few"), at_most=10.5)
    for process in ("driver", "worker"):
        growth = bench.ratio("many", "few", f"{process}_mb")
        yield Target(f"{process}'s peak memory, ten times the rows", growth, at_most=1.2)


def chunks(bench: Bench) -> Iterator[Target]:
    """400,000 × 54, L = 1,000, in chunks of 200 to 50,000 rows, as Dask arrays and in Zarr."""
    data, sizes = bench.data("covertype", 400_000), (50_000, 2_000, 200)
    held = [_fit(f"dask, {size}", data, 1000, dask_chunk_rows=size) for size in sizes]
    stores = {size: bench.data("covertype", 400_000, chunk_rows=size) for size in sizes}
    stored = [_fit(f"zarr, {size}", store, 1000) for size, store in stores.items()]
    bench.run(Session(stored + held, slow=True))
    yield Target("200 ÷ 50,000 rows, Dask", bench.ratio("dask, 200", "dask, 50000"), at_most=1.5)
    yield Target("200 ÷ 50,000 rows, Zarr", bench.ratio("zarr, 200", "zarr, 50000"))


def sweeps(bench: Bench) -> Iterator[Target]:
    """Synthetic, 200,000 × 28, two classes, L = 500, with each of these varied in turn."""
    base = {"n_rows": 200_000, "n_hidden": 500, "n_features": 28, "n_classes": 2}
    axes = {
        "n_rows": (50_000, 200_000, 800_000),
        "n_hidden": (250, 500, 1000, 2000),
        "n_features": (28, 112, 448),
        "n_classes": (2, 5, 20),
    }
    jobs = []
    for axis, values in axes.items():
        for value in values[:2] if bench.quick else values:
            shape = base | {axis: value}
            n_hidden = shape.pop("n_hidden")
            jobs += floor_and_fit(bench.data("synthetic", **shape), n_hidden, f", {axis}, {value}")
    bench.run(Session(jobs, slow=True))
    for base_line, fit in zip(jobs[::2], jobs[1::2], strict=True):
        yield Target(f"{fit.label} ÷ floor", bench.ratio(fit.label, base_line.label))


def memory(bench: Bench) -> Iterator[Target]:
    """A synthetic store four times the total memory limit of two workers."""
    bench.require_own_cluster()
    limit, n_features = 600 * 10**6, 128
    # A tenth more, so that the store is that large on disk too, after compression.
    n_rows = round(1.1 * 4 * 2 * limit / (4 * n_features))
    data = bench.data("synthetic", n_rows, n_features=n_features)
    bench.run(Session([_fit("dask_twelm", data, 256)], workers=2, memory_limit=limit, slow=True))
    yield Target("store on disk ÷ memory limit", data.stored_bytes() / (2 * limit), at_least=4)
    yield Target("workers restarted", bench.results["dask_twelm"]["restarts"], at_most=0)


def large(bench: Bench) -> Iterator[Target]:
    """Synthetic, 100,000,000 × 28, L = 256, on two workers of 2 GB."""
    bench.require_own_cluster()
    jobs = floor_and_fit(bench.data("synthetic", 100_000_000), 256, most_rows=_FLOOR_ROWS)
    bench.run(Session(jobs, workers=2, memory_limit="2GB", slow=True))
    yield Target("fit ÷ floor", bench.ratio("dask_twelm", "floor"))
    yield Target("workers restarted", bench.results["dask_twelm"]["restarts"], at_most=0)


def traffic(bench: Bench) -> Iterator[Target]:
    """Tasks, bytes and driver seconds with 2 to 16 workers, and what they project to."""
    bench.require_own_cluster()
    data, counts = bench.data("covertype", 400_000), (2, 4) if bench.quick else (2, 4, 8, 16)
    long = _fit("2 workers, five times the rows", bench.data("covertype", 2_000_000), 1000)
    plan = Job("planning a billion rows", projection.plan_for_real, data)
    growing = [_fit(f"{count} workers", data, 1000, workers=count) for count in counts]
    bench.run(Session([long, plan, *growing], workers=2, memory_limit="2GB", slow=True))
    for job in (*growing, long):
        run = bench.results[job.label]
        run["batches"] = projection.count_batches(job.data, run["workers"])
        yield Target(f"tasks with {job.label}", run["tasks"])
        for route in ("between_workers", "to_driver", "from_driver", "from_scheduler"):
            yield Target(f"  MB {route.replace('_', ' ')}", run[f"bytes_{route}"] / 1e6)
        yield Target("  seconds on the driver", run["driver_seconds"])
    terms = projection.project(*(bench.results[job.label] for job in (long, growing[-1], plan)))
    for term, seconds in terms.items():
        yield Target(f"projected seconds for a billion rows on 100 workers, {term}", seconds)
