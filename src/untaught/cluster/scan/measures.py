"""What a scan measures of any clustering. Every k is judged on the same samples of rows."""

import numpy as np
import scipy.sparse
from sklearn.preprocessing import normalize

from untaught._tables.frames import Table
from untaught._tables.rows import Block
from untaught._tables.sampling import even_positions, weighted_positions
from untaught._tables.suppliers import read_rows, rows_at
from untaught.cluster.comparison import compare_with_classes
from untaught.cluster.protocol import Clusterer, fitted, training_labels, with_clusters
from untaught.cluster.scan.valleys import weakest_valley
from untaught.cluster.silhouette import silhouette_samples
from untaught.decompose.pca import PCA

SAMPLE_ROWS = 10_000  # on more rows, every measure is that of one sample of this size
MOST_AXES = 40  # valleys in a wider table are sought among its principal components


class Sample:
    """Some of the rows that have weight, and the measures of a clustering of them."""

    def __init__(self, X: Table, weights: np.ndarray | None, n_samples: int, seed: int) -> None:
        self.seed = seed
        present = np.arange(n_samples) if weights is None else np.flatnonzero(weights)
        rng = np.random.default_rng(seed)
        self.positions = present[even_positions(len(present), SAMPLE_ROWS, rng)]
        self.table = rows_at(X, self.positions)
        self.weights = None if weights is None else weights[self.positions]

    def silhouettes(self, labels: np.ndarray, metric: str) -> dict[str, float]:
        used, codes = np.unique(labels[self.positions], return_inverse=True)
        if len(used) == 1:
            return {"silhouette": 0.0, "weakest_silhouette": 0.0}
        widths = silhouette_samples(
            self.table, codes, metric=metric, sample_weight=self.weights, verbose=False
        )
        weights = ~np.isnan(widths) * (1 if self.weights is None else self.weights)
        sums, totals = (
            np.bincount(codes, np.nan_to_num(widths) * weights),
            np.bincount(codes, weights),
        )
        means = sums[totals > 0] / totals[totals > 0]
        return {"silhouette": sums.sum() / totals.sum(), "weakest_silhouette": means.min()}

    def stability(self, model: Clusterer, k: int, labels: np.ndarray, n_resamples: int) -> float:
        """The mean adjusted Rand index of fits on random halves of the rows against `labels`."""
        size = max(len(self.positions) // 2, k)
        if k == 1 or size >= len(self.positions):
            return 1.0
        rng, agreements = np.random.default_rng(self.seed), []
        for _ in range(n_resamples):
            half = np.sort(rng.choice(len(self.positions), size, replace=False))
            rows, weights = rows_at(self.table, half), self._weights_of(half)
            again = training_labels(fitted(with_clusters(model, k), rows, weights), rows)
            comparison = compare_with_classes(again, labels[self.positions[half]])
            agreements.append(comparison.adjusted_rand_index)
        return float(np.mean(agreements))

    def _weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]


class Geometry:
    """The sample as points in a few dimensions, among which valleys are sought."""

    def __init__(self, sample: Sample, metric: str, finest_labels: np.ndarray) -> None:
        self._sample, self._metric = sample, metric
        self._rng = np.random.default_rng(sample.seed)
        size = len(sample.positions)
        self._draws = np.arange(size)
        if sample.weights is not None and np.ptp(sample.weights):
            self._draws = weighted_positions(Block(np.empty((size, 0)), sample.weights), size)
        self._positions = sample.positions[self._draws]
        self._points = self._coordinates(finest_labels[self._positions])

    def valley(self, labels: np.ndarray, strays: np.ndarray) -> float:
        """The evidence for the weakest valley between clusters, other than those of outliers."""
        kept = ~strays[self._positions]
        return (
            weakest_valley(self._points[kept], labels[self._positions[kept]]) if kept.any() else 0
        )

    def _coordinates(self, labels: np.ndarray) -> np.ndarray:
        rows = read_rows(self._sample.table, dtype=np.float64, sparse=True, gaps=True)
        values = rows.take(self._draws).values
        if scipy.sparse.issparse(values) and values.shape[1] <= MOST_AXES:
            values = values.toarray()
        if not scipy.sparse.issparse(values):
            values = self._unrounded(self._completed(values, labels))
        if self._metric == "cosine":
            values = normalize(values)
        if values.shape[1] > MOST_AXES and values.shape[0] > 1:
            return PCA(min(MOST_AXES, values.shape[0] - 1)).fit_transform(values)
        if self._metric == "cosine":
            # The hollow of a sphere would be a valley, so fill it as deep as the rows' mean lies.
            depths = 1 - self._rng.random((len(values), 1)) ** (1 / values.shape[1])
            values *= 1 - depths * (1 - np.linalg.norm(values.mean(axis=0)))
        return values - values.mean(axis=0)

    def _completed(self, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A gap gets the value of a random row of its cluster. The mean would make a false peak."""
        gaps = np.isnan(values)
        for j in np.flatnonzero(gaps.any(axis=0)):
            for label in np.unique(labels[gaps[:, j]]):
                own, known = labels == label, ~gaps[:, j]
                donors = values[own & known if (own & known).any() else known, j]
                holes = own & gaps[:, j]
                values[holes, j] = self._rng.choice(donors, holes.sum()) if len(donors) else 0
        return values

    def _unrounded(self, values: np.ndarray) -> np.ndarray:
        """Spread values over their column's smallest step, since rounding makes valleys too.

        A column with only two values holds categories, and the valley between those is real.
        """
        rises = np.diff(np.sort(values, axis=0), axis=0)
        steps = np.min(rises, axis=0, where=rises > 0, initial=np.inf)
        steps[np.count_nonzero(rises, axis=0) < 2] = 0
        return values + steps * self._rng.uniform(-0.5, 0.5, values.shape)
