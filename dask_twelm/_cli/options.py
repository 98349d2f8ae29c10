"""Options that several commands share, and the output that they govern."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import click


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
features = click.option(
    "--features", default="X", metavar="NAME", show_default=True, help="The array of features."
)
labels = click.option(
    "--labels", default="y", metavar="NAME", show_default=True, help="The array of labels."
)
# These arrive as the keywords of `Session`.
session = _together(
    click.option("--scheduler", metavar="ADDRESS", help="Use this running cluster."),
    click.option(
        "--scheduler-file",
        type=click.Path(dir_okay=False),
        help="Use the cluster that wrote this file.",
    ),
    click.option(
        "--workers",
        type=click.IntRange(min=0),
        metavar="N",
        help="Processes of the local cluster; 0 for threads and no cluster.  [default: by cores]",
    ),
    click.option("--memory-limit", metavar="SIZE", help="For each local worker, such as 4GB."),
    click.option("-q", "--quiet", is_flag=True, help="Show no progress."),
)


def report(result: dict[str, Any], as_json: bool) -> None:
    """Print the result of a command to stdout."""
    if as_json:
        click.echo(json.dumps(result, default=_plain))
        return
    for name, value in json.loads(json.dumps(result, default=_plain)).items():
        if isinstance(value, dict):
            click.echo(f"{name}:")
            for inner, item in value.items():
                click.echo(f"  {inner}: {_text(item)}")
        else:
            click.echo(f"{name}: {_text(value)}")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {item}" for name, item in value.items())
    if isinstance(value, list):
        rest = [f"and {len(value) - 20} more"] if len(value) > 20 else []
        return ", ".join([*map(_text, value[:20]), *rest])
    return f"{value:.6g}" if isinstance(value, float) else str(value)
