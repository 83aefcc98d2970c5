"""Nearest centres and means for a matrix of any kind: the calls of the k-means kernels.

A matrix is an array of floats in either order, a C-ordered array of a narrow type, or CSR. With
`gaps`, NaN is a missing cell and distances are over the known ones. Centres are always complete.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn, Self, SupportsIndex, TypeAlias

import numpy as np

from untaught._kernels.kmeans import lloyd
from untaught._runtime import tuning
from untaught._runtime.threads import available_threads
from untaught._tables.arrays import FLOAT32, FLOAT64, check_finite
from untaught._tables.frames import Table, column_names, float_type

Matrix: TypeAlias = Any  # an ndarray or a csr_array; SciPy is imported only for the latter

MAX_CLUSTERS = 2**24  # labels pass through float32 lanes
MAX_BYTE_FEATURES = 2**16  # products of bytes must add up within 32 bits


def sparse_steps() -> ModuleType:
    from untaught.cluster.kmeans import sparse_rows

    return sparse_rows


def pass_work(n_samples: int, n_features: int, n_clusters: int) -> int:
    """The cost of one assignment, in multiply-adds."""
    row_work = n_clusters * (n_features + 5) + tuning.READ_COST * n_features
    return n_samples * (row_work + tuning.KMEANS_ROW_COST)


def team_for(work: float) -> int:
    """All the threads or one: OpenMP ends and restarts threads when a team changes size."""
    if work < 2 * tuning.WORK_PER_THREAD:
        return 1
    n_threads = available_threads()
    return n_threads if 16 * work >= n_threads * tuning.WORK_PER_THREAD else 1


def choose_route(
    n_samples: int, n_features: int, n_clusters: int, repeated: bool = False, gaps: bool = False
) -> str:
    """The quickest screen for this shape. The labels are the same on every route."""
    if n_samples <= 8 or n_samples * n_clusters <= 64:
        return "exact"  # a screen would take longer to prepare
    if n_features >= 64 and not repeated and (n_clusters <= 2 or n_samples * n_clusters <= 128):
        return "exact"  # or would take longer to pack each row
    if n_samples < 128 and n_features > MAX_BYTE_FEATURES:
        return "exact"  # or would pad the rows to several times their size
    if gaps:
        return "floats"  # the others leave every row with a gap to the exact formula
    if n_features <= 3 and n_samples >= 16_384 and n_clusters >= (24 if repeated else 400):
        return "boxes"
    # Bytes save on each column of each pair, and cost more for each pair and for each row.
    # Where passes repeat, rows are rounded once and bounds rule out most pairs.
    least_features, least_clusters, row_cost = (22, 12, 3000) if repeated else (32, 24, 5000)
    saving = max(n_features - least_features, 0) * (n_clusters - least_clusters)
    enough = n_features <= MAX_BYTE_FEATURES and (repeated or n_samples >= 64)
    return "bytes" if saving >= row_cost and enough else "floats"


def refuse_non_finite(X: Matrix, source: Table = None, gaps: bool = False) -> NoReturn:
    """Explain why a result came out NaN or infinite. `source` is the table that X was read from."""
    check_finite(X, "X", column_names(source), gaps=gaps)
    raise ValueError(f"The distances in X overflow {float_type(X.dtype)}: rescale the data.")


def nearest_centers(
    X: Matrix,
    centers: np.ndarray,
    squares: np.ndarray | None = None,
    source: Table = None,
    gaps: bool = False,
) -> np.ndarray:
    """Return each row's label, and fill in its float64 `squares` if any."""
    if not isinstance(X, np.ndarray):
        return sparse_steps().nearest_centers(X, centers, squares)
    shape = X.shape[0], X.shape[1], len(centers)
    labels, centers = np.empty(len(X), np.int32), np.ascontiguousarray(centers, FLOAT64)
    route, n_threads = choose_route(*shape, False, gaps), team_for(pass_work(*shape))
    if not lloyd.assign(X, centers, labels, squares, gaps, route, n_threads):
        refuse_non_finite(X, source, gaps)
    return labels


def squares_to(X: Matrix, centers: np.ndarray, gaps: bool = False) -> np.ndarray:
    """Each row's squared distance to the nearest centre."""
    squares = np.empty(X.shape[0])
    nearest_centers(X, centers, squares, gaps=gaps)
    return squares


def cluster_means(
    X: Matrix, labels: np.ndarray, n_clusters: int, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's mean, which is zero if it is empty, and its weight. Both are float64."""
    if not isinstance(X, np.ndarray):
        return sparse_steps().update_centers(X, labels, n_clusters, weights)
    centers, totals = np.zeros((n_clusters, X.shape[1])), np.zeros(n_clusters)
    n_threads = team_for(pass_work(X.shape[0], X.shape[1], 1))
    lloyd.update_centers(X, labels.astype(np.int32), weights, centers, totals, n_threads)
    return centers, totals


def open_block(
    X: np.ndarray, centers: np.ndarray, gaps: bool, spare_bytes: int = -1, repeated: bool = False
) -> "lloyd.RowBlock":
    """With spare memory, the block keeps bounds that speed up its later assignments."""
    shape = X.shape[0], X.shape[1], len(centers)
    route, n_threads = choose_route(*shape, repeated, gaps), team_for(pass_work(*shape))
    return lloyd.RowBlock(X, centers, gaps, route, spare_bytes, n_threads)


class PackedCenters:
    """A copy of some centres, and the forms in which kernels read them, each made on first use.

    Packing costs as much as assigning hundreds of rows. Threads may share an instance.
    """

    def __init__(self, centers: np.ndarray) -> None:
        self.centers = np.array(centers, order="C")
        self._forms: dict[str, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return PackedCenters, (self.centers,)

    @property
    def sparse(self) -> Any:
        """The form for sparse rows."""
        if "sparse" not in self._forms:
            self._forms["sparse"] = sparse_steps().SparseCenters(self.centers)
        return self._forms["sparse"]

    def _pack(self) -> tuple[str, "lloyd.Packed"]:
        route = choose_route(tuning.KMEANS_SERVED_ROWS, *self.centers.shape[::-1])
        packed = lloyd.Packed(self.centers, self.centers.astype(FLOAT64, copy=False), route)
        self._forms["dense"] = route, packed
        return route, packed

    def nearest(
        self,
        X: Matrix,
        squares: np.ndarray | None = None,
        source: Table = None,
        blank_label: Callable[[], SupportsIndex] | None = None,
    ) -> np.ndarray:
        """As `nearest_centers`. Given a `blank_label` for rows with no values, X may have gaps."""
        if not isinstance(X, np.ndarray):
            return self.sparse.nearest(X, squares)
        if (labels := self._nearest_if_finite(X, squares)) is not None:
            return labels
        if blank_label is None:
            return nearest_centers(X, self.centers, squares, source)
        labels = nearest_centers(X, self.centers, squares, source, gaps=True)
        labels[blank_rows(X)] = blank_label()
        return labels

    def _nearest_if_finite(self, X: np.ndarray, squares: np.ndarray | None) -> np.ndarray | None:
        shape = X.shape[0], X.shape[1], len(self.centers)
        labels, route = np.empty(len(X), np.int32), choose_route(*shape)
        own_route, centers = self._forms.get("dense") or self._pack()
        widens = X.dtype != FLOAT64 and self.centers.dtype != FLOAT32
        if len(X) <= tuning.KMEANS_SERVED_ROWS:
            X = X.astype(FLOAT64) if widens else X
            route = own_route if own_route == "bytes" else route
        elif widens or route != own_route:
            centers = np.ascontiguousarray(self.centers, FLOAT64)
        n_threads = 1 if len(X) <= 64 else team_for(pass_work(*shape))  # 64 rows are one task
        return (
            labels if lloyd.assign(X, centers, labels, squares, False, route, n_threads) else None
        )

    def moved(self, which: np.ndarray, places: np.ndarray) -> Self:
        """These centres, with some in new places. It takes over the packed form if that is idle."""
        new = type(self)(self.centers)
        new.centers[which] = places
        route, packed = self._forms.pop("dense", (None, None))
        alone = object()
        if packed is not None and sys.getrefcount(packed) == sys.getrefcount(alone):
            packed.move(which, new.centers[which].astype(FLOAT64))
            new._forms["dense"] = route, packed
        return new


def blank_rows(X: Matrix) -> np.ndarray:
    """The positions of the rows without values: only NaN if dense, and only zeros if sparse."""
    if isinstance(X, np.ndarray):
        suspects = np.flatnonzero(np.isnan(X[:, 0]))
        return suspects[np.isnan(X[suspects]).all(axis=1)]
    return np.flatnonzero(np.diff((X if X.data.all() else X != 0).indptr) == 0)
