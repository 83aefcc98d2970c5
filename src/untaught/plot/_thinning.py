"""Which of very many points to draw, so that the picture looks as it would with all of them."""

import numpy as np

SAMPLE_POINTS = 10_000
GRID = 128  # cells along each axis: about as many as there is room for markers
LINE_STRETCHES = 2_000  # more than a wide figure has pixels


def visible_points(points: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Rows to draw, in an order that favours no group.

    A random sample shows the density. One row of each group and of each occupied cell of a grid
    are added, so that no outlier and no small group is lost.
    """
    rng, n_samples = np.random.default_rng(0), len(points)
    if n_samples <= 2 * SAMPLE_POINTS:
        return rng.permutation(n_samples)
    x, y = (_cells(points[:, axis]) for axis in range(2))
    order = rng.permutation(n_samples)  # or sorted rows would line up along the cells' edges
    picks = [order[:SAMPLE_POINTS], _one_of_each(x * GRID + y, order)]
    if groups is not None:
        picks.append(_one_of_each(groups, order))
    return rng.permutation(np.unique(np.concatenate(picks)))


def _cells(values: np.ndarray) -> np.ndarray:
    low, high = values.min(), values.max()
    return ((values - low) / (high - low or 1) * (GRID - 1)).astype(np.intp)


def _one_of_each(codes: np.ndarray, order: np.ndarray) -> np.ndarray:
    owners = np.full(codes.max() + 1, -1)
    owners[codes[order]] = order
    return owners[owners >= 0]


def outline(values: np.ndarray) -> np.ndarray:
    """The positions that give a line its shape: the ends, and each stretch's least and greatest."""
    n_samples = len(values)
    if n_samples <= 4 * LINE_STRETCHES:
        return np.arange(n_samples)
    length = -(-n_samples // LINE_STRETCHES)
    stretches = np.pad(values, (0, -n_samples % length), "edge").reshape(-1, length)
    gaps, starts = np.isnan(stretches), np.arange(0, n_samples, length)
    lowest = np.where(gaps, np.inf, stretches).argmin(axis=1)
    highest = np.where(gaps, -np.inf, stretches).argmax(axis=1)
    return np.unique(np.concatenate([[0, n_samples - 1], starts + lowest, starts + highest]))


def by_group(codes: np.ndarray, least: int) -> tuple[np.ndarray, np.ndarray]:
    """A sample in which small groups have `least` rows, and how many rows each one stands for."""
    sizes = np.bincount(codes)
    quotas = np.clip(sizes * SAMPLE_POINTS // len(codes), np.minimum(sizes, least), sizes)
    order = np.random.default_rng(0).permutation(len(codes))
    order = order[np.argsort(codes[order].astype(np.min_scalar_type(len(sizes))), kind="stable")]
    ranks = np.arange(len(codes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    rows = order[ranks < np.repeat(quotas, sizes)]
    return rows, (sizes / quotas)[codes[rows]]
