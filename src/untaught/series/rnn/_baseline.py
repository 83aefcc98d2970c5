"""All that a forecaster settles before it trains a network: the scale, windows and linear path."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from untaught._tables.units import Units
from untaught.series.rnn._linear_path import LinearPath
from untaught.series.rnn._logarithm import Logarithm
from untaught.series.rnn._outliers import are_seasonal, bridged, find_spikes
from untaught.series.rnn._windows import automatic_window, find_period, known_run, whole_windows

OUTLIER_ROUNDS = 3  # the wildest values can hide less wild ones
EVIDENCE = 5  # the gain in log-likelihood that a logarithm must bring, and its origin too


@dataclass(frozen=True)
class Baseline:
    """z is y or its differences, standardised; y is the series or its logarithm."""

    logarithm: Logarithm | None
    differenced: bool
    scaler: Units
    y: np.ndarray
    z: np.ndarray
    times: np.ndarray  # that have a whole window before them
    period: int
    path: LinearPath
    errors: np.ndarray  # of the path, at those times

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        x: np.ndarray,
        window: int | None,
        calendar: int,
        logarithm: Logarithm | None = None,
    ) -> Self:
        """Take differences if the series wanders. The season is a multiple of `calendar`."""
        y = logarithm.apply(values) if logarithm else values
        scaler = Units.of(y[~np.isnan(y), None])
        z = scaler.standardize_exactly(y)
        runs, found = known_run(z), find_period(z)
        period = found if found % calendar == 0 else calendar
        window = window or automatic_window(runs, period)
        times, path = whole_windows(runs, window), LinearPath.fit(z, x, window, period)
        differenced = logarithm is not None or path.has_unit_root or not scaler.scale.any()
        if differenced:
            steps = np.diff(y, prepend=np.nan)
            scaler = Units.of(steps[~np.isnan(steps), None])
            if not scaler.scale.any():  # a line needs a unit for its later errors
                scaler = Units(1, scaler.center, np.array([np.nanmax(np.abs(y)) or 1.0]))
            z = scaler.standardize_exactly(steps)
            path = LinearPath.fit(z, x, window, period)
        errors = path.errors(z, x)[times]
        return cls(logarithm, differenced, scaler, y, z, times, period, path, errors)

    def explains(self, spikes: np.ndarray, heights: np.ndarray) -> bool:
        """Whether the path foresees most of them, as it does those of a season or a regressor."""
        _, seen, at = np.intersect1d(spikes, self.times, assume_unique=True, return_indices=True)
        foreseen = np.abs(self.errors[at]) * self.scaler.scale < heights[seen] / 3
        return bool(2 * foreseen.sum() > len(seen))

    @property
    def cost(self) -> float:
        """Akaike's estimate of minus the log-likelihood of the series in its own units."""
        spread = np.log(self.scaler.scale[0]) + np.log(np.mean(self.errors**2) + 1e-24) / 2
        if self.logarithm:
            spread += np.log(np.abs(self.logarithm.slope(self.y[self.times]))).mean()
        return float(len(self.times) * spread + self.path.n_parameters)


def choose_baseline(
    values: np.ndarray, x: np.ndarray, window: int | None, calendar: int
) -> tuple[Baseline, np.ndarray]:
    """Return it, and the times of the wild values that it was kept from."""
    plain, wild = Baseline.fit(values, x, window, calendar), np.arange(0)
    for _ in range(OUTLIER_ROUNDS):
        spikes, heights = find_spikes(values)
        if not len(spikes) or are_seasonal(spikes, calendar) or plain.explains(spikes, heights):
            break
        values, wild = bridged(values, spikes), np.union1d(wild, spikes)
        plain = Baseline.fit(values, x, window, calendar)
    best, bar = plain, plain.cost - EVIDENCE
    for logarithm in Logarithm.candidates(values):
        logged = Baseline.fit(values, x, len(plain.path.lags), calendar, logarithm)
        if logged.cost < bar - EVIDENCE * bool(logarithm.origin):
            best, bar = logged, logged.cost
    return best, wild
