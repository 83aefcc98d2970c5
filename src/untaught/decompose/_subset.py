"""The subset of a matrix's columns whose span comes nearest to all of them.

The matrix is a root R of a covariance, with orthogonal rows: R R' = diag(strengths). If e is what
is left of a column outside the span so far, adding it explains |R' e|² / |e|² more of the
variance, and |R' e|² = sum of strengths * e² needs no product of columns with columns.
"""

import numpy as np
from scipy.linalg import blas, qr, solve_triangular

from untaught.decompose._routes import Wanted

SPENT = 1e-18  # a column with less than this share of its variance left adds only rounding
TIE = 1e-9  # gains that differ by less than this share are equal, and the earlier column wins
WORTHWHILE = 1e-6  # the share of the unexplained variance that an exchange must gain
MOST_EXCHANGES = 10  # for each column


def best_columns(
    root: np.ndarray, strengths: np.ndarray, wanted: Wanted
) -> tuple[np.ndarray, np.ndarray]:
    """The chosen columns, most informative first, and the variance that each adds."""
    total, n_columns = float(strengths.sum()), root.shape[1]
    if not total:
        count = wanted if isinstance(wanted, int) else 1
        return np.arange(count), np.zeros(count)
    root, strengths = root / np.sqrt(total), strengths / total
    if isinstance(wanted, int):
        chosen = _exchange(root, strengths, _grow(root, strengths, wanted, np.inf)[0])
        spare = np.setdiff1d(np.arange(n_columns), chosen)
        varies_first = np.argsort(~root[:, spare].any(axis=0), kind="stable")
        spare = spare[varies_first][: wanted - len(chosen)]
    else:
        chosen, spare = _fewest(root, strengths, wanted * (1 - TIE)), np.zeros(0, int)
    chosen = np.sort(chosen)
    order, gains = _grow(root[:, chosen], strengths, len(chosen), np.inf)
    ranked = np.concatenate([chosen[order], np.delete(chosen, order), spare])
    return ranked, np.pad(gains * total, (0, len(ranked) - len(gains)))


def _grow(
    root: np.ndarray, strengths: np.ndarray, count: int, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Take the best column until there are `count`, they explain `share`, or none adds anything."""
    left, floor = np.array(root, order="F"), SPENT * np.square(root).sum(axis=0)
    chosen: list[int] = []
    gains: list[float] = []
    while len(chosen) < count and sum(gains) < share:
        sizes = np.einsum("ij,ij->j", left, left)
        offers = _offers(np.einsum("ij,ij,i->j", left, left, strengths), sizes, floor)
        if not offers.any():
            break
        best = int(np.argmax(offers >= offers.max() * (1 - TIE)))
        direction = left[:, best] / np.sqrt(sizes[best])
        left = blas.dger(
            -1, direction, blas.dgemv(1, left, direction, trans=1), a=left, overwrite_a=1
        )
        chosen.append(best)
        gains.append(offers[best])
    return np.array(chosen, int), np.array(gains)


def _offers(explained: np.ndarray, sizes: np.ndarray, floor: np.ndarray) -> np.ndarray:
    return np.divide(explained, sizes, out=np.zeros_like(sizes), where=sizes > floor)


def _exchange(root: np.ndarray, strengths: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Make the best exchange of one chosen column for another, until none is worthwhile.

    Rounding can promise a gain that is not there, so an exchange stands only if it is measured.
    """
    floor, best, least = SPENT * np.square(root).sum(axis=0), chosen, np.inf
    for _ in range(MOST_EXCHANGES * root.shape[1]):
        basis, triangle = qr(root[:, chosen], mode="economic", check_finite=False)
        left = root - basis @ (basis.T @ root)
        sizes = np.einsum("ij,ij->j", left, left)
        if not sizes.sum() < least:
            break
        best, least, chosen = chosen, sizes.sum(), chosen.copy()
        # Row s of `own` is the direction that only the s-th chosen column brings to the span.
        own = solve_triangular(triangle, basis.T, check_finite=False)
        own /= np.linalg.norm(own, axis=1, keepdims=True)
        losses, freed = (np.square(own) @ strengths)[:, None], own @ root
        explained = strengths @ np.square(left) + freed * (
            2 * (own * strengths) @ left + freed * losses
        )
        gains = _offers(explained, sizes + freed**2, floor) - losses
        if not gains.max() > WORTHWHILE * sizes.sum() + 1e-13:
            break
        out, column = divmod(int(np.argmax(gains >= gains.max() * (1 - TIE))), len(sizes))
        chosen[out] = column
    return best


def _fewest(root: np.ndarray, strengths: np.ndarray, share: float) -> np.ndarray:
    """Reach the share, then drop columns for as long as exchanges can make up for them."""
    chosen = _exchange(root, strengths, _grow(root, strengths, root.shape[1], share)[0])
    while len(chosen) > 1:
        order = _grow(root[:, chosen], strengths, len(chosen) - 1, np.inf)[0]
        fewer = _exchange(root, strengths, chosen[order])
        if _grow(root[:, fewer], strengths, len(fewer), np.inf)[1].sum() < share:
            break
        chosen = fewer
    return chosen
