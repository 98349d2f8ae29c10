"""How the files, pickles and checkpoints of an earlier release keep their meaning."""

from __future__ import annotations

AS_RELEASED: dict[str, object] = {
    "time_column": None,
    "fit_intercept": False,
    "loss": "squared",
    "categorical_features": "from_dtype",
    "missing": "error",
    "spread_labels": False,
}
"""For each parameter that version 0.1 lacked or had another default for, the value that gives that
version's behaviour. Whatever was stored without the parameter gets this value."""
