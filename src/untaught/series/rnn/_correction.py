"""A network that foresees a linear model's one-step errors, and what that does to longer forecasts.

An error at one point moves the later ones by the model's impulse response, so a forecast is the
linear one plus that response to each error that the network expects.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import toeplitz
from scipy.special import fdtri, stdtrit

from untaught._checks.memory import check_memory
from untaught._tables.units import Units
from untaught.neural.recurrent.sequences import Sequences
from untaught.neural.recurrent.stack import Stack, saved_stack, saved_units
from untaught.series.arima.process import Processes, alone
from untaught.series.distribution import Distribution
from untaught.storage.fields import FINITE, SIZE, Array, Known, Record

CONFIDENCE = 0.995  # high, because the best of many epochs is tested on the errors that chose it
TRUST = 0.9  # for the same reason, only this power of the measured gain is counted on
LARGEST_GAIN = 2  # over the errors of the linear model, which may be tiny in a calm spell
TRIAL_ORIGINS, TRIAL_STEPS = 256, 48  # the most validation forecasts, and their length


def step_inputs(values: np.ndarray, X: np.ndarray) -> np.ndarray:
    """For each value but the first: itself, its change, and the regressors of the next point.

    X has one more point than the values.
    """
    own = np.stack([values[..., 1:], np.diff(values)], axis=-1)
    return np.concatenate([own, X[..., 2:, :]], axis=-1)


def clearly_smaller(errors: np.ndarray, others: np.ndarray) -> bool:
    """By a paired test of their squares, or by the ratio of their sums if a few dominate."""
    gains, n = others**2 - errors**2, len(errors)
    if n < 2:
        return False
    steady = gains.mean() > stdtrit(n - 1, CONFIDENCE) * gains.std(ddof=1) / np.sqrt(n)
    return bool(steady or np.sum(others**2) > fdtri(n, n, CONFIDENCE) * np.sum(errors**2))


def impulse_response(process: Processes, steps: int) -> np.ndarray:
    """Of a point and the later ones, to an error of 1 in the next point."""
    size, n_regressors = process.deviations[0] or 1.0, process.betas.shape[1] - 1
    X = np.zeros((1, steps, n_regressors)) if n_regressors else None
    first = None if X is None else X[0, :1]
    expected = process.predict(steps, X).mean[0, :1]
    low, high = (
        process.update(alone(value, first)).predict(steps, X).mean[0]
        for value in (expected, expected + size)
    )
    return np.append(1, (high - low)[:-1] / size)


@dataclass(frozen=True)
class Correction:
    """Series are given without gaps, and X always has rows, if perhaps no columns."""

    stack: Stack
    window: int
    units: Units  # of its inputs
    limits: np.ndarray  # their range in training, outside which it is never asked
    scale: float  # of its output
    gains: np.ndarray  # the size of the errors at each horizon, over the linear model's

    def _predict(self, rows: np.ndarray, starts: np.ndarray) -> np.ndarray:
        rows = rows.reshape(-1, rows.shape[-1]).clip(*self.limits)
        scores = self.stack.predict(
            Sequences.at(rows, starts, self.window), self.units, dtype=float
        )
        return self.scale * scores[:, 0]

    def expected_errors(self, values: np.ndarray, X: np.ndarray) -> np.ndarray:
        """At each point, or 0 before there is a window."""
        starts = np.arange(len(values) - self.window - 1)
        return np.pad(self._predict(step_inputs(values[:-1], X), starts), (self.window + 1, 0))

    def _roll(self, paths: np.ndarray, X: np.ndarray, response: np.ndarray) -> np.ndarray:
        """Correct rows that are a window and one more value, and then a linear forecast."""
        n_past, steps = self.window + 1, len(response)
        starts = self.window * np.arange(len(paths))
        for h in range(steps):
            rows = step_inputs(paths[:, h : h + n_past], X[:, h : h + n_past + 1])
            paths[:, n_past + h :] += self._predict(rows, starts)[:, None] * response[: steps - h]
        return paths[:, n_past:]

    def measured(
        self,
        process: Processes,
        values: np.ndarray,
        X: np.ndarray,
        errors: np.ndarray,
        times: np.ndarray,
    ) -> Self:
        """With the `gains` of forecasts from these times, given the linear one-step errors."""
        steps, origins = (
            min(TRIAL_STEPS, len(times) // 2 + 1),
            times[:: -(-len(times) // TRIAL_ORIGINS)],
        )
        check_memory(32 * len(origins) * (self.window + steps) * (2 + X.shape[1]), "That window")
        spans = origins[:, None] + np.arange(-self.window - 1, steps)
        inside, response = np.minimum(spans, len(values) - 1), impulse_response(process, steps)
        own = errors[inside[:, -steps:]]
        counted = ~np.isnan(own) & (spans[:, -steps:] < len(values))
        linear, paths = np.nan_to_num(own) @ np.triu(toeplitz(response)), values[inside]
        truth = paths[:, -steps:].copy()
        paths[:, -steps:] -= linear
        ours = truth - self._roll(paths, X[inside], response)
        ours, linear = (np.hypot.reduce(part * counted) for part in (ours, linear))
        gains = np.divide(ours, linear, out=np.ones(steps), where=linear > 0)
        return replace(self, gains=np.minimum(gains**TRUST, LARGEST_GAIN))

    def applied(
        self, linear: Distribution, process: Processes, past: np.ndarray, X: np.ndarray
    ) -> Distribution:
        """Beyond the horizons that were measured, the errors soon become the linear model's."""
        steps, last = len(linear.mean), self.gains[-1]
        paths = np.concatenate([past, linear.mean])[None]
        mean = self._roll(paths, X[None], impulse_response(process, steps))[0]
        later = np.arange(len(self.gains) + 1, steps + 1) / len(self.gains)
        gains = np.append(self.gains, np.minimum(last * later**2, max(last, 1)))[:steps]
        return replace(linear, mean=mean, scale=np.maximum.accumulate(gains * linear.scale))


def _n_inputs(known: Known) -> int:
    return 2 + len(known["series"].names)


CORRECTION = Record(
    Correction,
    stack=saved_stack(lambda known: {"n_inputs": _n_inputs(known), "n_outputs": 1}).where(
        lambda stack, _: stack.layout.pooling, "must give one result for a window."
    ),
    window=SIZE,
    units=saved_units(_n_inputs),
    limits=Array("f8", 2, _n_inputs),
    scale=FINITE,
    gains=Array("f8", "n_gains"),
)
