"""Whether clusters are separate groups, or only pieces of one.

Two clusters are separate if the rows grow sparser between them. The rows in a cylinder about the
line that joins them are projected onto that line. A cylinder is convex, so if they come from one
cloud (of any log-concave density, such as a normal or a uniform one), the projection has no valley.
A valley counts if it is deeper than chance makes in uniform data, the cloud that is likeliest to
show one.
"""

import numpy as np
from scipy.special import xlogy

EVIDENCE = 3.5  # a log-likelihood ratio that a few uniform samples in 100 reach
# The distances from a centre at which its peak may end, or a valley begin.
STEPS = np.array([1, 2, 3, 4, 6, 8]) / 16
N_NEIGHBORS = 2  # of each cluster, that it is compared with
ROUNDING = 1e-9  # of a squared distance from the line, in units of the line's length
TUBE = 0.9  # the share of the two clusters' rows that the cylinder is wide enough for
RIDGE = 0.01  # of the variance along two clusters' first principal axis
ROWS_PER_AXIS = 40  # with fewer, a line fitted to the clusters would make a valley of its own
AXIS_COST = 0.3  # the evidence that pieces of a cloud gain from each axis that the line may turn to
STRAY_RADIUS = 3  # times a cluster's median radius: rows beyond it have no say in the line


def weakest_valley(points: np.ndarray, labels: np.ndarray) -> float:
    """The least evidence for a valley between any cluster and one of its nearest neighbours."""
    members = [_core(points, np.flatnonzero(labels == label)) for label in np.unique(labels)]
    centers = np.array([points[rows].mean(axis=0) for rows in members])
    pairs = {
        (min(a, b), max(a, b))
        for a, center in enumerate(centers)
        for b in np.argsort(((centers - center) ** 2).sum(axis=1))[: N_NEIGHBORS + 1]
        if a != b
    }
    # Only the space that the centres span tells a third cluster from the two. The rest is noise.
    spanned = points @ np.linalg.qr((centers[1:] - centers[0]).T)[0]
    return min((_between(points, spanned, members[a], members[b]) for a, b in pairs), default=0.0)


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)


def _core(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    squares = _squares(points[rows] - points[rows].mean(axis=0))
    return rows[squares <= STRAY_RADIUS**2 * np.median(squares)]


def _between(
    points: np.ndarray, spanned: np.ndarray, first: np.ndarray, second: np.ndarray
) -> float:
    """The evidence for a valley between two clusters, which are given by their rows' numbers."""
    both = np.r_[first, second]
    deviations = points[both] - points[both].mean(axis=0)
    variances, axes = np.linalg.eigh(deviations.T @ deviations)  # these ignore the labels
    n_axes = 1 + len(both) // ROWS_PER_AXIS
    variances, axes = variances[-n_axes:], axes[:, -n_axes:]
    gap = points[second].mean(axis=0) - points[first].mean(axis=0)
    # Fisher's discriminant among the leading axes, with a ridge that leaves out the thinnest.
    damped = variances + (RIDGE * variances[-1] or 1)
    direction = axes @ (gap @ axes / damped)
    along = points @ direction
    low, high = np.median(along[first]), np.median(along[second])
    if not low < high:
        return 0.0
    offsets = spanned - spanned[first].mean(axis=0)
    line = offsets[second].mean(axis=0)
    across = _squares(offsets) / (line @ line) - (offsets @ line / (line @ line)) ** 2
    inside = across <= np.quantile(across[both], TUBE) + ROUNDING
    n_free = min((variances / damped)[:-1].sum(), 2 * min(len(first), len(second)) / ROWS_PER_AXIS)
    return max(valley((along[inside] - low) / (high - low)) - AXIS_COST * n_free, 0.0)


def valley(places: np.ndarray) -> float:
    """The evidence for a stretch between 0 and 1 that is sparser than the surroundings of both.

    It is a log-likelihood ratio against an even density, on the side where that is smaller.
    """
    places = np.sort(places)

    def count(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return np.searchsorted(places, ends, "right") - np.searchsorted(places, starts)

    starts, ends = np.array([(a, 1 - b) for a in STEPS for b in STEPS if a + b < 0.8]).T
    radii = STEPS[:, None]
    dip = count(starts, ends), ends - starts
    left = _denser(count(-radii, radii), 2 * radii, *dip) * (radii <= starts)
    right = _denser(count(1 - radii, 1 + radii), 2 * radii, *dip) * (1 - radii >= ends)
    return float(np.minimum(left.max(axis=0), right.max(axis=0)).max())


def _denser(n: np.ndarray, length: np.ndarray, m: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The evidence that n rows in `length` lie more densely than m in the `other` length."""
    even = np.maximum(n + m, 1) / (length + other)
    ratio = xlogy(n, n / length / even) + xlogy(m, m / other / even)
    return np.where(n * other > m * length, ratio, 0)
