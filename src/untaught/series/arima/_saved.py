"""What files keep of AR and ARIMA models."""

from collections import ChainMap
from typing import TYPE_CHECKING

import numpy as np

from untaught._checks.memory import check_memory
from untaught.series.arima._estimation import Estimate
from untaught.series.arima.order import LONGEST_LAG, MOST_DIFFERENCES, Order, check_size
from untaught.series.arima.process import Processes
from untaught.series.saved import SERIES
from untaught.storage.fields import (
    COUNT,
    FINITE,
    FLAG,
    REAL,
    SIZE,
    Added,
    Array,
    Converted,
    List,
    Maybe,
    Record,
    Tuple,
    choice,
    require,
    whole,
)
from untaught.storage.schema import Schema, State, Tree

if TYPE_CHECKING:
    from untaught.series.arima._linear import LinearForecaster
    from untaught.series.arima.model import ARIMA as ARIMAModel

TERMS, DIFFERENCES = whole(0, LONGEST_LAG), whole(0, MOST_DIFFERENCES)
ORDER_FIELDS = (TERMS, DIFFERENCES, TERMS, TERMS, DIFFERENCES, TERMS, SIZE, FLAG)
ORDER = Converted(Tuple(*ORDER_FIELDS), tuple, lambda fields, _: Order(*fields))
DROPPED = List(COUNT).where(lambda each, _: each == sorted(set(each)), "must be distinct.")
LINEAR = {
    **SERIES,
    "_errors_": Maybe(
        Array("f8", lambda known: known["timeline"].length, finite=False).where(
            lambda errors, _: not np.isinf(errors).any(), "must not be infinite."
        )
    ),
    "_explained_": Maybe(Array("f8", lambda known: len(known["errors"]))),
}


def _check_process(model: "LinearForecaster", n_fitted: int | None = None) -> None:
    """Version 1 files have no state, so there the series is filtered again."""
    require((model.series_ is None) != (model._errors_ is None), "it must hold one series.")
    process, history = model._process_, model._history()
    order, model._n_seen_ = process.order(), len(history.values)
    n_regressors = len(model.series_.names) if model.series_ else model.n_features_in_
    require(process.betas.shape == (1, n_regressors + 1), "it has another number of regressors.")
    require(max(model._dropped_, default=-1) < n_regressors, "there is no such regressor to drop.")
    require(history.X is not None or not process.beta_errors[0, 1:].any(), "it lacks regressors.")
    require((n_fitted or 0) <= len(history.values), "n_fitted: it is beyond the series.")
    n_known = np.count_nonzero(~np.isnan(history.values[:n_fitted]))
    used = order.n_differenced + order.p * process.conditional[0]
    require(n_known > used, "the series is too short for the order.")
    check_size(order, history.values, n_regressors)
    if not process.states[0]:
        model._start(process)


def _ar_from_version_1(tree: Tree) -> Tree:
    if state := tree["state"]:
        old = state["process"]
        order, betas = ORDER.load(old["order"], ChainMap()), [old["mean"], *state.pop("betas")]
        check_memory(8 * len(betas) ** 2, "That many regressors")
        process = Processes.of(order, old["coefs"], betas, old["deviation"], old["conditional"])
        state["process"] = Processes.saved.dump(process)
    return tree


AR = Schema(
    {
        **LINEAR,
        "_method_": choice("yule-walker", "burg", "ols"),
        "_process_": Processes.saved,
        "_dropped_": DROPPED,
        "order_scores_": Converted(
            List(Tuple(COUNT, REAL)), dict.items, lambda pairs, _: dict(pairs)
        ),
        "_n_fitted_": SIZE,
        "_sigma2_": REAL,
    },
    rebuild=lambda model, _: _check_process(model, model._n_fitted_),
    migrations={1: _ar_from_version_1},
)


def _rebuild_arima(model: "ARIMAModel", state: State) -> None:
    found = model._estimate_
    k, n_betas = len(found.coefs), len(found.betas) - 1 - len(found.dropped) + found.order.constant
    require(
        len(found.curvature) in (0, k * (2 * k + n_betas) + n_betas**2),
        "estimate: its curvature does not fit the order.",
    )
    require(len(found.beta_errors) <= len(found.betas) ** 2, "estimate: it has too many errors.")
    check_memory(8 * len(found.betas) ** 2, "That many regressors")
    model._process_ = model._process_ or found.process().checked()
    require(
        model._process_.order() == found.order
        and model._process_.betas.size == len(found.betas)
        and k == found.order.n_coefs,
        "estimate: its coefficients do not fit the order.",
    )
    model._dropped_ = found.dropped
    _check_process(model)


def _arima_from_version_1(tree: Tree) -> Tree:
    """Version 1 allowed for the error in a drift alone."""
    if tree["state"]:
        found = tree["state"]["estimate"]
        found["beta_errors"] = [found.pop("drift_error")]
    return tree


ARIMA = Schema(
    {
        **LINEAR,
        "period_": SIZE,
        "_process_": Added(Maybe(Processes.saved)),
        "_estimate_": Record(
            Estimate,
            order=ORDER,
            coefs=List(FINITE),
            betas=List(FINITE, "n_betas"),
            dropped=DROPPED,
            log_likelihood=REAL,
            deviation=REAL,
            interval_deviation=REAL,
            beta_errors=List(REAL),
            n_counted=whole(1),
            n_iter=COUNT,
            converged=FLAG,
            curvature=List(REAL),
            tried=List(Tuple(*ORDER_FIELDS, REAL, REAL, REAL)),
        ),
    },
    rebuild=_rebuild_arima,
    migrations={1: _arima_from_version_1},
)
