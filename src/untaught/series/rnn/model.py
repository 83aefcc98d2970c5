"""Forecasts of a series by a recurrent network beside a linear autoregression."""

from typing import NamedTuple

import numpy as np

from untaught._base.progress import Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.memory import check_memory
from untaught._checks.parameters import auto_or, check_flag, check_integer
from untaught._tables.units import Units
from untaught.neural.recurrent.base import History, RecurrentModel
from untaught.neural.recurrent.stack import Loss, Stack, saved_units
from untaught.series.forecaster import Forecaster
from untaught.series.rnn._baseline import Baseline, choose_baseline
from untaught.series.rnn._linear_path import LinearPath
from untaught.series.rnn._logarithm import LOGARITHM
from untaught.series.rnn._next_step import NEXT_STEP, Corrections, NextStep, clearly_smaller
from untaught.series.rnn._outliers import returns_at_once
from untaught.series.rnn._uncertainty import UNCERTAINTY, Uncertainty
from untaught.series.rnn._windows import known_run
from untaught.series.saved import SERIES
from untaught.storage.fields import (
    COUNT,
    FLAG,
    SIZE,
    Array,
    Maybe,
    Tuple,
    require,
)
from untaught.storage.schema import TRAINING, D, Schema, State, note_epochs

LONGEST_WINDOW = 2000  # the linear path's cost grows with its cube
MOST_POINTS = 2**21  # the latest so many are learned from: more would only cost time and memory
UPDATE_BLOCK = 4096  # new points read at a time: those after a suspect one are read again
TRIAL_ORIGINS, TRIAL_STEPS = 256, 48  # the most validation forecasts, and their length
NONLINEAR = 0.5  # a network that leaves less of the linear path's squared error may not need it


class _Attempt(NamedTuple):
    next_step: NextStep
    history: History
    errors: np.ndarray  # one step ahead, at every whole window
    loss: float  # their mean square over the latest part


def _check_loaded(model: "RNNForecaster", state: State) -> None:
    note_epochs(model, state)
    require(
        (state["regressor_scaler"] is None) == (state[D] == 0),
        "regressor_scaler: it does not fit the regressors.",
    )
    require(state["n_unseen"] < state["timeline"].length, "n_unseen: it is beyond the series.")
    check_memory(128 * state["n_unseen"], "the gap at the end of its series")


class RNNForecaster(RecurrentModel, Forecaster):
    """Forecast a series with a recurrent network. It needs no scaling, windowing or tuning.

    A least-squares autoregression predicts the next point, and the network learns to correct it
    from the window of points before. The correction starts at zero, and is kept only if it clearly
    helps on the latest part of the series. A series that wanders or trends is modelled by its
    differences, and one that grows by a steady percentage by those of its logarithm. Isolated wild
    values are passed over. Longer forecasts feed predictions back in. Intervals widen and narrow
    with the latest errors, those seen in `update` included.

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
    differenced_, logarithmic_ : bool
        Whether the model works on differences, and whether on logarithms.
    outliers_ : ndarray of int
        The positions of the wild values that the fit passed over.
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

    _saved = Schema(
        {
            **SERIES,
            "window_": SIZE,
            "differenced_": FLAG,
            "outliers_": Array("i8", None),
            "_logarithm_": Maybe(LOGARITHM),
            "_scaler_": saved_units(1),
            "_regressor_scaler_": Maybe(saved_units(D)),
            "_next_step_": NEXT_STEP,
            "_uncertainty_": UNCERTAINTY,
            "_recent_": Tuple(
                Array("f8", lambda known: known["window"] + 1), Array("f8", "window", D)
            ),
            "_n_unseen_": COUNT,
            **TRAINING,
        },
        rebuild=_check_loaded,
    )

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
        first = max(0, len(values) - int(np.isnan(values[::-1]).argmin()) - MOST_POINTS)
        values, X = values[first:], None if X is None else X[first:]
        self._regressor_scaler_ = None if X is None else Units.of(X)
        x = self._standard_regressors(X, len(values))
        window = auto_or(check_integer, "window", self.window, high=LONGEST_WINDOW)
        base, wild = choose_baseline(values, x, window, self._timeline_.period)
        self._logarithm_, self._scaler_ = base.logarithm, base.scaler
        self.window_, self.differenced_ = len(base.path.lags), base.differenced

        n_windows = len(base.times)
        n_latest = min(max(1, round(self._held_share() * n_windows)), n_windows - 1)
        best = self._best_attempt(base, x, n_latest)
        self._next_step_ = best.next_step
        self._note_history(best.history)

        origins = base.times[-n_latest:][:: -(-n_latest // TRIAL_ORIGINS)]
        trials = best.next_step.errors_from(origins, min(TRIAL_STEPS, n_latest // 2 + 1), base.z, x)
        self._uncertainty_ = Uncertainty.of(
            trials, n_latest, best.errors, base.path, base.differenced
        )

        end = base.times[-1] + 1  # a wild last value may be a new level: `_update` takes it in
        self.outliers_, self._n_unseen_ = first + wild[~np.isnan(base.y[wild])], 0
        self._keep_latest(base.y[:end], x[:end])
        if end < len(values):
            self._update(values[end:], None if X is None else X[end:])

    @property
    def logarithmic_(self) -> bool:
        """Whether the model works on the series' logarithm."""
        self._check_fitted()
        return self._logarithm_ is not None

    def _best_attempt(self, base: Baseline, x: np.ndarray, n_latest: int) -> _Attempt:
        rng, z, times = as_generator(self.random_state), base.z, base.times
        best = self._correct(base.path, Corrections.of(base.path, z, x, times), n_latest, rng)
        if self.early_stopping and best.loss < NONLINEAR * np.mean(base.errors[-n_latest:] ** 2):
            # On a chaotic series, undoing the lags can be harder than forecasting without them.
            bare = LinearPath.fit(z, x, self.window_, base.period, lagged=False)
            other = self._correct(bare, Corrections.of(bare, z, x, times), n_latest, rng)
            return other if other.loss < best.loss else best
        return best

    def _correct(
        self, path: LinearPath, corrections: Corrections, n_latest: int, rng: np.random.Generator
    ) -> _Attempt:
        """Train a network on a path's errors, and keep it if it helps with the latest ones."""
        n, latest = len(corrections.errors), slice(-n_latest, None)
        stopping = check_flag("early_stopping", self.early_stopping)
        earlier, held = np.split(np.arange(n), [n - n_latest if stopping else n])
        layout = self._layout(corrections.windows.rows.shape[1], 1)
        stack = Stack.random(layout, self.window_, rng, silent=True)
        loss = Loss("squared error", corrections.targets)
        history = self._train(
            [stack], corrections.windows, loss, [(earlier, held)], rng, self.window_
        )
        errors = corrections.left_by(stack)
        helps = not stopping or clearly_smaller(errors[latest], corrections.errors[latest])
        if not helps:
            errors, history.best_epoch = corrections.errors, 0
        next_step = NextStep.of(path, stack if helps else None, corrections)
        return _Attempt(next_step, history, errors, float(np.mean(errors[latest] ** 2)))

    def _predict_interval(self, steps: int, X: np.ndarray | None, level: float) -> np.ndarray:
        y, x = self._recent_
        mean = self._continued(y, np.vstack([x, self._standard_regressors(X, steps)]))
        variances = self._uncertainty_.variances(self._n_unseen_ + steps)[self._n_unseen_ :]
        std = self._scaler_.scale * np.sqrt(variances)
        margin = self._uncertainty_.half_width(level) * std
        if self._logarithm_ is None:
            return np.array([mean, std, mean - margin, mean + margin])
        middle, below, above, *bounds = self._logarithm_.invert(
            np.array([mean, mean - std, mean + std, mean - margin, mean + margin])
        )
        return np.array([middle, np.abs(above - below) / 2, *np.sort(bounds, axis=0)])

    def _update(self, values: np.ndarray, X: np.ndarray | None) -> None:
        x = self._standard_regressors(X, len(values))
        while len(values):
            n = 1 if self._uncertainty_.are_suspect(self._uncertainty_.latest) else UPDATE_BLOCK
            n = self._take_in(values[:n], x[:n])
            values, x = values[n:], x[n:]

    def _take_in(self, values: np.ndarray, x: np.ndarray) -> int:
        """Move the window on, as far as the first suspect value, and return the points taken.

        A gap is filled by its own forecast. A suspect value is wild if the next is back in line.
        """
        window, unseen, uncertainty = self.window_, self._n_unseen_, self._uncertainty_
        y = self._logarithm_.apply(values) if self._logarithm_ else values
        y, x = np.concatenate([self._recent_[0], y]), np.vstack([self._recent_[1], x])
        runs = known_run(np.append(np.nan if unseen else 0, values))
        edges = np.flatnonzero(np.diff(np.concatenate([[0], np.isnan(values), [0]])))
        for start, stop in edges.reshape(-1, 2):
            span = y[start : stop + window + 1]
            span[window + 1 :] = self._continued(span[: window + 1], x[start : stop + window])
        wild = bool(uncertainty.are_suspect(uncertainty.latest)) and returns_at_once(*y[-3:])
        if wild:
            y[-2], runs[0] = (y[-3] + y[-1]) / 2, 0
        errors = self._errors(y, x, runs)
        n = int(np.append(uncertainty.are_suspect(errors[:-1]), True).argmax()) + 1
        self._uncertainty_ = uncertainty.after(errors[:n], revoke=wild)
        seen = np.flatnonzero(runs[: n + 1])
        self._n_unseen_ = n - (int(seen[-1]) if len(seen) else -unseen)
        self._keep_latest(y[: window + 1 + n], x[: window + n])
        return n

    def _keep_latest(self, y: np.ndarray, x: np.ndarray) -> None:
        """A window, and for its first difference the point before it."""
        self._recent_ = y[-self.window_ - 1 :].copy(), x[-self.window_ :].copy()

    def _standard(self, y: np.ndarray) -> np.ndarray:
        """What the model reads of each point but the first."""
        return self._scaler_.standardize_exactly(y[1:] - y[:-1] if self.differenced_ else y[1:])

    def _continued(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The forecast from the point before a window and that window, as far as x goes."""
        ahead = self._scaler_.restore(self._next_step_.roll(self._standard(y)[None], x[None])[0])
        return y[-1] + np.cumsum(ahead) if self.differenced_ else ahead

    def _errors(self, y: np.ndarray, x: np.ndarray, runs: np.ndarray) -> np.ndarray:
        """At each new point; NaN unless both it and the one before were seen."""
        errors = self._next_step_.errors(self._standard(y), x)
        return np.where((runs[1:] > 0) & (runs[:-1] > 0), errors, np.nan)

    def _standard_regressors(self, X: np.ndarray | None, n_rows: int) -> np.ndarray:
        if X is None or self._regressor_scaler_ is None:
            return np.empty((n_rows, 0))
        return self._regressor_scaler_.standardize_exactly(X)
