"""Run a session in a fresh process, so that no contender inherits another's state.

A LocalCluster writes OMP_NUM_THREADS=1 and its like into the environment of the process that
starts it. Starting clusters only here keeps that from slowing the peers that run later.
"""

from __future__ import annotations

import logging
import os
import pickle
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from .plan import Record, Session

ROOT = Path(__file__).parents[2]

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def run_fresh(session: Session, scheduler: str | None) -> list[Record]:
    """One record for each job of the session."""
    inherited = {name: value for name, value in os.environ.items() if name not in _THREAD_LIMITS}
    confine = None
    if session.workers and session.workers < CPU_COUNT and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))[: session.workers]
        confine = partial(os.sched_setaffinity, 0, cores)
    with tempfile.TemporaryDirectory() as folder:
        letter = Path(folder) / "session.pickle"
        letter.write_bytes(pickle.dumps((session, scheduler)))
        subprocess.run(
            [sys.executable, "-m", __name__, letter],
            env=inherited | session.environment,
            cwd=ROOT,
            preexec_fn=confine,
            check=True,
        )
        return pickle.loads(letter.read_bytes())


@contextmanager
def connect(scheduler: str) -> Iterator[Client]:
    """A client of someone's cluster, whose workers get a copy of the benchmarks' code."""
    with Client(scheduler) as client, tempfile.TemporaryDirectory() as folder:
        with zipfile.ZipFile(archive := Path(folder) / "benchmarks.zip", "w") as code:
            for path in (ROOT / "benchmarks").rglob("*.py"):
                code.write(path, path.relative_to(ROOT))
        client.wait_for_workers(1)
        client.upload_file(str(archive))
        yield client


@contextmanager
def _local_cluster(session: Session) -> Iterator[Client]:
    with (
        LocalCluster(
            n_workers=session.workers or CPU_COUNT,
            threads_per_worker=1,
            memory_limit=session.memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client
        # A worker that closes in the middle of a heartbeat logs a traceback.
        client.run(logging.disable)


def _describe(record: Record) -> str:
    formats = {
        "seconds": "{:.3g} s",
        "accuracy": "accuracy {:.4f}",
        "passes": "{} passes",
        "driver_mb": "driver {:.0f} MB",
        "worker_mb": "worker {:.0f} MB",
    }
    line = ", ".join(text.format(record[name]) for name, text in formats.items() if name in record)
    if "sequence" in record:
        line += f"\n    {', '.join(record['sequence'])}, driver {record['phases']['driver']:.2f}"
    return line


def _serve(letter: Path) -> None:
    session, scheduler = pickle.loads(letter.read_bytes())
    cluster = connect(scheduler) if scheduler else _local_cluster(session)
    records = []
    with cluster if session.cluster else nullcontext():
        for job in session.jobs:
            records.append(job.run(job.data, **job.settings))
            print(f"  {job.label}: {_describe(records[-1])}", flush=True)
    letter.write_bytes(pickle.dumps(records))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
