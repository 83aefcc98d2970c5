"""Regressions with ARIMA errors whose coefficients are known: their filters and forecasts."""

from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import ClassVar, Self

import numpy as np

from untaught._checks.memory import check_memory
from untaught._kernels.series import arima
from untaught._runtime import tuning
from untaught.series.arima.order import LONGEST_LAG, MOST_DIFFERENCES, Order, check_size
from untaught.series.distribution import Distribution
from untaught.series.fits import BySeries, threads_for_series
from untaught.series.intervals import Outlooks
from untaught.series.prepared import Batch
from untaught.storage.fields import FLAG, Array, Converted, Field, Group, Known, Tuple, require

_PLAIN = np.array([Order()], np.int32)
_ARRAYS = {
    "orders": Array("i4", "n_series", len(Order._fields)),
    "coefs": Array("f8", "n_series", None),
    "betas": Array("f8", "n_series", "n_betas"),
    "beta_errors": Array("f8", "n_series", "n_betas", "n_betas", finite=False),
    "deviations": Array("f8", "n_series", finite=False),
    "counts": Array("i8", "n_series"),
    "conditional": Array("b1", "n_series"),
}
_arrays_of = attrgetter(*_ARRAYS)


def _pack(states: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    return np.frombuffer(b"".join(states)), np.cumsum([0, *map(len, states)]) // 8


def _unpack(packed: tuple[np.ndarray, np.ndarray], known: Known) -> list[bytes]:
    cells, starts = packed
    require((np.diff(starts) >= 0).all() and starts[0] >= 0, "must not overlap.")
    return [cells[start:stop].tobytes() for start, stop in pairwise(starts.tolist())]


def alone(
    values: np.ndarray, X: np.ndarray | None = None, period: int = 1, nonnegative: bool = False
) -> Batch:
    """One series as a batch."""
    return Batch(values, np.array([0, len(values)]), np.array([period]), np.array([nonnegative]), X)


@dataclass(slots=True, eq=False)
class Processes(BySeries):
    """A model for each series of a batch, and its filter's state after the points seen so far."""

    orders: np.ndarray  # the fields of an `Order`
    coefs: np.ndarray  # AR, MA, seasonal AR, seasonal MA
    betas: np.ndarray  # the mean of the differenced series, then one for each regressor
    beta_errors: np.ndarray  # C, where forecasts allow for a covariance C C' of the betas
    deviations: np.ndarray  # of the innovations; NaN where the fit failed
    counts: np.ndarray  # the observations that the fit counted
    conditional: np.ndarray  # on the first p values, for an AR model that is not stationary
    states: list[bytes]  # empty before `replay`, or if the points contradict a fit without noise
    calibrated: bool = False  # whether intervals allow for the model being wrong

    saved: ClassVar[Field]

    @property
    def dropped(self) -> np.ndarray:
        """For each series and regressor, whether the fit had no use for it."""
        return (self.betas[:, 1:] == 0) & (self.deviations[:, None] > 0)

    @classmethod
    def blank(cls, n_series: int, n_coefs: int, n_regressors: int) -> Self:
        """Failed fits, for a kernel to fill in."""
        return cls(
            _PLAIN.repeat(n_series, axis=0),
            np.zeros((n_series, n_coefs)),
            np.zeros((n_series, n_regressors + 1)),
            np.zeros((n_series, n_regressors + 1, n_regressors + 1)),
            np.full(n_series, np.nan),
            np.zeros(n_series, np.int64),
            np.zeros(n_series, bool),
            [b""] * n_series,
        )

    @classmethod
    def of(
        cls,
        order: Order,
        coefs: np.ndarray | list[float],
        betas: np.ndarray | list[float],
        deviation: float,
        conditional: bool = False,
    ) -> Self:
        """A single model. It forecasts once it has been given a series, by `replay`."""
        return cls(
            np.array([order], np.int32),
            np.array([coefs], float),
            np.array([betas], float),
            np.zeros((1, len(betas), len(betas))),
            np.array([deviation], float),
            np.zeros(1, np.int64),
            np.array([conditional]),
            [b""],
        )

    def order(self, i: int = 0) -> Order:
        *terms, constant = self.orders[i].tolist()
        return Order._make([*terms, bool(constant)])

    @property
    def failed(self) -> np.ndarray:
        return np.isnan(self.deviations)

    def checked(self) -> Self:
        """For models from a file. The filter indexes the coefficients by the orders, unchecked."""
        for *terms, conditional in np.unique(np.c_[self.orders, self.conditional], axis=0).tolist():
            order = Order(*terms)
            require(min(terms) >= 0 and order.period > 0, "an order is out of range.")
            require(max(order.d, order.D) <= MOST_DIFFERENCES, "it has too many differences.")
            require(
                order.n_coefs <= min(self.coefs.shape[1], LONGEST_LAG),
                "the coefficients do not fit the order.",
            )
            require(not conditional or not any(terms[1:6]), "only AR can be conditional.")
            check_size(order, np.zeros(0))
        require(len(self.states) == len(self.orders), "it has another number of states.")
        require(arima.are_states_valid(self), "a filter's state does not fit its model.")
        return self

    def _advanced(self, states: list[bytes] | None, batch: Batch) -> Self:
        n, n_regressors = len(self.deviations), self.betas.shape[1] - 1
        if batch.X is None:  # as in version 1 files, the values are already less the regression
            matches = not n_regressors or not self.beta_errors[:, 1:].any()
        else:
            matches = batch.X.shape == (len(batch.values), n_regressors)
        if len(batch.starts) != n + 1 or not matches:
            raise ValueError("The batch has other series or regressors than the fits.")
        n_threads = threads_for_series(n, tuning.FILTER_WORK * (len(batch.values) + 30 * n))
        states = arima.advance(self, states, batch.values, batch.starts, batch.X, None, n_threads)
        return type(self)(*_arrays_of(self), states, self.calibrated)  # type: ignore[call-arg]

    def replay(self, batch: Batch) -> Self:
        """The same models, at the ends of these whole series."""
        return self._advanced(None, batch)

    def update(self, batch: Batch) -> Self:
        """The same models, after the points that come next."""
        return self._advanced(self.states, batch)

    def write_outlook(
        self,
        X: np.ndarray | None,
        rows: np.ndarray,
        recent: np.ndarray,
        effects: np.ndarray | None = None,
    ) -> None:
        """As one member of `Outlooks`."""
        (_, n, steps), n_regressors = rows.shape, self.betas.shape[1] - 1
        if n_regressors and (X is None or X.shape != (n, steps, n_regressors)):
            raise ValueError("X must have the regressors of each series at each step.")
        X = None if X is None else np.ascontiguousarray(X)
        n_threads = threads_for_series(n, tuning.FILTER_WORK * n * (steps + 30))
        arima.predict(self, X, rows, recent, effects, n_threads)

    def outlooks(
        self, steps: int, X: np.ndarray | None, effects: np.ndarray | None = None
    ) -> Outlooks:
        found = Outlooks.empty(1, self.counts, steps)
        self.write_outlook(X, found.rows[0], found.recent[0], effects)
        return found

    def predict(self, steps: int, X: np.ndarray | None = None) -> Distribution:
        found = self.outlooks(steps, X)
        return (
            found.distribution()
            if self.calibrated
            else Distribution(found.rows[0, 0], found.rows[0, 1])
        )

    def innovations(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """One-step errors, and their variances over the innovations'; NaN where there are none."""
        out = np.full((len(batch.values), 2), np.nan)
        arima.advance(self, None, batch.values, batch.starts, batch.X, out, 1)
        return out[:, 0], out[:, 1]

    def draw_errors(
        self, steps: int, X: np.ndarray | None, n_paths: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Normal forecast errors of a single model in units of their standard errors, as paths ×
        steps. They are correlated as the model says, and through the errors in its betas."""
        order, deviation = self.order(), self.deviations[0]
        state = order.n_differenced + (order.P + order.Q) * order.period + order.n_coefs
        check_memory(8 * n_paths * (3 * steps + state), "That many paths")
        errors, effects = np.empty((steps, n_paths)), np.zeros((steps, self.betas.shape[1]))
        arima.simulate(self, int(rng.bit_generator.random_raw()), errors)
        std = self.outlooks(steps, X, effects).rows[0, 1]
        paths = deviation * errors.T
        if effects.any():
            paths += rng.standard_normal((n_paths, effects.shape[1])) @ effects.T
        return paths / std if deviation else paths


_STATES = Converted(Tuple(Array("f8", None, finite=False), Array("i8", None)), _pack, _unpack)
Processes.saved = Converted(
    Group(**_ARRAYS, states=_STATES, calibrated=FLAG),
    lambda fits: {name: getattr(fits, name) for name in [*_ARRAYS, "states", "calibrated"]},
    lambda fields, _: Processes(**fields).checked(),
)
