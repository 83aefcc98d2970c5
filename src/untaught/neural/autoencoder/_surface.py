"""Quadratic surfaces through white principal scores, which show how far a table is curved.

PCA looks at a steep bowl from the side, so that two of its points share each code, and training
does not undo that fold. A start that looks at it from above has none. A view is orthonormal rows.
"""

import numpy as np


def regress(terms: np.ndarray, targets: np.ndarray, ridge: float = 1e-9) -> np.ndarray:
    gram = terms.T @ terms + ridge * len(terms) * np.eye(terms.shape[1])
    return np.linalg.solve(gram, terms.T @ targets)


def quadratic_error(scores: np.ndarray, view: np.ndarray, shares: np.ndarray) -> float:
    """The share of the variance that a quadratic function of the viewed scores leaves."""
    codes = scores @ view.T
    terms = np.hstack([codes, _products(codes)])
    errors = np.square(scores - terms @ regress(terms, scores)).mean(axis=0)
    return max(float(errors @ shares + 1 - shares.sum()), 0)


def view_from_above(scores: np.ndarray, count: int) -> np.ndarray:
    """The directions along which the data bends.

    Canonical correlation finds heights: directions that are a quadratic form of the scores. The
    forms' own principal directions are the ground, and so is any direction that is no height.
    """
    size, terms = scores.shape[1], _products(scores)
    forms = regress(terms, scores)
    fits, heights = np.linalg.eigh(scores.T @ (terms @ forms) / (scores**2).sum(axis=0).mean())
    fits = fits.clip(0, 1 - 1e-6)
    bends = (forms @ heights).T.reshape(size, size, size)
    ground = np.einsum("h,hij,hjk->ik", fits / (1 - fits), bends, bends)
    ground += heights * (1 - fits) @ heights.T
    return np.linalg.eigh(ground)[1].T[::-1][:count]


def _products(columns: np.ndarray) -> np.ndarray:
    """Every product of two columns, centred. Those of different columns come twice."""
    products = (columns[:, :, None] * columns[:, None, :]).reshape(len(columns), -1)
    return products - products.mean(axis=0)
