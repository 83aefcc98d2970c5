"""Forecasts of a series by a recurrent network beside a linear autoregression."""

from typing import NamedTuple

import numpy as np

from untaught._core.progress import Verbose
from untaught._core.randomness import RandomState, as_generator
from untaught.backend._checks import check_flag, check_integer
from untaught.neural._linear_path import LinearPath
from untaught.neural._next_step import Corrections, NextStep, clearly_smaller
from untaught.neural._recurrent_model import RecurrentModel
from untaught.neural._scaling import Scaler
from untaught.neural._training import History, is_auto
from untaught.neural._uncertainty import Uncertainty
from untaught.neural._windows import automatic_window, find_period, known_run, whole_windows
from untaught.series._forecaster import Forecaster

LONGEST_WINDOW = 2000  # the linear path's cost grows with its cube
TRIAL_ORIGINS, TRIAL_STEPS = 256, 48  # the most validation forecasts, and their length
NONLINEAR = 0.5  # a network that leaves less of the linear path's squared error may not need it


class _Attempt(NamedTuple):
    next_step: NextStep
    history: History
    errors: np.ndarray  # one step ahead, at every whole window
    loss: float  # their mean square over the latest part


class RNNForecaster(RecurrentModel, Forecaster):
    """Forecast a series with a recurrent network. It needs no scaling, windowing or tuning.

    A least-squares autoregression predicts the next point, and the network learns to correct it
    from the window of points before. The correction starts at zero, and is kept only if it clearly
    helps on the latest part of the series. A series that wanders or trends is modelled by its
    differences. Longer forecasts feed predictions back in. Intervals widen and narrow with the
    latest errors, those seen in `update` included.

    Parameters
    ----------
    cell : {"gru", "lstm", "elman"}, default="gru"
    window : int or "auto", default="auto"
        The points that each prediction looks back on, at most 2,000. "auto" takes 24: more to
        cover a season, and fewer if the series is short or has many gaps.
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
    differenced_ : bool
        Whether the model works on the series' differences.
    loss_curve_, validation_curve_ : list of float
        The mean squared error in each epoch, as a share of the linear path's own.
    n_epochs_, best_epoch_ : int
        The epochs run, and the one whose weights were kept: 0 if the network did not help.

    Examples
    --------
    >>> from untaught import RNNForecaster
    >>> RNNForecaster(random_state=0).fit(range(100, 220, 2)).forecast(3).mean.round(3)
    array([220., 222., 224.])
    """

    def __init__(
        self,
        *,
        cell: str = "gru",
        window: int | str = "auto",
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

    def _fit(self, values: np.ndarray, X: np.ndarray | None) -> None:
        self._regressor_scaler_ = None if X is None else Scaler.of(X)
        x = self._standard_regressors(X, len(values))
        z = self._standardise(values, differenced=False)
        times, period = self._choose_windows(z)
        path = LinearPath.fit(z, x, self.window_, period)
        if path.has_unit_root or not np.nan_to_num(z).any():
            z = self._standardise(values, differenced=True)
            path = LinearPath.fit(z, x, self.window_, period)

        n_latest = min(max(1, round(self._held_share() * len(times))), len(times) - 1)
        rng, corrections = as_generator(self.random_state), Corrections.of(path, z, x, times)
        best = self._correct(path, corrections, n_latest, rng)
        if self.early_stopping and best.loss < NONLINEAR * np.mean(
            corrections.errors[-n_latest:] ** 2
        ):
            # On a chaotic series, undoing the lags can be harder than forecasting without them.
            bare = LinearPath.fit(z, x, self.window_, period, lagged=False)
            other = self._correct(bare, Corrections.of(bare, z, x, times), n_latest, rng)
            best = other if other.loss < best.loss else best
        self._next_step_ = best.next_step
        self._note_history(best.history)

        origins = times[-n_latest:][:: -(-n_latest // TRIAL_ORIGINS)]
        errors = best.next_step.errors_from(origins, min(TRIAL_STEPS, n_latest // 2 + 1), z, x)
        self._uncertainty_ = Uncertainty.of(errors, n_latest, best.errors, path, self.differenced_)

        end = times[-1] + 1
        self._recent_ = z[end - self.window_ : end], x[end - self.window_ : end]
        self._level_, self._n_unseen_ = float(values[end - 1]), 0
        if end < len(values):
            self._update(values[end:], None if X is None else X[end:])

    def _standardise(self, values: np.ndarray, differenced: bool) -> np.ndarray:
        series = np.diff(values, prepend=np.nan) if differenced else values
        scaler = Scaler.of(series[~np.isnan(series), None])
        if differenced and not scaler.scale.any():  # a line needs a unit for its later errors
            scaler = Scaler(scaler.mean, np.array([np.nanmax(np.abs(values)) or 1.0]))
        self._scaler_, self.differenced_ = scaler, differenced
        return self._scaler_.apply_exactly(series)

    def _choose_windows(self, z: np.ndarray) -> tuple[np.ndarray, int]:
        """Set the window. Return the times that have a whole one, and the length of a season."""
        runs, found, calendar = known_run(z), find_period(z), self._timeline_.period
        period = found if found % calendar == 0 else calendar
        if is_auto(self.window):
            self.window_ = automatic_window(runs, period)
        else:
            self.window_ = check_integer("window", self.window, high=LONGEST_WINDOW)
        return whole_windows(runs, self.window_), period

    def _correct(
        self, path: LinearPath, corrections: Corrections, n_latest: int, rng: np.random.Generator
    ) -> _Attempt:
        """Train a network on a path's errors, and keep it if it helps with the latest ones."""
        n, latest = len(corrections.errors), slice(-n_latest, None)
        stopping = check_flag("early_stopping", self.early_stopping)
        earlier, held = np.split(np.arange(n), [n - n_latest if stopping else n])
        stack, history = self._train(
            corrections.windows,
            corrections.targets,
            (earlier, held),
            rng,
            truncation=self.window_,
            silent=True,
        )
        errors = corrections.left_by(stack)
        helps = not stopping or clearly_smaller(errors[latest], corrections.errors[latest])
        if not helps:
            errors, history.best_epoch = corrections.errors, 0
        next_step = NextStep.of(path, stack if helps else None, corrections)
        return _Attempt(next_step, history, errors, float(np.mean(errors[latest] ** 2)))

    def _predict(self, steps: int, X: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        z, x = self._recent_
        x = np.vstack([x, self._standard_regressors(X, steps)])
        mean = self._scaler_.undo(self._next_step_.roll(z[None], x[None])[0])
        if self.differenced_:
            mean = self._level_ + np.cumsum(mean)
        variances = self._uncertainty_.variances(self._n_unseen_ + steps)[self._n_unseen_ :]
        return mean, self._scaler_.scale * np.sqrt(variances)

    def _update(self, values: np.ndarray, X: np.ndarray | None) -> None:
        """Move the window on, and note the errors. A gap is filled by its own forecast."""
        window, level, unseen = self.window_, self._level_, self._n_unseen_
        x = np.vstack([self._recent_[1], self._standard_regressors(X, len(values))])
        z = np.concatenate([self._recent_[0], np.empty(len(values))])
        edges = np.flatnonzero(np.diff(np.isnan(values))) + 1
        for start, part in zip([0, *edges], np.split(values, edges), strict=True):
            stop = start + len(part)
            if np.isnan(part).any():
                past, regressors = z[None, start : start + window], x[None, start : stop + window]
                filled = self._next_step_.roll(past, regressors)[0]
                level, unseen = level + self._scaler_.undo(filled).sum(), unseen + len(part)
                z[window + start : window + stop] = filled
            elif len(part):
                series = np.diff(part, prepend=level) if self.differenced_ else part
                z[window + start : window + stop] = self._scaler_.apply_exactly(series)
                level, unseen = part[-1], 0
        one_ahead = known_run(np.r_[np.nan if self._n_unseen_ else 0, values])[1:] > 1
        self._uncertainty_ = self._uncertainty_.after(self._next_step_.errors(z, x)[one_ahead])
        self._recent_ = z[-window:].copy(), x[-window:].copy()
        self._level_, self._n_unseen_ = float(level), unseen

    def _standard_regressors(self, X: np.ndarray | None, n_rows: int) -> np.ndarray:
        if X is None or self._regressor_scaler_ is None:
            return np.empty((n_rows, 0))
        return self._regressor_scaler_.apply_exactly(X)
