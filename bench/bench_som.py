"""Self-organizing maps. The quality shown is the quantization error, then the topographic error."""

from functools import partial

import numpy as np
import pytest

from bench import data
from bench.baseline import som as twin
from bench.conftest import by

N_EPOCHS = 10
JOBS = {
    "table": (partial(data.table, 100_000, 16, dtype=np.float32), (20, 20)),
    "patches": (partial(data.patches, 30_000, 4), (12, 25)),
    "iris": (data.iris, (6, 6)),
}


def coordinates(shape):
    return np.argwhere(np.ones(shape)).astype(float)


def ours(X, shape):
    from untaught import SelfOrganizingMap

    return SelfOrganizingMap(shape, max_iter=N_EPOCHS, tol=0).fit(X).cluster_centers_


def numpy(X, shape):
    start = X[np.random.default_rng(0).choice(len(X), np.prod(shape))]
    return twin.train(X, start, coordinates(shape), np.geomspace(max(shape) / 4, 0.64, N_EPOCHS))


def fastersom(X, shape):
    model = pytest.importorskip("fastersom").BatchSOM(*shape, n_epochs=N_EPOCHS, random_state=0)
    return np.asarray(model.fit(X).weights_)


def xpysom(X, shape):
    model = pytest.importorskip("xpysom").XPySom(*shape, X.shape[1], random_seed=0)
    model.train(X, N_EPOCHS)
    return model.get_weights()


TRAINERS = {"untaught": ours, "NumPy": numpy, "fastersom": fastersom, "XPySom": xpysom}


@by(*TRAINERS)
@pytest.mark.parametrize("job", JOBS)
def test_map(measure, job, library):
    load, shape = JOBS[job]
    X = load()
    measure(
        f"Map, {N_EPOCHS} epochs: {job} {len(X):,} × {X.shape[1]}, {shape[0]} × {shape[1]} units",
        partial(TRAINERS[library], X, shape),
        lambda centers: twin.errors(X, centers.reshape(-1, X.shape[1]), coordinates(shape)),
    )
