"""What all pictures promise."""

import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from sklearn.exceptions import NotFittedError

import untaught as u
from untaught import plot

# As mathtext the first cannot be parsed, and matplotlib would keep the second out of a legend.
NAMES = ["$x_^$", "_hidden", "a_b $5 or $6"]
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(90, 3)) + np.arange(90)[:, None] % 3 * 4, columns=NAMES)
CLASSES = pd.Series(NAMES * 30, name=NAMES[0])
Y = pd.Series(X.to_numpy()[:, 0], pd.date_range("2020", periods=90, name=NAMES[0]), name=NAMES[2])


@cache
def fitted(name, *arguments):
    return getattr(u, name)(*arguments).fit(Y if name == "AR" else X)


# For each picture, its arguments and the user's texts that it must show.
PICTURES = {
    "clusters": lambda: ([fitted("FuzzyCMeans", 3), X], NAMES),
    "outliers": lambda: (
        [u.OutlierDetector(contamination=0.04).fit(X.iloc[:, :2]), X.iloc[:, :2].set_axis(CLASSES)],
        NAMES[:2],
    ),
    "profiles": lambda: ([fitted("KMeans", 3)], NAMES),
    "u_matrix": lambda: ([fitted("SelfOrganizingMap", (3, 4)), X, CLASSES], NAMES),
    "scan": lambda: ([u.scan_clusters(u.KMeans(), X, [1, 2, 3])], []),
    "silhouettes": lambda: ([X, CLASSES], NAMES),
    "contingency": lambda: ([u.compare_with_classes(CLASSES, CLASSES)], NAMES),
    "scree": lambda: ([fitted("FeatureSelector", 3)], NAMES),
    "biplot": lambda: ([fitted("PCA"), X], NAMES),
    "codes": lambda: ([fitted("PCA"), X, CLASSES], NAMES),
    "reconstruction_errors": lambda: ([fitted("PCA", 1), X[:3].set_axis(NAMES)], NAMES),
    "loss_curve": lambda: ([u.Autoencoder(max_epochs=2).fit(X)], []),
    "forecast": lambda: ([fitted("AR").forecast(5), Y], NAMES[::2]),
    "backtest": lambda: ([u.backtest(dict.fromkeys(NAMES, u.AR()), Y, 3)], NAMES),
    "decomposition": lambda: ([fitted("AR")], NAMES[:1]),
    "panel": lambda: ([u.PanelForecaster().fit(X.set_axis(Y.index.rename("day")))], NAMES),
    "acf": lambda: ([Y], NAMES[2:]),
    "pacf": lambda: ([Y], NAMES[2:]),
    "residuals": lambda: ([fitted("AR")], NAMES[:1]),
}


@pytest.mark.parametrize("name", plot.__all__)
def test_it_draws_on_the_given_axes_and_text_stays_text(name):
    arguments, texts = PICTURES[name]()
    options = {"classes": CLASSES, "columns": NAMES[:2]} if name == "clusters" else {}
    ax = Figure(layout="constrained").add_subplot()
    assert getattr(plot, name)(*arguments, ax=ax, **options) is ax
    ax.figure.draw_without_rendering()
    literal = {text.get_text() for text in ax.figure.findobj(Text) if not text.get_parse_math()}
    assert literal >= set(texts)
    assert ax.has_data() and ax.get_xlabel()
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("name", plot.__all__)
def test_it_makes_one_figure_of_its_own_and_none_on_an_error(name):
    arguments, _ = PICTURES[name]()
    with pytest.raises((TypeError, ValueError)):
        getattr(plot, name)("nonsense", *arguments[1:])
    with pytest.raises(TypeError, match="one matplotlib Axes"):
        getattr(plot, name)(*arguments, ax=Figure().subplots(2))
    assert not pyplot.get_fignums()
    assert getattr(plot, name)(*arguments).figure is pyplot.gcf()
    assert len(pyplot.get_fignums()) == 1


def test_an_unfitted_model_is_named():
    with pytest.raises(NotFittedError, match="PCA"):
        plot.scree(u.PCA())


def test_long_names_and_line_breaks_do_not_wreck_the_layout():
    ax = plot.clusters(CLASSES, X.iloc[:, :2], names=["a" * 500 + "z", "two\nlines"])
    ax.figure.draw_without_rendering()
    assert len(ax.get_xlabel()) == 40 and ax.get_xlabel().endswith("az")
    assert ax.get_ylabel() == r"two\nlines"


def test_without_matplotlib_the_error_gives_the_command():
    code = "import sys; sys.modules['matplotlib'] = None; from untaught import plot"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install matplotlib" in result.stderr
