"""The grid of a self-organizing map. Units are numbered row by row."""

from dataclasses import dataclass

import numpy as np

from untaught._kernels.kmeans import neighborhood
from untaught._runtime import tuning
from untaught.storage.fields import FLAG, SIZE, Record

HEXAGON_HEIGHT = 0.75**0.5  # between rows, when neighbours are 1 apart


@dataclass(frozen=True)
class Lattice:
    n_rows: int
    n_columns: int
    hexagonal: bool  # odd rows then lie half a unit to the right

    @property
    def n_units(self) -> int:
        return self.n_rows * self.n_columns

    def coordinates(self) -> np.ndarray:
        """Each unit's (x, y) in the plane."""
        places = np.empty((self.n_rows, self.n_columns, 2))
        places[..., 0], places[..., 1] = np.arange(self.n_columns), np.arange(self.n_rows)[:, None]
        if self.hexagonal:
            places[1::2, :, 0] += 0.5
            places[..., 1] *= HEXAGON_HEIGHT
        return places.reshape(-1, 2)

    def touch(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Whether units are the same or neighbours: of 6 on a hexagonal grid, else of 8."""
        x, y = self.coordinates().T
        return (abs(x[a] - x[b]) <= 1) & (abs(y[a] - y[b]) <= 1)

    def neighbors(self) -> np.ndarray:
        """Every pair of neighbours once, lower unit first."""
        steps = sorted({1, self.n_columns - 1, self.n_columns, self.n_columns + 1} - {0})
        lower = np.arange(self.n_units)[:, None]
        higher = lower + steps
        kept = (higher < self.n_units) & self.touch(lower, higher % self.n_units)
        return np.column_stack([kept.nonzero()[0], higher[kept]])

    def u_matrix(self, centers: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """Each unit's mean distance to its neighbours in `pairs`, laid out as the grid."""
        totals = np.zeros(self.n_units)
        for some in np.array_split(pairs, len(pairs) * centers.shape[1] // tuning.HELD_CELLS + 1):
            steps = centers[some[:, 0]].astype(np.float64) - centers[some[:, 1]]
            totals += np.bincount(
                some.ravel(), np.linalg.norm(steps, axis=1).repeat(2), len(totals)
            )
        means = totals / np.bincount(pairs.ravel(), minlength=self.n_units).clip(1)
        return means.astype(centers.dtype).reshape(self.n_rows, self.n_columns)

    def move_units(
        self, centers: np.ndarray, hits: np.ndarray, offsets: np.ndarray, sigma: float
    ) -> float:
        """Move float64 centres to the means of their neighbourhoods; see the kernel."""
        row_sigma = sigma / HEXAGON_HEIGHT if self.hexagonal else sigma
        return neighborhood.move_units(
            centers, hits, offsets, self.n_columns, self.hexagonal, sigma, row_sigma
        )


SAVED_LATTICE = Record(Lattice, n_rows=SIZE, n_columns=SIZE, hexagonal=FLAG)
