"""The command line."""

from __future__ import annotations

import json
from pathlib import Path

import click
import duckdb
import pandas as pd

from . import data, harness, report, scale, tabular
from .data import BadInput
from .harness import RESULTS, Source, Suite

_FOLDER = click.Path(file_okay=False, path_type=Path)


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> None:
        try:
            super().invoke(context)
        except BadInput as error:
            raise click.ClickException(str(error)) from None
        except ModuleNotFoundError as error:
            raise click.ClickException(f"{error}. Run: pip install -e '.[bench]'") from None


@click.group(cls=_Commands)
def main() -> None:
    """Run a suite, compare on a table of your own, or write the manual's tables."""


def _add(name: str, suite: Suite) -> None:
    groups = {"ours": list(suite.ours), "peers": list(suite.peers)}
    kind = str if suite.any_size else click.Choice(suite.cases)

    @main.command(name, help=f"{suite.about}.\n\nCases: {', '.join(suite.cases)}")
    @click.argument("cases", nargs=-1, type=kind, metavar="[CASE]...")
    @click.option("--data", "folder", type=_FOLDER, help="The folder of the public sets.")
    @click.option("--method", "-m", multiple=True, type=click.Choice([*groups, *suite.methods]))
    @click.option("--rows", type=click.IntRange(100), help="A trial, kept only with --results.")
    @click.option("--results", type=_FOLDER, help="By default, benchmarks/results.")
    @click.option("--resume", is_flag=True, help="Skip what has a result already.")
    def run(
        cases: tuple[str, ...],
        folder: Path | None,
        method: tuple[str, ...],
        rows: int | None,
        results: Path | None,
        resume: bool,
    ) -> None:
        methods = [each for given in method or groups for each in groups.get(given, [given])]
        results = results or (None if rows else RESULTS)
        harness.setting()  # the commit may move on while a long run lasts
        done = harness.read(results, name)["results"] if resume and results else {}
        for case in cases or suite.cases:
            wanted = [each for each in methods if each not in done.get(case, ())]
            loaded = suite.load(case, Source(folder, rows)) if wanted else None
            for each in wanted:
                record = harness.on_one_thread(suite.methods[each], loaded)
                click.echo(f"{case} {each} {json.dumps(harness.rounded(record))}")
                if results:
                    harness.store(results, name, case, each, record)


for _name, _suite in report.SUITES.items():
    _add(_name, _suite)


@main.command()
@click.argument("suite", type=click.Choice(scale.SUITES))
@click.option("--results", type=_FOLDER, default=RESULTS, help="By default, benchmarks/results.")
def project(suite: str, results: Path) -> None:
    """Project a suite's runs to a billion rows on 100 workers, in seconds."""
    if not (terms := scale.projection(scale.runs_in(results, suite))):
        raise BadInput(f"Run {suite} at two numbers of rows first.")
    click.echo(harness.rounded(terms))


@main.command()
def tables() -> None:
    """Write the tables of the README and the manual from benchmarks/results."""
    for page in report.PAGES:
        page.write_text(report.rewritten(page.read_text("utf-8"), RESULTS), "utf-8")


@main.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--target", required=True, help="The column to predict.")
@click.option("--time", help="Test on the last fifth by this column.")
@click.option("--group", help="Test on a quarter of this column's groups.")
@click.option("--classes", is_flag=True, help="The target's numbers stand for classes.")
@click.option("--rows", type=click.IntRange(100), help="Use at most so many random rows.")
@click.option("--tuned", is_flag=True, help="Also tune LightGBM, which is slow.")
def own(
    file: Path,
    target: str,
    time: str | None,
    group: str | None,
    classes: bool,
    rows: int | None,
    tuned: bool,
) -> None:
    """Compare with LightGBM and CatBoost on a CSV or Parquet file that fits in memory."""
    if time and group:
        raise BadInput("Split by --time or by --group, not by both.")
    frame = _read(file)
    if unknown := {target, time, group} - {None, *frame}:
        raise BadInput(f"{file.name} has no column {min(unknown)!r}, only {list(frame)}.")
    if time and (frame[time].dtype.kind not in "Miuf" or frame[time].isna().any()):
        raise BadInput(f"Every row needs a date or a number in {time!r}, as in 2024-01-31.")
    classes = classes or frame[target].dtype.kind not in "iuf" or frame[target].nunique() == 2
    by = "time" if time else "group" if group else ""
    task = data.split(frame, data.Columns(target, classes, time, group), by, rows)
    if classes and set(task.y) != set(range(max(task.y.max(), task.y_test.max()) + 1)):
        raise BadInput(f"A class of {target!r} has no training row. Merge or drop the rarest.")
    methods = tabular.MODELS | tabular.PEERS | (tabular.TUNED if tuned else {})
    found = {name: harness.on_one_thread(method, task) for name, method in methods.items()}
    points = ("AUC" if task.y.max() == 1 else "accuracy") if classes else "R²"
    names = {"loss": "log loss" if classes else "RMSE", "points": points, "seconds": "CPU seconds"}
    table = pd.DataFrame.from_dict(found, "index")[list(names)].rename(columns=names)
    click.echo(f"{len(task.y):,} rows to fit and {len(task.y_test):,} to test")
    click.echo(table.to_string(float_format="{:.4g}".format))


def _read(file: Path) -> pd.DataFrame:
    try:
        if file.suffix == ".parquet":
            return pd.read_parquet(file, to_pandas_kwargs={"date_as_object": False})
        with file.open("rb") as opened:
            return duckdb.read_csv(opened, header=True, sample_size=-1).df()
    except (ValueError, duckdb.Error) as error:
        raise BadInput(f"{file.name} is not CSV or Parquet: {str(error).splitlines()[0]}") from None
