"""A one-step forecast, a linear path plus a network's correction, and its repeated use.

z is a standardised series, x its standardised regressors, and `times` the points of z that have a
whole window before them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import fdtri, stdtrit

from untaught._checks.memory import check_memory
from untaught.neural.recurrent.sequences import Sequences
from untaught.neural.recurrent.stack import Stack, saved_stack
from untaught.series.rnn._linear_path import LINEAR_PATH, LinearPath
from untaught.storage.fields import (
    FINITE,
    Array,
    Maybe,
    Record,
)
from untaught.storage.schema import D

ROUNDING = 1e-7  # errors this small cannot be learned from float32 inputs
CONFIDENCE = 0.995  # high, because the best of many epochs is tested on the errors that chose it


@dataclass(frozen=True)
class Corrections:
    """What a network should learn: a linear path's errors, from the windows before them."""

    windows: Sequences
    errors: np.ndarray
    scale: float  # their root mean square

    @classmethod
    def of(cls, path: LinearPath, z: np.ndarray, x: np.ndarray, times: np.ndarray) -> Self:
        errors, window = path.errors(z, x)[times], len(path.lags)
        rows = _step_inputs(np.nan_to_num(z), x, np.float32)
        scale = float(np.sqrt(np.mean(errors**2)))
        if scale < ROUNDING:
            errors, scale = np.zeros_like(errors), 0.0
        return cls(Sequences.at(rows, times - window, window), errors, scale)

    @property
    def targets(self) -> np.ndarray:
        return (self.errors / (self.scale or 1)).astype(np.float32)[:, None]

    def left_by(self, stack: Stack) -> np.ndarray:
        """The errors after a network's correction."""
        return self.errors - self.scale * stack.predict(self.windows)[:, 0]


def clearly_smaller(errors: np.ndarray, others: np.ndarray) -> bool:
    """By a paired t-test, which sees a slight but steady gain, or an F-test, for a large one."""
    n, gains = len(errors), others**2 - errors**2
    if n < 2:
        return False
    steady = gains.mean() > stdtrit(n - 1, CONFIDENCE) * gains.std(ddof=1) / np.sqrt(n)
    return bool(steady or np.sum(others**2) > fdtri(n, n, CONFIDENCE) * np.sum(errors**2))


@dataclass(frozen=True)
class NextStep:
    path: LinearPath
    stack: Stack | None  # None if the network did not help
    scale: float  # of its output
    low: np.ndarray  # the range of its inputs in training, outside which it is never asked
    high: np.ndarray

    @classmethod
    def of(cls, path: LinearPath, stack: Stack | None, corrections: Corrections) -> Self:
        rows = corrections.windows.rows
        return cls(path, stack, corrections.scale, rows.min(axis=0), rows.max(axis=0))

    def roll(self, past: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Continue each row of `past`, a window long, for as far as its regressors go."""
        (n_paths, length), window = x.shape[:2], past.shape[1]
        check_memory(24 * n_paths * length * (1 + x.shape[2]), "A forecast of that many steps")
        z = self.path.drive(x)
        z[:, :window] = past
        rows = self._inputs(z, x)
        data = Sequences.at(rows.reshape(n_paths * length, -1), np.arange(n_paths) * length, window)
        oldest_first, low, high = self.path.lags[::-1].copy(), self.low[0], self.high[0]
        for t in range(window, length):
            z[:, t] += z[:, t - window : t] @ oldest_first
            if self.stack:
                z[:, t] += self.scale * self.stack.predict(data)[:, 0]
                rows[:, t, 0] = np.minimum(np.maximum(z[:, t], low), high)
                data.table[1] += 1
        return z[:, window:]

    def errors(self, z: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The one-step errors at all points after the first window of a series without gaps."""
        window = len(self.path.lags)
        errors = self.path.errors(z, x)[window:]
        if self.stack:
            data = Sequences.at(self._inputs(z, x), np.arange(len(errors)), window)
            errors -= self.scale * self.stack.predict(data)[:, 0]
        return errors

    def errors_from(
        self, origins: np.ndarray, steps: int, z: np.ndarray, x: np.ndarray
    ) -> np.ndarray:
        """A row of errors for the forecast that starts at each origin; NaN where z is unknown."""
        window = len(self.path.lags)
        spans = origins[:, None] + np.arange(-window, steps)
        truth = np.append(z, np.nan)[np.minimum(spans, len(z))]
        return self.roll(truth[:, :window], x[np.minimum(spans, len(z) - 1)]) - truth[:, window:]

    def _inputs(self, z: np.ndarray, x: np.ndarray) -> np.ndarray:
        return _step_inputs(z, x, np.float64).clip(self.low, self.high).astype(np.float32)


def _step_inputs(z: np.ndarray, x: np.ndarray, dtype: type) -> np.ndarray:
    """At each step the network reads a value, and the regressors of the point that follows it."""
    rows = np.empty((*z.shape, 1 + x.shape[-1]), dtype)
    rows[..., 0], rows[..., :-1, 1:], rows[..., -1, 1:] = z, x[..., 1:, :], x[..., -1, :]
    return rows


NEXT_STEP = Record(
    NextStep,
    path=LINEAR_PATH,
    stack=Maybe(saved_stack(lambda known: {"n_inputs": 1 + known[D], "n_outputs": 1})),
    scale=FINITE,
    low=Array("f4", lambda known: 1 + known[D]),
    high=Array("f4", lambda known: 1 + known[D]),
)
