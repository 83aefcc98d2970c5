"""ARIMA with the differences, the orders and the constant chosen from the data."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from untaught._base.progress import Verbose
from untaught._checks.parameters import auto_or, check_choice, check_flag, check_integer
from untaught.series.arima._estimation import CRITERIA, Plan
from untaught.series.arima.model import ARIMA, Triple
from untaught.series.arima.order import LONGEST_SEASON, MOST_DIFFERENCES, Order

MOST_SEARCHED = 24  # terms in one factor, or in all four for the exhaustive search


class Candidate(NamedTuple):
    """A model that a search tried. A `penalty` is for a root on the unit circle, or the like."""

    order: Triple
    seasonal_order: Triple
    constant: bool
    log_likelihood: float
    score: float
    penalty: float


def _check_differences(name: str, value: object) -> int:
    given = auto_or(check_integer, name, "auto" if value is None else value, 0, MOST_DIFFERENCES)
    return -1 if given is None else given


class AutoARIMA(ARIMA):
    """Choose an ARIMA model and fit it.

    The strength of the seasonal pattern and the KPSS test choose the differences, and an
    information criterion chooses the rest. Once fitted this is an `ARIMA`, except that its
    intervals are calibrated as `AutoForecaster`'s are: they allow for the errors in the
    coefficients and in the choice, and follow the size of the latest errors.

    Parameters
    ----------
    period : float, tuple of float or "auto", default="auto"
        The points in each season, or 1 for none. "auto" finds them in the calendar and the values.
        One whole season of up to 52 points, or any with `D` above 0, gets seasonal terms. Others
        are estimated and taken out before the fit.
    d, D : int or "auto", default="auto"
        The numbers of ordinary and seasonal differences.
    max_p, max_q : int, default=5
    max_P, max_Q, max_d : int, default=2
        Limits on the orders. A short series lowers them.
    constant : bool or "auto", default="auto"
        Whether to have a mean, or after one difference a drift. "auto" keeps the mean and lets the
        criterion decide on the drift.
    criterion : {"aicc", "aic", "bic"}, default="aicc"
    stepwise : bool, default=True
        Move from a model to its neighbours while that helps. False tries every model with
        ``p + q + P + Q <= max_order``.
    max_order : int, default=5
    box_cox, outliers, holidays, max_iter, tol, verbose
        As for `ARIMA`.

    Attributes
    ----------
    order_, seasonal_order_ : tuple
    constant_ : bool
        The choice. The other attributes of `ARIMA` describe its fit.
    candidates_ : list of named tuples
        The models tried, best first, with `order`, `seasonal_order`, `constant`,
        `log_likelihood`, `score` (the criterion) and `penalty`, which is added to the score of a
        model with a root on the unit circle, and is infinite for one that explains away jumps
        across gaps. ``pandas.DataFrame`` makes a table of them.

    Examples
    --------
    >>> from untaught import AutoARIMA
    >>> model = AutoARIMA().fit(range(100, 220, 2))
    >>> model.order_, model.constant_
    ((0, 1, 0), True)
    >>> model.forecast(3).mean
    array([220., 222., 224.])
    """

    exact = False

    def __init__(
        self,
        *,
        period: float | Sequence[float] | Literal["auto"] = "auto",
        d: int | Literal["auto"] = "auto",
        D: int | Literal["auto"] = "auto",
        max_p: int = 5,
        max_q: int = 5,
        max_P: int = 2,
        max_Q: int = 2,
        max_d: int = 2,
        constant: bool | Literal["auto"] = "auto",
        criterion: Literal["aicc", "aic", "bic"] = "aicc",
        stepwise: bool = True,
        max_order: int = 5,
        box_cox: float | Literal["auto"] | None = None,
        outliers: Literal["auto", "keep"] = "auto",
        holidays: Iterable[object] | None = None,
        max_iter: int = 500,
        tol: float = 1e-7,
        verbose: Verbose = None,
    ) -> None:
        self.period = period
        self.d = d
        self.D = D
        self.max_p = max_p
        self.max_q = max_q
        self.max_P = max_P
        self.max_Q = max_Q
        self.max_d = max_d
        self.constant = constant
        self.criterion = criterion
        self.stepwise = stepwise
        self.max_order = max_order
        self.box_cox = box_cox
        self.outliers = outliers
        self.holidays = holidays
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose

    @property
    def longest_period(self) -> int:  # type: ignore[override]
        return 2**31 if _check_differences("D", self.D) > 0 else LONGEST_SEASON

    def _plan(self, period: int) -> Plan:
        p, q, P, Q = (
            check_integer(name, getattr(self, name), 0, MOST_SEARCHED)
            for name in ("max_p", "max_q", "max_P", "max_Q")
        )
        d, D = _check_differences("d", self.d), _check_differences("D", self.D)
        if D > 0 and period == 1:
            raise ValueError(f"D={D} needs a period above 1. Give one, such as period=12.")
        constant = auto_or(check_flag, "constant", self.constant)
        return Plan(
            Order(p, d, q, P, D, Q, period),
            *self._effort(),
            search=True,
            stepwise=check_flag("stepwise", self.stepwise),
            constant=-1 if constant is None else constant,
            max_d=check_integer("max_d", self.max_d, 0, MOST_DIFFERENCES),
            max_order=check_integer("max_order", self.max_order, 0, MOST_SEARCHED),
            criterion=CRITERIA.index(check_choice("criterion", self.criterion, CRITERIA)),
        )

    @property
    def candidates_(self) -> list[Candidate]:
        rows = [Candidate(row[:3], row[3:6], *row[7:]) for row in self._fitted().tried]
        return sorted(rows, key=lambda row: row.score + row.penalty)
