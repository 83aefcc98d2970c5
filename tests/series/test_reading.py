import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.series.contract import dated, wave
from untaught import ARIMA, AutoARIMA, forecast_many
from untaught.series.reading import read_series

PERIODS = {
    "MS": 12, "ME": 12, "BMS": 12, "BME": 12, "2MS": 6, "QS": 4, "QE-NOV": 4, "YS": 1, "YE": 1,
    "W": 52, "2W": 26, "D": 7, "B": 5, "3D": 1, "h": 24, "30min": 48, "min": 1, "10ms": 1,
    "SMS": 1,
}  # fmt: skip


def indexes():
    for freq, period in PERIODS.items():
        yield pytest.param(pd.date_range("2019-03-01", periods=70, freq=freq), period, id=freq)
    for freq in ("h", "D", "MS"):
        index = pd.date_range("2021-03-26", periods=70, freq=freq, tz="Europe/Madrid")
        yield pytest.param(index, PERIODS[freq], id=f"{freq} across summer time")
    for freq, period in {"M": 12, "Q-NOV": 4, "Y": 1, "W": 52, "D": 7, "h": 24}.items():
        yield pytest.param(pd.period_range("1990", periods=70, freq=freq), period, id=f"P{freq}")
    yield pytest.param(pd.timedelta_range(0, periods=70, freq="h"), 24, id="durations")
    shifts = pd.date_range("2021-03-20", periods=70, freq="6h").tz_localize("Europe/Madrid")
    yield pytest.param(shifts, 4, id="6h on the local clock")
    mid_month = pd.date_range("2019", periods=70, freq="MS") + pd.Timedelta(days=14, hours=9)
    yield pytest.param(mid_month, 12, id="the 15th")
    for freq in ("WOM-3FRI", pd.offsets.LastWeekOfMonth(weekday=3)):
        yield pytest.param(pd.date_range("2019", periods=70, freq=freq), 12, id=str(freq))
    yield pytest.param(mid_month + 0 * pd.offsets.BDay(), 12, id="the 15th or the Monday after")
    six_days = pd.bdate_range("2019", periods=70, freq="C", weekmask="1111110")
    yield pytest.param(six_days, 6, id="closed on Sundays")


@pytest.mark.parametrize(("index", "period"), list(indexes()))
def test_a_grid_is_found_despite_gaps_and_is_continued(index, period):
    values = np.arange(60.0)
    values[[1, 20, 21]] = np.nan
    series = read_series(pd.Series(values, index[:60]).dropna())
    assert_array_equal(series.values, values)
    assert series.timeline.period == period
    assert series.timeline.labels(0, 70).equals(index)
    assert read_series(pd.Series(1.0, index[:68])).timeline.labels(0, 70).equals(index)


@pytest.mark.parametrize("zone", ["+05:30", "dateutil/Europe/Madrid", "dateutil/UTC"])
def test_a_declared_frequency_and_any_kind_of_time_zone_are_kept(zone):
    if zone.endswith("Madrid") and pd.__version__ < "3":
        pytest.skip("pandas 2 cannot read every system's zone files through dateutil")
    index = pd.date_range("2020-03-23", periods=9, freq="B", tz=zone)
    assert list(read_series(pd.Series(1.0, index[:4])).timeline.labels(0, 9)) == list(index)


def test_declared_holidays_keep_the_weekdays_aligned_and_are_not_forecast(rng):
    open_days = pd.offsets.CustomBusinessDay(holidays=["2024-11-28", "2024-12-25", "2025-01-01"])
    index = pd.date_range("2024-10-01", periods=70, freq=open_days)
    x = pd.Series(rng.standard_normal(70), index)
    y = 2 * x + index.day_of_week
    model = ARIMA((0, 0, 0), (0, 1, 0))
    many = forecast_many(model, [y[:58]], 12, x)[0]
    forecast = model.fit(y[:58], x[:58]).forecast(12, x[58:])
    for mean in (forecast.mean, many.mean):
        pd.testing.assert_series_equal(mean, y[58:], check_names=False, check_freq=False)
    assert_allclose(model.simulate(12, x[58:])[0], y[58:])
    model.update(y[58:66].values, x[58:66].values)
    assert_allclose(model.forecast(4, x[66:]).mean, y[66:])


@pytest.mark.parametrize("form", [None, "%d/%m/%Y"])
def test_working_days_that_future_regressors_skip_are_holidays(rng, form):
    days = pd.bdate_range("2024-10-01", periods=73).drop(["2024-11-28", "2024-12-25", "2025-01-01"])
    x = pd.Series(rng.standard_normal(70), days if form is None else days.strftime(form))
    y, model = 2 * x + days.day_of_week, ARIMA((0, 0, 0), (0, 1, 0))
    model.fit(y[:60], x[:60])
    for forecast in (model.forecast(10, x[60:]), forecast_many(model, [y[:60]], 10, x)[0]):
        assert forecast.index.tolist() == days[60:].tolist()
        assert_allclose(forecast.mean, y[60:], atol=1e-6)
    assert_allclose(model.simulate(10, x[60:])[0], y[60:], atol=1e-6)
    assert forecast_many(model, y[:60].to_frame("a"), 10, x).index.tolist() == days[60:].tolist()
    assert model.update(y[60:], x[60:]).n_features_in_ == 1


@pytest.mark.parametrize("freq", ["BME", "BQE", "BYE"])
def test_a_declared_working_day_is_kept_before_any_weekend_shows_it(freq):
    index = pd.date_range("2019-09", periods=12, freq=freq)
    assert read_series(pd.Series(1.0, index[:2])).timeline.labels(0, 12).equals(index)


def test_the_last_working_day_of_a_month_allows_for_declared_holidays():
    freq = pd.offsets.CustomBusinessMonthEnd(holidays=["2021-05-31", "2024-03-29"])
    index = pd.date_range("2021", periods=44, freq=freq)
    assert read_series(pd.Series(1.0, index[:30])).timeline.labels(0, 44).equals(index)


def test_an_offset_that_its_name_does_not_describe_is_not_continued_wrongly():
    freq = pd.DateOffset(months=1, days=1)
    with pytest.warns(UserWarning, match="irregular"):
        read_series(pd.Series(1.0, pd.date_range("2020", periods=72, freq=freq)))


HOURS = pd.date_range("2021-03-01", periods=24 * 42, freq="h")
LOCAL = pd.date_range("2021-03-01", periods=24 * 42, freq="h", tz="Europe/Berlin")
MONTHS = pd.date_range("2015", periods=96, freq="MS")
DAYS = pd.date_range("2015", "2019-12-31")
OPENINGS = {
    "8 to 22": (HOURS, (HOURS.hour >= 8) & (HOURS.hour < 22), 14),
    "7 to 17": (HOURS, (HOURS.hour >= 7) & (HOURS.hour < 17), 10),
    "not on Sundays": (HOURS, (HOURS.hour >= 8) & (HOURS.day_of_week < 6), 16),
    "across summer time": (LOCAL, (LOCAL.hour >= 8) & (LOCAL.hour < 22), 14),
    "Mondays and Thursdays": (DAYS[:200], DAYS[:200].day_of_week.isin([0, 3]), 2),
    "every other weekday": (DAYS[:200], DAYS[:200].day_of_week.isin([0, 2, 4]), 3),
    "summer months": (MONTHS, MONTHS.month.isin(range(5, 10)), 5),
    "summer days": (DAYS, DAYS.month.isin(range(5, 10)), 7),
}


@pytest.mark.parametrize("rows", [pd.Series.dropna, pd.Series.copy], ids=["absent", "NaN"])
@pytest.mark.parametrize(("index", "is_open", "period"), OPENINGS.values(), ids=OPENINGS)
def test_forecasts_pass_over_closed_times(index, is_open, period, rows):
    y = pd.Series(50.0 + index.hour + (period == 5) * index.month, index).where(is_open)
    future = y.dropna()[-len(y.dropna()) // 4 :]
    past = y[: future.index[0]][:-1].copy()
    past[past.dropna().index[9]] = np.nan
    model = AutoARIMA().fit(rows(past))
    forecast = model.forecast(len(future))
    assert model.period_ == period
    assert forecast.index.tolist() == future.index.tolist()
    assert_allclose(forecast.mean, future, atol=0.01)
    assert model.update(rows(y[: future.index[-2]])).forecast(1).index[0] == future.index[-1]


def test_a_day_may_be_given_with_its_closed_hours():
    index, is_open, period = OPENINGS["8 to 22"]
    model = ARIMA((0, 0, 0), (0, 1, 0), period=24).fit(
        pd.Series(wave(is_open.sum()), index[is_open])
    )
    assert model.periods_ == (period,)
    with pytest.raises(ValueError, match="closed"):
        model.update(pd.Series([1.0], [pd.Timestamp("2022-01-03 03:00")]))


@pytest.mark.parametrize("share", [0.02, 0.1, 0.3])
def test_gaps_at_random_close_nothing(share, rng):
    for index in HOURS[:400], HOURS, MONTHS[:40], DAYS[:800]:
        for _ in range(5):
            y = pd.Series(1.0, index).where(rng.random(len(index)) > share)
            timeline = read_series(y).timeline
            assert (timeline.opening, timeline.winter) == ("", ())


def test_business_hours_are_continued():
    index = pd.date_range("2020-01-06 09:00", periods=90, freq="bh")
    assert read_series(pd.Series(1.0, index[:80])).timeline.labels(0, 90).equals(index)


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York"])
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_a_column_of_dates_is_the_index(library, zone):
    days = pd.date_range("2020-03-01", periods=12, tz=zone)
    timeline = read_series(library(pd.DataFrame({"day": days[:10], "sales": 1.0}))).timeline
    assert list(timeline.labels(10, 12)) == list(days[10:])


def test_even_integers_are_continued_and_others_ignored():
    assert read_series(pd.Series(1.0, [1990, 1995, 2000])).timeline.labels(3, 4)[0] == 2005
    assert read_series(pd.Series(1.0, [7, 2, 4])).timeline.labels(3, 4)[0] == 3


def test_a_repeated_time_is_refused():
    with pytest.raises(ValueError, match=r"repeated.*row 2"):
        read_series(dated(np.arange(4.0)).iloc[[0, 1, 1, 2]])


@pytest.mark.parametrize(
    ("y", "words"), [([], "empty"), ([np.nan] * 3, "no observations"), (np.ones((4, 2)), "shape")]
)
def test_what_is_not_a_series_is_refused(y, words):
    with pytest.raises(ValueError, match=words):
        read_series(y)


def test_later_points_may_leave_a_gap_but_not_the_grid():
    y = dated(np.arange(9.0))
    model = ARIMA((0, 1, 0)).fit(y[:5])
    with pytest.raises(ValueError, match="off its calendar grid"):
        model.update(y[7:].shift(1, "D"))
    assert_array_equal(model.update(y[7:]).series_.values[5:], [np.nan, np.nan, 7, 8])


def test_an_index_of_iso_dates_as_text_is_a_time_index():
    y = dated(np.arange(9.0))
    assert (
        read_series(y.set_axis(y.index.astype(str))).timeline.labels(0, 9).tolist()
        == y.index.tolist()
    )


def test_dates_in_nanoseconds_do_not_wrap_around():
    y = dated(np.arange(9.0))
    with pytest.raises(ValueError, match="last date"):
        read_series(y.set_axis(y.index.as_unit("ns"))).timeline.labels(9, 5000)


def test_a_stray_time_closes_nothing():
    times = HOURS[:500].insert(100, HOURS[99] + pd.Timedelta("17min"))
    with pytest.warns(UserWarning, match="irregular"):
        assert read_series(pd.Series(1.0, times)).timeline.grid is None


def test_an_outage_may_be_longer_than_the_rest():
    series = read_series(pd.Series(1.0, HOURS.delete(slice(100, 900))))
    assert np.isnan(series.values).sum() == 800


def test_of_two_rising_columns_the_even_one_holds_the_times():
    table = pd.DataFrame({"cases": np.cumsum([1, 2, 2] * 20), "day": range(60)})
    assert_array_equal(read_series(table).values, table["cases"])


def test_years_without_a_name_cannot_run_backwards():
    with pytest.raises(ValueError, match="falls from 2020 to 1991"):
        read_series(pd.Series(1.0, range(2020, 1990, -1)))
    assert read_series(pd.Series(np.ones(30))[::-1]).timeline.length == 30


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("cell", [np.nan, "checked"])
def test_spare_columns_are_named(library, cell):
    with pytest.raises(ValueError, match=r"columns \['sales', 'remarks'\]. Select one"):
        read_series(library({"day": DAYS[:9].to_numpy(), "sales": 1.0, "remarks": cell}))
