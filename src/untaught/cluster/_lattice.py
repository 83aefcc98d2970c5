"""The grid of a self-organizing map. Units are numbered row by row."""

from dataclasses import dataclass

import numpy as np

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
        row, column = np.divmod(np.arange(self.n_units), self.n_columns)
        if self.hexagonal:
            return np.column_stack([column + row % 2 / 2, row * HEXAGON_HEIGHT])
        return np.column_stack([column, row]).astype(float)

    def touch(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Whether units are the same or neighbours: of 6 on a hexagonal grid, else of 8."""
        places = self.coordinates()
        return (np.abs(places[a] - places[b]) <= 1).all(axis=1)

    def neighbors(self) -> np.ndarray:
        """Every pair of neighbours once, lower unit first."""
        steps = sorted({1, self.n_columns - 1, self.n_columns, self.n_columns + 1} - {0})
        pairs = np.column_stack([np.arange(self.n_units).repeat(len(steps))] * 2)
        pairs[:, 1] += np.tile(steps, self.n_units)
        pairs = pairs[pairs[:, 1] < self.n_units]
        return pairs[self.touch(*pairs.T)]

    def smooth(self, values: np.ndarray, sigma: float) -> np.ndarray:
        """For each unit, the sum of all units' rows of values, times exp(-distance² / 2 sigma²).

        The Gaussian factors into one down the columns and one along the rows. The second differs
        by whether the two rows are shifted against each other.
        """
        grid = values.reshape(self.n_rows, self.n_columns, -1)
        height = HEXAGON_HEIGHT if self.hexagonal else 1
        down = _gaussian(self.n_rows, 0, sigma / height)
        if not self.hexagonal:
            along = _gaussian(self.n_columns, 0, sigma) @ grid
            return (down @ along.reshape(self.n_rows, -1)).reshape(values.shape)
        smoothed = np.zeros_like(grid)
        for to, source in np.ndindex(2, min(self.n_rows, 2)):
            along = _gaussian(self.n_columns, (to - source) / 2, sigma) @ grid[source::2]
            smoothed[to::2] += np.tensordot(down[to::2, source::2], along, 1)
        return smoothed.reshape(values.shape)


def _gaussian(size: int, shift: float, sigma: float) -> np.ndarray:
    """Weights between the points of a line, cut off before they become slow, subnormal numbers."""
    exponents = -0.5 * ((np.arange(size)[:, None] + shift - np.arange(size)) / sigma) ** 2
    return np.exp(np.maximum(exponents, -250)) * (exponents > -250)
