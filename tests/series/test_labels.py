"""Times in the forms that files and tables give them."""

from datetime import datetime
from io import BytesIO

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from untaught import ARIMA, AutoARIMA, acf, forecast_many
from untaught.series.reading import read_series

HOURS = pd.date_range("2020-03-28", periods=40, freq="h", tz="Europe/Paris")
DAYS = pd.date_range("2020-03-10", periods=40)
MONTHS = pd.date_range("2020-03", periods=40, freq="MS")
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
    "days as numbers": (DAYS.strftime("%Y%m%d").astype(int).rename("date"), 7),
    "days as digits": (DAYS.strftime("%Y%m%d"), 7),
    "months as numbers": (MONTHS.strftime("%Y%m").astype(int).rename("Month"), 12),
    "months as digits": (MONTHS.strftime("%Y%m").rename("date"), 12),
    "any name": (YEARS.rename("fiscal_year"), 1),
    "fractions of years": (pd.Index(2015 + np.arange(40) / 12), 12),
    "rounded fractions": (pd.Index(np.round(2015 + np.arange(40) / 12, 2)), 12),
    "years and months": (pd.MultiIndex.from_arrays([MONTHS.year, MONTHS.month]), 12),
    "years, months and days": (pd.MultiIndex.from_arrays([DAYS.year, DAYS.month, DAYS.day]), 7),
    "seconds": (pd.Index(1_700_000_000 + 3600 * np.arange(40), name="t"), 1),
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
    assert_array_equal(read_series(y.dropna().sample(frac=1, random_state=0)).values, y)


def test_offsets_in_text_are_continued():
    y = pd.Series(1.0, HOURS[:-1].astype(str))
    assert read_series(y).timeline.labels(39, 40)[0] == HOURS[-1]
    table = pl.DataFrame({"at": y.index.tolist(), "y": y.tolist()})
    assert read_series(table).timeline.labels(39, 40)[0] == HOURS[-1]


def test_years_are_continued_and_not_taken_twice():
    y = pd.Series(np.arange(40.0), YEARS)
    model = ARIMA((0, 1, 0)).fit(y)
    pd.testing.assert_index_equal(
        model.forecast(1).mean.index, pd.RangeIndex(2020, 2021, name="Year")
    )
    assert model.update(y.iloc[-5:]).forecast(1).index[0] == 2020


@pytest.mark.parametrize("name", ["fractions of years", "years and months", "seconds"])
def test_numbers_are_continued_by_forecasts_and_updates(name):
    y = pd.Series(np.arange(40.0), INDEXES[name][0])
    forecast = ARIMA((0, 1, 0)).fit(y.iloc[29::-1]).update(y.iloc[28:33]).forecast(7)
    assert_array_equal(forecast.mean, 32)
    assert_allclose(forecast.index.tolist(), y.index[33:].tolist(), rtol=1e-12)


def test_labels_that_are_no_times_are_refused():
    y = pd.Series(np.arange(40.0), MONTHS)
    for index in [[MONTHS.year, MONTHS.month_name()], [f"week {i}" for i in range(40)]]:
        with pytest.raises(ValueError, match=r"dates or numbers.*to_datetime"):
            ARIMA().fit(y.groupby(index).sum())


@pytest.mark.parametrize("freq", ["h", "D", "MS"])
@pytest.mark.parametrize("rows", [[0], [200], slice(None)])
def test_stamps_that_are_a_second_off_are_on_the_grid(freq, rows, rng):
    index, late = pd.date_range("2000", periods=481, freq=freq), np.zeros(481)
    late[rows] = rng.choice([-1, 1], 481)[rows]
    y = pd.Series(np.arange(481.0), index + pd.to_timedelta(late, "s"))
    model = ARIMA((0, 1, 0)).fit(y[:470]).update(y[470:480])
    assert model.forecast(1).mean.to_dict() == {index[480]: 479}


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("form", ["%Y-%m-%d", "%b %Y", "%Y%m", "%Y-%m-%dT%H:%M:%SZ"])
def test_a_blank_last_row_is_no_row(read_csv, form):
    text = pd.DataFrame({"at": MONTHS.strftime(form), "y": np.sin(range(40))}).to_csv(index=False)
    clean, blank = (read_series(read_csv(BytesIO(s.encode()))) for s in (text, text + ",\n"))
    assert blank.timeline == clean.timeline
    assert_array_equal(blank.values, clean.values)
    with pytest.raises(ValueError, match="missing at row 40"):
        read_series(read_csv(BytesIO(f"{text},3\n".encode())))


def test_a_repeated_hour_is_put_down_to_the_clock_change():
    hours = pd.date_range("2020-10-24", periods=60, freq="h", tz="Europe/Paris").tz_localize(None)
    with pytest.raises(ValueError, match=r"repeated.*2020-10-25T02.*clocks went back"):
        read_series(pd.Series(1.0, hours))


def test_dask_xarray_and_arrow_keep_their_times():
    y = pd.Series(np.arange(40.0), MONTHS.rename("month"), name="y")
    chunked = dd.from_pandas(y, 3), y.to_xarray().chunk(7)
    for form in (*chunked, y.to_xarray(), pa.table(y.reset_index())):
        assert AutoARIMA().fit(form).period_ == 12


@pytest.mark.parametrize(("base", "n_parts"), [(100, 52), (10, 4)])
def test_the_jumps_in_coded_dates_are_not_gaps(base, n_parts):
    codes = [year * base + part + 1 for year in (2021, 2022) for part in range(n_parts)]
    series = read_series(pd.Series(1.0, pd.Index(codes, name="date")))
    assert len(series.values) == len(codes)
    assert series.timeline.next_labels(1)[0] == 2023 * base + 1


def test_dates_that_cannot_be_read_are_pointed_out():
    with pytest.raises(ValueError, match="'Total' at row 40"):
        read_series(pd.Series(1.0, [*DAYS.astype(str), "Total"]))
    with pytest.raises(ValueError, match="'Total' at row 40"):
        read_series(pd.Series(1.0, [*DAYS.strftime("%d/%m/%Y"), "Total"]))


@pytest.mark.parametrize(
    ("form", "freq"),
    [
        *[(form, "D") for form in ("%m/%d/%Y", "%d.%m.%Y %H:%M", "%d-%b-%y", "%Y/%m/%d")],
        *[(form, "MS") for form in ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%b %Y", "%b-%y", "%m/%Y")],
        *[(form, "MS") for form in ("%YM%m", "%b%Y", "%b '%y")],
        ("%d%b%Y", "D"),
        ("%B %d, %Y", "W"),
        ("%m/%d/%Y %I:%M %p", "12h"),
    ],
)
def test_dates_in_text_are_read_where_the_series_settles_their_form(form, freq):
    index = pd.date_range("2020-01-01", periods=40, freq=freq)
    y = pd.Series(1.0, index[:39].strftime(form))
    assert read_series(y).timeline.labels(0, 40).tolist() == index.tolist()
    assert read_series(y.iloc[::-1]).timeline == read_series(y).timeline


def test_years_of_two_digits_reach_back_to_1945():
    index = pd.date_range("1949", periods=700, freq="MS")
    assert (
        read_series(pd.Series(1.0, index.strftime("%b-%y"))).timeline.labels(0, 700).tolist()
        == index.tolist()
    )


def test_an_index_of_dates_in_an_unknown_form_does_not_lose_its_period_silently():
    y = pd.Series(np.arange(40.0), DAYS.strftime("%A %d %B %Y").rename("Date"))
    with pytest.raises(ValueError, match="'Date' must hold dates"):
        ARIMA().fit(y)
    assert_array_equal(acf(y), acf(y.to_numpy()))


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("form", ["%Y-%m", "%Y%m", "%b-%y", "%m/%d/%Y"])
def test_a_file_of_months_is_read_as_it_comes(tmp_path, read_csv, form):
    path = tmp_path / "sales.csv"
    pd.DataFrame({"Month": MONTHS.strftime(form), "Sales": range(40)}).to_csv(path, index=False)
    table = read_csv(path)
    model = ARIMA((0, 1, 0)).fit(table[:37]).update(table[37:39])
    assert model.forecast(1).index[0] == MONTHS[39]


@pytest.mark.parametrize("labels", [["2020Q3", "2020Q4"], ["Q3 2020", "Q4 2020"]])
def test_quarters_in_text_are_read(labels):
    assert read_series(pd.Series(1.0, labels)).timeline.next_labels(1)[0] == pd.Timestamp("2021")


def test_dates_with_two_readings_are_refused_unless_they_continue_a_series():
    y = pd.Series(np.arange(40.0), pd.date_range("2021-01", periods=40, freq="MS"))
    text = y.set_axis(y.index.strftime("%d/%m/%Y"))
    with pytest.raises(ValueError, match="row 1 may be 01 February 2021 or 02 January 2021"):
        read_series(text[:12])
    assert_array_equal(acf(text[:12]), acf(y[:12]))
    model = ARIMA((0, 1, 0)).fit(text[:37], np.sin(y[:37]))
    model.update(text[37:38], np.sin(text[37:38]))
    assert model.forecast(2, np.sin(text[38:])).index.tolist() == y.index[38:].tolist()


@pytest.mark.parametrize("labels", [["1001-1", "1001-2"], ["a12", "a13"]])
def test_other_text_is_no_date(labels):
    with pytest.raises(ValueError, match="dates or numbers"):
        read_series(pd.Series(1.0, labels))


@pytest.mark.parametrize("index", [pd.RangeIndex(40), pd.Index(np.arange(1000, 1200, 5))])
def test_update_checks_a_numbered_index(index):
    y = pd.Series(np.arange(40.0), index)

    def after(rows):
        return ARIMA((0, 1, 0)).fit(y.iloc[:30]).update(rows).series_.values[29:]

    assert_array_equal(after(y.iloc[[31, 33]]), [29, np.nan, 31, np.nan, 33])
    assert_array_equal(after(pd.Series([30, 31])), [29, 30, 31])
    for rows in (y, y.iloc[29:], y.iloc[:29:-1]):
        assert_array_equal(after(rows), y.iloc[29:])
    with pytest.raises(ValueError, match="numbered from 0"):
        after(pd.Series(np.arange(30.0, 70)))


def test_numbers_beyond_64_bits_give_way_to_positions():
    y = pd.Series(1.0, np.arange(9, dtype=np.uint64) + 2**63)
    assert read_series(y).timeline.next_labels(1)[0] == 9


def test_dropped_rows_cannot_shift_the_seasons(rng):
    y = pd.Series(rng.standard_normal(60)).drop([40, 41])
    with pytest.raises(ValueError, match="skips numbers after row 39"):
        ARIMA((0, 0, 0), (0, 1, 0), period=np.int64(12)).fit(y)
    with pytest.raises(ValueError, match="skips numbers"):
        forecast_many(AutoARIMA(period=12), [y], 1)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "times", [np.arange(1990, 2000), np.arange(10).astype("m8[h]").astype("m8[ms]")]
)
def test_a_column_of_years_or_durations_is_the_index(library, times):
    timeline = read_series(library({"sales": np.ones(9), "year": times[:9]})).timeline
    assert_array_equal(timeline.next_labels(1), times[9:])


def test_future_regressors_with_shuffled_numbers_are_refused(rng):
    X = pd.DataFrame(rng.standard_normal((40, 2)))
    model = ARIMA((0, 0, 0)).fit(rng.standard_normal(40), X)
    with pytest.raises(ValueError, match="by position"):
        model.forecast(3, X[[1, 0]][:3])


def test_later_hours_need_a_zone_if_the_series_has_one():
    y = pd.Series(1.0, HOURS)
    with pytest.raises(ValueError, match="time zone"):
        ARIMA().fit(y[:30]).update(y[30:].tz_localize(None))


def test_a_polars_time_that_summer_time_skips_moves_on_an_hour():
    ends = datetime(2020, 3, 1, 2, 30), datetime(2020, 3, 28, 2, 30)
    days = pl.datetime_range(*ends, "1d", eager=True).dt.replace_time_zone("Europe/Paris")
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
    table = shuffled.assign(year=shuffled["year"] ** 3 % 997)
    with pytest.raises(ValueError, match="Cannot tell the time_column"):
        forecast_many(AutoARIMA(), table, 1, id_column="shop", value_column="sales")
