"""A Gaussian mixture's parameters as users see and give them, and as the kernels take them.

Users' arrays have scikit-learn's shapes and upper triangles. The kernels' have three axes, and
lower triangles; a spherical variance is repeated for each column. A `form` is a covariance type.
"""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from untaught._tables.arrays import FLOAT64, as_floats, check_finite
from untaught.cluster.mixture._covariance import diagonals, factorized

FORMS = ("full", "tied", "diag", "spherical")
SPREADS = ("covariances_", "precisions_", "precisions_cholesky_")
ASYMMETRY = 1e-4  # that rounding can explain, as a share of a correlation of 1


def shown_shape(form: str, k: int, d: int) -> tuple[int, ...]:
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[form]


def kernel_shape(form: str, k: int, d: int) -> tuple[int, int, int]:
    return 1 if form == "tied" else k, d if form in ("full", "tied") else 1, d


def for_users(form: str, spreads: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A copy of covariances, precisions or factors."""
    views = {"full": spreads.mT, "tied": spreads[0].T, "diag": spreads[:, 0]}
    return np.array(views.get(form, spreads[:, 0, 0]), dtype, order="C")


def for_kernels(form: str, shown: np.ndarray, n_features: int) -> np.ndarray:
    if form == "spherical":
        return shown[:, None, None].repeat(n_features, axis=2)
    return shown[:, None] if form == "diag" else shown.reshape(-1, n_features, n_features).mT


def precisions_of(factors: np.ndarray) -> np.ndarray:
    return factors * factors if factors.shape[1] == 1 else factors.mT @ factors


def covariances_of(factors: np.ndarray) -> np.ndarray:
    return precisions_of(1 / factors if factors.shape[1] == 1 else np.linalg.inv(factors).mT)


def read_array(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = as_floats(value, name, FLOAT64)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}.")
    check_finite(array, name)
    return array


def read_weights(name: str, value: ArrayLike, n_components: int) -> np.ndarray:
    weights = read_array(name, value, (n_components,))
    if weights.min() < 0 or abs(weights.sum() - 1) > 1e-5:
        raise ValueError(f"{name} must be at least 0 and sum to 1, not {weights}.")
    return weights / weights.sum()


def read_factors(name: str, value: ArrayLike, form: str, k: int, d: int) -> np.ndarray:
    """The kernels' factors from covariances, precisions or their roots, whichever `name` says."""
    matrices = for_kernels(form, read_array(name, value, shown_shape(form, k, d)), d)
    if name == "precisions_cholesky_":
        if diagonals(matrices).min() > 0 and (form in FORMS[2:] or not np.triu(matrices, 1).any()):
            return matrices
        matrices = precisions_of(matrices)  # of any other root, such as a lower triangle
    problem = ValueError(f"{name} must be symmetric and positive definite.")
    if diagonals(matrices).min() <= 0:
        raise problem
    roots = np.sqrt(diagonals(matrices))[:, None]
    if matrices.shape[1] == 1:
        return 1 / roots if name == "covariances_" else roots
    if (np.abs(matrices - matrices.mT) > ASYMMETRY * roots * roots.mT).any():
        raise problem
    if name == "covariances_":
        factors = factorized(np.ascontiguousarray(matrices), np.zeros(d))[0].factors
        if np.isnan(factors).any():
            raise problem
        return factors
    try:  # reversing the columns turns L @ L.T into W.T @ W, with W lower
        return np.linalg.cholesky(matrices[:, ::-1, ::-1], upper=True)[:, ::-1, ::-1]
    except np.linalg.LinAlgError:
        raise problem from None
