"""The two exponential smoothers of the blend, over one set of seasonal indices."""

from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar, Self

import numpy as np

from untaught._kernels.series import smoothing
from untaught._runtime import tuning
from untaught.series.fits import BySeries, threads_for_series
from untaught.series.prepared import Batch
from untaught.storage.fields import Array, Field, Record

# Each member fills whole vectors of 8 lanes. Saved models depend on these.
DRIFT = [(alpha, 0, 1) for alpha in (0.02, 0.06, 0.1, 0.15, 0.2, 0.26, 0.33, 0.4)]
DRIFT += [(alpha, 0, 1) for alpha in (0.48, 0.56, 0.64, 0.72, 0.8, 0.88, 0.94, 1)]
DAMPED = [
    (alpha, alpha * share, phi)
    for alpha, share, phi in product((0.1, 0.3, 0.6, 1), (0, 0.1, 0.4), (0.75, 0.98))
]
DISCOUNT = 0.8  # of each older cycle, in the seasonal indices

WEIGHT, FIRST_STATE = 0, slice(3, 5)  # rows of `fitted`
FLOOR, INTERMITTENT, USUAL = 2, 3, slice(4, 6)  # columns of `scales`
N_POINTS, N_OBSERVED, N_MISSED, TALLY_SIZE = 0, 1, 2, 12  # and of `tallies`
SQUARES, PRODUCTS = slice(4, None, 4), slice(5, None, 4)  # for each member


@dataclass(slots=True, eq=False)
class Smoothers(BySeries):
    """A fit for each series of a batch. The kernel describes the layouts."""

    periods: np.ndarray
    betas: np.ndarray  # of the regressors, which are given
    indices: np.ndarray
    scales: np.ndarray
    fitted: np.ndarray
    states: np.ndarray
    tallies: np.ndarray

    grid: ClassVar[np.ndarray] = np.array(DRIFT + DAMPED, float).T.copy()  # rows of α, β and φ
    n_drift: ClassVar[int] = len(DRIFT)
    saved: ClassVar[Field]

    @classmethod
    def fit(cls, batch: Batch, betas: np.ndarray) -> Self:
        n, width = len(batch.periods), cls.grid.shape[1]
        shapes = [(batch.periods.max(initial=1),), (6,), (5, width), (2, width), (TALLY_SIZE,)]
        fits = cls(batch.periods, betas.copy(), *(np.zeros((n, *shape)) for shape in shapes))
        series = batch.values, batch.starts, batch.X
        smoothing.fit(fits, *series, batch.nonnegative, DISCOUNT, fits._n_threads(batch.starts[-1]))
        fits = fits.replay(batch)
        counts = np.maximum(fits.tallies[:, N_OBSERVED, None], 1)
        fits.scales[:, USUAL] = fits.tallies[:, SQUARES] / counts
        return fits

    def _n_threads(self, n_points: int) -> int:
        return threads_for_series(len(self.periods), tuning.FILTER_WORK * n_points)

    def _advanced(
        self, states: np.ndarray, tallies: np.ndarray, batch: Batch, errors: np.ndarray | None
    ) -> Self:
        if batch.X is None and self.betas.size:
            raise ValueError("The batch lacks the regressors of the fits.")
        fits = replace(self, states=states.copy(), tallies=tallies.copy())
        n_threads = self._n_threads(batch.starts[-1])
        smoothing.advance(fits, batch.values, batch.starts, batch.X, errors, n_threads)
        return fits

    def replay(self, batch: Batch, errors: np.ndarray | None = None) -> Self:
        """On whole series. For a single one, `errors` may take both members' one-step errors."""
        return self._advanced(
            self.fitted[:, FIRST_STATE], np.zeros_like(self.tallies), batch, errors
        )

    def update(self, batch: Batch) -> Self:
        return self._advanced(self.states, self.tallies, batch, None)

    def write_outlooks(self, X: np.ndarray | None, rows: np.ndarray, recent: np.ndarray) -> None:
        """As two members of `Outlooks`. A series that is too short has standard errors of NaN."""
        _, _, n, steps = rows.shape
        X = None if X is None else np.ascontiguousarray(X).reshape(n * steps, -1)
        starts = np.arange(0, n * steps + 1, steps)
        smoothing.predict(self, starts, X, rows, recent, self._n_threads(n * steps))

    def draw_errors(self, steps: int, n_paths: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Each member's forecast errors for the first series, standardised, as paths × steps."""
        errors = []
        for alpha, beta, phi in self.parameters():
            responses = np.r_[1, alpha + beta * np.cumsum(phi ** np.arange(1.0, steps))]
            shocks = np.fft.rfft(rng.standard_normal((n_paths, steps)), 2 * steps)
            paths = np.fft.irfft(shocks * np.fft.rfft(responses, 2 * steps))[:, :steps]
            errors.append(paths / np.sqrt(np.cumsum(responses**2)))
        return errors

    @property
    def n_points(self) -> np.ndarray:
        return self.tallies[:, N_POINTS]

    @property
    def positive(self) -> np.ndarray:
        return self.scales[:, FLOOR] > 0

    @property
    def intermittent(self) -> np.ndarray:
        return self.scales[:, INTERMITTENT] > 0

    @property
    def persistence(self) -> np.ndarray:
        """The autocorrelation, at lag 1, of each member's errors."""
        return self.tallies[:, PRODUCTS] / (self.tallies[:, SQUARES] + 1e-300)

    def parameters(self) -> np.ndarray:
        """The first series' α, β and φ, averaged by likelihood: a row for each member."""
        return np.add.reduceat(self.grid * self.fitted[0, WEIGHT], [0, self.n_drift], axis=1).T


def _is_sound(fits: Smoothers, _: object) -> bool:
    counts = fits.tallies[:, [N_POINTS, N_MISSED]]
    in_range = (fits.periods >= 1) & (fits.periods <= fits.indices.shape[1])
    return bool(in_range.all() and ((counts >= 0) & (counts < 2**31)).all())


Smoothers.saved = Record(
    Smoothers,
    periods=Array("i8", "n_series"),
    betas=Array("f8", "n_series", None),
    indices=Array("f8", "n_series", None),
    scales=Array("f8", "n_series", 6),
    fitted=Array("f8", "n_series", 5, Smoothers.grid.shape[1], finite=False),
    states=Array("f8", "n_series", 2, Smoothers.grid.shape[1], finite=False),
    tallies=Array("f8", "n_series", TALLY_SIZE, finite=False),
).where(_is_sound, "has a period or a count that is out of range.")
