"""What files keep of AR and ARIMA models."""

from typing import Any

import numpy as np

from untaught.backend._arma import LONGEST_LAG, Process, check_size
from untaught.series.arima._estimation import Estimate
from untaught.series.saved import SERIES
from untaught.storage.fields import (
    COUNT,
    FINITE,
    FLAG,
    REAL,
    SIZE,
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
from untaught.storage.schema import D, Schema, State

MOST_DIFFERENCES = 4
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
        "_estimate_": Record(
            Estimate,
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
            Process,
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
