"""The command: python -m benchmarks.scaling [CASE...]"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from .. import datasets
from . import engine, local, scale, speed
from .bench import Bench, Skipped
from .report import machine, write_json
from .session import ROOT

CASES = {
    case.__name__.replace("_", "-"): case
    for case in (
        speed.covertype,
        speed.elm,
        speed.dense,
        speed.mnist,
        speed.linear,
        speed.predict,
        local.boosting,
        local.field,
        engine.fixed_point,
        engine.defaults,
        engine.regression,
        engine.classes,
        engine.elm_classes,
        engine.growth,
        scale.workers,
        scale.rows,
        scale.chunks,
        scale.sweeps,
        scale.traffic,
        scale.memory,
        scale.large,
    )
}
# These are run by benchmarks.semisupervised, under the names on the right.
SEMI_SUPERVISED = {"lap-mnist": "mnist", "lap-graph": "graph", "lap-large": "large"}
_QUICK_CASES = ("elm", "mnist", "predict")


def _parser() -> argparse.ArgumentParser:
    about = {name: case.__doc__ for name, case in CASES.items()} | {
        name: f"python -m benchmarks.semisupervised {its}" for name, its in SEMI_SUPERVISED.items()
    }
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.scaling",
        epilog="cases:\n" + "\n".join(f"  {name:<12}{text}" for name, text in about.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="default: all, or three with --quick")
    add("--quick", action="store_true", help="small sizes, at which targets are not judged")
    add("--scheduler", metavar="ADDRESS", help="use this cluster instead of local ones")
    add("--data", metavar="FOLDER", help="real sets as .npz files; default: fetch them")
    add("--repeats", type=int, metavar="N", help="default: 3, and 1 for slow runs")
    add("--no-peers", action="store_true", help="leave the other libraries out")
    add("--scratch", metavar="PLACE", help="a folder or URL for the stores that all workers see")
    add("--keep", action="store_true", help="leave the stores in --scratch for the next run")
    add("--output", type=Path, default=Path("results"), metavar="FOLDER", help="default: results")
    return parser


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    every_case = [*CASES, *SEMI_SUPERVISED]
    if unknown := sorted(set(options.cases) - set(every_case)):
        parser.error(f"no case {unknown[0]!r}; choose from {', '.join(every_case)}")
    if (options.scheduler or options.keep) and not options.scratch:
        parser.error("--scheduler and --keep need --scratch: a folder or URL that workers can see")
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.data and not Path(options.data).is_dir():
        parser.error(f"--data {options.data} is not a folder; without --data, sets are fetched")
    for flag, place in {"--output": options.output, "--scratch": options.scratch}.items():
        if place and Path(place).is_file():
            parser.error(f"{flag} {place} is a file; name a folder")
    options.data = options.data and str(Path(options.data).resolve())
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = options.scratch or temporary
        if "://" not in scratch:
            Path(scratch).mkdir(parents=True, exist_ok=True)
            scratch = str(Path(scratch).resolve())
        for name in options.cases or (_QUICK_CASES if options.quick else every_case):
            (_run_case if name in CASES else _run_semi_supervised)(name, scratch, options)


def _run_case(name: str, scratch: str, options: argparse.Namespace) -> None:
    case, peers = CASES[name], not options.no_peers
    bench = Bench(scratch, options.data, options.scheduler, options.quick, options.repeats, peers)
    about = f"{case.__doc__}{' Scaled down by --quick.' if options.quick else ''}"
    print(f"{name}: {about}", flush=True)
    try:
        targets = [target.unjudged() if options.quick else target for target in case(bench)]
    except datasets.Unavailable as error:
        sys.exit(f"error: {error}")
    except Skipped as reason:
        print(f"  skipped: {reason}")
        return
    finally:
        if not options.keep:
            bench.remove_stores()
    for target in targets:
        print(f"  = {target}", flush=True)
    write_json(options.output / f"{name}.json", about, bench, targets)
    if find_spec("matplotlib"):
        from .plots import draw

        draw(name, bench.results, options.output / f"{name}.png", options.quick)


def _run_semi_supervised(name: str, scratch: str, options: argparse.Namespace) -> None:
    print(f"{name}:", flush=True)
    if options.no_peers and name != "lap-large":
        print("  skipped: it only compares with peers")
        return
    if "://" in scratch:
        print("  skipped: it needs a folder for --scratch")
        return
    path = (options.output / f"{name}.json").resolve()
    command = [sys.executable, "-m", "benchmarks.semisupervised", SEMI_SUPERVISED[name]]
    flags = {"json": path, "scratch": scratch, "data": options.data, "scheduler": options.scheduler}
    command += [f"--{flag}={value}" for flag, value in flags.items() if value]
    if status := subprocess.call(command + ["--quick"] * options.quick, cwd=ROOT):
        sys.exit(status)
    report = {"quick": options.quick, "machine": machine(), "results": json.loads(path.read_text())}
    path.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
