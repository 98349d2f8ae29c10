"""Carry out one case: write its stores, interleave its sessions, and summarise the repeats."""

from __future__ import annotations

import shutil
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib.util import find_spec
from statistics import median

import dask
import fsspec

from dask_twelm import write_zarr

from .plan import Data, Record, Session
from .session import connect, run_fresh

_SHAPES = {
    "covertype": (54, 2),
    "real-covertype": (54, 7),
    "field": (6, 2),
    "mnist": (784, 10),
    "synthetic": (28, 2),
}
_DESCRIBED = ("kind", "n_rows", "n_features", "n_classes")
_REPEATS = 3
_QUICK_SHARE, _QUICK_FEWEST_ROWS, _QUICK_MOST_ROWS = 0.025, 6_000, 200_000


class Skipped(Exception):
    """The case cannot run here, for the reason given."""


@dataclass
class Bench:
    """The command line's choices, and the results of one case by job label."""

    scratch: str
    folder: str | None = None
    scheduler: str | None = None
    quick: bool = False
    repeats: int | None = None
    peers: bool = True
    results: dict[str, Record] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)

    def data(
        self,
        kind: str,
        n_rows: int,
        *,
        n_features: int | None = None,
        n_classes: int | None = None,
        chunk_rows: int | None = None,
    ) -> Data:
        """Rows in a Zarr store, which is written unless the scratch folder has it already."""
        if self.quick:
            n_rows = min(max(int(_QUICK_SHARE * n_rows), _QUICK_FEWEST_ROWS), _QUICK_MOST_ROWS)
        shape = n_features or _SHAPES[kind][0], n_classes or _SHAPES[kind][1]
        data = Data(kind, n_rows, *shape, chunk_rows, self.folder, self.scratch)
        filesystem, path = fsspec.url_to_fs(data.store)
        if not filesystem.exists(path):
            self._require_disk(4 * n_rows * data.n_features)
            self.written.append(data.store)
            with (
                connect(self.scheduler) if self.scheduler else nullcontext(),
                # The real rows travel in the graph, once.
                dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"}),
            ):
                write_zarr(data.store, *data.generate(), chunk_rows=chunk_rows)
        return data

    def _require_disk(self, n_bytes: int) -> None:
        if "://" not in self.scratch and shutil.disk_usage(self.scratch).free < 1.2 * n_bytes:
            raise Skipped(f"it needs {n_bytes / 1e9:.1f} GB of disk; choose another --scratch")

    def require_own_cluster(self) -> None:
        if self.scheduler:
            raise Skipped("it sizes its own cluster, so it cannot run with --scheduler")

    def run(self, *sessions: Session) -> None:
        """Run the sessions in turn, and again for each repeat, so that drift hits all alike."""
        runs, chosen = defaultdict(list), [s for s in sessions if self._can_run(s)]
        for repeat in range(self.repeats or (1 if self.quick else _REPEATS)):
            for session in chosen:
                if repeat and session.slow and not self.repeats:
                    continue
                for job, record in zip(
                    session.jobs, run_fresh(session, self.scheduler), strict=True
                ):
                    runs[job.label].append(record)
                    described = {name: getattr(job.data, name) for name in _DESCRIBED}
                    self.results[job.label] = described | job.settings | summarize(runs[job.label])

    def _can_run(self, session: Session) -> bool:
        if session.needs is None:
            return True
        if self.peers and not find_spec(session.needs):
            print(f"  {session.needs} is left out, as it is not installed")
            return False
        # Beside a remote cluster, a peer on this machine would not have the same cores.
        return self.peers and (session.cluster or not self.scheduler)

    def ratio(self, label: str, other: str, figure: str = "seconds") -> float:
        return self.results[label][figure] / self.results[other][figure]

    def remove_stores(self) -> None:
        for store in self.written:
            filesystem, path = fsspec.url_to_fs(store, skip_instance_cache=True)
            if filesystem.exists(path):
                filesystem.rm(path, recursive=True)


def summarize(records: list[Record]) -> Record:
    """The middle run's record, with the median time, every run's time, and the worst peaks."""
    times = [record["seconds"] for record in records]
    middle = sorted(records, key=lambda record: record["seconds"])[len(records) // 2]
    worst = {
        name: max(record[name] for record in records)
        for name in ("driver_mb", "worker_mb", "restarts")
        if name in middle
    }
    return middle | worst | {"seconds": median(times), "runs": times}
