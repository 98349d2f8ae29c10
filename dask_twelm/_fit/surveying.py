"""The first pass over the training rows, and the checks that refuse a hopeless fit before it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from .._core.block import Block, check_ranges, dense
from .._core.hashing import mix, row_hashes, seed_from, value_hashes
from .._layers.foreign import ForeignLayer
from .._layers.hidden import HiddenLayer
from .._layers.registry import LEARNERS, Hidden, own_layer
from .._passes.memory import require_memory
from .._passes.rows import Rows
from .._passes.survey import Survey, survey
from .._progress import warn
from .._tables.encoding import Encoding, Timestamp, encoded_rows
from .._tables.learning import for_training, learn_encoding
from .._tables.table import Table
from .checkpoint import Checkpoint
from .novelty import end_of_time
from .profile import Profile
from .reading import matched, open_rows, read_tables, runner_for
from .spec import FitSpec, TrainingSet
from .targets import Absent, Surveyed


@contextmanager
def surveyed(spec: FitSpec, training_set: TrainingSet) -> Iterator[Surveyed]:
    """The user's data after the first pass, for as long as a fit needs it.

    That pass gives the columns' moments, the labels' counts and a bounded sample. Text, timestamps
    and gaps get their encoding here, so later steps see plain numbers.
    """
    with opened(spec, training_set) as (rows, tables):
        yield take_survey(spec, rows, tables)


@contextmanager
def opened(spec: FitSpec, training_set: TrainingSet) -> Iterator[tuple[Rows, list[Table]]]:
    """The rows to fit, before any encoding, and the tables that they come from."""
    training_set = matched(training_set)
    tables = read_tables(spec, training_set)
    with runner_for(spec, tables) as runner:
        rows = group_by_time(spec, open_rows(runner, spec, tables, training_set), tables[0])
        yield rows.map(training_set.select) if training_set.select else rows, tables


def take_survey(spec: FitSpec, rows: Rows, tables: Sequence[Table]) -> Surveyed:
    """Make the first pass. A resumed fit makes it too, to see that its data is the same.

    If that pass shows that the table needs an encoding, it is made again on the encoded rows.
    """
    require_agreement(spec, tables[0])
    encoding = spec.given_layer.encoding if spec.given_layer else None
    require_room(spec, encoded_rows(rows, encoding))
    checkpoint = Checkpoint(spec.checkpoint)
    checkpoint.require_settings(spec.estimator, spec.parameters)
    seed = checkpoint.read("seed") or seed_from(spec.random_state)
    take = partial(survey, seed=seed, unit_length=spec.unit_length)
    found = take(rows)
    check_ranges(found.moments, tables[0].names)
    # Only now: input that the survey refuses must leave the user free to change the settings.
    checkpoint.begin(seed)
    checkpoint.require_data([rows.source.fingerprint])
    if (giant := _giant_group(found.sample)) is not None:
        split = partial(_split_group, giant)
        rows, found = rows.map(split), replace(found, sample=split(found.sample))
    if checkpoint.has("encoding") or not (spec.given_layer or checkpoint.has("layer")):
        learn = partial(learn_encoding, spec.encoding, tables, rows, found, seed)
        encoding = checkpoint.phase("encoding", learn)
    elif encoding:
        encoding = for_training(spec.encoding, encoding, rows, found)
    profile = Profile.of(found, tables[0], encoding, spec.min_support, seed)
    if encoding:
        rows = encoded_rows(rows, encoding)
        require_room(spec, rows)
        found = take(rows)
    data = Surveyed(
        rows, found, seed, checkpoint, tables[0].names, encoding and encoding.for_model()
    )
    time = _encoded_time(spec, tables[0], encoding)
    data = data if time is None else replace(data, survey=_without_slips(found, time))
    return replace(data, time=time, min_support=spec.min_support, profile=profile)


def _giant_group(sample: Block, most: float = 0.9) -> np.uint64 | None:
    """The hash of a group with nearly all the rows, as a placeholder for "unknown" may have.

    A model that is fitted without it has too few rows to say anything of the real one.
    """
    if sample.groups is None:
        return None
    given = sample.groups[sample.groups != Absent.LABEL]
    keys, counts = np.unique(value_hashes(given), return_counts=True)
    return keys[counts.argmax()] if len(keys) > 1 and counts.max() > most * len(given) else None


def _split_group(giant: np.uint64, block: Block) -> Block:
    keys = value_hashes(block.groups)
    return replace(block, groups=np.where(keys == giant, row_hashes(block.X), keys))


_STRETCHES, _SAMPLED_TIMES = 20, 4_000


def group_by_time(spec: FitSpec, rows: Rows, table: Table) -> Rows:
    """The rows with their stretch of time as `groups`, unless they have groups. It takes a pass.

    A model that is judged on rows whose neighbours in time it has seen learns to look those up.
    That flatters it, and fails on the future.
    """
    if spec.time_column is None:
        return rows
    column = _position(spec.time_column, table)
    if table.column_kinds[column] == "text":
        raise ValueError(
            f"time_column={spec.time_column!r} holds text. Convert it to timestamps or numbers."
        )
    if "groups" in rows.source.arrays:
        return rows
    times = np.sort(rows.reduce("time", _times, column, combine=_sampled))
    if len(times) < 2:
        raise ValueError(f"time_column={spec.time_column!r} has a single value. Omit it.")
    edges = np.unique(times[np.arange(1, _STRETCHES) * len(times) // _STRETCHES])
    return rows.map(partial(_in_stretches, column, edges))


def _encoded_time(spec: FitSpec, table: Table, encoding: Encoding | None) -> int | None:
    """The encoded column of `time_column`; or else of the latest timestamp, if there is one."""
    stamps = [part for part in (encoding.parts if encoding else ()) if isinstance(part, Timestamp)]
    if spec.time_column is not None:
        column = _position(spec.time_column, table)
    elif stamps:
        column = max(stamps, key=lambda part: part.centre).column
    else:
        return None
    if encoding is None:
        return column
    is_plain = column in encoding.numbers or any(part.column == column for part in stamps)
    return int(np.argmax(encoding.sources == column)) if is_plain else None


def _without_slips(found: Survey, time: int) -> Survey:
    """With the range of times that a scaling is to clip to. One mistyped year must not widen it."""
    times, high = _column(found.sample, time), found.moments.high.copy()
    if (times > (end := end_of_time(times))).any() and end > found.moments.low[time]:
        high[time] = end
    return replace(found, moments=replace(found.moments, high=high))


def _position(column: str | int, table: Table) -> int:
    names, width = [] if table.names is None else table.names.tolist(), len(table.column_kinds)
    if column in names:
        return names.index(column)
    if isinstance(column, str) or not -width <= column < width:
        raise ValueError(
            f"time_column={column!r} is not a column of X. Give the name of one, or a position "
            f"below {width}."
        )
    return int(column) % width


def _column(block: Block, column: int) -> np.ndarray:
    return dense(block.X[:, [column]])[:, 0].astype(float)


def _times(block: Block, column: int) -> np.ndarray:
    times = _column(block, column)
    return _sampled(times[~np.isnan(times)])


def _sampled(*times: np.ndarray) -> np.ndarray:
    """The distinct times with the lowest hashes: a sample that no chunking or weight changes."""
    distinct = np.unique(np.concatenate(times))
    return distinct[np.argsort(mix(value_hashes(distinct)))[:_SAMPLED_TIMES]]


def _in_stretches(column: int, edges: np.ndarray, block: Block) -> Block:
    return replace(block, groups=np.searchsorted(edges, _column(block, column), side="right"))


def require_room(
    spec: FitSpec, rows: Rows, n_classes: int = 1, layer: HiddenLayer | None = None
) -> None:
    """Check the memory for a `layer`, or before there is one, if its width is known already."""
    layer = layer or spec.given_layer
    if layer is None and spec.hidden not in ("auto", "uniform", "gaussian"):
        return
    n_hidden = layer.n_hidden if layer else spec.n_hidden
    n_planes = spec.method.n_grams(n_classes, n_hidden)
    # The layers of the race that have dense weights.
    n_trials = 4 if layer is None and spec.hidden == "auto" else 0
    require_memory(
        rows, n_hidden=n_hidden, n_planes=n_planes, n_classes=n_classes, n_trials=n_trials
    )


def require_agreement(spec: FitSpec, table: Table) -> None:
    """A layer that is kept or given would silently overrule settings that ask for another."""
    if (layer := spec.given_layer) is None:
        return
    activation = getattr(layer.units, "activation", "sigmoid")
    by_name = isinstance(spec.hidden, str)
    agrees = {
        "scaling": spec.scaling in ("auto", layer.scaling.method)
        or (spec.scaling is None and not by_name),
        "activation": spec.activation in ("sigmoid", activation),
        "metric": layer.scaling.unit_length or not spec.unit_length,
        "categorical_features": spec.encoding.agrees_with(layer.encoding, table),
    }
    if spec.warm and not by_name:
        agrees["hidden"] = _comes_from(layer, spec.hidden)
    elif spec.warm:
        is_random = layer.kind in LEARNERS and LEARNERS[layer.kind].takes_activation
        has_own_width = layer.kind in ("identity", "transformer")
        ran_out = not (is_random or has_own_width) and spec.n_hidden > layer.n_hidden
        agrees["metric"] = layer.scaling.unit_length == spec.unit_length
        agrees["hidden"] = spec.hidden in ("auto", layer.kind)
        agrees["n_hidden"] = spec.n_hidden == layer.n_hidden or ran_out or has_own_width
        agrees["activation"] &= not is_random or spec.activation == activation
        if ran_out and not spec.may_narrow and spec.n_hidden != spec.warm.n_hidden:
            warn(
                f"warm_start keeps the layer of {layer.n_hidden} units, fewer than n_hidden. "
                f"Set n_hidden={layer.n_hidden}, or fit a new layer."
            )
    if changed := [name for name, fine in agrees.items() if not fine]:
        raise ValueError(
            f"{' and '.join(changed)} must suit the layer that is kept by warm_start or given "
            "as hidden. Restore the setting, or fit a new layer."
        )


def _comes_from(layer: HiddenLayer, hidden: Hidden) -> bool:
    """Whether the layer is `hidden` or a copy of it, or was made of a transformer of its class."""
    if (other := own_layer(hidden)) is None:
        units = layer.units
        return isinstance(units, ForeignLayer) and type(units.transformer) is type(hidden)
    if (layer.kind, layer.n_features_in_) != (other.kind, other.n_features_in_):
        return False
    return all(map(np.array_equal, _arrays(layer), _arrays(other)))


def _arrays(layer: HiddenLayer) -> list[np.ndarray]:
    values = [*vars(layer.scaling).values(), *vars(layer.units).values()]
    return [value for value in values if isinstance(value, np.ndarray) and value.dtype.kind == "f"]
