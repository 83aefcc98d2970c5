"""Means and scatter about them: the statistics that PCA needs, which merge from block to block."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import bandwidth, lapack, qr
from scipy.sparse import csr_array

from untaught._checks.memory import check_memory
from untaught._kernels.decompose import entries
from untaught._runtime import tuning
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.rows import Block, Rows, Statistics
from untaught._tables.units import Units
from untaught.decompose._solvers import eigenpairs
from untaught.decompose.affine import Affine, NotFiniteError
from untaught.decompose.sums import scatter_sums, square_sums
from untaught.storage.fields import FLAG, Added, Array, Maybe, Record, whole
from untaught.storage.schema import D

SAMPLE_ROWS = 32  # their mean is the origin of all sums, so that no offset spoils them
LEAST_STEP = 16  # between them: the sample of a wide table must stay a small part of it
SMALLEST_SQUARE = {FLOAT32: 1e-30, FLOAT64: 1e-290}  # below it, squares underflow
LARGEST_SUM = 1e300
WELL_CONDITIONED = 1e-7  # an eigenvalue of correlations above this has nine good digits

Pass = Callable[[np.ndarray, Units], Statistics]


@dataclass(frozen=True)
class Moments:
    """A table's count, means and sums of squares, and perhaps the products of its columns.

    The products are `scatter`, Xc.T @ Xc for the centred table, or a `root` R of it, with
    R.T @ R = scatter. A root holds twice as many digits of the small variances.
    """

    n_samples: int
    origin: np.ndarray
    offset: np.ndarray  # the mean is origin + offset, which one float64 would round
    squares: np.ndarray
    scatter: np.ndarray | None = None
    root: np.ndarray | None = None
    centred: bool = True  # if not, the mean is taken to be 0

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    @property
    def variances(self) -> np.ndarray:
        return self.squares / max(self.n_samples - 1, 1)


SAVED_MOMENTS = Record(
    Moments,
    n_samples=whole(1),
    origin=Array("f8", D),
    offset=Array("f8", D),
    squares=Array("f8", D),
    scatter=Maybe(Array("f8", D, D)),
    root=Maybe(Array("f8", "n_rows", D)),
    centred=Added(FLAG, True),
).where(lambda kept, _: kept.scatter is not None or kept.root is not None, "it has no products.")


@dataclass(frozen=True)
class _BlockMoments:
    """The moments of some stored blocks. Each has its own origin, so one pass is enough."""

    moments: Moments
    varies: np.ndarray  # whether a column is known not to be constant

    def __add__(self, other: "_BlockMoments") -> "_BlockMoments":
        old, new = self.moments, other.moments
        n_samples, gap, offset, between = _between(old, new)
        scatter = None
        if old.scatter is not None:
            scatter = old.scatter + new.scatter + np.outer(between, between)
        squares = old.squares + new.squares + between**2
        moments = Moments(n_samples, old.origin, offset, squares, scatter, centred=old.centred)
        return _BlockMoments(moments, self.varies | other.varies | (gap != 0))


def measure(rows: Rows, dtype: np.dtype, products: bool, center: bool) -> tuple[Moments, np.dtype]:
    """One pass in `dtype`, or in float64 if float32 cannot hold the squares; and which it was."""
    with np.errstate(all="ignore"):
        (part,) = rows.add_up(lambda block: (_measure_block(block, dtype, products, center),))
    squares, least = part.moments.squares, SMALLEST_SQUARE[dtype] * rows.n_samples
    if squares.max() < LARGEST_SUM and (
        squares.min() >= least or not (part.varies | (squares != 0))[squares < least].any()
    ):
        return part.moments, dtype
    if dtype == FLOAT32:
        return measure(rows, FLOAT64, products, center)
    raise NotFiniteError(
        "A column's standard deviation is outside 1e-145 to 1e145, the range in which float64 "
        "holds its square: rescale the data."
    )


def _measure_block(rows: Block, dtype: np.dtype, products: bool, center: bool) -> _BlockMoments:
    n_samples, n_features = rows.values.shape
    if rows.sparse:
        origin = center * _entry_sums(rows.values, np.zeros(n_features))[1] / n_samples
        counts, sums, second = _entry_sums(rows.values, origin)
        sums, second = (
            sums - (n_samples - counts) * origin,
            second + (n_samples - counts) * origin**2,
        )
        varies = (counts < n_samples) & (origin != 0)
    else:
        step = max(n_samples // SAMPLE_ROWS, LEAST_STEP)
        sample = np.array(rows.values[::step], FLOAT64, order="C")
        first = sample[0] if center else np.zeros(n_features)
        deviations = sample - first  # so that a constant column's origin is exact
        origin = first + np.add.reduce(deviations) / len(sample) if center else first
        kernel = scatter_sums if products else square_sums
        second, sums = _sum_blocks(rows, kernel, Units(n_features, origin), dtype, products)
        varies = (sums != 0) | deviations.any(axis=0)
    offset = sums / n_samples if center else origin
    second = second - (offset[:, None] if products else offset) * sums
    squares, scatter = (second.diagonal(), second) if products else (second.clip(0), None)
    return _BlockMoments(Moments(n_samples, origin, offset, squares, scatter, None, center), varies)


def _entry_sums(X: csr_array, origin: np.ndarray) -> np.ndarray:
    """Rows of counts, sums and sums of squares, for the stored entries of each column."""
    sums = np.zeros((X.shape[1], 3))
    entries.column_sums(X.data[: X.nnz], X.indices, origin, sums)
    return sums.T


def _sum_blocks(
    rows: Rows, kernel: Pass, units: Units, dtype: np.dtype, products: bool
) -> Statistics:
    # An eighth of the true work: long blocks spread the cost of clearing and adding their sums.
    row_work = rows.n_features * (tuning.READ_COST + (rows.n_features / 16 if products else 0))
    if rows.dtype != dtype:
        row_work = copy_work(rows.n_features, products)
    return rows.sum(lambda block: kernel(block.values.astype(dtype, copy=False), units), row_work)


def copy_work(n_features: int, products: bool) -> float:
    """The `row_work` that makes blocks short enough to be copied."""
    n_rows = max(tuning.CONVERTED_VALUES / n_features, 4 * n_features if products else 1)
    return tuning.WORK_PER_BLOCK / n_rows


def measure_root(rows: Rows, center: bool, known: Moments | None = None) -> Moments:
    """Moments whose root is as accurate as a QR factorisation of the centred table.

    `known` are float64 moments of the same rows. Where columns are almost dependent, a second
    pass rotates them apart before it multiplies them, which leaves nothing to cancel.
    """
    n_samples, n_features = rows.n_samples, rows.n_features
    moments = known or measure(rows, FLOAT64, n_samples > n_features, center)[0]
    if moments.scatter is None:
        check_memory(32 * n_samples * n_features, "An accurate decomposition")
        root = np.subtract(rows.gathered().values, moments.origin, order="C")
        root -= moments.offset
        return replace(moments, root=root)
    strengths, axes, norms = _correlation_axes(moments.scatter)
    if strengths[-1] > WELL_CONDITIONED:
        return replace(moments, scatter=None, root=np.sqrt(strengths)[:, None] * axes * norms)
    plain = Units(n_features)
    rotation = Affine(Units(n_features, moments.mean, norms), axes, plain)
    scatter, sums = rows.sum(
        lambda block: scatter_sums(rotation.apply(np.asarray(block.values, FLOAT64)), plain),
        copy_work(n_features, products=True),
    )
    root = _root_of(scatter - center * np.outer(sums / n_samples, sums)) @ axes * norms
    return replace(moments, scatter=None, root=root)


def _correlation_axes(scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eigenpairs of the correlations, which no column's scale can upset, and the columns' norms."""
    norms = np.sqrt(np.maximum(scatter.diagonal(), 0))
    inverse = Units(len(norms), scale=norms).terms(FLOAT64)[1]
    correlations = scatter * inverse * inverse[:, None]
    np.fill_diagonal(correlations, 1)
    return (*eigenpairs(correlations, len(norms)), norms)


def _root_of(scatter: np.ndarray) -> np.ndarray:
    strengths, axes, norms = _correlation_axes(scatter)
    return np.sqrt(np.maximum(strengths, 0))[:, None] * axes * norms


def _between(old: Moments, new: Moments) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Two tables' rows, the gap of their means, their joint offset, and the gap's root scatter."""
    n_samples = old.n_samples + new.n_samples
    gap = (new.origin - old.origin) + (new.offset - old.offset)
    offset = old.offset + gap * (new.n_samples / n_samples)
    return n_samples, gap, offset, gap * np.sqrt(old.n_samples * new.n_samples / n_samples)


def merge(old: Moments, new: Moments) -> Moments:
    """The moments of two tables together: scatter within each, and scatter between their means."""
    n_samples, _, offset, between = _between(old, new)
    if not np.abs(between).max() < np.sqrt(LARGEST_SUM):
        raise NotFiniteError("These rows are too far from the earlier ones: rescale the data.")
    roots = [m.root if m.scatter is None else _root_of(m.scatter) for m in (old, new)]
    root = _stacked(roots[0], np.vstack([roots[1], between]))  # type: ignore[arg-type, list-item]
    squares = old.squares + new.squares + between**2
    return Moments(n_samples, old.origin, offset, squares, root=root, centred=old.centred)


def _stacked(root: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A root of the products of both, with no more rows than columns."""
    size = root.shape[1]
    if len(root) == size and bandwidth(root)[0] == 0:  # a triangle is updated at far less cost
        return np.ascontiguousarray(lapack.dtpqrt(0, min(size, 32), root, rows)[0])
    both = np.vstack([root, rows])
    if len(both) <= size:
        return both
    return qr(both, mode="r", overwrite_a=True, check_finite=False)[0][:size].copy()
