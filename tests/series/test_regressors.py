from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.series.contract import dated, wave
from tests.storage.files import loaded, saved
from untaught import ARIMA, backtest, forecast_many

MEAN = ARIMA((0, 0, 0))
EFFECTS = {"none": 0, "flyer": 5, "radio": 2}


@pytest.fixture
def X(rng):
    columns = {"price": rng.standard_normal(66), "offer": rng.choice(list(EFFECTS), 66)}
    return pd.DataFrame(columns, pd.date_range("2001", periods=66, freq="MS"))


@pytest.fixture
def y(X):
    return 10 - 3 * X["price"] + X["offer"].map(EFFECTS)


TABLES = {
    "text": lambda X: X,
    "categorical": lambda X: X.astype({"offer": "category"}),
    "numbered categories": lambda X: X.assign(offer=X["offer"].map(EFFECTS).astype("category")),
    "polars": pl.from_pandas,
    "arrow": lambda X: pa.table(X.reset_index(drop=True)),
    "NumPy's text as names": lambda X: X.set_axis(
        pd.Index(np.array(X.columns, str), object), axis=1
    ),
}


@pytest.mark.parametrize("form", TABLES.values(), ids=TABLES)
def test_categories_get_a_coefficient_each_and_columns_are_matched_by_name(form, X, y):
    model = loaded(saved(ARIMA((0, 0, 0)).fit(y[:60], form(X[:60]))))
    assert (model.n_features_in_, len(model.coef_)) == (2, 4)
    assert_allclose(model.forecast(6, form(X[60:].iloc[:, ::-1])).mean, y[60:])
    assert_allclose(
        model.update(y[60:61], form(X[60:61])).forecast(1, form(X[61:62])).mean, y[61:62]
    )


def test_a_new_level_and_text_among_numbers_are_named(X, y):
    with pytest.raises(ValueError, match="'offer' of X has 'TV'"):
        MEAN.fit(y[:60], X[:60]).forecast(6, X[60:].assign(offer="TV"))
    with pytest.raises(ValueError, match=r"'\?' at row 3.*'price'"):
        MEAN.fit(y, X.assign(price=X["price"].astype(str).mask(np.arange(66) == 3, "?")))


def test_rows_are_matched_by_date(X, y):
    shuffled = X.sample(frac=1, random_state=0)
    model = ARIMA((0, 0, 0)).fit(y[5:50], shuffled).update(y[45:60], shuffled)
    assert_allclose(model.forecast(6, shuffled).mean, y[60:])
    assert_allclose(forecast_many(MEAN, [y[5:60]], 6, X)[0].mean, y[60:])
    with pytest.raises(ValueError, match="no row for 2006-07"):
        model.forecast(7, X)
    with pytest.raises(ValueError, match="lacks 56 of the 66"):
        MEAN.fit(y, X[:10])


def test_rows_without_times_follow_the_rows_of_a_sorted_series(X, y):
    model = ARIMA((0, 0, 0)).fit(y[::-1], X[::-1].reset_index(drop=True))
    assert model.coef_["price"] == pytest.approx(-3)


def test_a_missing_regressor_is_a_gap_in_its_row(X):
    y, lagged = dated(wave(66)), X["price"].shift(1)
    expected = ARIMA().fit(y.mask(lagged.isna()), lagged.fillna(0)).coef_
    for form in (lagged, lagged.dropna(), lagged.to_numpy()):
        model = ARIMA().fit(y, form)
        assert list(model.coef_.values()) == pytest.approx(list(expected.values()))
    assert "missing regressor: 1" in model.summary()
    assert np.isfinite(backtest(ARIMA(), y, 2, lagged).mae)
    with pytest.raises(ValueError, match="NaN"):
        model.forecast(2, [1, np.nan])


FEASTS = [date(year, 5, 1) for year in range(2020, 2025)]
FAIRS = [date(year, 9, year % 9 + 1) for year in range(2020, 2025)]


class LazyHolidays(dict):
    """Like those of the `holidays` package, which has a year only once it is asked about it."""

    def get(self, day):
        self[date(day.year, 5, 1)] = "feast"
        return super().get(day)


@pytest.mark.parametrize(
    "holidays",
    [
        FEASTS,
        [str(day) for day in FEASTS],
        pd.DatetimeIndex(FEASTS),
        np.array(FEASTS, "M8[D]"),
        dict.fromkeys(FEASTS, "feast"),
        {"feast": FEASTS, "never seen": ["2030-01-01"]},
        LazyHolidays(),
    ],
    ids=lambda holidays: type(holidays).__name__,
)
def test_holidays_are_fitted_and_forecast(holidays):
    days = pd.date_range("2020", "2024-06")
    y = pd.Series(10 - 4.0 * days.isin(pd.DatetimeIndex(FEASTS)), days)
    model = ARIMA((0, 0, 0), holidays=holidays).fit(y[:"2023-03"]).update(y["2023-04":"2023-12"])
    assert_allclose(model.forecast(150).mean, y["2024":][:150])
    assert_array_equal(loaded(saved(model)).forecast(150).mean, model.forecast(150).mean)


@pytest.mark.parametrize("freq", ["D", "W", "MS", "ME", "QE"])
def test_each_name_has_its_effect_on_the_points_that_cover_it(freq):
    days = pd.date_range("2020", "2024-12-29")
    effects = 7.0 * days.isin(pd.DatetimeIndex(FAIRS)) - 4 * days.isin(pd.DatetimeIndex(FEASTS))
    y = 10 + pd.Series(effects, days).resample(freq).sum()
    model = ARIMA((0, 0, 0), holidays={"feast": FEASTS, "fair": FAIRS}).fit(y)
    assert model.coef_ == pytest.approx({"intercept": 10, "fair": 7, "feast": -4})


def test_holidays_need_dates():
    with pytest.raises(ValueError, match="holidays needs a series with dates"):
        ARIMA(holidays=FEASTS).fit(wave(30))
    with pytest.raises(ValueError, match="holidays must be a list of dates"):
        ARIMA(holidays="US").fit(dated(wave(30)))
