"""The commands and their options. The library is imported only to run one, so --help is instant."""

from __future__ import annotations

import ast
import codecs
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from .names import ESTIMATORS


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="dask-twelm")
def commands() -> None:
    """Train and apply twin extreme learning machines on tables and stores of any size.

    DATA is a Zarr store, or Parquet or CSV as a file, a folder or a quoted pattern.
    """


def _command(usage: str, help: str, options: Sequence[click.Option] = ()) -> None:
    """Add a command, which calls the function of its name in `actions` and prints the result."""
    name, *arguments = usage.split()

    def run(as_json: bool, **given: Any) -> None:
        from . import actions

        found = actions.run(name, given)
        result = json.dumps(found, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
        click.echo(result if as_json else _text(_in_words(json.loads(result))))

    as_json = _option("--json as_json", "Print the result as JSON.")
    params = [*(click.Argument([it]) for it in arguments), *options, as_json]
    commands.add_command(click.Command(name, help=help, params=params, callback=run))


def _option(usage: str, help: str, type: Any = None, **more: Any) -> click.Option:
    """`usage` is as in "--drop NAME...", with dots if it is repeatable, and no NAME for a flag.

    A word in small letters before NAME is what `actions` calls the option.
    """
    *names, value = usage.split()
    if value.isupper():
        more |= {"metavar": value.rstrip("."), "multiple": value.endswith("...")}
    elif type is None:
        more["is_flag"] = True
    help += " Repeatable." * value.endswith("...")
    return click.Option(names + [value] * value.islower(), help=help, type=type, **more)


def _in_words(result: dict[str, Any]) -> dict[str, Any]:
    if "confusion_matrix" in result:
        rows = zip(result["labels"], result["confusion_matrix"], strict=True)
        result["confusion_matrix"] = dict(rows)
    if drift := result.get("drift"):
        change = "{} {now:.0%} (at fit {at_fit:.0%})".format
        result["drift"] = {
            f"column {name!r}": [change(kind.replace("_", " "), **it) for kind, it in found.items()]
            for name, found in drift["columns"].items()
        }
        if drift["far"] is not None:
            result["drift"]["rows far from the training data"] = f"{drift['far']:.0%}"
    return result


def _text(value: Any, depth: int = 0) -> str:
    """A result for people to read."""
    if isinstance(value, dict) and depth < 2:
        lines = (f"{'  ' * depth}{name}: {_text(item, depth + 1)}" for name, item in value.items())
        return "\n".join([""] * depth + [*lines]).replace(" \n", "\n") or "none"
    if isinstance(value, dict):
        return ", ".join(f"{name} {item}" for name, item in value.items())
    if isinstance(value, list):
        rest = [f"and {len(value) - 20} more"] if len(value) > 20 else []
        return ", ".join([*(_text(item, 2) for item in value[:20]), *rest])
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _literal(text: str) -> Any:
    """JSON, a Python literal or a number if it reads as one; else the text itself."""
    for parse in (json.loads, ast.literal_eval, float):
        with suppress(ValueError, SyntaxError):
            return parse(text)
    return text


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"give NAME=VALUE; not {text!r}.")
    return name, _literal(value)


def _separator(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text.encode()) != 1 or text in '"\r\n':
        raise click.BadParameter(f"give one plain character, such as ';', or tab; not {text!r}.")
    return text


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name.removesuffix("-sig").replace("utf-8", "utf-8-sig")
    except LookupError:
        raise click.BadParameter(f"give a name such as cp1252 or utf-16; not {name!r}.") from None


def _date_format(text: str) -> str:
    if "%" not in text:
        raise click.BadParameter(f"give strptime's codes, such as '%d/%m/%Y'; not {text!r}.")
    return text


_COUNT, _POSITIVE = click.IntRange(min=0), click.IntRange(min=1)
_SHARE = click.FloatRange(0, 1)
_OVERWRITE = _option("--overwrite", "Replace the output if it exists.")
_LABELS = _option("--labels NAME", "The column or array of labels.", default="y", show_default=True)
_WEIGHTS = _option("--weights NAME", "A column or array of row weights.")
_GROUPS = _option("--groups NAME", "A column or array of groups, which are held out whole.")
_SEED = _option("--seed random_state N", "Fixes the result.", click.IntRange(0, 2**32 - 1))
_N = _option("-n N", "How many rows.", _POSITIVE, required=True)
_THRESHOLD = _option("--threshold P", "Predict the second class from this probability on.", _SHARE)
_QUANTILE = _option(
    "--quantile quantiles Q...",
    "Also give the value that this share of targets stays below.",
    click.FloatRange(0, 1, min_open=True, max_open=True),
)
_READING = [
    _option("--features NAME...", "A column to use (default: all), or an array (default: X)."),
    _option("--drop NAME...", "A column to leave out."),
    _option("--separator CHARACTER", "What parts the cells of CSV, or tab.", _separator),
    _option("--header/--no-header", "Whether the first row holds names.", default=None),
    _option("--skip-rows N", "Lines above the header.", _COUNT),
    _option("--encoding NAME", "Of a CSV file, if not UTF-8.", _encoding, default="utf-8"),
    _option("--decimal", "The mark before decimals.", click.Choice([".", ","])),
    _option("--na-values TEXT...", "A cell that marks a gap."),
    _option("--date-format date_formats FORMAT...", "Such as '%d/%m/%Y'.", _date_format),
    _option("--scratch scratch_folder FOLDER", "Where a table is staged; all workers must see it."),
    _option("--scheduler ADDRESS", "Use this running cluster."),
    _option("--scheduler-file FILE", "Use the cluster that wrote it.", click.Path(dir_okay=False)),
    _option("--workers N", "Local processes (default: by cores); 0 for threads.", _COUNT),
    _option("--memory-limit SIZE", "For each local worker, such as 4GB."),
    _option("-q --quiet", "Show no progress."),
]
_APPLYING = [_option("--keep NAME...", "A column or array to copy."), _OVERWRITE, *_READING]

_command(
    "convert SOURCE STORE",
    "Convert Parquet, CSV, .npy or .npz to a Zarr store.\n\n"
    "A store holds only numbers: give a table with text or dates straight to `fit`.",
    [
        _option("--labels NAME", "Their column; their array in .npz (default: y); or their .npy."),
        _option("--array arrays NAME...", "A column or array to store apart, such as weights."),
        _option("--chunk-rows N", "Rows in a chunk (default: those of 8 MiB).", _POSITIVE),
        _OVERWRITE,
        *_READING,
    ],
)
_command(
    "fit DATA MODEL",
    "Fit a model to DATA and save it as MODEL.\n\nWhat is not given keeps the estimator's default.",
    [
        _option(
            "--estimator",
            "By default local-lrtelm, or local-lrtelm-regressor if the labels have fractions.",
            click.Choice(list(ESTIMATORS)),
        ),
        _option("--n-hidden N", "Hidden units.", _POSITIVE),
        _option("--hidden KIND", "The kind of units, such as auto, learned, gaussian or rbf."),
        _option("--C1 C1 NUMBER", "Weight of the ridge term.", _literal),
        _option("--C2 C2 NUMBER", "Weight of the hinge loss.", _literal),
        _option("--C3 C3 NUMBER", "Weight of the graph term.", _literal),
        _option("--solver NAME", "newton or fixed-point."),
        _option("--missing RULE", "What is done about gaps: auto, indicate, mean, skip or error."),
        _option("--checkpoint PATH", "Keep progress here, and resume from it."),
        _option("--set settings NAME=VALUE...", "Any other parameter of the estimator.", _setting),
        _option("--categorical categorical_features NAME...", "A column of categories."),
        _option("--text text_features NAME...", "A column of free text."),
        _option("--time-column NAME", "The column that orders the rows, to hold out stretches."),
        _option("--unlabeled DATA", "A table or store of more rows, without labels."),
        _option("--updatable", "Keep what `update` needs, in an lrtelm or lrtelm-regressor."),
        *[_SEED, _LABELS, _WEIGHTS, _GROUPS, _OVERWRITE, *_READING],
    ],
)
_command(
    "update MODEL DATA",
    "Add the rows of DATA to MODEL, which `fit --updatable` made.\n\n"
    "DATA holds only new rows. MODEL is replaced whole, or on any error not at all.",
    [
        _option(
            "--decay SHARE",
            "What is left of the earlier rows' weight in this update (default: the model's).",
            click.FloatRange(0, 1, min_open=True),
        ),
        *[_LABELS, _WEIGHTS, _GROUPS, *_READING],
    ],
)
_command(
    "predict MODEL DATA OUTPUT",
    "Write MODEL's predictions for DATA to OUTPUT, in the order of the rows.\n\n"
    'An OUTPUT that ends in .parquet, .csv or .tsv is such a file, with the column "prediction". '
    'Any other is a store, with the array "y".',
    [
        _option("--probabilities", "Also write each class's probability."),
        _option("--scores", "Also write the decision function."),
        *[_QUANTILE, _THRESHOLD, *_APPLYING],
    ],
)
_command(
    "score MODEL DATA",
    "Print MODEL's metrics on the labelled rows of DATA, and those of a constant answer.",
    [_LABELS, _THRESHOLD, *_READING],
)
_command(
    "explain MODEL DATA OUTPUT",
    "Write how much each column adds to MODEL's answer for each row of DATA.\n\n"
    'OUTPUT is a table with a column for each feature, then "baseline". A row adds up to the '
    "prediction, or to the probability of --label: by default the second of two classes, and else "
    "the predicted one. A row costs a few thousand predictions.",
    [_option("--label CLASS", "The class, or the output's position."), _SEED, *_APPLYING],
)
_command(
    "suggest MODEL DATA OUTPUT",
    "Write the N unlabelled rows of DATA that are most worth labelling to OUTPUT.\n\n"
    'OUTPUT is a table with the columns "row", counted from 0, and "prediction".',
    [_N, _option("--labels NAME", "The labels so far (default: y, if any)."), _SEED, *_APPLYING],
)
_command(
    "suspects MODEL DATA OUTPUT",
    "Write the N rows of DATA whose labels are most likely wrong to OUTPUT, worst first.\n\n"
    'OUTPUT is a table with "row", counted from 0, the labels, and the "prediction" of a model '
    "like MODEL that was fitted without that row. It takes five such fits.",
    [_N, _LABELS, _GROUPS, _SEED, *_APPLYING],
)
_command(
    "export MODEL OUTPUT",
    "Write MODEL to OUTPUT as an ONNX graph, and list its inputs and outputs.",
    [_QUANTILE, _OVERWRITE],
)
_command("info PATH", "Describe a store or a model.")
