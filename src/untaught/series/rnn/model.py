"""Forecasts by a recurrent network on the errors of a linear model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.parameters import auto_or, check_flag, check_integer, check_real, is_auto
from untaught._tables.units import Units
from untaught.neural.recurrent.base import History, RecurrentModel
from untaught.neural.recurrent.sequences import Sequences
from untaught.neural.recurrent.stack import Loss, Stack
from untaught.series.arima._estimation import estimate_each, too_short
from untaught.series.arima.ar import AR, MOST_LAGS, REGRESSION
from untaught.series.arima.order import LONGEST_SEASON
from untaught.series.arima.process import Processes, alone
from untaught.series.blend import SEARCH
from untaught.series.distribution import Distribution
from untaught.series.forecaster import Forecaster
from untaught.series.gaps import latest_known
from untaught.series.preparation import Choice
from untaught.series.prepared import Batch, Prepared
from untaught.series.rnn._correction import CORRECTION, Correction, clearly_smaller, step_inputs
from untaught.series.rnn._growth import choose_logarithm
from untaught.series.rnn._version1 import VERSION1, Version1, migrate
from untaught.series.rnn.shared import SharedNetwork
from untaught.series.saved import SERIES
from untaught.series.seasons import Periods
from untaught.series.time.timeline import Timeline
from untaught.series.transform import Transform
from untaught.storage.fields import COUNT, FLAG, SIZE, Maybe, require
from untaught.storage.schema import TRAINING, Schema, note_epochs

USUAL_WINDOW, LONGEST_WINDOW, FEWEST_WINDOWS = 24, 2000, 4
MOST_SEASONAL_LAGS = 400
MOST_POINTS = 2**21  # the latest so many are learned from: more would only cost time and memory
ROUNDING = 1e-7  # of the series' spread: smaller errors cannot be learned from float32 inputs
# Across a panel, batches are larger by one factor and the rate by another, for a few epochs.
SHARED_BATCH, SHARED_RATE, SHARED_EPOCHS = 4, 2, 3


class _Attempt(NamedTuple):
    process: Processes
    correction: Correction | None  # None if the network did not help
    history: History
    error: float  # over the latest part


def _rebuild(model: "RNNForecaster", state: dict[str, Any]) -> None:
    note_epochs(model, state)
    if not model._version1_:
        series, process, n = model.series_, model._process_, model._n_filtered_
        require(series and process and process.states[0], "it lacks its series or linear model.")
        require(
            state["process"].betas.shape == (1, 1 + len(state["series"].names)),
            "it has other regressors.",
        )
        require(n <= len(state["series"].values), "n_filtered: it is beyond the series.")


class RNNForecaster(RecurrentModel, Forecaster):
    """Forecast a series with a recurrent network. It needs no scaling, windowing or tuning.

    An automatic ARIMA model predicts the next point, and the network learns to correct it from the
    window of points before. The correction starts at zero, and is kept only if it clearly helps on
    the latest part of the series, which takes hundreds of points and dynamics that are not linear.
    A series that grows by a steady percentage is modelled by its logarithm. In `PanelForecaster`,
    one network learns from all the series, which also helps short ones.

    Parameters
    ----------
    cell : {"gru", "lstm", "elman"}, default="gru"
    window : int or "auto", default="auto"
        The points that each prediction looks back on, at most 2,000. "auto" takes 24: more to
        cover a season, and fewer if the series is short.
    period, outliers, holidays
        As for `Forecaster`.
    hidden_size, n_layers, max_epochs, batch_size, learning_rate, weight_decay
        As for `RNNRegressor`.
    early_stopping : bool, default=True
        Validate on the latest windows, and keep the best weights. If false, all windows are
        trained on, and the intervals rest on training errors.
    validation_fraction : float, default=0.15
    random_state, verbose
        As for `RNNRegressor`.

    Attributes
    ----------
    window_ : int
    differenced_, logarithmic_ : bool
        Whether the model works on differences, and whether on logarithms.
    periods_, outliers_, fitted_values_, residuals_
        As for `Forecaster`.
    loss_curve_, validation_curve_ : list of float
        The mean squared error in each epoch, as a share of the linear model's own.
    n_epochs_, best_epoch_ : int
        The epochs run, and the one whose weights were kept: 0 if the network did not help.

    Examples
    --------
    >>> from untaught import RNNForecaster
    >>> RNNForecaster(random_state=0).fit(range(100, 220, 2)).forecast(3).mean.round(3)
    array([220., 222., 224.])
    """

    _process_: Processes  # whose filter stands at the last known point
    _n_filtered_: int
    _correction_: Correction | None
    _version1_: Version1 | None  # in place of those

    longest_period = LONGEST_SEASON
    _saved = Schema(
        {
            **SERIES,
            "window_": SIZE,
            "differenced_": FLAG,
            "_process_": Maybe(Processes.saved),
            "_n_filtered_": COUNT,
            "_correction_": Maybe(CORRECTION),
            "_version1_": Maybe(VERSION1),
            **TRAINING,
        },
        rebuild=_rebuild,
        migrations={1: migrate},
    )

    def __init__(
        self,
        *,
        cell: str = "gru",
        window: int | str = "auto",
        period: float | Sequence[float] | Literal["auto"] = "auto",
        outliers: Literal["auto", "keep"] = "auto",
        holidays: Iterable[object] | None = None,
        hidden_size: int = 32,
        n_layers: int = 1,
        max_epochs: int | str = "auto",
        batch_size: int = 32,
        learning_rate: float = 0.005,
        weight_decay: float = 0.01,
        early_stopping: bool = True,
        validation_fraction: float = 0.15,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.cell = cell
        self.window = window
        self.period = period
        self.outliers = outliers
        self.holidays = holidays
        self.hidden_size = hidden_size
        self.n_layers = n_layers
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.verbose = verbose

    def _choose(self, periods: Periods, timeline: Timeline, n_points: int) -> Choice:
        """Cycles that no calendar confirms may drift, so if they can be, they are left to lags."""
        choice = super()._choose(periods, timeline, n_points)
        is_guessed = is_auto(self.period) and not timeline.cycles
        if is_guessed and max(choice.periods, default=0) <= MOST_SEASONAL_LAGS:
            return choice._replace(removed=False)
        return choice

    @property
    def logarithmic_(self) -> bool:
        """Whether the model works on the series' logarithm."""
        self._check_fitted()
        return self.transform_ is not None

    def choose_transform(self, values: np.ndarray, period: int) -> Transform | None:
        return choose_logarithm(values[-MOST_POINTS:])

    def fit_series(self, series: Prepared) -> None:
        rng, stop = as_generator(self.random_state), _n_up_to_last_known(series.values)
        first = max(stop - MOST_POINTS, int(np.isnan(series.values).argmin()))
        values, X = series.values[first:stop], None if series.X is None else series.X[first:stop]
        n_known = int(np.count_nonzero(known := ~np.isnan(values)))
        usual = max(1, min(USUAL_WINDOW, n_known // 4))
        period = series.period
        if 2.5 * period <= n_known and period > 1:
            usual = max(usual, min(period + 2, n_known - FEWEST_WINDOWS - 1))
        self.window_ = self._window() or usual
        times = np.flatnonzero(known[1:] & known[:-1]) + 1
        if len(times := times[times > self.window_]) < FEWEST_WINDOWS:
            raise ValueError(
                f"y is too short, or has too many gaps, for a window of {self.window_}: that needs "
                f"{FEWEST_WINDOWS} pairs of consecutive values after it, and y has {len(times)}."
            )
        batch = alone(values, X, period)
        left = () if self._history_ and self._history_.seasons else series.periods
        n_lags = max(self.window_, min(int(max(left, default=0)) + 2, n_known // 3))
        best = self._attempt(_linear_model(batch, n_lags), batch, times, rng)
        if self.early_stopping and best.correction:
            # On a chaotic series, undoing the lags can be harder than forecasting without them.
            other = self._attempt(estimate_each(REGRESSION, batch, None), batch, times, rng)
            best = other if other.error < best.error else best
        self._process_, self._correction_, self._version1_ = best.process, best.correction, None
        self.differenced_ = best.process.order().n_differenced > 0
        self._note_history(best.history)
        self._replay()

    def _window(self) -> int | None:
        return auto_or(check_integer, "window", self.window, high=LONGEST_WINDOW)

    def _attempt(
        self, process: Processes, batch: Batch, times: np.ndarray, rng: np.random.Generator
    ) -> _Attempt:
        """Train a network on a linear model's errors, and keep it if it helps with the latest."""
        process, values = replace(process, calibrated=True).replay(batch), batch.values
        errors = process.innovations(batch)[0]
        filled, X = values[latest_known(values)], _regressors(batch.X, len(values))
        units = Units.of(rows := step_inputs(filled[:-1], X))
        targets = np.nan_to_num(errors[times])
        scale = float(np.hypot.reduce(targets) / np.sqrt(len(times)))
        scale *= scale > ROUNDING * np.ptp(filled)

        stopping = check_flag("early_stopping", self.early_stopping)
        n_latest = min(max(1, round(self._held_share() * len(times))), len(times) - 1)
        earlier, held = np.split(np.arange(len(times)), [len(times) - n_latest * stopping])
        data = Sequences.at(units.standardize(rows), times - self.window_ - 1, self.window_)
        loss = Loss("squared error", (targets / (scale or np.inf)).astype(np.float32)[:, None])
        stack = Stack.random(self._layout(units.size, 1), self.window_, rng, silent=True)
        history = self._train([stack], data, loss, [(earlier, held)], rng, self.window_)

        limits = np.array([rows.min(axis=0), rows.max(axis=0)])
        correction = Correction(stack, self.window_, units, limits, scale, np.ones(1))
        linear, latest = targets[-n_latest:], times[-n_latest:]
        left = linear - correction.expected_errors(filled, X)[latest]
        if not scale or (stopping and not clearly_smaller(left / scale, linear / scale)):
            return _Attempt(process, None, replace(history, best_epoch=0), np.hypot.reduce(linear))
        correction = correction.measured(process, filled, X, errors, latest)
        return _Attempt(process, correction, history, np.hypot.reduce(left))

    def _part(self, start: int, stop: int | None) -> Batch:
        series = self._series()
        return alone(series.values[start:stop], None if series.X is None else series.X[start:stop])

    def _replay(self) -> None:
        self._n_filtered_ = _n_up_to_last_known(self._series().values)
        self._process_ = self._process_.replay(self._part(0, self._n_filtered_))

    def update_series(self, values: np.ndarray, X: np.ndarray | None, start: int) -> None:
        if self._version1_:
            self._version1_ = self._version1_.update(values, X)
        elif start < self._n_filtered_:
            self._replay()
        elif not np.isnan(values).all():
            stop = start + _n_up_to_last_known(values)
            self._process_ = self._process_.update(self._part(self._n_filtered_, stop))
            self._n_filtered_ = stop
        if not self._version1_ and not self._process_.states[0]:
            self.fit_series(self._series())  # the fit had found no noise, and now there is some

    def predict_series(self, steps: int, X: np.ndarray | None) -> Distribution:
        if self._version1_:
            return self._version1_.predict(steps, X)
        series, correction, n = self._series(), self._correction_, self._n_filtered_
        n_unseen, n_past = len(series.values) - n, correction.window + 1 if correction else 0
        if series.X is not None and X is not None:
            X = np.vstack([series.X[n - n_past :], X])
        found = self._process_.predict(n_unseen + steps, None if X is None else X[None, n_past:])[0]
        if correction:
            known = series.values[n - n_past : n]
            known = series.values[:n] if np.isnan(known[0]) else known
            past, X = (
                known[latest_known(known)][-n_past:],
                _regressors(X, n_past + n_unseen + steps),
            )
            found = correction.applied(found, self._process_, np.nan_to_num(past), X)
        return found[n_unseen:]

    def one_step_errors(self) -> tuple[np.ndarray, np.ndarray]:
        whole = self._part(0, None)
        errors, variances = self._process_.innovations(whole)
        if self._correction_:
            filled = np.nan_to_num(whole.values[latest_known(whole.values)])
            errors = errors - self._correction_.expected_errors(
                filled, _regressors(whole.X, len(filled))
            )
        return errors, errors / np.sqrt(variances)

    def _fit_shared(
        self, batches: Sequence[Batch], *, own_intervals: bool, only_if_useful: bool
    ) -> SharedNetwork | None:
        """Train networks of this model's kind across many series. See `SharedNetwork.fit`."""
        rng = as_generator(self.random_state)
        trainer = self._unfitted_copy().set_params(
            batch_size=SHARED_BATCH * check_integer("batch_size", self.batch_size),
            learning_rate=SHARED_RATE * check_real("learning_rate", self.learning_rate, above=0),
            verbose=self.verbose,
        )

        def train(data: Sequences, loss: Loss, count: int) -> list[Stack]:
            layout = self._layout(data.rows.shape[1], loss.n_outputs)
            stacks = [Stack.random(layout, data.longest, rng, silent=True) for _ in range(count)]
            splits = [(np.arange(len(data)), np.arange(0))] * count
            trainer._train(
                stacks, data, loss, splits, rng, data.longest, auto_epochs=(SHARED_EPOCHS,) * 2
            )
            return stacks

        return SharedNetwork.fit(batches, train, rng, self._window(), own_intervals, only_if_useful)


def _linear_model(batch: Batch, window: int) -> Processes:
    """Automatic ARIMA, or an autoregression on up to a window if that has the lower AIC."""
    arima = estimate_each(SEARCH, batch, None)
    if arima.failed[0]:
        raise too_short(SEARCH, batch.values, arima.betas.shape[1] - 1)
    for method in "ols", "burg":  # least squares may not be stationary, or miss an early spike
        lags = AR(method=method, max_order=min(window, MOST_LAGS)).fit_batch(
            batch, Progress(False, "")
        )
        if not lags.conditional[0] and replace(lags, calibrated=True).replay(batch).states[0]:
            break
    else:
        return arima
    errors = np.array([model.innovations(batch)[0] for model in (arima, lags)])[:, window:]
    errors = errors[:, ~np.isnan(errors).any(axis=0)]
    n, (first, second) = max(errors.shape[1], 1), np.hypot.reduce(errors, axis=1)
    extra = lags.order().n_coefs + 1 - arima.order().n_coefs
    return lags if second * np.exp(max(extra, 1) / max(n - extra, 1)) < first else arima


def _n_up_to_last_known(values: np.ndarray) -> int:
    return len(values) - int(np.isnan(values[::-1]).argmin())


def _regressors(X: np.ndarray | None, n_rows: int) -> np.ndarray:
    return np.empty((n_rows, 0)) if X is None else X
