"""The Box-Jenkins tools: correlograms, a test for white noise, and two for unit roots."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dpotrf
from scipy.special import chdtrc

from untaught._checks.errors import holding_warnings, warn
from untaught._checks.memory import check_memory
from untaught._checks.parameters import check_choice, check_integer
from untaught._kernels.series import statistics
from untaught.series._correlation import Centred, autocorrelations, centre, partial_autocorrelations
from untaught.series.arima.order import LONGEST_LAG
from untaught.series.outliers import find_outliers
from untaught.series.reading import read_labelled
from untaught.series.time.labels import NO_LABELS, split_series

NOISE = 1e-10  # a regression that leaves less of the spread than this leaves only rounding
WELL_POSED = 1e-5  # of each column's squares must be its own, for the normal equations to serve

# Kwiatkowski, Phillips, Schmidt and Shin (1992), table 1.
KPSS_TAILS = (0.10, 0.05, 0.025, 0.01)
KPSS_QUANTILES = {"constant": (0.347, 0.463, 0.574, 0.739), "trend": (0.119, 0.146, 0.176, 0.216)}

# Fuller (1976), table 8.5.2: a row for each sample size.
ADF_SIZES = (25, 50, 100, 250, 500, 100_000)
ADF_TAILS = (0.01, 0.025, 0.05, 0.10, 0.90, 0.95, 0.975, 0.99)
ADF_QUANTILES = {
    "none": (
        (-2.66, -2.26, -1.95, -1.60, 0.92, 1.33, 1.70, 2.16),
        (-2.62, -2.25, -1.95, -1.61, 0.91, 1.31, 1.66, 2.08),
        (-2.60, -2.24, -1.95, -1.61, 0.90, 1.29, 1.64, 2.03),
        (-2.58, -2.23, -1.95, -1.62, 0.89, 1.29, 1.63, 2.01),
        (-2.58, -2.23, -1.95, -1.62, 0.89, 1.28, 1.62, 2.00),
        (-2.58, -2.23, -1.95, -1.62, 0.89, 1.28, 1.62, 2.00),
    ),
    "constant": (
        (-3.75, -3.33, -3.00, -2.63, -0.37, 0.00, 0.34, 0.72),
        (-3.58, -3.22, -2.93, -2.60, -0.40, -0.03, 0.29, 0.66),
        (-3.51, -3.17, -2.89, -2.58, -0.42, -0.05, 0.26, 0.63),
        (-3.46, -3.14, -2.88, -2.57, -0.42, -0.06, 0.24, 0.62),
        (-3.44, -3.13, -2.87, -2.57, -0.43, -0.07, 0.24, 0.61),
        (-3.43, -3.12, -2.86, -2.57, -0.44, -0.07, 0.23, 0.60),
    ),
    "trend": (
        (-4.38, -3.95, -3.60, -3.24, -1.14, -0.80, -0.50, -0.15),
        (-4.15, -3.80, -3.50, -3.18, -1.19, -0.87, -0.58, -0.24),
        (-4.04, -3.73, -3.45, -3.15, -1.22, -0.90, -0.62, -0.28),
        (-3.99, -3.69, -3.43, -3.13, -1.23, -0.92, -0.64, -0.31),
        (-3.98, -3.68, -3.42, -3.13, -1.24, -0.93, -0.65, -0.32),
        (-3.96, -3.66, -3.41, -3.12, -1.25, -0.94, -0.66, -0.33),
    ),
}


@dataclass(frozen=True)
class Diagnosis:
    """The result of a test. A small `p_value` is evidence against the `null` hypothesis."""

    statistic: float
    p_value: float
    lags: int
    null: str


def _read_values(y: ArrayLike) -> np.ndarray:
    """With NaN at gaps. Times are read only if they may show a gap or another order."""
    y, labels = split_series(y)
    is_declared = getattr(labels.offset, "n", 0) > 0 and not getattr(labels.offset, "holidays", ())
    is_ordered = labels.readings and all((t[1:] > t[:-1]).all() for t in labels.readings[1:])
    needs_none = labels.keys is None or is_declared or is_ordered
    return read_labelled(y, NO_LABELS if needs_none else labels).values


def _warn_of_outlier(values: np.ndarray) -> None:
    """The search takes longer than a correlogram, so a sample first shows whether it is needed."""
    low, high, _, _ = statistics.survey(values)
    sample = sorted(values[:: len(values) // 8 + 1].tolist())
    is_plain = len(sample) < 5 or high - low < 20 * (sample[-2] - sample[1])
    if not is_plain and len(wild := find_outliers(values, None, ())):
        warn(f"y has an outlier, {values[wild[0]]:g} at {wild[0]}. If it marks a gap, write NaN.")


def _read(y: ArrayLike) -> Centred:
    _warn_of_outlier(values := _read_values(y))
    series = centre(values)
    if series.squares == 0:
        raise ValueError("y is constant, so it has no autocorrelation to measure or test.")
    return series


def _without_gaps(series: Centred) -> np.ndarray:
    return series.z if series.count == len(series.z) else series.z[series.z == series.z]


def _check_lags(name: str, lags: int | None, usual: float, n: int, low: int = 0) -> int:
    most = n - 1
    return max(min(int(usual), most), low) if lags is None else check_integer(name, lags, low, most)


def acf(y: ArrayLike, n_lags: int | None = None) -> np.ndarray:
    """Sample autocorrelations.

    Those of white noise lie within ±1.96 / √n, 19 times in 20. Those of an MA(q) series do so
    after lag q.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        NaN marks a gap.
    n_lags : int, optional
        The last lag; by default 10 log10(n).

    Returns
    -------
    ndarray of shape (n_lags + 1,)
        Element k is for lag k, so the first is 1.

    Examples
    --------
    >>> from untaught import acf
    >>> acf([1, 2, 3, 4, 5], 2).round(2)
    array([ 1. ,  0.4, -0.1])
    """
    n = len((series := _read(y)).z)
    return autocorrelations(series, _check_lags("n_lags", n_lags, 10 * math.log10(n), n))


def pacf(y: ArrayLike, n_lags: int | None = None) -> np.ndarray:
    """Sample partial autocorrelations. Those of an AR(p) series are near 0 after lag p.

    `y`, `n_lags` and the result are as for `acf`: element k is for lag k, and the first is 1.

    Examples
    --------
    >>> from untaught import pacf
    >>> pacf([1, 2, 3, 4, 5], 2).round(2)
    array([ 1.  ,  0.4 , -0.31])
    """
    correlations = acf(y, n_lags)
    check_integer("n_lags", len(correlations) - 1, 0, LONGEST_LAG)
    return np.concatenate([[1], partial_autocorrelations(correlations)])


def ljung_box(y: ArrayLike, lags: int | None = None, *, n_coefs: int = 0) -> Diagnosis:
    """Test whether a series, usually a model's residuals, is white noise.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        NaN marks a gap.
    lags : int, optional
        How many autocorrelations to pool: by default 10, or `n_coefs` + 3 if that is more. Use two
        periods for a seasonal series.
    n_coefs : int, default=0
        For residuals, the model's number of AR and MA terms, which use up degrees of freedom.

    Returns
    -------
    Diagnosis
        With `statistic`, `p_value` and `lags`.

    Examples
    --------
    >>> from untaught import ljung_box
    >>> ljung_box(range(30)).p_value < 0.01
    True
    """
    series = _read(y)
    n = series.count
    n_coefs = check_integer("n_coefs", n_coefs, 0, n - 2)
    lags = _check_lags("lags", lags, max(10, n_coefs + 3), n, n_coefs + 1)
    correlations = autocorrelations(series, lags)[1:]
    statistic = (
        n * (n + 2) * float(correlations.dot(correlations / np.arange(n - 1.0, n - 1 - lags, -1)))
    )
    return Diagnosis(statistic, float(chdtrc(lags - n_coefs, statistic)), lags, "white noise")


def describe_residuals(residuals: np.ndarray, period: int, n_coefs: int) -> str:
    """A sentence on the Ljung-Box test; empty if the residuals are too few or all equal."""
    low, high, _, n = statistics.survey(np.ascontiguousarray(residuals))
    lags = max(min(max(2 * period, 10), n // 5), n_coefs + 3)
    if lags >= n or low == high:
        return ""
    with holding_warnings():  # an outlier among residuals is no fault of the input
        test = ljung_box(residuals, lags, n_coefs=n_coefs)
    verdict = "autocorrelation is left" if test.p_value < 0.05 else "consistent with noise"
    return (
        f"Ljung-Box test of the residuals to lag {lags}: statistic {test.statistic:.4g}, "
        f"p-value {test.p_value:.2g} ({verdict})"
    )


def kpss(
    y: ArrayLike, lags: int | None = None, *, regression: Literal["constant", "trend"] = "constant"
) -> Diagnosis:
    """Test whether a series is stationary. A small p-value says: difference it.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Gaps are dropped.
    lags : int, optional
        Of the long-run variance; by default 4 (n / 100)^¼.
    regression : {"constant", "trend"}, default="constant"
        What the series is stationary around.

    Returns
    -------
    Diagnosis
        With `statistic`, `p_value` and `lags`. The p-value is interpolated in a table, which ends
        at 0.01 and 0.1.

    Examples
    --------
    >>> from untaught import kpss
    >>> kpss(range(100)).p_value
    0.01
    """
    quantiles = KPSS_QUANTILES[check_choice("regression", regression, KPSS_QUANTILES)]
    series = _read(y)
    z, n, varies = _without_gaps(series), series.count, True
    lags = _check_lags("lags", lags, 4 * (n / 100) ** 0.25, n)
    if regression == "trend":
        time = np.arange(n) - (n - 1) / 2
        z -= time * (time @ z / (time @ time))
        varies = z @ z > NOISE**2 * series.squares
    statistic = statistics.kpss_statistic(z, lags) if varies else 0.0
    p_value = float(np.interp(statistic, quantiles, KPSS_TAILS))
    return Diagnosis(statistic, p_value, lags, f"stationary around a {regression}")


@lru_cache
def _adf_quantiles(regression: str, n: int) -> np.ndarray:
    return np.array(
        [np.interp(n, ADF_SIZES, row) for row in np.transpose(ADF_QUANTILES[regression])]
    )


def _adf_factor(z: np.ndarray, lags: int, n_fixed: int) -> np.ndarray:
    """R in the QR factorisation of the fixed terms, lagged changes, level and change."""
    changes, n_rows = z[1:] - z[:-1], len(z) - 1 - lags
    others = np.ones((n_fixed + 1, n_rows))
    others[1:n_fixed], others[-1] = np.arange(n_rows), z[lags:-1]
    gram = np.empty((n_fixed + lags + 2,) * 2)
    statistics.lagged_gram(changes, others, gram)
    order = [*range(n_fixed), *range(n_fixed + 2, len(gram)), n_fixed, n_fixed + 1]
    gram = gram.take(order, 0).take(order, 1)
    factor, failed = dpotrf(gram)
    if not failed and (factor.diagonal() ** 2 > WELL_POSED * gram.diagonal()).all():
        return factor
    check_memory(24 * len(z) * len(gram), "The regression")
    columns = np.vstack([others, sliding_window_view(changes, n_rows)[::-1]])[order]
    factor = np.asarray(np.linalg.qr(columns.T, mode="r"))
    if (np.abs(factor.diagonal()) <= NOISE * np.linalg.norm(factor, axis=0)).any():
        raise ValueError("y follows an exact rule, such as a line, so there is no noise to test.")
    return factor


def adf(
    y: ArrayLike,
    lags: int | None = None,
    *,
    regression: Literal["none", "constant", "trend"] = "trend",
) -> Diagnosis:
    """The augmented Dickey-Fuller test for a unit root. A small p-value says: it is stationary.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Gaps are dropped.
    lags : int, optional
        The lagged differences in the regression; by default (n - 1)^⅓.
    regression : {"trend", "constant", "none"}, default="trend"
        What the series is stationary around, if it has no unit root.

    Returns
    -------
    Diagnosis
        With `statistic`, `p_value` and `lags`. The p-value is interpolated in a table, which ends
        at 0.01 and 0.99.

    Examples
    --------
    >>> import numpy as np
    >>> from untaught import adf
    >>> adf(np.random.default_rng(0).standard_normal(200)).p_value
    0.01
    """
    n_fixed = list(ADF_QUANTILES).index(check_choice("regression", regression, ADF_QUANTILES))
    series = _read(y)
    z, n = _without_gaps(series), series.count
    if (most := (n - n_fixed - 3) // 2) < 0:
        raise ValueError(f"y is too short for this test: it has {n} observations.")
    lags = _check_lags("lags", lags, (n - 1) ** (1 / 3), most + 1)
    check_memory(32 * (lags + 4) ** 2, "The regression")
    factor = _adf_factor(z if n_fixed else z + series.mean / series.unit, lags, n_fixed)
    # The t ratio of the last regressor can be read from the corner of the triangular factor.
    noise = abs(factor[-1, -1]) / math.sqrt(n - lags - len(factor))
    statistic = float(factor[-2, -1] * math.copysign(1, factor[-2, -2]) / noise)
    quantiles = _adf_quantiles(regression, n - 1)
    return Diagnosis(
        statistic, float(np.interp(statistic, quantiles, ADF_TAILS)), lags, "unit root"
    )
