import numpy as np
import pytest
from numpy.testing import assert_array_equal

import untaught as u
from tests.plot.reading import legend_texts, tick_texts
from untaught import plot


def test_the_scan_shows_inertia_silhouette_and_the_suggestion(flowers):
    scan = u.scan_clusters(u.KMeans(random_state=0), flowers, range(1, 5))
    left, right = plot.scan(scan).figure.axes
    assert_array_equal(left.lines[0].get_xydata().T, [scan.ks, scan["inertia"]])
    assert_array_equal(right.lines[0].get_ydata(), scan["silhouette"][1:])
    assert right.lines[1].get_xdata()[0] == scan.suggested_k
    assert plot.scan(scan, "weakest_silhouette").get_ylabel() == "weakest silhouette"
    with pytest.raises(ValueError, match="one of 'inertia'"):
        plot.scan(scan, "bic")


def test_a_mixtures_scan_shows_both_criteria(flowers):
    scan = u.scan_clusters(u.GaussianMixture(random_state=0), flowers, [1, 2, 3])
    assert legend_texts(plot.scan(scan)) == [
        "BIC",
        "AIC",
        "BIC tied",
        "BIC diag",
        "BIC spherical",
        "suggested k = 2",
    ]


def test_each_blade_spans_its_clusters_silhouettes(flowers, species):
    ax, widths = plot.silhouettes(flowers, species), u.silhouette_samples(flowers, species)
    for name, blade in zip(tick_texts(ax.yaxis), ax.collections, strict=True):
        assert set(blade.get_paths()[0].vertices[:, 0]) == {0, *widths[species == name]}
    assert ax.get_xlim()[0] < widths.min() < 0


def test_a_million_silhouettes_are_estimated_with_every_cluster(rng):
    labels = np.arange(1_000_000) % 2
    labels[:3] = 2
    X = rng.normal(size=(len(labels), 2)) + 10 * labels[:, None]
    ax = plot.silhouettes(X, labels)
    assert len(ax.collections) == 3
    exact = u.silhouette_score(X[:5000], labels[:5000])
    assert ax.lines[0].get_xdata()[0] == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("side", [3, 200])
def test_the_contingency_table_has_counts_or_a_scale(side, rng):
    comparison = u.compare_with_classes(*rng.integers(side, size=(2, 5000)))
    ax = plot.contingency(comparison)
    assert_array_equal(ax.images[0].get_array(), comparison.table)
    assert (len(ax.texts), len(ax.figure.axes)) == ((9, 1) if side == 3 else (0, 2))
    assert tick_texts(ax.xaxis)[0] == str(comparison.clusters[0])
