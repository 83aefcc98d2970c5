"""Nearest centres, distances and sums for a float matrix: the calls of the k-means kernels."""

from typing import Any, NoReturn

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.kmeans import distances, lloyd
from untaught._runtime import tuning
from untaught._runtime.scratch import aligned_empty
from untaught._runtime.threads import row_blocks, threads_for
from untaught._tables.arrays import (
    FLOAT64,
    check_finite,
)
from untaught._tables.errors import CellError
from untaught._tables.frames import column_names
from untaught._tables.units import safe_units

MAX_CLUSTERS = 2**24  # labels pass through float32 lanes
MAX_BYTE_FEATURES = 2**16  # products of bytes must add up within 32 bits


def pass_work(n_samples: int, n_features: int, n_clusters: int) -> int:
    """The cost of one assignment, in multiply-adds."""
    row_work = n_clusters * (n_features + 5) + tuning.READ_COST * n_features
    return n_samples * (row_work + tuning.KMEANS_ROW_COST)


def choose_route(n_samples: int, n_features: int, n_clusters: int, repeated: bool = False) -> str:
    """The quickest screen for this shape. The labels are the same on every route."""
    if n_samples <= 8 or n_samples * n_clusters <= 64:
        return "exact"  # a screen would take longer to prepare
    if n_features >= 64 and not repeated and (n_clusters <= 2 or n_samples * n_clusters <= 128):
        return "exact"  # or would take longer to pack each row
    if n_samples < 128 and n_features > MAX_BYTE_FEATURES:
        return "exact"  # or would pad the rows to several times their size
    if n_features <= 3 and n_samples >= 16_384 and n_clusters >= (24 if repeated else 400):
        return "boxes"
    # Bytes save on each column of each pair, and cost more for each pair and for each row.
    # Where passes repeat, rows are rounded once and bounds rule out most pairs.
    least_features, least_clusters, row_cost = (22, 12, 3000) if repeated else (32, 24, 5000)
    saving = max(n_features - least_features, 0) * (n_clusters - least_clusters)
    enough = n_features <= MAX_BYTE_FEATURES and (repeated or n_samples >= 64)
    return "bytes" if saving >= row_cost and enough else "floats"


def refuse_non_finite(X: np.ndarray, source: Any = None) -> NoReturn:
    """Explain why a result came out NaN or infinite. `source` is the table that X was read from."""
    check_finite(X, "X", column_names(source))
    raise ValueError(f"The distances in X overflow {X.dtype}: rescale the data.")


def nearest_centers(
    X: np.ndarray, centers: np.ndarray, squares: np.ndarray | None = None, source: Any = None
) -> np.ndarray:
    """Return the labels of a float matrix in either order, and fill in float64 `squares` if any."""
    shape = X.shape[0], X.shape[1], len(centers)
    labels = np.empty(len(X), np.int32)
    centers = np.ascontiguousarray(centers, FLOAT64)
    route, n_threads = choose_route(*shape), threads_for(pass_work(*shape))
    if not lloyd.assign(X, centers, labels, squares, route, n_threads):
        refuse_non_finite(X, source)
    return labels


def squares_to(values: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Each row's squared distance to the nearest centre."""
    squares = np.empty(len(values))
    nearest_centers(values, centers, squares)
    return squares


def cluster_means(
    X: np.ndarray, labels: np.ndarray, n_clusters: int, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's mean, which is zero if it is empty, and its weight. Both are float64."""
    centers, totals = np.zeros((n_clusters, X.shape[1])), np.zeros(n_clusters)
    n_threads = threads_for(pass_work(*X.shape, 1))
    lloyd.update_centers(X, labels.astype(np.int32), weights, centers, totals, n_threads)
    return centers, totals


def open_block(
    X: np.ndarray, centers: np.ndarray, spare_bytes: int = -1, repeated: bool = False
) -> Any:
    """A `RowBlock`. With spare memory, it keeps bounds that speed up its later assignments."""
    shape = *X.shape, len(centers)
    route = choose_route(*shape, repeated)
    n_threads = threads_for(pass_work(*shape))
    return lloyd.RowBlock(X, centers, route, spare_bytes >= 0, spare_bytes, n_threads)


def directions(values: np.ndarray, name: str = "X") -> np.ndarray:
    """Return finite rows at unit length, where squared distance is twice the cosine distance."""
    units = np.empty_like(values)
    distances.unit_rows(values, units, threads_for(4 * tuning.READ_COST * values.size))
    if (undefined := np.isnan(units[:, 0])).any():
        after = f" of {name} is all zeros, so it has no cosine distance."
        raise CellError("", undefined.argmax(), None, after)
    return units


def distances_to(X: np.ndarray, centers: np.ndarray, source: Any = None) -> np.ndarray:
    """Return the distance from each row of a float matrix to each centre, in the matrix's type."""
    check_memory(len(X) * len(centers) * X.itemsize, f"{len(X)} × {len(centers)} distances")
    dtype, scale = safe_units(centers)
    out = np.empty((len(X), len(centers)), np.promote_types(X.dtype, dtype))
    if not _fill_distances(X, centers, scale, out):  # perhaps rows far beyond the centres
        check_finite(X, "X", column_names(source))
        out = np.empty(out.shape)
        if not _fill_distances(X, centers, min(scale, 1), out):
            refuse_non_finite(X)
    if out.dtype != X.dtype and out.max() > np.finfo(X.dtype).max:
        refuse_non_finite(X)
    return out.astype(X.dtype, copy=False)


def _fill_distances(X: np.ndarray, centers: np.ndarray, scale: float, out: np.ndarray) -> bool:
    n_clusters, n_features = centers.shape
    points = np.zeros((n_clusters + 1, n_features), out.dtype)  # the last is the origin
    np.multiply(centers, out.dtype.type(scale), out=points[:n_clusters])
    row_work = pass_work(1, n_features + tuning.READ_COST, n_clusters)
    shape = threads_for(len(X) * row_work), n_features + 64, distances.tile_rows(out.itemsize)
    scratch = aligned_empty(shape, out.dtype)
    return all(
        distances.to_points(
            X[block].astype(out.dtype, copy=False), points, points[-1], scale, scratch, out[block]
        )
        for block in row_blocks(len(X), row_work)
    )
