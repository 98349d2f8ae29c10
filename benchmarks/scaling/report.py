"""Write a case's results as JSON, with the hardware and versions that they were measured on."""

from __future__ import annotations

import json
import platform
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

import psutil
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_info

from .bench import Bench
from .plan import Record, Target
from .session import connect

_PACKAGES = (
    "dask-twelm dask distributed numba numpy scipy scikit-learn zarr "
    "dask-ml hpelm scikit-elm xgboost xgboost-cpu"
)


def write_json(path: Path, about: str, bench: Bench, targets: list[Target]) -> None:
    report = {
        "about": about,
        "quick": bench.quick,
        "machine": machine(),
        "targets": [asdict(target) | {"met": target.met} for target in targets],
        "results": bench.results,
    }
    if bench.scheduler:
        with connect(bench.scheduler) as client:
            report["workers"] = list(client.run(machine).values())
    path.write_text(json.dumps(report, indent=1, ensure_ascii=False, default=float), "utf-8")


def machine() -> Record:
    processor, versions = platform.processor(), {"python": platform.python_version()}
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if "model name" in line).partition(": ")[2]
    for package in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    libraries = [info for info in threadpool_info() if info["user_api"] == "blas"]
    return {
        "processor": processor,
        "cores": CPU_COUNT,
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "system": f"{platform.system()} {platform.machine()}",
        "blas": [f"{b['internal_api']} {b['version']} {b.get('architecture')}" for b in libraries],
        "versions": versions,
    }
