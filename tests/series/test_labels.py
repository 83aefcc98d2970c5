"""Times in the forms that files and tables give them."""

from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from untaught import ARIMA, AutoARIMA, forecast_many
from untaught.series._reading import read_series

HOURS = pd.date_range("2020-03-28", periods=40, freq="h", tz="Europe/Paris")
DAYS = pd.date_range("2020-03-10", periods=40)
YEARS = pd.Index(range(1980, 2020), name="Year")
INDEXES = {
    "UTC in text": (HOURS.tz_convert("UTC").strftime("%Y-%m-%dT%H:%M:%SZ"), 24),
    "offsets in text": (HOURS.astype(str), 24),
    "days with offsets in text": (DAYS.tz_localize("Europe/Paris").astype(str), 7),
    "mixed offsets": (pd.Index([datetime.fromisoformat(str(time)) for time in HOURS]), 24),
    "UTC days on a local clock": (DAYS.tz_localize("UTC").tz_convert("Europe/Paris"), 7),
    "categories": (pd.CategoricalIndex(DAYS), 7),
    "inner level": (pd.MultiIndex.from_product([["shop"], DAYS]), 7),
    "outer level": (pd.MultiIndex.from_product([DAYS, ["shop"]]), 7),
    "years": (YEARS, 1),
    "years as floats": (YEARS.astype(float), 1),
    "years in text": (YEARS.astype(str), 1),
}


@pytest.mark.parametrize(("index", "period"), INDEXES.values(), ids=INDEXES)
def test_times_in_any_form_give_the_period_the_gaps_and_the_order(index, period):
    y = pd.Series(np.arange(40.0), index)
    y.iloc[30:33] = np.nan
    series = read_series(y.dropna())
    assert_array_equal(series.values, y)
    assert series.timeline.period == period
    with pytest.raises(ValueError, match="not sorted"):
        read_series(y.iloc[::-1])


def test_offsets_in_text_are_continued():
    y = pd.Series(1.0, HOURS[:-1].astype(str))
    assert read_series(y).timeline.labels(39, 40)[0] == HOURS[-1]
    table = pl.DataFrame({"at": y.index.tolist(), "y": y.tolist()})
    assert read_series(table).timeline.labels(39, 40)[0] == HOURS[-1]


def test_years_are_continued_and_not_taken_twice():
    y = pd.Series(np.arange(40.0), YEARS)
    model = ARIMA((0, 1, 0)).fit(y)
    pd.testing.assert_index_equal(model.forecast(1).mean.index, pd.Index([2020], name="Year"))
    with pytest.raises(ValueError, match="overlap"):
        model.update(y.iloc[-5:])


@pytest.mark.parametrize(("base", "n_parts"), [(100, 52), (100, 12), (10, 4)])
def test_the_jumps_in_coded_dates_are_not_gaps(base, n_parts):
    codes = [year * base + part + 1 for year in (2021, 2022) for part in range(n_parts)]
    with pytest.warns(UserWarning, match="irregular"):
        series = read_series(pd.Series(1.0, pd.Index(codes, name="date")))
    assert len(series.values) == len(codes)


def test_dates_that_cannot_be_read_are_pointed_out():
    with pytest.raises(ValueError, match="'Total' at row 40"):
        read_series(pd.Series(1.0, [*DAYS.astype(str), "Total"]))
    with pytest.warns(UserWarning, match="dates as text"):
        read_series(pd.Series(1.0, DAYS[:3].strftime("%m/%d/%Y")))


@pytest.mark.parametrize("form", ["%m/%d/%Y", "%d.%m.%Y %H:%M", "%d-%b-%Y", "%Y/%m/%d"])
def test_dates_with_only_one_reading_are_times(form):
    y = pd.Series(1.0, DAYS.strftime(form))
    assert read_series(y).timeline.period == 7
    with pytest.raises(ValueError, match="not sorted"):
        read_series(y.iloc[::-1])


def test_dropped_rows_cannot_shift_the_seasons(rng):
    y = pd.Series(rng.standard_normal(60)).drop([40, 41])
    with pytest.raises(ValueError, match="skips numbers after row 39"):
        ARIMA((0, 0, 0), (0, 1, 0), period=12).fit(y)


def test_future_regressors_with_shuffled_numbers_are_refused(rng):
    X = pd.DataFrame(rng.standard_normal((40, 2)))
    model = ARIMA((0, 0, 0)).fit(rng.standard_normal(40), X)
    with pytest.raises(ValueError, match="by position"):
        model.forecast(3, X[[1, 0]][:3])


def test_later_hours_need_a_zone_if_the_series_has_one():
    y = pd.Series(1.0, HOURS)
    with pytest.raises(ValueError, match="time zone"):
        read_series(y[30:].tz_localize(None), after=read_series(y[:30]).timeline)


def test_a_polars_time_that_summer_time_skips_moves_on_an_hour():
    ends = datetime(2020, 3, 1, 2, 30), datetime(2020, 3, 28, 2, 30)
    days = pl.datetime_range(*ends, "1d", time_zone="Europe/Paris", eager=True)
    timeline = read_series(pl.DataFrame({"day": days, "y": 1.0})).timeline
    assert timeline.labels(28, 30).dt.hour().to_list() == [3, 2]


def test_regressors_in_another_order_are_never_paired_by_position():
    X = pd.DataFrame(np.random.default_rng(0).standard_normal((30, 2)), columns=["a", "b"])
    y = 3 * X["a"] - X["b"]
    with pytest.raises(ValueError, match="different order"):
        ARIMA().fit(y, X.iloc[::-1])
    forecast = ARIMA((0, 0, 0)).fit(y, X).forecast(1, pd.Series({"b": 1.0, "a": 2.0}))
    assert_allclose(forecast.mean, [5])


@pytest.fixture
def shuffled():
    rows = [(shop, year, year - 1990.0) for shop in "ab" for year in range(1990, 2020)]
    table = pd.DataFrame(rows, columns=["shop", "year", "sales"])
    return table[table["year"] != 2018].sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "reshape",
    [
        lambda table: table.astype({"year": float}),
        lambda table: table.rename(columns={"year": "week"}),
        lambda table: table.set_index("year"),
        lambda table: table.set_index(["year", "shop"]),
    ],
)
def test_numbered_times_order_a_long_table(shuffled, reshape):
    assert_allclose(forecast_many(AutoARIMA(), reshape(shuffled), 1)["mean"], [30, 30])


def test_a_long_table_whose_times_are_unclear_is_refused(shuffled):
    table = shuffled.rename(columns={"year": "round"})
    with pytest.raises(ValueError, match="Cannot tell the times"):
        forecast_many(AutoARIMA(), table, 1, id_column="shop", value_column="sales")
