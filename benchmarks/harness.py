"""Run a suite's methods on its cases, and keep each result with the setting that it came from."""

from __future__ import annotations

import json
import multiprocessing
import os
import platform
import subprocess
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask
import psutil
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_info, threadpool_limits

import dask_twelm

RESULTS = Path(__file__).parent / "results"

Record = dict[str, Any]
Method = Callable[[Any], Record]

_PACKAGES = (
    "catboost dask distributed hpelm lightgbm numba numpy onnxruntime scikit-learn scipy zarr"
)
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Source:
    """The folder of the public sets, and a bound on the rows for a trial run."""

    folder: Path | None = None
    most_rows: int | None = None


@dataclass(frozen=True)
class Suite:
    """Each method takes what `load` makes of a case's name, and gives a record of figures.

    With `any_size`, a case's name is its size, and those that are listed are only the defaults.
    """

    about: str
    cases: Sequence[str]
    load: Callable[[str, Source], Any]
    ours: dict[str, Method]
    peers: dict[str, Method] = field(default_factory=dict)
    any_size: bool = False

    @property
    def methods(self) -> dict[str, Method]:
        return self.ours | self.peers


def on_one_thread(method: Method, loaded: Any) -> Record:
    with dask.config.set(num_workers=1), threadpool_limits(1):
        return method(loaded)


def in_fresh_process(method: Method, loaded: Any, **variables: str) -> Record:
    """With all cores, and without another contender's memory or the limits that a cluster sets."""
    inherited = {name: value for name, value in os.environ.items() if name not in _THREAD_LIMITS}
    with (
        patch.dict(os.environ, inherited | variables, clear=True),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(method, loaded).result()


def timed(function: Callable[..., Any], *arguments: Any, **settings: Any) -> tuple[Any, float]:
    """The result, and the CPU seconds of all threads, which other programs hardly disturb."""
    started = time.process_time()
    return function(*arguments, **settings), time.process_time() - started


@cache
def setting() -> Record:
    """The hardware, the BLAS kernels, the versions and the commit."""
    processor, versions, commit = platform.processor(), {"python": platform.python_version()}, None
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if "model name" in line).partition(": ")[2]
    for package in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    with suppress(OSError, subprocess.CalledProcessError):
        commit = _git("rev-parse", "--short", "HEAD")
        commit += ", edited" if _git("status", "--porcelain", ".") else ""
    blas = [info for info in threadpool_info() if info["user_api"] == "blas"]
    return {
        "processor": processor,
        "cores": CPU_COUNT,
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "system": f"{platform.system()} {platform.machine()}",
        "blas": sorted({f"{b['internal_api']} {b['version']}" for b in blas}),
        "blas_kernels": sorted({b.get("architecture", "unknown") for b in blas}),
        "versions": {"dask-twelm": dask_twelm.__version__} | versions,
        "commit": commit,
    }


def _git(*arguments: str) -> str:
    folder = Path(dask_twelm.__file__).parent
    found = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True)
    return found.stdout.decode().strip()


def read(folder: Path, suite: str) -> Record:
    """Under "results", records by case and method; each names one of the "settings"."""
    path = folder / f"{suite}.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else {"settings": {}, "results": {}}


def store(folder: Path, suite: str, case: str, method: str, record: Record) -> None:
    """Replace this one record, and leave the others as they are."""
    kept, key = read(folder, suite), f"{zlib.crc32(json.dumps(setting()).encode()):08x}"
    kept["results"].setdefault(case, {})[method] = rounded(record) | {"setting": key}
    used = {each["setting"] for methods in kept["results"].values() for each in methods.values()}
    known = kept["settings"] | {key: setting()}
    kept["settings"] = {name: value for name, value in known.items() if name in used}
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{suite}.{os.getpid()}"
    draft.write_text(json.dumps(kept, indent=1, allow_nan=False) + "\n", "utf-8")
    draft.replace(folder / f"{suite}.json")


def rounded(record: Record) -> Record:
    """Plain numbers of six digits."""
    text = json.dumps(record, default=lambda number: number.item())
    return json.loads(text, parse_float=lambda digits: float(f"{float(digits):.6g}"))
