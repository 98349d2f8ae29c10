"""Multiply only some of the rows into the Grams, where rows far outnumber hidden units.

The gradient decides where Newton's method ends, and it always comes from every row. The Hessian
decides only how fast it gets there. So a row joins the first Grams with a chance p that follows its
leverage, and then with 1/p times its weight. No p is below `share`, so `share` times such a Gram is
at most the true one, whatever the draw, and the certificate remains a bound.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._data.hashing import draw
from .hidden_rows import HiddenRows

# Leverages add up to the number of unknowns. With this many rows for each, a step leaves about a
# hundredth of the gap.
_ROWS_PER_UNKNOWN = 65
# Below this, the certificate overstates the gap by enough to cost a pass.
_LEAST_SHARE = 0.15
# A sketch ends linearly, so each further digit costs half a pass.
_TIGHTEST_TOL = 1e-5
# No fit's seed is this large, so the draw is independent of the sample's.
_SEED = 2**32


@dataclass(frozen=True)
class Sketch:
    share: float

    @classmethod
    def if_worthwhile(cls, hidden: HiddenRows, n_planes: int, tol: float) -> Sketch | None:
        """None unless the products that are saved outweigh one more pass."""
        share = max(_ROWS_PER_UNKNOWN * n_planes * hidden.width / hidden.rows.n_rows, _LEAST_SHARE)
        saved, one_pass = (1 - share) * hidden.width, 1.8 * (hidden.rows.n_features + 80)
        return cls(share) if saved > one_pass and tol >= _TIGHTEST_TOL else None

    def factors(self, index: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        """What the weights of some rows are multiplied by: 1/p, or else 0."""
        chance = np.clip(_ROWS_PER_UNKNOWN * leverage, self.share, 1)
        return (draw(index, _SEED) < chance) / chance
