"""Options that several commands share, and the output that they govern."""

from __future__ import annotations

import codecs
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

Names = tuple[str, ...]
OTHER_FORMATS = (".arrow", ".feather", ".json", ".jsonl", ".npy", ".npz", ".ods", ".xls", ".xlsx")


@dataclass(frozen=True)
class CsvOptions:
    """What the user has said about a file of text. None and empty values are not said."""

    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    na_values: Names = ()
    date_formats: Names = ()


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _separator(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    text = "\t" if text in ("tab", r"\t") else text
    if text is not None and (len(text.encode()) != 1 or text in '"\r\n'):
        raise click.BadParameter(f"give one plain character, such as ';', or tab; not {text!r}.")
    return text


def _encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        return codecs.lookup(name).name.removesuffix("-sig").replace("utf-8", "utf-8-sig")
    except LookupError:
        raise click.BadParameter(f"give a name such as cp1252 or utf-16; not {name!r}.") from None


def _date_formats(_: click.Context, __: click.Parameter, formats: Names) -> Names:
    for spelling in formats:
        if "%" not in spelling:
            raise click.BadParameter(
                f"give strptime's codes, such as '%d/%m/%Y'; not {spelling!r}."
            )
    return formats


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
features = click.option(
    "--features",
    metavar="NAME",
    multiple=True,
    help="A column to use, repeatable (default: all); of a store, the array (default: X).",
)
drop = click.option(
    "--drop", metavar="NAME", multiple=True, help="A column to leave out, repeatable."
)
labels = click.option(
    "--labels",
    default="y",
    metavar="NAME",
    show_default=True,
    help="The column or array of labels.",
)
keep = click.option(
    "--keep", metavar="NAME", multiple=True, help="A column or array to copy to OUTPUT, repeatable."
)
threshold = click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    metavar="P",
    help="Predict the second of two classes from this probability on.  [default: the model's]",
)
# Those of every command that reads rows. All but `as_json` are the keywords of `Job`.
job = together(
    click.option(
        "--separator",
        metavar="CHARACTER",
        callback=_separator,
        help="What parts the cells of a CSV file, such as ';' or tab.",
    ),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether the first row holds names; without, columns are named 0, 1, …",
    ),
    click.option(
        "--skip-rows", type=click.IntRange(min=0), metavar="N", help="Lines above the header."
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        default="utf-8",
        callback=_encoding,
        help="Of a CSV file, if not UTF-8.",
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The mark before decimals."),
    click.option(
        "--na-values", metavar="TEXT", multiple=True, help="A cell that marks a gap, repeatable."
    ),
    click.option(
        "--date-format",
        "date_formats",
        metavar="FORMAT",
        multiple=True,
        callback=_date_formats,
        help="How dates other than ISO 8601 are written, such as '%d/%m/%Y'; repeatable.",
    ),
    click.option(
        "--scratch", metavar="FOLDER", help="Where a table is staged; all workers must see it."
    ),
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
    as_json,
)


def report(result: dict[str, Any], as_json: bool) -> None:
    """Print the result of a command to stdout."""
    if as_json:
        click.echo(json.dumps(result, default=_plain))
        return
    for name, value in json.loads(json.dumps(result, default=_plain)).items():
        if isinstance(value, dict):
            click.echo(f"{name}:" if value else f"{name}: none")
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
