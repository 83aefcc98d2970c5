"""What files keep of the forecasters."""

import re
from typing import Any

import numpy as np

from untaught._checks.memory import check_memory
from untaught.backend._arma import LONGEST_LAG, check_size
from untaught.storage.fields import (
    COUNT,
    FINITE,
    FLAG,
    REAL,
    SIZE,
    TEXT,
    Array,
    Converted,
    Known,
    List,
    Maybe,
    Record,
    Tuple,
    choice,
    require,
    whole,
)
from untaught.storage.recurrent import scaler, stack
from untaught.storage.schema import COLUMN_NAMES, TRAINING, D, Schema, State, note_epochs

MOST_DIFFERENCES = 4
LONGEST_SERIES = 2**40
STEP_BYTES = 128  # that a forecast needs for each point since the last observation

GRID = Record(
    "Grid",
    unit=choice("month", "day", "tick", "clock", "offset"),
    origin=whole(1 - 2**63),
    tick=choice("s", "ms", "us", "ns"),
    step=whole(1),
    day=whole(1, 31),
    weekdays=TEXT.where(lambda mask, _: re.fullmatch("(?=.*1)[01]{7}", mask), "is not a week."),
    roll=choice("forward", "backward"),
    holidays=Converted(List(whole(-(2**31), 2**31)), list, lambda days, _: tuple(days)),
    offset=TEXT,
)
TIMELINE = Record(
    "Timeline",
    length=whole(1, LONGEST_SERIES),
    library=choice("numpy", "pandas", "polars"),
    name=Maybe(TEXT),
    grid=Maybe(GRID),
    kind=TEXT,
    # pandas would take what follows this prefix for the path of a file.
    zone=Maybe(TEXT.where(lambda zone, _: not zone.startswith("dateutil/"), "is not a zone.")),
)
SERIES = {
    "n_features_in_": whole(0, 2**31 - 1),
    "feature_names_in_": COLUMN_NAMES,
    "_dtype_": choice("float32", "float64"),
    "_timeline_": TIMELINE,
}

TERMS, DIFFERENCES = whole(0, LONGEST_LAG), whole(0, MOST_DIFFERENCES)
ORDER = (TERMS, DIFFERENCES, TERMS, TERMS, DIFFERENCES, TERMS, SIZE, FLAG)
DROPPED = List(COUNT).where(
    lambda dropped, known: dropped == sorted(set(dropped)) and max(dropped, default=-1) < known[D],
    "must be distinct regressors.",
)


def _length(known: Known) -> int:
    return known["timeline"].length


def _n_coefs(order: tuple[int, ...]) -> int:
    p, _, q, P, _, Q, _, _ = order
    return p + q + P + Q


OBSERVED = {
    "_errors_": Array("f8", _length, finite=False).where(
        lambda errors, _: not np.isinf(errors).any(), "must not be infinite."
    ),
    "_explained_": Maybe(Array("f8", _length)),
}


def _check_process(model: Any, fitted: np.ndarray) -> None:
    """The filter indexes the series and the coefficients by the orders, unchecked."""
    process = model._process_
    p, d, _, _, D, _, period, _ = process.order
    check_size(process.order, model._errors_)
    require(len(process.coefs) == _n_coefs(process.order), "the coefficients do not fit the order.")
    require(not process.conditional or sum(process.order[1:6]) == 0, "only AR can be conditional.")
    require(
        np.count_nonzero(~np.isnan(fitted)) > d + D * period + p * process.conditional,
        "the series is too short for the order.",
    )


def _rebuild_ar(model: Any, state: State) -> None:
    require(model._n_fitted_ <= len(model._errors_), "n_fitted: it is beyond the series.")
    _check_process(model, model._errors_[: model._n_fitted_])
    model.order_ = model._process_.order[0]


def _rebuild_arima(model: Any, state: State) -> None:
    found = state["estimate"]
    betas = found.betas[1:]
    k, n_betas = len(found.coefs), len(betas) - len(found.dropped) + found.order[7]
    require(len(betas) == state[D], "estimate: it has another number of regressors.")
    require(
        len(found.curvature) in (0, k * (2 * k + n_betas) + n_betas**2),
        "estimate: its curvature does not fit the order.",
    )
    require(bool(found.betas), "estimate: it lacks the mean.")
    model._betas_, model._dropped_ = np.array(betas), found.dropped
    model._note_estimate()
    _check_process(model, model._errors_)


ARIMA = Schema(
    {
        **SERIES,
        **OBSERVED,
        "period_": SIZE,
        "_transform_": Maybe(Record("BoxCox", power=FINITE, pivot=FINITE)),
        "_estimate_": Record(
            "Estimate",
            order=Tuple(*ORDER),
            coefs=List(FINITE),
            betas=List(FINITE, "n_betas"),
            dropped=DROPPED,
            log_likelihood=REAL,
            deviation=REAL,
            interval_deviation=REAL,
            drift_error=REAL,
            n_counted=whole(1),
            n_iter=COUNT,
            converged=FLAG,
            curvature=List(REAL),
            tried=List(Tuple(*ORDER, REAL, REAL, REAL)),
        ),
    },
    rebuild=_rebuild_arima,
)
AR = Schema(
    {
        **SERIES,
        **OBSERVED,
        "_method_": choice("yule-walker", "burg", "ols"),
        "_process_": Record(
            "Process",
            order=Tuple(*ORDER),
            coefs=Array("f8", None),
            mean=FINITE,
            deviation=REAL,
            mean_error=REAL,
            conditional=FLAG,
        ),
        "_betas_": Array("f8", D),
        "_dropped_": DROPPED,
        "order_scores_": Converted(
            List(Tuple(COUNT, REAL)), dict.items, lambda pairs, _: dict(pairs)
        ),
        "_n_fitted_": SIZE,
        "sigma2_": REAL,
    },
    rebuild=_rebuild_ar,
)


def _n_inputs(known: Known) -> int:
    return 1 + known[D]


def _rebuild_network(model: Any, state: State) -> None:
    note_epochs(model, state)
    require(
        (state["regressor_scaler"] is None) == (state[D] == 0),
        "regressor_scaler: it does not fit the regressors.",
    )
    require(state["n_unseen"] < state["timeline"].length, "n_unseen: it is beyond the series.")
    check_memory(STEP_BYTES * state["n_unseen"], "the gap at the end of its series")


LINEAR_PATH = Record(
    "LinearPath",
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
RNN_FORECASTER = Schema(
    {
        **SERIES,
        "window_": SIZE,
        "differenced_": FLAG,
        "outliers_": Array("i8", None),
        "_logarithm_": Maybe(
            Record("Logarithm", origin=FINITE, unit=FINITE, most=FINITE).where(
                lambda logarithm, _: logarithm.unit and logarithm.most > 1, "has no range."
            )
        ),
        "_scaler_": scaler(1),
        "_regressor_scaler_": Maybe(scaler(D)),
        "_next_step_": Record(
            "NextStep",
            path=LINEAR_PATH,
            stack=Maybe(stack(_n_inputs, lambda _: 1)),
            scale=FINITE,
            low=Array("f4", _n_inputs),
            high=Array("f4", _n_inputs),
        ),
        "_uncertainty_": Record(
            "Uncertainty",
            growth=Array("f8", "n_steps", finite=False),
            path=LINEAR_PATH,
            summed=FLAG,
            usual=REAL,
            recent=REAL,
            n_errors=whole(1),
            largest=REAL,
            latest=REAL,
        ),
        "_recent_": Tuple(Array("f8", lambda known: known["window"] + 1), Array("f8", "window", D)),
        "_n_unseen_": COUNT,
        **TRAINING,
    },
    rebuild=_rebuild_network,
)

SCHEMAS = {"AR": AR, "ARIMA": ARIMA, "AutoARIMA": ARIMA, "RNNForecaster": RNN_FORECASTER}
