import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import untaught as u
from tests.cluster.test_mixture import animals
from tests.plot.reading import in_order, legend_texts, points, tick_texts
from untaught import plot


def test_two_columns_by_name_or_position(flowers):
    model = u.KMeans(3, random_state=0).fit(flowers)
    ax = plot.clusters(model, flowers, columns=(0, "petal width (cm)"))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("sepal length (cm)", "petal width (cm)")
    assert_array_equal(in_order(points(ax)), in_order(flowers.to_numpy()[:, [0, 3]]))
    assert_array_equal(points(ax, -1), model.cluster_centers_[:, [0, 3]])


@pytest.mark.parametrize(
    "labels", [[2019, 2020, 2021, 2022], [3, 2, 1, 0], [*zip("aabb", "cdcd", strict=True)]]
)
def test_labels_of_any_type_come_before_positions(flowers, species, labels):
    ax = plot.clusters(species, flowers.set_axis(labels, axis=1), columns=labels[2:])
    assert_array_equal(in_order(points(ax)), in_order(flowers.to_numpy()[:, 2:]))


def test_rows_have_the_colour_of_their_centre(rng):
    X = rng.normal(size=(200, 2))
    model = u.KMeans(4, random_state=0).fit(X)
    rows, centers = plot.clusters(model, X).collections
    labels = model.predict(np.asarray(rows.get_offsets()))
    assert_array_equal(rows.get_facecolors(), centers.get_facecolors()[labels])
    assert len(np.unique(centers.get_facecolors(), axis=0)) == 4


@pytest.mark.parametrize("scale", [False, True])
def test_centres_lie_on_the_same_plane_as_the_rows(flowers, scale):
    model, pca = u.KMeans(2, random_state=0).fit(flowers), u.PCA(2, scale=scale).fit(flowers)
    ax, codes = plot.clusters(model, flowers, plane=pca if scale else None), pca.transform(flowers)
    assert_allclose(points(ax, -1), [codes[model.labels_ == c].mean(axis=0) for c in range(2)])


@pytest.mark.parametrize("kind", [u.FuzzyCMeans, u.GaussianMixture])
def test_soft_rows_fade_with_their_membership(kind, rng):
    X = pl.DataFrame(rng.normal(size=(200, 2)), ["a", "b"])
    model = kind(2, random_state=0).fit(X)
    ax = plot.clusters(model, X)
    memberships = model.predict_proba(pl.DataFrame(points(ax), ["a", "b"])).max(axis=1)
    opacity = ax.collections[0].get_facecolors()[:, 3]
    assert np.corrcoef(memberships, opacity)[0, 1] > 0.999 and np.ptp(opacity) > 0.3


def test_plain_labels_get_their_means():
    ax = plot.clusters(["b", "a", "b"], [[0, 0], [5, 5], [2, 4]])
    assert legend_texts(ax) == ["a", "b"]
    assert_array_equal(points(ax, -1), [[5, 5], [1, 2]])


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (30, 1), (2, 3)])
@pytest.mark.parametrize("model", [u.KMeans(1), u.VectorQuantizer(1), u.SelfOrganizingMap((1, 1))])
def test_the_smallest_tables(model, shape, rng):
    X = rng.normal(size=shape)
    assert len(points(plot.clusters(model.fit(X), X))) == len(X)


def test_a_million_rows_keep_their_outliers_and_their_smallest_cluster(rng):
    X, labels = rng.normal(size=(1_000_000, 2)), np.zeros(1_000_000, int)
    X[123], labels[456] = [40, -3], 1
    drawn = points(plot.clusters(labels, X)).tolist()
    assert len(drawn) < 30_000 and X[123].tolist() in drawn and X[456].tolist() in drawn


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": (0, "stem")}, "no column 'stem'"),
        ({"columns": (0, 4)}, "at most 3"),
        ({"columns": "ab"}, "a pair"),
        ({"columns": (0, 1), "plane": u.PCA()}, "not both"),
        ({"classes": [0, 1]}, "150 rows, but classes has 2"),
        ({"classes": range(150)}, "shapes for 10 classes"),
        ({"names": ["a"]}, "4 columns"),
    ],
)
def test_bad_options_are_named(flowers, species, options, message):
    with pytest.raises(ValueError, match=message):
        plot.clusters(species, flowers, **options)


def test_a_mixed_mixture_is_drawn_with_its_means_and_levels():
    X = animals(200)[0]
    model = u.Mixture(3, random_state=0).fit(X)
    ax = plot.profiles(model)
    assert tick_texts(ax.yaxis)[:3] == ["mass", "span", "home = air"]
    shown = np.array([line.get_xdata() for line in ax.lines])
    assert_array_equal(shown[:, 2:5], model.probabilities_[0])
    assert shown[model.means_[:, 0].argmax(), 0] == 1
    assert plot.clusters(model, X, columns=["mass", "span"]).get_xlabel() == "mass"


@pytest.mark.filterwarnings("ignore:.*not identified")
def test_profiles_show_the_levels_probabilities():
    rows = [["no", "a"], ["yes", "b"], ["yes", "c"]] * 10
    model = u.CategoricalMixture(2, random_state=0).fit(rows)
    ax = plot.profiles(model, names=["ill", "ward"])
    assert tick_texts(ax.yaxis) == ["ill = yes", "ward = a", "ward = b", "ward = c"]
    assert_array_equal([c.get_xdata() for c in ax.lines], np.hstack(model.probabilities_)[:, 1:])


def test_profiles_of_unlike_columns_get_a_scale_each():
    X = np.array([[0.1, 1.7e9 + 20, 5], [0.3, 1.7e9 + 10, 5], [0.5, 1.7e9 + 50, 5]])
    ax = plot.profiles(u.KMeans(3, init=X).fit(X))
    assert_allclose([c.get_xdata() for c in ax.lines], [[0, 0.25, 0.5], [0.5, 0, 0.5], [1, 1, 0.5]])
    ends = ["0.1", "0.5", "1,700,000,010", "1,700,000,050", "5", "5"]
    assert [text.get_text() for text in ax.texts] == ends


def test_profiles_of_like_columns_share_an_axis(flowers):
    model = u.KMeans(3, random_state=0).fit(flowers)
    assert_array_equal([c.get_xdata() for c in plot.profiles(model).lines], model.cluster_centers_)


def test_profiles_of_a_wide_table_keep_the_columns_that_differ(rng):
    X = rng.normal(size=(100, 500))
    X[:50, 321] += 50
    shown = tick_texts(plot.profiles(u.KMeans(2, random_state=0).fit(X)).yaxis)
    assert len(shown) == 30 and "x321" in shown


@pytest.mark.parametrize(("topology", "n_corners"), [("rectangular", 4), ("hexagonal", 6)])
def test_the_map_has_a_cell_for_each_unit(flowers, topology, n_corners):
    som = u.SelfOrganizingMap((3, 5), topology=topology).fit(flowers)
    ax = plot.u_matrix(som, flowers)
    corners = np.array([path.vertices[:-1] for path in ax.collections[0].get_paths()])
    assert corners.shape == (15, n_corners, 2)
    assert_allclose(corners.mean(axis=1), som.unit_coordinates_, atol=1e-12)
    assert_array_equal(ax.collections[0].get_array(), som.u_matrix_.ravel())
    dots, hits = (
        np.array([p.vertices[:-1] for p in ax.collections[1].get_paths()]),
        som.hits_.ravel(),
    )
    assert_allclose(dots.mean(axis=1), som.unit_coordinates_[hits > 0], atol=1e-12)
    assert_allclose(np.ptp(dots[..., 0], axis=1) ** 2, 0.7**2 * hits[hits > 0] / hits.max())


def test_columns_may_share_a_name(flowers):
    X = flowers.set_axis(list("aabb"), axis=1)
    assert len(points(plot.clusters(u.FuzzyCMeans(2, random_state=0).fit(X), X))) == 150


def test_a_cosine_models_centres_lie_among_their_rows(rng):
    X = 100 * np.eye(2).repeat(50, axis=0) + rng.normal(size=(100, 2))
    model = u.KMeans(2, metric="cosine", random_state=0).fit(X)
    means = [X[model.labels_ == c].mean(axis=0) for c in range(2)]
    assert_allclose(points(plot.clusters(model, X), -1), means)


def test_a_pipeline_is_drawn_in_the_raw_columns(flowers):
    pipeline = make_pipeline(StandardScaler(), u.KMeans(2, random_state=0)).fit(flowers)
    means = flowers.groupby(pipeline.predict(flowers)).mean().to_numpy()
    assert_allclose(points(plot.clusters(pipeline, flowers, columns=(0, 3)), -1), means[:, [0, 3]])
    assert plot.clusters(pipeline, flowers).get_xlabel().startswith("PC1 (73.0%")
    assert tick_texts(plot.profiles(pipeline).yaxis) == flowers.columns.tolist()


def test_a_table_with_text_and_gaps(flowers, species):
    X = flowers.iloc[:, 2:].assign(kind=species)
    X.iloc[3, 0] = np.nan
    model = u.Mixture(3, random_state=0).fit(X)
    assert len(points(plot.clusters(model, X))) == 149
    levels = [f"kind = {name}" for name in sorted(set(species))]
    assert tick_texts(plot.profiles(model).yaxis) == [*X.columns[:2], *levels]


def test_the_worst_outlier_is_named_on_its_column(flowers):
    X = flowers.set_axis([f"row {i}" for i in range(150)])
    X.iloc[70, 1] = 40
    ax = plot.outliers(u.OutlierDetector(random_state=0).fit(X), X)
    assert ax.get_xlabel() == X.columns[1]
    assert "row 70" in [text.get_text() for text in ax.texts]
