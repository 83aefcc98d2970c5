"""Distances from rows to all the centres, and the unit rows that the cosine metric compares."""

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.kmeans import distances
from untaught._runtime import tuning
from untaught._runtime.scratch import aligned_empty
from untaught._runtime.threads import row_blocks
from untaught._tables.arrays import check_finite, is_finite
from untaught._tables.errors import CellError
from untaught._tables.frames import Table, column_names
from untaught._tables.units import safe_units
from untaught.cluster.kmeans.nearest import (
    Matrix,
    PackedCenters,
    blank_rows,
    pass_work,
    refuse_non_finite,
    sparse_steps,
    team_for,
)


def unit_rows(X: Matrix, source: Table = None) -> Matrix:
    """Rows at unit length, where a squared distance is twice the cosine distance.

    A row with gaps gets the length that its known cells would have on average. A row of zeros has
    no direction, and comes out blank (see `blank_rows`).
    """
    if not isinstance(X, np.ndarray):
        return sparse_steps().directions(X)
    units = _unit_rows(X)
    if len(odd := np.flatnonzero(np.isnan(units[:, 0]))):
        check_finite(X, "X", column_names(source), gaps=True)
        missing = np.isnan(X[odd])
        shares = np.sqrt(1 - missing.mean(axis=1, keepdims=True))
        units[odd] = np.where(missing, np.nan, _unit_rows(np.nan_to_num(X[odd])) * shares)
    return units


def _unit_rows(X: np.ndarray) -> np.ndarray:
    units = np.empty_like(X)
    distances.unit_rows(X, units, team_for(4 * tuning.READ_COST * X.size))
    return units


def directions(X: np.ndarray, name: str = "X") -> np.ndarray:
    """Finite rows at unit length. A row of zeros is an error."""
    units = _unit_rows(X)
    if (undefined := np.isnan(units[:, 0])).any():
        after = f" of {name} is all zeros, so it has no cosine distance."
        raise CellError("", int(undefined.argmax()), None, after)
    return units


def distances_to(
    X: Matrix, centers: np.ndarray, source: Table = None, gaps: bool = False
) -> np.ndarray:
    """Return the distance from each row of a float matrix to each centre, in the matrix's type."""
    if not isinstance(X, np.ndarray):
        return sparse_steps().distances_to(X, centers)
    check_memory(len(X) * len(centers) * X.itemsize, f"{len(X)} x {len(centers)} distances")
    dtype, scale = safe_units(centers)
    out = np.empty((len(X), len(centers)), np.promote_types(X.dtype, dtype))
    if not _fill(X, centers, scale, gaps, out):  # perhaps rows far beyond the centres
        check_finite(X, "X", column_names(source), gaps=gaps)
        out = np.empty(out.shape)
        if not _fill(X, centers, min(scale, 1), gaps, out):
            refuse_non_finite(X, source, gaps)
    if out.dtype != X.dtype and out.max() > np.finfo(X.dtype).max:
        refuse_non_finite(X, source, gaps)
    return out.astype(X.dtype, copy=False)


def distances_over_known(X: Matrix, packed: PackedCenters, source: Table = None) -> np.ndarray:
    """`distances_to` for rows that may have gaps. They are NaN for a row with no values."""
    if not isinstance(X, np.ndarray):
        return packed.sparse.distances(X)
    result = distances_to(X, packed.centers, source, gaps := not is_finite(X))
    if gaps:
        result[blank_rows(X)] = np.nan
    return result


def _fill(X: np.ndarray, centers: np.ndarray, scale: float, gaps: bool, out: np.ndarray) -> bool:
    n_clusters, n_features = centers.shape
    if 4 * len(X) <= distances.tile_rows(out.itemsize) <= n_clusters and not gaps:
        turned = np.empty(out.shape[::-1], out.dtype)  # so that the centres fill the lanes
        with np.errstate(over="ignore"):
            succeeded = _fill(centers, X, scale, False, turned)
        out[:] = turned.T
        return succeeded
    points = np.zeros((n_clusters + 1, n_features), out.dtype)  # the last is the origin
    np.multiply(centers, out.dtype.type(scale), out=points[:n_clusters])
    row_work = pass_work(1, n_features + tuning.READ_COST, n_clusters)
    shape = team_for(len(X) * row_work), n_features + 64, distances.tile_rows(out.itemsize)
    options = points, points[-1], scale, gaps, aligned_empty(shape, out.dtype)
    return all(
        distances.to_points(X[block].astype(out.dtype, copy=False), *options, out[block])
        for block in row_blocks(len(X), row_work)
    )
