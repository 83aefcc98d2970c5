import _thread
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from tests.contract import threads
from tests.series.contract import as_array, dated, wave
from untaught import AR, ARIMA, AutoARIMA, forecast_many

COLUMNS = ["mean", "std", "lower", "upper"]


def single(y, model=None):
    return clone(model or AutoARIMA()).fit(y).forecast(3)


@pytest.fixture
def named():
    west = dated(wave(50))
    return {
        "west": west,
        "east": dated(wave(61, 1), start=west.index[0] - pd.DateOffset(months=11)),
    }


@pytest.fixture
def long(named):
    table = pd.concat(named, names=["shop", "month"]).rename("sales").reset_index()
    return table.sample(frac=1, random_state=1).sort_values("shop", ascending=False)


@pytest.mark.parametrize(
    "model", [AutoARIMA(period=12), ARIMA((1, 1, 1)), ARIMA(box_cox=0), AR()], ids=repr
)
def test_each_result_is_that_of_a_single_fit_on_any_number_of_threads(model, isa):
    series = [wave(n, n) + np.arange(n) / (n % 7 + 1) for n in range(20, 130, 9)]
    series[3][[0, 7]] = np.nan
    series[4] = series[4].astype(np.float32)
    expected = [as_array(single(y, model)) for y in series]
    for count in (1, 3):
        with threads(count):
            assert_array_equal(list(map(as_array, forecast_many(model, series, 3))), expected)
    assert not hasattr(model, "sigma2_")


def test_a_dict_keeps_its_keys_and_each_series_its_calendar():
    series = {"months": dated(wave(60)), ("a", 1): dated(wave(40), "QS"), 7: list(wave(9))}
    forecasts = forecast_many(AutoARIMA(), series, 3)
    assert list(forecasts) == list(series)
    for name, y in series.items():
        pd.testing.assert_frame_equal(forecasts[name].to_frame(), single(y).to_frame())


def test_bad_series_get_the_naive_forecast_or_none_and_one_warning():
    series = {"good": wave(30), "text": [1, "?"], "short": [1.0], "void": [np.nan], "none": None}
    with pytest.warns(UserWarning, match="4 of 5") as caught:
        forecasts = forecast_many(ARIMA(), series, 3)
    assert [name for name, one in forecasts.items() if one is None] == ["text", "void", "none"]
    assert forecasts["short"].mean.tolist() == [1, 1, 1]
    (message,) = [str(warning.message) for warning in caught]
    assert "'text': y has '?' at row 1" in message
    assert "'short': y is too short" in message


@pytest.mark.parametrize("model", [ARIMA(order=(1, -1, 0)), AR(order=-1)])
def test_a_bad_parameter_is_an_error(model):
    with pytest.raises(ValueError, match="order"):
        forecast_many(model, [wave(30)], 3)


def test_a_wide_table_gives_a_wide_table(named):
    wide = pd.concat(named, axis=1, sort=True)
    with pytest.warns(UserWarning, match="'void'"):
        result = forecast_many(AutoARIMA(), wide.assign(void=np.nan), 3)
    assert result["mean"].columns.tolist() == ["west", "east"]
    for name in wide:
        expected = single(wide[name]).to_frame()
        pd.testing.assert_frame_equal(result.xs(name, axis=1, level=1), expected)
    in_polars = forecast_many(AutoARIMA(), pl.from_pandas(wide.reset_index(names="month")), 3)
    assert_array_equal(in_polars["east_upper"], result["upper"]["east"])
    assert_array_equal(in_polars["month"], result.index)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_a_long_table_in_any_order_gives_a_long_table(library, long, named):
    table = library(long)
    result = forecast_many(AutoARIMA(), table, 3)
    assert type(result) is type(table)
    assert list(result.columns) == ["shop", "month", *COLUMNS]
    expected = pd.concat(single(y).to_frame() for y in named.values())
    assert list(result["shop"]) == ["west"] * 3 + ["east"] * 3
    assert_array_equal(result["month"], expected.index)
    assert_array_equal(result[COLUMNS], expected)


def test_other_layouts_of_a_long_table(long):
    def means(table, **columns):
        return forecast_many(AutoARIMA(period=12), table, 3, **columns)["mean"]

    expected, numbered = means(long), long.assign(shop=(long["shop"] == "east") * 1)
    indexed = means(long.set_index(["shop", "month"])["sales"])
    assert indexed.index.names == ["shop", "month"]
    for answer in [
        indexed,
        means(long.set_index("month")),
        means(long.set_index("month", drop=False)),
        means(long.astype({"shop": "category", "sales": "Float64"})),
        means(numbered.set_axis(["unique_id", "ds", "y"], axis=1)),
        means(numbered, id_column="shop"),
        means(long.assign(month=long["month"].rank(method="dense")), time_column="month"),
    ]:
        assert_array_equal(answer, expected)
    assert_array_equal(means(numbered), expected)
    with pytest.raises(ValueError, match="value_column"):
        means(numbered.assign(cost=0.5))


def test_a_repeated_time_costs_only_its_own_series(long):
    with pytest.warns(UserWarning, match="'west'.*repeated"):
        result = forecast_many(AutoARIMA(), pd.concat([long, long[:1]]), 3)
    assert result["shop"].tolist() == ["east"] * 3


def test_no_series_and_a_single_series():
    assert forecast_many(AutoARIMA(), [], 3) == []
    with pytest.raises(TypeError, match="not series"):
        forecast_many(AutoARIMA(), wave(30), 3)


def test_progress_counts_the_series(capsys):
    forecast_many(AutoARIMA(), [wave(30)] * 7, 3, verbose=True)
    assert "7/7" in capsys.readouterr().err


def test_ctrl_c_stops_all_threads():
    series = [wave(2000)] * 3000
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        forecast_many(AutoARIMA(period=168), series, 3)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_years_as_integers_have_gaps_and_are_continued(library):
    y = wave(30)
    y[7] = np.nan
    years, known = np.arange(1990, 2020), np.isfinite(y)
    long = library({"shop": ["a"] * 29, "year": years[known], "sales": y[known]})
    result = forecast_many(AutoARIMA(), long, 3)
    assert list(result["year"]) == [2020, 2021, 2022]
    assert_array_equal(result["mean"], single(y).mean)
    wide = forecast_many(AutoARIMA(), library({"year": years, "a": y, "b": y}), 3)
    assert list(wide.index if library is pd.DataFrame else wide["year"]) == [2020, 2021, 2022]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_dates_as_text_are_read_unless_they_are_ambiguous(library, long):
    def forecast(pattern, rows=long):
        table = rows.assign(month=rows["month"].dt.strftime(pattern))
        return forecast_many(AutoARIMA(), library(table), 3, time_column="month")

    for pattern in ("%Y-%m", "%d/%m/%Y", "%m/%d/%Y"):
        assert_array_equal(forecast(pattern)["mean"], forecast_many(AutoARIMA(), long, 3)["mean"])
    with pytest.raises(ValueError, match="ambiguous"):
        forecast("%d/%m/%Y", long[long["month"].dt.year == 2002])
    with pytest.raises(ValueError, match="'month' must hold dates"):
        forecast("month %m of %Y")


def test_regressors_come_as_the_series_do(named, long, rng):
    months = pd.date_range("1999", periods=80, freq="MS", name="month")
    X = {name: pd.DataFrame(rng.random((80, 2)), months, ["price", "heat"]) for name in named}

    def own_rows(y, X):
        return X[y.index[0] :][: len(y) + 3]

    def expected(X):
        pairs = [(named[name], own_rows(named[name], X[name])) for name in named]
        return np.concatenate([ARIMA().fit(y, x[:-3]).forecast(3, x[-3:]).mean for y, x in pairs])

    def means(series, X):
        result = forecast_many(ARIMA(), series, 3, X)
        if isinstance(result, dict | list):
            each = result.values() if isinstance(result, dict) else result
            return np.concatenate([one.mean for one in each])
        return result["mean"]

    table = pd.concat(X, names=["shop"]).reset_index().sample(frac=1, random_state=0)
    for answer in [
        means(named, X),
        means([y.values for y in named.values()], [own_rows(named[k], X[k]).values for k in X]),
        means(long, table),
        means(long.merge(table), table),
        means(long.set_index(["shop", "month"]), table.set_index(["shop", "month"])),
        means(pl.from_pandas(long), pl.from_pandas(table)),
    ]:
        assert_array_equal(answer, expected(X))
    for series, shared in [(named, X["east"]), (long, X["east"].reset_index())]:
        assert_array_equal(means(series, shared), expected(dict.fromkeys(named, X["east"])))
    with pytest.raises(ValueError, match=r"(?s)'west': X has no row for 2005-03.*'east': X has no"):
        forecast_many(ARIMA(), named, 3, {"west": X["west"][:"2005-02"]})
