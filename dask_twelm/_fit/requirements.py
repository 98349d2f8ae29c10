"""Refuse early a fit that cannot succeed, or that would not be the one that was asked for."""

from __future__ import annotations

import numpy as np

from .._layers.foreign import ForeignLayer
from .._layers.hidden import HiddenLayer
from .._layers.registry import LEARNERS, Hidden, own_layer
from .._passes.memory import require_memory
from .._passes.rows import Rows
from .._tables.table import Table
from .._warnings import warn
from .spec import FitSpec


def require_room(
    spec: FitSpec, rows: Rows, n_classes: int = 1, layer: HiddenLayer | None = None
) -> None:
    """Check the memory for a `layer`, or before there is one, if its width is known already."""
    layer = layer or spec.given_layer
    if layer is None and spec.hidden not in ("auto", "uniform", "gaussian"):
        return
    n_hidden = layer.n_hidden if layer else spec.n_hidden
    n_grams = spec.method.n_grams
    n_planes = 2 * n_grams(n_classes) if spec.search else n_grams(n_classes, n_hidden)
    is_open = spec.hidden == "auto" or spec.scaling == "auto"
    n_trials = 0 if layer or spec.search else 4 if is_open else int(spec.given_C1 is None)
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
        if ran_out and spec.n_hidden != spec.warm.n_hidden:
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
