"""Compare the memory that `fit` expects to need with its peak, and see what a real cap does.

    python -m benchmarks.memory

Each fit runs on local threads in a process of its own, whose data the kernel caps (RLIMIT_DATA).
The peak is the growth of resident memory during `fit`. Linux only.
"""

import logging
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click
import dask
import numpy as np
from scipy import sparse

from dask_twelm import LRTELMClassifier

GIVEN = {"hidden": "gaussian", "scaling": "standard", "C1": 1.0}


class Case(NamedTuple):
    rows: int
    features: int
    classes: int
    n_hidden: int
    density: float = 1.0
    automatic: bool = False


CASES = [
    Case(6_000, 20, 2, 1_000, automatic=True),
    Case(6_000, 20, 2, 2_500),
    Case(1_000_000, 20, 2, 200),
    Case(6_000, 20, 10, 1_000),
    Case(500, 20, 10, 8_000),
    Case(10_000, 20, 100, 200),
    Case(6_000, 4, 1_000, 10, automatic=True),
    Case(4_000, 5_000, 2, 300),
    Case(5_000, 50_000, 2, 300, 1e-3),
    Case(400, 100_000, 2, 300, 2e-4, automatic=True),
    Case(6_000, 20, 100, 2_000),
    Case(400, 1_000_000, 2, 1_000, 2e-5),
]


class Outcome(NamedTuple):
    result: str
    estimate: float
    peak: float
    cpu_seconds: float


def status(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def prepared(case: Case) -> tuple[LRTELMClassifier, np.ndarray | sparse.csr_array, np.ndarray]:
    rng, shape = np.random.default_rng(0), (case.rows, case.features)
    if case.density < 1:
        X = sparse.random_array(shape, density=case.density, rng=rng, format="csr")
    else:
        X = rng.standard_normal(shape)
    ranks = (X @ rng.standard_normal(case.features)).argsort().argsort()
    model = LRTELMClassifier(case.n_hidden, random_state=0, **{} if case.automatic else GIVEN)
    return model, X, ranks * case.classes // case.rows


def warm_up() -> None:
    """Load the code that a fit runs, which is not part of what it is measured for."""
    for dtype in ("float32", "float64"):
        model, X, y = prepared(Case(2_000, 4, 3, 20))
        model.set_params(dtype=dtype).fit(X, y)


def measure(case: Case, cap: float) -> Outcome:
    """Fit with room for `cap` more bytes."""
    warm_up()
    model, X, y = prepared(case)
    estimates, logger, handler = [], logging.getLogger("dask_twelm"), logging.Handler()
    handler.emit = lambda record: estimates.append(getattr(record, "bytes", 0))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + int(cap),) * 2)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, started, result = status("VmRSS"), time.process_time(), "fitted"
    try:
        model.fit(X, y)
    except MemoryError:
        result = "ran out"
    except ValueError as error:
        if "memory" not in str(error):
            raise
        result = "refused"
    return Outcome(result, max(estimates), status("VmHWM") - before, time.process_time() - started)


def in_child(case: Case, cap: float) -> Outcome:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(measure, case, cap).result()


@click.command(help=__doc__)
@click.option("--cap", default=2.0, show_default=True, help="GB that each fit may take.")
@click.option("--threads", default=2, show_default=True)
@click.option("--case", "chosen", type=int, multiple=True, help="Only this row, counted from 0.")
def main(cap: float, threads: int, chosen: tuple[int, ...]) -> None:
    dask.config.set(num_workers=threads)
    warm_up()
    print(
        "| Rows | Features | Nonzero | Classes | L | Layer | Estimate, MB | Peak, MB | Ratio "
        f"| With {cap:g} GB | With half the peak |\n" + "|---" * 11 + "|"
    )
    for case in [CASES[i] for i in chosen] or CASES:
        first, peak, ratio, tight = in_child(case, cap * 1e9), "", "", ""
        if first.result == "fitted":
            peak, ratio = f"{first.peak / 1e6:,.0f}", f"{first.estimate / first.peak:.2f}"
            tight = described(in_child(case, first.peak / 2))
        print(
            f"| {case.rows:,} | {case.features:,} | {100 * case.density:g}% | {case.classes:,} "
            f"| {case.n_hidden:,} | {'chosen' if case.automatic else 'given'} "
            f"| {first.estimate / 1e6:,.0f} | {peak} | {ratio} | {described(first)} | {tight} |",
            flush=True,
        )


def described(outcome: Outcome) -> str:
    return (
        "fitted"
        if outcome.result == "fitted"
        else f"{outcome.result} in {outcome.cpu_seconds:.1f} s"
    )


if __name__ == "__main__":
    main()
