"""The squared errors of a reducer's reconstructions, by row and by cell."""

from typing import TYPE_CHECKING

import numpy as np

from untaught.decompose._moments import copy_work
from untaught.decompose.affine import NotFiniteError

if TYPE_CHECKING:
    from untaught.decompose.reducer import Reducer


def error_work(model: "Reducer", by: str) -> float:
    """Blocks are short enough for their codes, and any copies of them, to stay in the cache."""
    copied = model.n_features_in_ if by == "cell" or len(model._constant_) else 0
    width = max(model._decoder.source.size, copied)
    return max(2 * model._row_work, copy_work(width, products=False))


def _error_weights(model: "Reducer", scaled: bool) -> np.ndarray:
    scale = model._units_.scale
    weights = np.ones(model.n_features_in_) if scaled or scale is None else scale.copy()
    if scaled:
        weights[model._constant_] = 0
    return weights


def row_errors(
    model: "Reducer", X: np.ndarray, out: np.ndarray, scaled: bool, codes: np.ndarray | None = None
) -> None:
    codes = model._encode(X) if codes is None else codes
    model._decoder.misfit(model._expand(codes), X, _error_weights(model, scaled), out)
    if scaled and len(model._constant_):
        out += changes(model, X).sum(axis=1) / X.shape[1]


@np.errstate(all="ignore")
def cell_errors(model: "Reducer", X: np.ndarray, out: np.ndarray, scaled: bool) -> None:
    model._standard_rows(model._encode(X), out)
    misses = model._units_.standardize_exactly(X) - out
    misses *= _error_weights(model, scaled)
    np.square(misses, out=out)
    if scaled:
        out[:, model._constant_] += changes(model, X)
    NotFiniteError.unless(bool(np.isfinite(out.max())), out)


def errors_with_gaps(model: "Reducer", X: np.ndarray, out: np.ndarray, scaled: bool) -> None:
    """By row or by cell, as `out` is shaped."""
    gaps, cells = np.isnan(X), np.empty(X.shape, X.dtype)
    cell_errors(model, model._filled(X) if gaps.any() else X, cells, scaled)
    cells[gaps] = np.nan
    with np.errstate(invalid="ignore"):
        out[:] = cells if out.ndim == 2 else np.nansum(cells, axis=1) / (~gaps).sum(axis=1)


def changes(model: "Reducer", block: np.ndarray) -> np.ndarray:
    """The scaled errors of the constant columns. One odd row in n is √n deviations away."""
    decoder = model._decoder
    usual = decoder.target.terms(np.float64)[0, model._constant_]
    spacing = max(np.finfo(block.dtype).eps, np.finfo(decoder.matrix.dtype).eps)
    changed = np.abs(block[:, model._constant_] - usual) > 4 * spacing * np.abs(usual)
    return model.n_samples_ * changed
