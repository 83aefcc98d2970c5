"""Anomaly detection is written once, and holds for every model that reconstructs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from untaught import ICA, PCA, Autoencoder, FeatureSelector, VariationalAutoencoder
from untaught._runtime import tuning

BRIEFLY = {"max_epochs": 20, "random_state": 0}
MODELS = [PCA(2), Autoencoder(2, **BRIEFLY), VariationalAutoencoder(2, **BRIEFLY)]
PLANTED = {40: "c3", 7: "c0", 333: "c9"}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    angles = np.linspace(0, np.pi, 12, endpoint=False)
    X = rng.standard_normal((600, 2)) @ [np.cos(angles), np.sin(angles)]
    X += 0.03 * rng.standard_normal(X.shape)
    table = pd.DataFrame(X, np.arange(600) + 1000, [f"c{j}" for j in range(12)])
    for size, (row, column) in zip([2, -1.5, 1], PLANTED.items(), strict=True):
        table.loc[row + 1000, column] += size
    return table


@pytest.fixture(scope="module", params=MODELS, ids=lambda model: type(model).__name__)
def model(request, table):
    return clone(request.param).fit(table)


def test_planted_anomalies_rank_first_with_their_columns(model, table):
    found = model.anomalies(table, top=3)
    assert found.rows.tolist() == list(PLANTED)
    assert found.labels == [row + 1000 for row in PLANTED]
    assert [columns[0] for columns in found.columns] == list(PLANTED.values())
    assert all(shares.sum() >= 0.8 > shares[:-1].sum() for shares in found.shares)
    assert_allclose(found.errors, model.reconstruction_error(table, scaled=True)[found.rows])
    assert found.to_frame().loc[1007, "columns"][0] == "c0"
    assert repr(found).splitlines()[1].split()[::3][:2] == ["1040", "c3"]


def test_errors_are_those_of_the_round_trip(model, table):
    cells = np.square(table - model.inverse_transform(model.transform(table))).to_numpy()
    assert_allclose(model.reconstruction_error(table, by="cell"), cells, atol=1e-6)
    assert_allclose(model.reconstruction_error(table), cells.mean(axis=1), atol=1e-6)
    assert isinstance(model, PCA) or model.score(table) == pytest.approx(-cells.mean(), rel=1e-4)


def test_gaps_have_no_error_and_take_no_blame(model, table):
    holes = table.mask(np.random.default_rng(0).random(table.shape) < 0.2)
    holes.iloc[list(PLANTED)], holes.iloc[3] = table.iloc[list(PLANTED)], np.nan
    holes.iloc[40, 5] = np.nan
    cells, scores = model.reconstruction_error(holes, by="cell"), model.outlier_scores(holes)
    assert_array_equal(np.isnan(cells), holes.isna())
    errors = model.reconstruction_error(holes)
    assert_allclose(errors, pd.DataFrame(cells).mean(axis=1), rtol=1e-6)
    assert np.flatnonzero(np.isnan(scores)).tolist() == [3] and np.isfinite(model.score(holes))
    assert not np.nansum(model.outlier_scores(holes, by="cell")[holes.isna()])
    found = model.anomalies(holes, top=3)
    assert [columns[0] for columns in found.columns] == list(PLANTED.values())
    assert_allclose(found.errors, model.reconstruction_error(holes, scaled=True)[list(PLANTED)])


@pytest.mark.parametrize("verb", ["reconstruction_error", "outlier_scores", "anomalies"])
def test_a_model_that_takes_no_gaps_locates_one(table, verb):
    with pytest.raises(ValueError, match=r"NaN.*row 2, column 'c1'"):
        getattr(FeatureSelector(2).fit(table), verb)(table.replace(table.iloc[2, 1], np.nan))


def test_bad_codes_are_refused(model):
    with pytest.raises(ValueError, match=r"3 columns.*codes have 2"):
        model.inverse_transform(np.zeros((1, 3)))
    with pytest.raises(ValueError, match="infinity at row 0, column 1"):
        model.inverse_transform([[0, np.inf]])


@pytest.mark.parametrize("unfitted", MODELS)
def test_scaled_models_find_anomalies_in_small_columns(unfitted, table):
    skewed = table * np.where(table.columns.isin(PLANTED.values()), 1e-6, 1e3)
    model = (
        clone(unfitted)
        .set_params(**{name: True for name in unfitted.get_params() if name == "scale"})
        .fit(skewed)
    )
    assert model.anomalies(skewed, top=3).rows.tolist() == list(PLANTED)


@pytest.mark.parametrize("unfitted", MODELS)
def test_a_change_in_a_constant_column_is_an_anomaly(unfitted, table):
    steady = table.assign(flag=5.0)
    model = clone(unfitted).fit(steady)
    steady.loc[1100, "flag"] = 9
    found = model.anomalies(steady, top=1)
    assert (found.labels, found.columns) == ([1100], [["flag"]])
    scaled = isinstance(model, VariationalAutoencoder)
    assert found.errors[0] == pytest.approx((600 if scaled else 16) / 13, rel=0.01)


@pytest.mark.parametrize("level", [0, 5])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_with_scaling_that_change_counts_the_same_in_any_units(table, dtype, level, unit):
    steady = table.assign(flag=level * unit)
    pca = PCA(2, scale=True).fit(steady)
    steady.loc[1100, "flag"] += 4 * unit
    cells = pca.reconstruction_error(steady.astype(dtype), by="cell", scaled=True)
    assert_array_equal(cells[:, -1], 600 * (steady.index == 1100))
    assert_allclose(pca.anomalies(steady.astype(dtype), 1).errors, cells[100].mean(), rtol=1e-5)
    assert pca.reconstruction_error(steady, by="cell")[100, -1] == pytest.approx(16 * unit**2)


@pytest.mark.parametrize("unfitted", [*MODELS, ICA(2), FeatureSelector(2), PCA(3, scale=True)])
@pytest.mark.parametrize(("n_samples", "n_wild"), [(12, 1), (600, 1), (600, 30)])
def test_a_sentinel_in_the_training_rows_ranks_first(unfitted, table, dtype, n_samples, n_wild):
    spoilt, rows = table[:n_samples].astype(dtype), 5 + 11 * np.arange(n_wild)
    spoilt.iloc[rows, 4] = -9999
    found = clone(unfitted).fit(spoilt).anomalies(spoilt, top=n_wild)
    assert sorted(found.rows) == rows.tolist()
    assert [columns[0] for columns in found.columns] == ["c4"] * n_wild


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("sentinel", [-99, -3.4e38])
@pytest.mark.parametrize("column", range(4))
def test_a_sentinel_is_blamed_on_its_own_column(iris, dtype, scale, sentinel, column):
    spoilt = iris.astype(dtype)
    spoilt[17, column] = sentinel
    for fitted_on in (iris, spoilt):
        found = PCA(2, scale=scale).fit(fitted_on).anomalies(spoilt, top=1)
        assert (found.labels, found.columns) == ([17], [[f"x{column}"]])


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_rows_are_ranked_though_float32_cannot_hold_their_errors(table, unit):
    scaled = (table * unit).astype(np.float32)
    assert PCA(2).fit(scaled).anomalies(scaled, top=3).rows.tolist() == list(PLANTED)


def test_a_row_that_the_code_has_learned_ranks_first_with_its_plain_error(iris):
    X = np.vstack([iris, [5.9, 3, 16.6, 1.8]])
    for pca in PCA(2).fit(X), PCA().fit(X):
        found = pca.anomalies(X, top=1)
        assert (found.labels, found.columns) == ([150], [["x2"]])
        assert_allclose(found.errors, pca.reconstruction_error(X)[150])


@pytest.mark.parametrize("unfitted", [*MODELS, PCA(), ICA(2, random_state=0), FeatureSelector(2)])
@pytest.mark.parametrize(("n_samples", "n_features"), [(90, 3), (3000, 10)])
def test_a_row_in_the_void_between_groups_ranks_first(unfitted, rng, n_samples, n_features):
    corners = 15 * np.linalg.qr(rng.standard_normal((n_features, 3)))[0].T
    X = corners[np.arange(n_samples) % 3] + rng.standard_normal((n_samples, n_features))
    X[0] = corners.mean(axis=0)
    assert clone(unfitted).fit(X).anomalies(X, top=1).labels == [0]


@pytest.mark.parametrize("count", [1, 2, 6])
def test_a_single_cloud_has_no_voids(rng, count):
    X = rng.standard_normal((2000, 8)) @ rng.standard_normal((8, 8))
    pca = PCA(count).fit(X)
    found = pca.anomalies(X, top=1.0)
    assert (found.scores < 1.5 * pca.outlier_scores(X)[found.rows] + 8).all()


@pytest.mark.parametrize(
    "unfitted", [*MODELS, PCA(), PCA(3, whiten=True), ICA(2), FeatureSelector(2, scale=True)]
)
def test_scores_are_distances_that_the_cells_add_up_to(unfitted, table):
    model = clone(unfitted).fit(table)
    scores, cells = model.outlier_scores(table), model.outlier_scores(table, by="cell")
    assert scores.mean() == pytest.approx(12, rel=0.3)
    assert_allclose(cells.sum(axis=1), scores)
    assert cells.min() >= 0
    assert [f"c{cells[row].argmax()}" for row in PLANTED] == list(PLANTED.values())
    assert_allclose(model.outlier_scores(table[7:8]), scores[7:8], rtol=1e-5)


def test_sentinels_stand_out_from_a_long_tail(rng):
    X = rng.lognormal(3, 1, (600, 1)) * rng.uniform(0.9, 1.1, (600, 4))
    X[[7, 70], 2] = -999, -9999
    found = PCA(2).fit(X).anomalies(X, top=2)
    assert (found.labels, found.columns) == ([70, 7], [["x2"], ["x2"]])


@pytest.mark.parametrize(
    "unfitted",
    [
        PCA(2, scale=True, whiten=True),
        ICA(2, random_state=0),
        FeatureSelector(2, scale=True),
        *MODELS[1:],
    ],
)
def test_subnormal_float32_gives_the_results_of_ordinary_numbers(unfitted, table):
    X = (1000 * table.to_numpy()).round().astype(np.float32)
    tiny = np.ldexp(X, -145)
    usual, model = clone(unfitted).fit(X), clone(unfitted).fit(tiny)
    expected, found = usual.anomalies(X, top=3), model.anomalies(tiny, top=3)
    assert (found.labels, found.columns) == (expected.labels, expected.columns)
    rebuilt = model.inverse_transform(model.transform(tiny))
    assert rebuilt.dtype == np.float32
    assert_allclose(np.ldexp(rebuilt, 145), usual.inverse_transform(usual.transform(X)), atol=1)
    cells = model.reconstruction_error(tiny, by="cell", scaled=True)
    assert_allclose(cells.mean(axis=1), model.reconstruction_error(tiny, scaled=True), rtol=1e-3)


def test_a_network_learns_from_a_subnormal_stream(table):
    da = pytest.importorskip("dask.array")
    tiny = np.ldexp((1000 * table.to_numpy()).round().astype(np.float32), -145)
    model = Autoencoder(2, **BRIEFLY).fit(da.from_array(tiny))
    assert model.anomalies(tiny, top=3).rows.tolist() == list(PLANTED)


def test_top_is_a_count_or_a_share(table):
    pca = PCA(2).fit(table)
    assert [len(pca.anomalies(table, top)) for top in (1, 0.07, 1.0, 10**9)] == [1, 42, 600, 600]
    for top in (0, 1.5, "3", None):
        with pytest.raises((TypeError, ValueError), match="top"):
            pca.anomalies(table, top)


def test_perfect_rows_tie_in_order_and_blame_nothing():
    found = PCA(1).fit(np.ones((5, 2))).anomalies(np.ones((5, 2)), top=2)
    assert (found.rows.tolist(), found.columns) == ([0, 1], [[], []])


def test_rows_that_threads_share_get_the_same_answers(rng, monkeypatch):
    X = rng.standard_normal((1500, 5)) @ rng.standard_normal((5, 5))
    X[::3, 1] = np.nan
    pca = PCA(2).fit(X)

    def answers():
        found = pca.anomalies(X, top=1.0).scores
        return found, pca.score_samples(X), pca.outlier_scores(X), pca.impute(X), pca.transform(X)

    whole = answers()
    monkeypatch.setattr(tuning, "PIECE_VALUES", 1)
    for expected, answer in zip(whole, answers(), strict=True):
        assert_allclose(answer, expected)
