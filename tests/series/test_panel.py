import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from tests.contract import Contract
from tests.series.contract import as_array, wave
from untaught import (
    AR,
    ARIMA,
    AutoARIMA,
    AutoForecaster,
    PanelForecaster,
    backtest,
    forecast_many,
    load,
    save,
)
from untaught._runtime import tuning

COLUMNS = ["mean", "std", "lower", "upper"]
MONTHS = pd.date_range("2015", periods=72, freq="MS", name="month")
LIBRARIES = {
    "pandas": lambda table: table,
    "polars": pl.from_pandas,
    "Arrow": lambda table: pa.Table.from_pandas(table, preserve_index=False),
    "Dask": lambda table: dd.from_pandas(table.reset_index(drop=True), npartitions=3),
}


class TestPanelForecaster(Contract):
    model = PanelForecaster(shared=False)
    n_large = 1000
    n_huge = 10_000_000

    def data(self, n):
        return (wave(n // 40 * 40).reshape(-1, 40),)

    def answer(self, model, data):
        return np.array([as_array(one) for one in model.forecast(3)])

    def long_fit(self):
        return PanelForecaster(AutoARIMA(period=24)), (np.tile(wave(2000), (3000, 1)),)

    def huge_fit(self):
        times, n_series = pd.date_range("2000", periods=100, freq="MS"), self.n_huge // 100
        keys = {"unique_id": np.arange(n_series).repeat(100), "ds": np.tile(times, n_series)}
        return PanelForecaster(AR(1)), (pd.DataFrame(keys | {"y": wave(self.n_huge)}),)


def own(model=None, **parameters):
    return PanelForecaster(model, shared=False, **parameters)


def as_pandas(table):
    return table if isinstance(table, pd.DataFrame) else table.to_pandas()


@pytest.fixture
def series():
    starts = {("north", 7): 0, ("north", 3): 12, ("south", 7): 5}
    return {name: pd.Series(wave(72, k) + k, MONTHS)[k:] for name, k in starts.items()}


@pytest.fixture
def long(series):
    table = pd.concat(series, names=["store", "item"]).rename("sales").reset_index()
    return table.assign(item="item " + table["item"].astype(str))


def each_alone(model, series, steps=3):
    return np.hstack([as_array(clone(model).fit(y).forecast(steps)) for y in series]).T


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_long_table_gives_each_series_own_forecast_in_kind(library, long, series, monkeypatch):
    monkeypatch.setattr(tuning, "PANEL_GROUP_POINTS", 12)
    table = LIBRARIES[library](long)
    model = own().fit(table)
    result = model.forecast(3)
    assert type(result) is (pd.DataFrame if library == "Dask" else type(table))
    result = as_pandas(result)
    assert list(result) == ["store", "item", "month", *COLUMNS]
    assert result["item"].tolist() == ["item 7"] * 3 + ["item 3"] * 3 + ["item 7"] * 3
    assert result["month"].tolist() == pd.date_range("2021", periods=3, freq="MS").tolist() * 3
    assert_array_equal(result[COLUMNS], each_alone(AutoForecaster(), series.values()))
    assert_array_equal(model.models_["north", "item 3"].forecast(3).mean, result["mean"][3:6])
    assert (len(model.models_), model.failures_) == (3, {})


def test_an_index_of_three_levels_has_a_series_for_each_pair(series):
    y = pd.concat(series, names=["store", "item"])
    result = own(AR()).fit(y.sample(frac=1, random_state=0)).forecast(3)
    assert result.index.names == ["store", "item", "month"]
    assert_array_equal(result.sort_index(), each_alone(AR(), map(series.get, sorted(series))))


@pytest.mark.parametrize("library", ["pandas", "polars", "Arrow"])
@pytest.mark.parametrize(
    "ids", [np.int16([9, 2, 5]), pd.Categorical(["b", "a", "c"]), MONTHS[:3], [0.5, 2, 1]], ids=type
)
def test_names_of_any_type_come_back_in_that_type(library, ids):
    table = pd.DataFrame({"key": pd.Series(ids).repeat(30).array, "day": [*MONTHS[:30].date] * 3})
    table = LIBRARIES[library](table.assign(y=wave(90)))
    result = own(AR(1), id_column="key").fit(table).forecast(1)
    assert as_pandas(result)["key"].tolist() == list(ids)
    assert as_pandas(result)["key"].dtype == as_pandas(table)["key"].dtype
    if library != "pandas":
        assert as_pandas(result)["day"].dtype == as_pandas(table)["day"].dtype


def test_a_table_of_numbers_alone(rng):
    table = pd.DataFrame({"week": [*range(1, 31)] * 40, "shop_id": np.arange(40).repeat(30)})
    table["amount"] = rng.poisson(20, len(table))
    result = own(AR(1)).fit(table).forecast(1)
    assert (result["shop_id"].tolist(), set(result["week"])) == (list(range(40)), {31})
    unnamed = table.rename(columns={"shop_id": "shop"})
    with pytest.raises(ValueError, match="time_column"):
        own().fit(unnamed)
    assert_array_equal(own(AR(1), time_column="week").fit(unnamed).forecast(1), result)


def test_text_that_is_fixed_is_a_name_and_text_that_changes_a_regressor(long, rng):
    table = long.assign(region="west", offer=rng.choice(["on", "off"], len(long)))
    table["sales"] += 5 * (table["offer"] == "on")
    model = own(AR(2)).fit(table)
    assert model.names_[0] == ("north", "item 7", "west")
    next_month = pd.DataFrame({"month": [pd.Timestamp("2021")]})
    on, off = (model.forecast(1, next_month.assign(offer=offer))["mean"] for offer in ("on", "off"))
    assert_allclose(on - off, 5, atol=0.5)


@pytest.mark.parametrize("library", LIBRARIES)
def test_other_columns_are_regressors(library, series, rng):
    prices = [
        pd.DataFrame({"price": rng.random(75)}, pd.date_range("2015", periods=75, freq="MS"))
        for _ in series
    ]
    parts = {
        k: X.assign(y=y - 3 * X["price"])
        for k, (y, X) in enumerate(zip(series.values(), prices, strict=True))
    }
    table = pd.concat(parts, names=["unique_id", "ds"]).reset_index()
    past, future = table.dropna(), table[table["ds"] >= "2021"].drop(columns="y")
    model = own(ARIMA()).fit(LIBRARIES[library](past))
    expected = [
        ARIMA()
        .fit((known := part.dropna())["y"], known[["price"]])
        .forecast(3, part[["price"]][-3:])
        .mean
        for part in parts.values()
    ]
    assert_array_equal(
        as_pandas(model.forecast(3, LIBRARIES[library](future[::-1])))["mean"],
        np.concatenate(expected),
    )
    for call in lambda: model.forecast(3), lambda: forecast_many(ARIMA(), past, 3):
        with pytest.raises(ValueError, match="'price'"):
            call()
    with pytest.warns(UserWarning, match="Series 2: X has no row for 2021-03"):
        assert len(model.forecast(3, future[:-1])) == 9


@pytest.fixture
def sums(rng):
    """Daily sales of 30 products, without the days on which one sold nothing."""
    days = pd.date_range("2024", periods=200)
    table = pd.DataFrame(
        {"product": np.arange(30).repeat(200).astype(str), "day": np.tile(days, 30)}
    )
    table["units"] = rng.poisson(0.5, len(table))
    return table[table["units"] > 0]


def test_absent_rows_are_zeros_or_gaps_and_never_a_guess(sums):
    with pytest.raises(ValueError, match="absent=0"):
        own().fit(sums)
    zeros, gaps = (own(absent=absent).fit(sums).forecast(7) for absent in (0, "gap"))
    assert set(zeros["day"]) == set(gaps["day"]) == set(pd.date_range("2024-07-19", periods=7))
    assert_allclose([zeros["mean"].mean(), gaps["mean"].mean()], [0.5, 1.27], rtol=0.15)
    wide = sums.pivot(index="day", columns="product", values="units")[zeros["product"].unique()]
    assert_array_equal(own(absent=0).fit(wide).forecast(7)["mean"].T.stack(), zeros["mean"])
    by_name = {name: wide[name].dropna() for name in wide}
    assert_array_equal(own(absent=0).fit(by_name).forecast(7)["0"].mean, zeros["mean"][:7])


def test_transactions_that_were_not_summed_are_refused(sums):
    with pytest.raises(ValueError, match=r"repeated.*Sum such rows"):
        own(absent=0).fit(pd.concat([sums, sums]))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("model", [AutoForecaster(), ARIMA((1, 1, 0), box_cox=0)], ids=repr)
def test_an_extract_may_overlap_revise_and_bring_new_series(library, model, long, series):
    form, is_old = LIBRARIES[library], (long["month"] < "2020") & (long["store"] == "north")
    first = long[is_old].copy()
    first.loc[first.index[-1], "sales"] -= 1
    panel = own(model).fit(form(first))
    assert panel.update(form(long[(long["month"] >= "2019-10") | ~is_old])) is panel
    a, b, new = series.values()
    fitted = (
        clone(model).fit(a[:"2019"]),
        clone(model).fit(b[:"2019"] - (b[:"2019"].index == "2019-12")),
    )
    expected = [fitted[0].update(a), fitted[1].update(b), clone(model).fit(new)]
    result = as_pandas(panel.forecast(3))
    assert_allclose(result[COLUMNS], np.hstack([as_array(one.forecast(3)) for one in expected]).T)
    assert_allclose(panel.models_["north", "item 3"].forecast(3).mean, result["mean"][3:6])
    assert_array_equal(panel.history(("north", "item 3")), b)


def test_a_series_without_news_has_zeros_up_to_the_new_origin(sums):
    is_old = sums["day"] < "2024-07"
    model = own(absent=0).fit(sums[is_old]).update(sums[~is_old & (sums["product"] != "3")])
    assert model.history("3")["2024-07":].tolist() == [0] * 18
    assert model.history("4").sum() == sums[sums["product"] == "4"]["units"].sum()


@pytest.mark.parametrize(
    "form", [list, lambda rows: dict(enumerate(rows)), lambda rows: pd.DataFrame(rows.T)]
)
def test_undated_series_go_on_where_they_ended(form):
    rows = wave(150).reshape(3, 50)
    model = own(AR(2)).fit(form(rows[:, :40])).update(form(rows[:, 40:]))
    for i, y in enumerate(rows):
        expected = AR(2).fit(y[:40]).update(y[40:]).forecast(3)
        assert_allclose(model.forecast_each([i], 3)[i].quantile(0.9), expected.quantile(0.9))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: pd.concat([rows, rows[-1:]]), "repeated"),
        (
            lambda rows: rows.assign(month=rows["month"] + pd.Timedelta("9D")),
            "not on the panel's grid",
        ),
        (lambda rows: rows.assign(price=1), "without the regressors"),
        (lambda rows: rows.drop(columns="item"), "no id_column 'item'"),
    ],
)
def test_a_bad_extract_changes_nothing(long, change, cause):
    model = own(AR(1)).fit(long[long["month"] < "2020"])
    before = model.forecast(2)
    with pytest.raises(ValueError, match=cause):
        model.update(change(long[long["month"] >= "2020"]))
    pd.testing.assert_frame_equal(model.forecast(2), before)


def test_a_short_series_gets_the_naive_forecast_until_it_has_grown(long):
    young = long[(long["store"] == "north") | (long["month"] >= "2019-11")]
    with pytest.warns(UserWarning, match="1 of 3 series: 1 get the naive") as caught:
        model = own(ARIMA((2, 1, 2))).fit(young[young["month"] < "2020"])
    assert len(caught) == 1 and "too short" in model.failures_["south", "item 7"]
    before, last = model.history(("south", "item 7"))
    found = model.forecast(4)[-4:]
    assert_allclose(
        found[["mean", "std"]].T, [[last] * 4, abs(last - before) * np.sqrt([1, 2, 3, 4])]
    )
    assert "too short" in model.summary() and len(model.models_) == 2
    assert model.update(young).failures_ == {}


def test_a_bad_parameter_or_every_series_failing_is_an_error(long):
    with pytest.raises(ValueError, match="period"):
        own(AutoARIMA(D=1, period=1)).fit(long)
    with pytest.raises(ValueError, match=r"(?s)None of the series.*too short"):
        own(ARIMA((5, 1, 5))).fit(long[long["month"] >= "2020-10"])


def test_the_same_warning_in_many_series_is_one_that_names_them():
    series = {f"s{i}": wave(30, i) for i in range(50)}
    with pytest.warns(UserWarning, match="'s0', 's1'.* and 45 more: Dropped") as caught:
        forecast_many(ARIMA(), series, 2, np.ones((32, 1)))
    assert len(caught) == 1


def test_outliers_are_listed(long):
    long.loc[30, "sales"] = 1e9
    with pytest.warns(UserWarning, match="'north', 'item 7'.*outliers"):
        model = own().fit(long)
    assert model.outliers_ == {("north", "item 7"): [30]}


def test_several_levels_give_columns_for_each(long):
    model = own(AR(1)).fit(long)
    result = model.forecast(2, level=[0.8, 0.95])
    assert list(result)[3:] == ["mean", "std", "lower_80", "upper_80", "lower_95", "upper_95"]
    assert_array_equal(result["upper_80"], model.forecast(2, level=0.8)["upper"])


@pytest.mark.parametrize("refit", [True, False])
def test_a_backtest_scores_each_series_as_its_own_would(long, series, refit):
    options = {"n_origins": 3, "stride": 4, "refit": refit}
    result = backtest(AR(2), long, 4, **options)
    alone = [backtest(AR(2), y, 4, **options) for y in series.values()]
    scores = result.by_series()
    assert scores["store"].tolist() == ["north", "north", "south"]
    for name in "mae", "rmse", "mase", "smape", "coverage", "interval_score":
        assert_allclose(scores[name], [getattr(one, name) for one in alone])
    assert_allclose(result.mase, scores["mase"].mean())
    assert_allclose(result.naive.upper, [one.naive.upper for one in alone])
    assert_allclose(result.seasonal_naive.upper, [one.seasonal_naive.upper for one in alone])
    pd.testing.assert_frame_equal(
        result.to_frame()[:12].drop(columns=["store", "item"]), alone[0].to_frame()
    )
    assert "3 series" in result.summary()


def test_no_future_of_any_series_reaches_a_backtests_forecasts(long):
    late = long[(long["store"] == "north") | (long["month"] >= "2020-03")]
    changed = late.assign(sales=late["sales"].where(late["month"] < "2020", 2 * late["sales"]))
    models = {"panel": PanelForecaster(), "AR": AR(1)}
    first, second = (backtest(models, table, 6, n_origins=2, stride=6) for table in (late, changed))
    for name in models:
        assert_array_equal(first[name].upper[:, 0], second[name].upper[:, 0])
        assert np.isnan(first[name].actual[2, 0]).all() and np.isfinite(first[name].mae)
    assert first.to_frame()["model"].nunique() == 2


@pytest.mark.parametrize("library", ["pandas", "polars", "Arrow"])
def test_a_saved_panel_lives_on(library, long, tmp_path):
    form = LIBRARIES[library]
    first = long[long["month"] < "2019"]
    model = own(absent="gap").fit(form(first)).update(form(first[-1:].assign(sales=17.0)))
    save(model, tmp_path / "panel.npz")
    copy, rest = load(tmp_path / "panel.npz"), form(long[long["month"] >= "2019"])
    for one in model, copy:
        one.update(rest)
    pd.testing.assert_frame_equal(as_pandas(copy.forecast(3)), as_pandas(model.forecast(3)))
    assert_array_equal(
        copy.models_["south", "item 7"].forecast(3).mean, as_pandas(model.forecast(3))["mean"][6:]
    )


def test_years_and_months_in_an_index_are_not_taken_for_names(long):
    parts = [
        long["store"],
        long["item"],
        long["month"].dt.year.rename("year"),
        long["month"].dt.month,
    ]
    with pytest.raises(ValueError, match="together be the time"):
        own().fit(long["sales"].set_axis(pd.MultiIndex.from_arrays(parts)))


def test_blank_rows_and_an_extract_with_little_or_no_news(long):
    model = own(AR(1)).fit(long.reindex(range(len(long) + 2)))
    pd.testing.assert_frame_equal(
        model.update(long[:0]).forecast(2), own(AR(1)).fit(long).forecast(2)
    )
    model.update(long[:1].assign(month="2021-01-01"))
    assert set(model.forecast(1)["month"]) == {pd.Timestamp("2021-02")}


def eventful(rng):
    """Daily sales with prices, and most of what the preparation has a rule for."""
    days, parts = pd.date_range("2023-11", periods=400, name="ds"), {}
    for k, start in enumerate([0, 0, 3, 9, 20, 70]):
        price = rng.uniform(2, 3, 400)
        y = 50 + 5 * np.sin(np.arange(400) * 2 * np.pi / 7) - 4 * price + rng.normal(size=400)
        parts[k] = pd.DataFrame({"y": y - 9 * days.isin(HOLIDAYS["feast"]), "price": price}, days)
        parts[k] = parts[k][start:].copy()
    parts[0].iloc[[0, 50, 51, 349, 350, 370], 1] = np.nan
    parts[1].iloc[[30, 349], 0] = 9000, 900  # the second is the last of the first extract
    parts[2].iloc[[40, 380], 1] = 999
    parts[3].iloc[[60, 61, -3], 0] = np.nan, np.nan, 9000
    return parts


HOLIDAYS = {
    "feast": pd.to_datetime(["2024-03-05", "2024-11-01", "2024-12-07"]),
    "fair": ["2023-12-02"],
}


@pytest.mark.filterwarnings("ignore:.*outlier")
@pytest.mark.parametrize("priced", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        AutoForecaster(holidays=HOLIDAYS),
        AutoARIMA(period=(7, 30.5), box_cox="auto", max_p=1, max_q=1),
        ARIMA((1, 0, 0), constant=False, box_cox=0.5),
        AR(3, holidays=HOLIDAYS["feast"]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_batch_is_fitted_and_updated_as_each_series_is(model, priced, rng, tmp_path):
    parts = eventful(rng)
    future = (
        pd.DataFrame({"price": 2.5}, pd.date_range("2024-12-05", periods=5)) if priced else None
    )

    def table(start, stop):
        rows = {
            k: part[start:stop] if priced else part[start:stop][["y"]] for k, part in parts.items()
        }
        return pd.concat(rows, names=["unique_id"]).reset_index()

    def arguments(k, start, stop):
        return parts[k]["y"][start:stop], parts[k][["price"]][start:stop] if priced else None

    def assert_same(rtol):
        X = None if future is None else future.to_numpy()
        expected = [as_array(one.forecast(5, X)) for one in each]
        assert_allclose(panel.forecast(5, X)[COLUMNS], np.hstack(expected).T, rtol=rtol)
        wild = {k: one.outliers_.tolist() for k, one in enumerate(each) if len(one.outliers_)}
        assert {k: found.tolist() for k, found in panel.outliers_.items()} == wild

    panel = own(model).fit(table(None, "2024-10-15"))
    each = [clone(model).fit(*arguments(k, None, "2024-10-15")) for k in parts]
    assert len(panel._fit_.alone) == isinstance(model, AutoForecaster)
    assert_same(0)
    parts[4].loc["2024-10-12", "y"] += 1
    for span in ("2024-10-10", "2024-10-20"), ("2024-10-21", "2024-10-23"), ("2024-10-24", None):
        panel.update(table(*span))
        for k, one in enumerate(each):
            one.update(*arguments(k, *span))
        assert_same(1e-9)
    save(panel, tmp_path / "panel.npz")
    panel = load(tmp_path / "panel.npz")
    assert_same(1e-9)
    assert_allclose(*(as_array(one.forecast(5, future)) for one in (panel.models_[4], each[4])))


def test_a_value_outside_a_transform_costs_only_its_own_series():
    rows = wave(150).reshape(3, 50)
    rows[1, 10] = rows[2, 45] = 0
    model = own(ARIMA((1, 0, 0), box_cox=0, outliers="keep"))
    with pytest.warns(UserWarning, match="Series 1: box_cox needs positive"):
        model.fit(rows[:, :40])
    with pytest.warns(UserWarning, match="Series 2: box_cox needs positive.*row 45"):
        model.update(rows[:, 40:])
    assert list(model.models_) == [0]
    assert model.forecast(1)[2].mean == rows[2, -1]


def test_many_extracts_leave_few_layers_and_never_copy_the_history(rng):
    table = pd.DataFrame({"unique_id": np.arange(5).repeat(400), "ds": [*range(400)] * 5})
    table = table.assign(y=rng.normal(size=2000))
    table = table[(table["unique_id"] < 4) | (table["ds"] > 320)]
    model = own(AR(1)).fit(table[table["ds"] < 300])
    history = model._fit_.panel.points.layers[0][1]
    for stop in range(340, 401, 3):
        model.update(table[table["ds"].between(stop - 5 if stop > 340 else 300, stop - 1)])
        assert len(model._fit_.panel.points.layers) < 7
    assert model._fit_.panel.points.layers[0][1] is history
    for name, rows in table.groupby("unique_id"):
        assert_array_equal(model.history(name), rows["y"])


def test_years_as_text_are_the_times_of_a_melted_table(rng):
    wide = pd.DataFrame(rng.random((3, 20)), columns=list(map(str, range(2000, 2020))))
    table = wide.assign(code=["1", "2", "3"]).melt("code", var_name="year")
    result = own(AR(1)).fit(table).forecast(1)
    assert (result["code"].tolist(), set(result["year"])) == (["1", "2", "3"], {2020})


def test_stamps_that_are_a_little_late_share_their_hour(rng):
    hours = pd.date_range("2024", periods=60, freq="h")
    table = pd.DataFrame({"meter": [*"abc"] * 60, "at": hours.repeat(3), "load": wave(180)})
    late = table.assign(at=table["at"] + pd.to_timedelta(rng.integers(0, 20, 180), "s"))
    found, expected = (own().fit(t[:150]).update(t[150:]).forecast(2) for t in (late, table))
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize(
    "times",
    [
        MONTHS,
        pd.bdate_range("2024", periods=72),
        pd.date_range("2024", periods=24 * 12, freq="h").to_series().between_time("9:00", "14:00"),
        np.arange(1950, 2022),
    ],
    ids=["months", "working days", "opening hours", "years"],
)
def test_rows_from_before_a_series_first_have_it_fitted_again(times, tmp_path):
    table = pd.DataFrame({"key": [*"abc"] * 72, "t": np.repeat(np.array(times), 3), "y": wave(216)})
    first = table[(table.index >= 30) & (table["key"] < "c")].drop(index=[31, 34])
    model = own(AR(2), absent=0).fit(first).update(table[table["key"] > "a"].drop(index=4))
    save(model, tmp_path / "panel.npz")
    model = load(tmp_path / "panel.npz")
    expected = own(AR(2), absent=0).fit(table.drop(index=[4, *range(0, 30, 3)]))
    for name in "abc":
        pd.testing.assert_series_equal(model.history(name), expected.history(name))
    pd.testing.assert_frame_equal(
        *(one.forecast(2).sort_values(["key", "t"], ignore_index=True) for one in (model, expected))
    )


def test_names_in_another_type_are_not_new_series():
    with pytest.raises(TypeError, match="another type"):
        own().fit({1: wave(30), 2: wave(30)}).update({"2": wave(3)})


def test_a_constant_series_is_fitted_again_once_it_varies():
    rows = wave(160).reshape(2, 80)
    rows[0, :40] = 10
    panel, alone = own().fit(rows[:, :40]), AutoForecaster().fit(rows[0, :40])
    for part in rows[:, 40:50], rows[:, 50:]:
        found, expected = panel.update(part).forecast(3)[0], alone.update(part[0]).forecast(3)
        assert_allclose(as_array(found), as_array(expected))
