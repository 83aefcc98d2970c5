import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import untaught as u
from tests.plot.reading import in_order, legend_texts, line, points
from untaught import plot


def test_scree_shows_shares_and_their_running_total(flowers):
    pca = u.PCA().fit(flowers)
    ax = plot.scree(pca)
    assert_array_equal([bar.get_height() for bar in ax.patches], pca.explained_variance_ratio_)
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("model", "label"),
    [
        (u.PCA(2).set_output(transform="pandas"), "PC1 (92.5% of the variance)"),
        (u.ICA(2, random_state=0), "source 1"),
        (u.FeatureSelector(2), "sepal length (cm)"),
        (u.VariationalAutoencoder(max_epochs=2), "code 1"),
    ],
)
def test_codes_of_every_reducer(flowers, species, model, label):
    ax = plot.codes(model.fit(flowers), flowers, species)
    assert_array_equal(in_order(points(ax)), in_order(np.asarray(model.transform(flowers))))
    assert ax.get_xlabel() == label and legend_texts(ax) == ["setosa", "versicolor", "virginica"]


def test_measurements_get_a_colour_scale(flowers):
    pca = u.PCA(1).fit(flowers)
    ax = plot.codes(pca, flowers, flowers.iloc[:, 0])
    rows = points(ax)[:, 1].astype(int)
    assert_array_equal(ax.collections[0].get_array(), flowers.iloc[rows, 0])
    assert ax.figure.axes[1].get_ylabel() == "sepal length (cm)"
    with pytest.raises(ValueError, match="two components"):
        plot.biplot(pca, flowers)
    with pytest.raises(ValueError, match="at most 0"):
        plot.codes(pca, flowers, components=(0, 1))


@pytest.mark.parametrize("whiten", [False, True])
def test_shadows_on_the_arrows_reconstruct_the_columns(flowers, whiten):
    pca = u.PCA(2, whiten=whiten).fit(flowers)
    ax = plot.biplot(pca, flowers)
    tips, codes = {name.get_text(): name.xy for name in ax.texts}, pca.transform(flowers)
    on_page = codes * [1, ax.get_aspect()]
    assert_allclose(*on_page.std(axis=0))
    ratios = on_page @ (np.array([tips[name] for name in flowers]) * [1, ax.get_aspect()]).T
    ratios /= pca.inverse_transform(codes) - pca.mean_
    assert_allclose(ratios, abs(ratios[0, 0]), rtol=1e-6)


def test_the_names_of_arrows_that_coincide_are_apart_and_in_sight():
    X = load_breast_cancer(as_frame=True).data
    ax = plot.biplot(u.PCA(scale=True).fit(X), X)
    ax.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in ax.texts if text.get_text()]
    assert len(boxes) == 10 and all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_arrows_too_short_to_see_are_left_out(flowers):
    X = flowers * [1000, 1, 1, 1]
    names = [text.get_text() for text in plot.biplot(u.PCA().fit(X), X).texts]
    assert names == ["", "sepal length (cm)"]
    assert not plot.biplot(u.PCA().fit(X), X, n_arrows=0).texts


def test_the_worst_of_a_million_rows_is_named(rng):
    X = rng.normal(size=(1_000_000, 2)) * [5, 1]
    X[777, 1] = 30
    ax = plot.reconstruction_errors(u.PCA(1).fit(X), X, top=1)
    assert [text.get_text() for text in ax.texts] == ["777"] and len(points(ax)) < 30_000


@pytest.mark.parametrize("scale", [False, True])
def test_the_rows_named_are_the_anomalies(flowers, scale):
    X = flowers * [1, 1, 100, 1]
    X.iloc[40, 1] = -999
    model = u.PCA(2, scale=scale).fit(X)
    found, ax = model.anomalies(X, top=3), plot.reconstruction_errors(model, X)
    assert_array_equal(ax.collections[1].get_offsets(), np.column_stack([found.rows, found.errors]))
    assert found.rows[0] == 40 and ("scaled" in ax.get_ylabel()) == scale
    plain = plot.reconstruction_errors(model, X, scaled=False).collections[1].get_offsets()
    assert plain[0, 1] == model.reconstruction_error(X).max()


def test_loss_curves(flowers):
    model = u.Autoencoder(max_epochs=8, early_stopping=True, random_state=0).fit(flowers)
    ax = plot.loss_curve(model)
    assert_array_equal(line(ax, "training").get_ydata(), model.loss_curve_)
    assert_array_equal(line(ax, "held out").get_ydata(), model.validation_curve_)
    assert legend_texts(ax)[-1] == f"kept: epoch {model.best_epoch_}" or not model.best_epoch_
    assert ax.lines[-1].get_xdata() == [model.best_epoch_] * 2
    mixture = u.GaussianMixture(2, random_state=0).fit(flowers)
    assert_array_equal(plot.loss_curve(mixture).lines[0].get_ydata(), mixture.lower_bounds_)


def test_the_loss_curve_of_a_perfect_forecaster():
    model = u.RNNForecaster(max_epochs=3, random_state=0).fit(range(60))
    assert_array_equal(line(plot.loss_curve(model), "training").get_ydata(), model.loss_curve_)


def test_rows_are_named_by_an_index_of_several_levels(flowers):
    X = flowers.set_axis(pd.MultiIndex.from_product([["a", "b", "c"], range(50)]))
    assert plot.reconstruction_errors(u.PCA(2).fit(X), X, top=1).texts[0].get_text() == "('c', 0)"


@pytest.mark.parametrize("picture", [plot.codes, plot.biplot, plot.reconstruction_errors])
def test_a_pipeline_is_drawn_as_its_last_step_with_the_tables_labels(flowers, picture):
    flowers = flowers.set_axis(flowers.index + 500)
    flowers.iloc[3, 1] = flowers.iloc[5] = np.nan
    pipeline = make_pipeline(StandardScaler(), u.PCA(2)).fit(flowers)
    scaled = pd.DataFrame(pipeline[0].transform(flowers), flowers.index, flowers.columns)
    found, expected = picture(pipeline, flowers), picture(u.PCA(2).fit(scaled), scaled)
    assert_array_equal(points(found), points(expected))
    assert [text.get_text() for text in found.texts] == [text.get_text() for text in expected.texts]
    assert len(plot.scree(pipeline).patches) == 2
