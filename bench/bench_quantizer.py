"""Product quantization with 256 codes. The quality shown is the distortion of all the rows."""

from functools import partial

import numpy as np
import pytest

from bench import data
from bench.conftest import by

JOBS = {
    "embeddings": (partial(data.embeddings, 100_000, 128), 16),
    "patches": (partial(data.patches, 50_000, 4), 12),
    "table": (partial(data.table, 200_000, 64, dtype=np.float32), 2),
}


def ours(X, n_subspaces):
    from untaught import VectorQuantizer

    model = VectorQuantizer(256, n_subspaces=n_subspaces, random_state=0).fit(X)
    return model.transform, model.inverse_transform


def faiss(X, n_subspaces):
    model = pytest.importorskip("faiss").ProductQuantizer(X.shape[1], n_subspaces, 8)
    model.train(X)
    return model.compute_codes, model.decode


@by("untaught", "faiss")
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("step", ["train", "encode"])
def test_quantizer(measure, step, job, library):
    load, n_subspaces = JOBS[job]
    X = load()
    train = partial(ours if library == "untaught" else faiss, X, n_subspaces)
    words = f"Quantizer, {step}: {job} {len(X):,} × {X.shape[1]}, {n_subspaces} subspaces"
    if step == "train":
        measure(words, train, lambda codec: ((X - codec[1](codec[0](X))) ** 2).sum(axis=1).mean())
    else:
        measure(words, partial(train()[0], X))
