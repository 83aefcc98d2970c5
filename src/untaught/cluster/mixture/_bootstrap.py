"""Standard errors of a mixture's parameters, by the nonparametric bootstrap."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from untaught._base.progress import Progress
from untaught._tables.rows import Block
from untaught.cluster.mixture._em import CONVERGED, EM, MOST_ITERATIONS, Kind, State


def estimates(kinds: Sequence[Kind[Any]], state: State) -> np.ndarray:
    """A row for each component: its weight, and then each kind's parameters."""
    pairs = zip(kinds, state.parameters, strict=True)
    return np.column_stack([state.weights, *(kind.listed(each) for kind, each in pairs)])


def standard_errors(
    rows: Block,
    kinds: Sequence[Kind[Any]],
    fit: State,
    n_bootstrap: int,
    rng: np.random.Generator,
    progress: Progress,
) -> np.ndarray:
    """The spread of `estimates` over resampled rows.

    Each refit starts from the fit, so that its components keep their numbers. Weights count as
    rows, unless they sum to less than the rows.
    """
    n_samples, quiet = rows.n_samples, Progress(False, "")

    def refitted(seed: int) -> np.ndarray:
        draw = np.random.default_rng(seed)
        if rows.weights is None:
            counts = np.bincount(draw.integers(n_samples, size=n_samples))
        else:
            size = round(min(max(rows.total_weight, n_samples), 2.0**62))
            counts = draw.multinomial(size, rows.weights / rows.total_weight)
        drawn = np.flatnonzero(counts)
        em = EM(Block(rows.values[drawn], counts[drawn].astype(np.float64)), kinds)
        return estimates(kinds, em.run(fit, MOST_ITERATIONS, CONVERGED, True, quiet).state)

    calls = [partial(refitted, seed) for seed in rng.integers(2**63, size=n_bootstrap).tolist()]
    center = estimates(kinds, fit)
    total, squares = np.zeros((2, *center.shape))
    for found in EM(rows, kinds).side_by_side(calls, fit):
        total, squares = total + (found - center), squares + (found - center) ** 2
        progress.advance()
    return np.sqrt(np.maximum(squares - total * total / n_bootstrap, 0) / (n_bootstrap - 1))
