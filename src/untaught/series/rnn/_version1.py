"""The forecasts of an `RNNForecaster` from a version 1 file, whose model no fit makes any more.

z is the series or its differences, standardised, and x the standardised regressors. With n the
network's output on the window before t,

    z[t] = constant + sum over j of lags[j] z[t - 1 - j] + sum over j of effects[j] · x[t - j] + n

The variance of the errors grows with the horizon as was measured in the fit, and its level follows
a GARCH(1, 1) model. The fields are those of the file, as nested dictionaries.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.signal import lfilter

from untaught._checks.memory import check_memory
from untaught._tables.units import Units
from untaught.neural.recurrent.sequences import Sequences
from untaught.neural.recurrent.stack import saved_stack, saved_units
from untaught.series.distribution import Distribution
from untaught.storage.fields import (
    COUNT,
    FINITE,
    FLAG,
    REAL,
    Array,
    Group,
    Maybe,
    Record,
    Tuple,
    whole,
)
from untaught.storage.schema import D

APART = 3  # times the largest error so far: a value that is further out may be an outlier
MEMORY, RECENT_SHARE, PERSISTENCE, RECENT_ERRORS = 0.9, 0.8, 0.98, 19  # of the GARCH model


class _Student(Distribution):
    """Version 1 reported the scale as the standard deviation."""

    std = property(lambda self: self.scale)


@dataclass(frozen=True)
class Version1:
    scaler: Units
    regressor_scaler: Units | None
    next_step: dict[str, Any]
    uncertainty: dict[str, Any]
    recent: tuple[np.ndarray, np.ndarray]  # a window and the value before it, and its x
    n_unseen: int  # gaps at the end, which were filled by their forecasts

    def _x(self, X: np.ndarray | None, n_rows: int) -> np.ndarray:
        if X is None or self.regressor_scaler is None:
            return np.empty((n_rows, 0))
        return self.regressor_scaler.standardize_exactly(X)

    def _continued(self, future: np.ndarray) -> np.ndarray:
        (y, past), step, summed = self.recent, self.next_step, self.uncertainty["summed"]
        path, x, window = step["path"], np.vstack([past, future]), len(past)
        z = np.full(len(x), path["constant"])
        for back, effect in enumerate(path["effects"]):
            z[back:] += x[: len(x) - back] @ effect
        z[:window] = self.scaler.standardize_exactly(np.diff(y) if summed else y[1:])
        for t in range(window, len(x)):
            z[t] += z[t - window : t] @ path["lags"][::-1]
            if step["stack"]:
                rows = np.column_stack([z[t - window : t], x[t - window + 1 : t + 1]])
                data = Sequences.joined(rows.clip(step["low"], step["high"]), np.array([window]))
                z[t] += step["scale"] * step["stack"].predict(data)[0, 0]
        ahead = self.scaler.restore(z[window:])
        return y[-1] + np.cumsum(ahead) if summed else ahead

    def _settled(self) -> dict[str, Any]:
        """The uncertainty once the latest error counts."""
        own = self.uncertainty
        if math.isnan(size := abs(own["latest"])):
            return own
        square, n = min(size, 1e100) ** 2, own["n_errors"] + 1
        usual = own["usual"] + (square - own["usual"]) / n
        recent = MEMORY * own["recent"] + (1 - MEMORY) * square
        return own | {
            "usual": usual,
            "recent": recent,
            "n_errors": n,
            "largest": max(size, own["largest"]),
        }

    def update(self, values: np.ndarray, X: np.ndarray | None) -> Self:
        """A value that is far out is replaced once the next one is back in line."""
        model = self
        for value, row in zip(values, self._x(X, len(values))[:, None], strict=True):
            own, expected, seen = model.uncertainty, model._continued(row)[0], not np.isnan(value)
            y = np.append(model.recent[0], value if seen else expected)
            suspect = abs(own["latest"]) > (APART * own["largest"] or math.inf)
            if outlier := suspect and np.abs(np.diff(y[-3:])).min() > APART * abs(y[-1] - y[-3]):
                y[-2] = (y[-3] + y[-1]) / 2
            error = ((value - expected) / model.scaler.scale).item()
            error = math.nan if outlier or model.n_unseen else error
            model = replace(
                model,
                uncertainty=(own if outlier else model._settled()) | {"latest": error},
                recent=(y[1:], np.vstack([model.recent[1], row])[1:]),
                n_unseen=0 if seen else model.n_unseen + 1,
            )
        return model

    def predict(self, steps: int, X: np.ndarray | None) -> Distribution:
        check_memory(128 * self.n_unseen, "The gap at the end of the series")
        std = self.scaler.scale * np.sqrt(self._variances(self.n_unseen + steps)[self.n_unseen :])
        df = max(self.uncertainty["n_errors"] / 3, 2)
        return _Student(self._continued(self._x(X, steps)), std, df)

    def _variances(self, steps: int) -> np.ndarray:
        own, horizons = self._settled(), np.arange(steps)
        path, growth = own["path"], own["growth"]
        response = lfilter([1], np.append(1, -path["lags"]), horizons == 0)
        shares = (np.cumsum(response) if own["summed"] else response) ** 2
        linear, known = np.cumsum(shares), len(growth)
        if steps > known:
            power = min(np.log2(growth[-1] / growth[(known - 1) // 2]), 4)
            catching_up = growth[-1] * ((horizons[known:] + 1) / known) ** power
            limit = linear[known:] * path["variance"] / max(self.uncertainty["usual"], 1e-30)
            beyond = growth[-1] * linear[known:] / linear[known - 1]
            growth = np.append(growth, np.maximum(beyond, np.minimum(catching_up, limit)))
        weight = RECENT_SHARE * lfilter([1], [1, -PERSISTENCE], shares) / linear
        level = own["usual"] + weight * (own["recent"] - own["usual"])
        student = 1 / (1 - 2 * (weight**2 / RECENT_ERRORS + 1 / own["n_errors"]))
        # For the errors in the estimate of a drift, or of the pull towards a mean.
        pull = 25 * max(path["lags"].sum(), 0) ** 2 * np.minimum(horizons, 10)
        estimation = (4 * horizons if own["summed"] else pull) / path["n_samples"]
        return level * growth[:steps] * student * (1 + estimation)


_PATH = Group(
    constant=FINITE,
    lags=Array("f8", "window"),
    effects=Array("f8", "n_lags", D).where(
        lambda effects, known: len(effects) <= known["window"] + 1, "reaches beyond the window."
    ),
    variance=REAL,
    n_parameters=COUNT,
    n_samples=whole(1),
    has_unit_root=FLAG,
)
VERSION1 = Record(
    Version1,
    scaler=saved_units(1),
    regressor_scaler=Maybe(saved_units(D)).where(
        lambda units, known: (units is None) == (known[D] == 0), "it does not fit the regressors."
    ),
    next_step=Group(
        path=_PATH,
        stack=Maybe(saved_stack(lambda known: {"n_inputs": 1 + known[D], "n_outputs": 1})),
        scale=FINITE,
        low=Array("f4", lambda known: 1 + known[D]),
        high=Array("f4", lambda known: 1 + known[D]),
    ),
    uncertainty=Group(
        growth=Array("f8", "n_steps", finite=False),
        path=_PATH,
        summed=FLAG,
        usual=REAL,
        recent=REAL,
        n_errors=whole(1),
        largest=REAL,
        latest=REAL,
    ),
    recent=Tuple(Array("f8", lambda known: known["window"] + 1), Array("f8", "window", D)),
    n_unseen=COUNT.where(lambda n, known: n < known["timeline"].length, "it is beyond the series."),
)


def migrate(tree: dict[str, Any]) -> dict[str, Any]:
    """Put the old model under one field, and make its logarithm a transform."""
    if state := tree["state"]:
        if logarithm := state.pop("logarithm"):
            state["transform"] = {"power": 0.0, "pivot": logarithm.pop("unit"), **logarithm}
        state["version1"] = {name: state.pop(name) for name in VERSION1.fields}
        state |= {"process": None, "correction": None, "n_filtered": 0}
    return tree
