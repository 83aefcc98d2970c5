"""FastICA's fixed point on white rows z (Hyvärinen 1999): w ← E[z g(w·z)] - E[g'(w·z)] w."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from untaught._base.iteration import converge
from untaught._base.progress import Progress
from untaught._checks.errors import ParameterError
from untaught._checks.parameters import check_choice, check_real
from untaught._tables.rows import Block
from untaught.decompose._solvers import nearest_rotation
from untaught.decompose.sums import contrast_passes, contrast_sums

Contrast = str | Callable[..., tuple[np.ndarray, np.ndarray]]
Update = Callable[[np.ndarray], np.ndarray]  # of some rows w

# When a step takes back this much of the one before, steps are halved; they then grow again.
REBOUND, RECOVERY = 0.7, 1.25


def updater(white: Block, fun: Contrast, fun_args: Mapping[str, Any] | None) -> Update:
    """The update, times the number of rows."""
    if not isinstance(options := fun_args or {}, Mapping):
        raise ParameterError(f"fun_args must be a dict or None, not {fun_args!r}.")
    if not callable(fun):
        check_choice("fun", fun, ("logcosh", "exp", "cube"))
        if set(options) - ({"alpha"} if fun == "logcosh" else set()):
            raise ParameterError(f'fun_args may hold only "alpha", for "logcosh", not {options!r}.')
        alpha = check_real("alpha", options.get("alpha", 1), at_least=1, at_most=2)
        passes = contrast_passes(white.n_samples, white.n_features, white.dtype)

    def sums(rows: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
        if callable(fun):
            g, slopes = fun(rows @ block.values.T, **options)
            return g @ block.values, np.asarray(slopes) * block.n_samples
        products, slopes = contrast_sums(passes, block.values, alpha * rows, fun)
        return products, alpha * slopes

    def update(rows: np.ndarray) -> np.ndarray:
        products, slopes = white.sum(partial(sums, rows), 4 * rows.size)
        return products - slopes[:, None] * rows

    return update


@dataclass(frozen=True)
class _Iterate:
    rows: np.ndarray
    move: np.ndarray  # from the previous rows to their undamped update
    change: float = 0.0  # 1 - cos(angle), for the row that it turned the most
    damping: float = 1.0  # the share of that move that was made


def find_rotation(
    update: Update, start: np.ndarray, deflate: bool, max_iter: int, tol: float, progress: Progress
) -> tuple[np.ndarray, int, bool]:
    """All rows at once, or one after another. Also the most steps taken, and whether all ended."""
    found, runs = start[:0], []
    for rows in start[:, None] if deflate else [start]:
        constrain = partial(_orthonormal, found)
        first = _Iterate(constrain(rows), np.zeros_like(rows))
        runs.append(converge(partial(_step, update, constrain), first, max_iter, tol, progress))
        found = np.vstack([found, runs[-1].state.rows])
    return found, max(run.n_iter for run in runs), all(run.converged for run in runs)


def _orthonormal(found: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return nearest_rotation(rows - rows @ found.T @ found if len(found) else rows)


def _step(update: Update, constrain: Update, at: _Iterate) -> tuple[_Iterate, float, float]:
    target = constrain(update(at.rows))
    cosines = np.einsum("ij,ij->i", at.rows, target)
    target *= np.copysign(1, cosines)[:, None]
    move, change = target - at.rows, float(1 - np.abs(cosines).min())
    rebounds = np.vdot(move, at.move) < -REBOUND * np.vdot(at.move, at.move)
    damping = at.damping / 2 if rebounds else min(at.damping * RECOVERY, 1)
    if damping < 1:
        target = constrain(at.rows + damping * move)
    # Steps are small near a saddle too, but there they grow.
    shrinking = change <= max(at.change, 1e-15)
    return _Iterate(target, move, change, damping), change, change if shrinking else np.inf
