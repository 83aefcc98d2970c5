"""Fuzzy memberships of rows in given clusters."""

import numpy as np
from numpy.typing import ArrayLike

from untaught._checks.parameters import check_real
from untaught._tables.alignment import check_column_order
from untaught._tables.arrays import as_matrix
from untaught.cluster.memberships import memberships


def fuzzy_memberships(X: ArrayLike, centers: ArrayLike, m: float = 2.0) -> np.ndarray:
    """Compute each row's degree of membership in each cluster.

    The membership of a row at distance ``d[c]`` from centre ``c`` is proportional to
    ``d[c] ** (-2 / (m - 1))``. A row that lies on centres is shared equally among them.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    centers : array-like of shape (n_clusters, n_features)
    m : float, default=2.0
        The fuzzifier, above 1.

    Returns
    -------
    ndarray of shape (n_samples, n_clusters)
        Rows that sum to 1, in float32 if `X` is.

    Examples
    --------
    >>> from untaught import backend
    >>> backend.fuzzy_memberships([[0.0], [1.0], [2.0]], [[0.0], [4.0]], m=2)
    array([[1. , 0. ],
           [0.9, 0.1],
           [0.5, 0.5]])
    """
    m = check_real("m", m, above=1)
    if type(centers) is not np.ndarray:
        check_column_order(centers, "centers", X)
    X, centers = as_matrix(X), as_matrix(centers, "centers")
    if centers.shape[1] != X.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns, but centers has {centers.shape[1]}.")
    return memberships(X, centers, m)
