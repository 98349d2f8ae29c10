"""The surveyed rows, and the targets that a task makes of their y: class codes, or numbers."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from .._core.block import Block, Moments, check_spread
from .._core.hashing import mix, row_hashes
from .._core.labels import UNLABELED, classes_among, encode
from .._core.sample import Folds, distinct, held_out_share, learning_share
from .._layers.scaling import weighted_quantiles
from .._passes.parts import table_bytes
from .._passes.rows import Rows, Source
from .._passes.survey import Survey, survey
from .._progress import Progress, warn
from .._solvers.solve import Labeled
from .._tables.containers import as_targets, as_vector, check_amounts
from .._tables.encoding import Categories, Encoding
from .._types import Column, Input, Label
from .checkpoint import Checkpoint
from .novelty import are_unknown
from .profile import Profile
from .trials import Trial

ClassWeight: TypeAlias = Mapping[Label, float] | Literal["balanced"] | None

# More classes would leave a trial too few rows of each, so it takes a selection of them.
_MOST_TRIAL_CLASSES = 200
# So few labelled rows are fitted faster on the driver than tasks could be sent to them.
_DRIVER_ROWS = 10_000


class Absent(enum.Enum):
    """The label of the rows of `X_unlabeled`; no label of the user's can equal it."""

    LABEL = enum.auto()


@dataclass(frozen=True)
class Surveyed:
    """`rows` are cleaned and encoded. They have the user's labels; `markers` mean no label.

    `feature_names` are those of the input, before any `encoding`. `time` is the encoded column
    that orders the rows, if one does.
    """

    rows: Rows
    survey: Survey
    seed: int
    checkpoint: Checkpoint
    feature_names: np.ndarray | None
    encoding: Encoding | None = None
    markers: list[Label] = field(default_factory=list)
    n_unlabeled: int = 0
    time: int | None = None
    min_support: int = 1
    profile: Profile | None = None

    @property
    def progress(self) -> Progress:
        return self.rows.runner.progress

    @property
    def encoded_names(self) -> np.ndarray | None:
        names = self.feature_names
        return self.encoding.names(names) if self.encoding and names is not None else names

    def with_rows(self, rows: Rows, unit_length: bool) -> Surveyed:
        """Other labelled rows in the place of these, at the price of a pass."""
        return replace(self, rows=rows, survey=survey(rows, self.seed, unit_length=unit_length))

    def known_levels(self, only_many: bool = False) -> np.ndarray:
        """Where the encoded columns start and stop, of each category that is seldom unknown.

        With `only_many`, those that have an indicator for every level are left out.
        """
        parts = self.encoding.parts if self.encoding else ()
        first = len(self.encoding.numbers) if self.encoding else 0
        ends = first + np.cumsum([0, *(part.width for part in parts)], dtype=np.intp)
        is_category = [
            isinstance(part, Categories) and part.width > only_many * part.n_indicators
            for part in parts
        ]
        levels = np.column_stack([ends[:-1], ends[1:]])[np.array(is_category, bool)]
        return levels[are_unknown(self.survey.sample.X, levels).mean(axis=0) < 0.02]

    @property
    def folds(self) -> Folds:
        return Folds.for_sample(self.survey.sample, self.survey.sampler.fraction, self.seed)

    def label_free_sample(self) -> Block:
        """Distinct rows, drawn and ordered without a look at labels or groups."""
        sample = self.survey.sampler.uniform(self.survey.sample)
        # Nearly all rows may have been dropped; any that are left beat none.
        sample = sample if len(sample) >= min(len(self.survey.sample), 100) else self.survey.sample
        return distinct(replace(sample, y=None, groups=None, folds=None), self.seed)


@dataclass(frozen=True)
class Targets:
    """The labelled rows. Their y holds positions in `classes`, or else a column for each output.

    Pseudo-labels must not judge a model, so targets that include some bring `reference` rows, on
    which probabilities are calibrated instead.
    """

    labeled: Labeled
    classes: np.ndarray | None = None
    reference: Block | None = field(default=None, kw_only=True)

    @property
    def count(self) -> int:
        """The number of classes or outputs."""
        return self.labeled.n_targets

    @property
    def tame_sample(self) -> Block:
        """The sample, without any wild targets that the loss does not heed."""
        return self.labeled.sample

    @cached_property
    def trial(self) -> Trial:
        """The rows on which layers and penalties are tried, each only once."""
        return Trial.of(self.for_choices().labeled)

    def for_choices(self) -> Targets:
        """The targets as the automatic choices should see them."""
        if self.classes is None or self.count <= _MOST_TRIAL_CLASSES:
            return self
        labeled = self.labeled
        # Evenly spaced in the order of their weight, from the heaviest.
        ranks = np.arange(_MOST_TRIAL_CLASSES) * self.count // _MOST_TRIAL_CLASSES
        chosen = np.sort(np.argsort(-labeled.class_totals, kind="stable")[ranks])
        to_codes = partial(with_codes, chosen, np.ones(len(chosen)))
        sample, totals = to_codes(labeled.sample), labeled.class_totals[chosen]
        fewer = Labeled(labeled.rows.map(to_codes), labeled.n_rows, totals, sample, False)
        return Targets(fewer, self.classes[chosen])

    def coefficients(
        self, planes: np.ndarray, n_hidden: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The model's `coef_`, and its `intercept_` if it has one."""
        return planes, None


@dataclass(frozen=True)
class Classification:
    class_weight: ClassWeight = None
    threshold: float | None = None
    has_classes: ClassVar[bool] = True
    has_intercept: ClassVar[bool] = False

    def read(self, y: Input) -> Column:
        return as_vector(y, "y")

    def checked(self, rows: Rows) -> Rows:
        return rows

    def targets(self, data: Surveyed) -> Targets:
        unlabeled = [*data.markers, Absent.LABEL]
        found = {label: n for label, n in data.survey.labels.items() if label not in unlabeled}
        sizes = {label: n_rows for label, (n_rows, _) in found.items()}
        classes = classes_among(sizes, data.rows.source.arrays["y"].dtype)
        if self.threshold is not None and len(classes) > 2:
            raise ValueError(f"threshold is for two classes, not {len(classes)}. Set it to None.")
        counts, totals = np.array([found[label] for label in classes.tolist()]).T
        if len(classes) > max(20, counts.sum() / 2):
            warn(
                "The number of unique classes is greater than 50% of the number of samples. "
                "Is y an id column, or a regression target?"
            )
        weights = self.weights(classes, totals)
        to_codes = partial(with_codes, classes, weights)
        sample, n_rows = to_codes(data.survey.sample), int(counts[weights > 0].sum())
        complete, sample = len(sample) == n_rows, distinct_sample(sample, data.seed)
        labeled = Labeled(data.rows.map(to_codes), n_rows, totals * weights, sample, complete)
        return Targets(labeled, classes)

    def weights(self, classes: np.ndarray, totals: np.ndarray | None = None) -> np.ndarray:
        """What the weights of each class's rows are multiplied by. A batch has no `totals`."""
        if self.class_weight == "balanced":
            if totals is None:
                raise ValueError(
                    'class_weight="balanced" needs all rows at once. Pass a dict of weights.'
                )
            return totals.sum() / (len(classes) * totals)
        given, labels = self.class_weight or {}, classes.tolist()
        # As in scikit-learn, a class that this fold lacks is no mistake if all others are named.
        if (unknown := set(given) - set(labels)) and set(labels) - set(given):
            raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
        weights = np.array([given.get(label, 1.0) for label in labels], float)
        if not (np.isfinite(weights) & (weights >= 0)).all() or np.count_nonzero(weights) < 2:
            raise ValueError(
                "class_weight must be finite, not negative, and positive for two classes."
            )
        return weights


def with_codes(classes: np.ndarray, class_weights: np.ndarray, block: Block) -> Block:
    """The rows of these classes, with their class's position as y and its weight in theirs."""
    y = encode(block.y, {label: k for k, label in enumerate(classes.tolist())})
    weight = np.where(y == UNLABELED, 0.0, block.weight * class_weights[y])
    return replace(block, y=y, weight=weight).take(weight > 0)


def unread(labeled: Labeled) -> Labeled:
    """The same rows, with the part of their sample whose labels no layer may read."""
    # A row that recurs is held out one copy at a time, so it does no harm that others were read.
    rest = labeled.sample.take(
        ~learning_share(labeled.sample) | (held_out_share(labeled.sample) < 1)
    )
    return replace(labeled, sample=rest, complete=False) if len(rest) else labeled


def distinct_sample(sample: Block, seed: int) -> Block:
    if sample.groups is not None and len(set(sample.groups.tolist())) < 2:
        raise ValueError("groups has a single value, so no group can be held out. Omit it.")
    return distinct(sample, seed)


# In distances between an output's 10% and 90% quantiles.
_WILD = 2.5


@dataclass(frozen=True, kw_only=True)
class NumberTargets(Targets):
    """The rows' y is the user's less `center`, so that float32 loses no digits to an offset.

    `tame` is the sample without any wild targets, and `spread` is the outputs' standard deviation
    in it. With `flat`, the user's y was a vector.
    """

    center: np.ndarray
    spread: np.ndarray
    tame: Block
    flat: bool
    never_negative: np.ndarray

    @property
    def tame_sample(self) -> Block:
        return self.tame

    def for_choices(self) -> Targets:
        """Only tame rows, with all outputs in like units."""
        sample = replace(self.tame, y=self.tame.y / self.spread)
        return Targets(replace(self.labeled, sample=sample, complete=False))

    def planes_like(self, coef: np.ndarray, intercept: np.ndarray | float) -> np.ndarray:
        """Twin planes that both predict as a model with these coefficients does."""
        return np.column_stack([np.atleast_2d(coef), intercept - self.center]).repeat(2, axis=0)

    def coefficients(
        self, planes: np.ndarray, n_hidden: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The mean of each output's planes, and its intercept if they have one."""
        mean = planes.reshape(self.count, -1, planes.shape[1]).mean(axis=1)
        at = 0 if self.flat else slice(None)
        intercept = (mean[:, -1] + self.center)[at] if mean.shape[1] > n_hidden else None
        return mean[at, :n_hidden], intercept


@dataclass(frozen=True)
class Regression:
    """A `robust` task keeps wild targets out of the automatic choices.

    With `allows_nan`, NaN in y marks an unlabelled row, and is no error.
    """

    has_intercept: bool = True
    robust: bool = False
    allows_nan: bool = False
    has_classes: ClassVar[bool] = False

    def read(self, y: Input) -> Column:
        check_amounts(y := as_targets(y))
        return y

    def checked(self, rows: Rows) -> Rows:
        return rows.map(partial(_with_float_columns, self.allows_nan))

    def targets(self, data: Surveyed) -> NumberTargets:
        counted = [tally for label, tally in data.survey.labels.items() if label is not None]
        if not counted:
            raise ValueError("y is NaN in every row that counts. Label some rows.")
        (n_rows, total), sample = counted[0], _labeled_rows(data.survey.sample)
        complete, sample = len(sample) == n_rows, distinct_sample(sample, data.seed)
        sample = _shuffled(sample, data.seed)
        check_spread(sample.y)
        tame = _tame(sample) if self.robust else sample
        moments = Moments.of(tame.y, tame.weight)
        spread = np.sqrt(moments.variance)
        center = moments.mean * self.has_intercept
        centered = partial(_centered, center)
        rows = data.rows.map(_labeled_rows)
        if not self.robust:
            rows = rows.map(partial(refuse_wild, *_wild_bounds(sample, n_rows)))
        rows = rows.map(centered)
        return NumberTargets(
            Labeled(rows, n_rows, np.array([total]), centered(sample), complete),
            center=center,
            spread=np.where(spread > 0, spread, 1.0),
            tame=centered(tame),
            never_negative=sample.y.min(axis=0) >= 0,
            flat=data.rows.source.arrays["y"].ndim == 1,
        )


def _labeled_rows(block: Block) -> Block:
    absent = np.isnan(block.y)
    if (partly := absent.any(axis=1) != absent.all(axis=1)).any():
        raise ValueError(
            f"y is NaN in only some outputs of row {block.index[partly.argmax()]}. Make all of "
            "them NaN, or fit a model to each output."
        )
    return block.take(~absent[:, 0])


def n_outputs(rows: Rows) -> int:
    y = rows.source.arrays["y"]
    return 1 if y.ndim == 1 else y.shape[1]


def require_outputs(found: int, expected: int) -> None:
    if found != expected:
        raise ValueError(f"y has {found} outputs, but the model was fitted to {expected}.")


def _shuffled(sample: Block, seed: int) -> Block:
    """In a random order, so that the first rows stand for all. The units of y have no say in it."""
    keys = mix(row_hashes(sample.X), seed)
    order = np.lexsort([*sample.y.T, keys])
    keys = keys[order]
    # Rows with equal X must not stay together, so each one's rank among them changes its key.
    ranks = np.arange(len(keys)) - np.searchsorted(keys, keys)
    return sample.take(order[np.argsort(np.where(ranks, mix(keys + mix(ranks)), keys))])


def _tame(sample: Block) -> Block:
    low, median, high = weighted_quantiles(sample.y, sample.weight, (0.1, 0.5, 0.9))
    wild = (abs(sample.y - median) > _WILD * (high - low)) & (high > low)
    return sample if wild.any(axis=1).all() else sample.take(~wild.any(axis=1))


def _centered(center: np.ndarray, block: Block) -> Block:
    return replace(block, y=block.y - center)


def _with_float_columns(allows_nan: bool, block: Block) -> Block:
    try:
        y = block.y.astype(float)
    except (TypeError, ValueError):
        raise ValueError("y must hold numbers. For labels, use a classifier.") from None
    y = y if y.ndim == 2 else y[:, None]
    if not (valid := (~np.isinf(y) if allows_nan else np.isfinite(y)).all(axis=1)).all():
        raise ValueError(
            f"y contains NaN or infinity at row {block.index[valid.argmin()]}. "
            "Drop that row, or give it a sample_weight of zero."
        )
    return replace(block, y=y)


def set_apart(labeled: Labeled, n_rows: int) -> Labeled:
    """The labelled rows on their own, so that the solver's passes skip the rest of `n_rows`."""
    rows = labeled.rows
    if labeled.complete and labeled.n_rows <= _DRIVER_ROWS:
        return Labeled.of(labeled.sample, len(labeled.class_totals))
    if labeled.n_rows == n_rows or not can_hold(rows, labeled.n_rows):
        return labeled
    held = rows.hold("labelled", labeled.n_rows / n_rows)
    return replace(labeled, rows=replace(held, source=Source(rows.source.arrays, False)))


def can_hold(rows: Rows, n_rows: int) -> bool:
    """Workers spill what they cannot keep in memory. Local threads do not."""
    X = rows.source.arrays["X"]
    return bool(rows.runner.client) or rows.runner.has_room_for(
        table_bytes(X) * (n_rows / X.shape[0]) * (rows.n_features / X.shape[1])
    )


def _wild_bounds(sample: Block, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each output's median, and how far from it a target would ruin a fit by least squares.

    Such a target stands alone, ten times as far out as all but a few like it, and its square
    outweighs those of all other rows. A heavy tail has no such gap.
    """
    median = np.median(sample.y, axis=0)
    apart = np.sort(abs(sample.y - median), axis=0)[::-1]
    few = len(apart) // 200 + 1
    if len(apart) < 100:
        return median, np.full(len(median), np.inf)
    is_gap = (apart[:few] > 10 * apart[1 : few + 1]) & (apart[1 : few + 1] > 0)
    first = np.where(is_gap.any(axis=0), few - is_gap[::-1].argmax(axis=0), 0)
    tame = [column[k:] for column, k in zip(apart.T, first, strict=True)]
    reach = [max(10 * rest[0], np.sqrt(n_rows * np.mean(rest**2))) or np.inf for rest in tame]
    refuse_wild(median, np.array(reach), sample)
    return median, np.array(reach)


def refuse_wild(median: np.ndarray, reach: np.ndarray, block: Block) -> Block:
    if (wild := abs(block.y - median) > reach).any():
        row, output = np.argwhere(wild)[0]
        raise ValueError(
            f"y is {block.y[row, output]:g} at row {block.index[row]}, a wild value that would "
            'outweigh all other rows. Correct or drop it, or fit an LRTELM with loss="huber".'
        )
    return block
