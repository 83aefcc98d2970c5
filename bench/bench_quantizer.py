"""Product quantization with 256 codes.

The quality shown is the distortion of all the rows, or for a search the mean squared distance of
the neighbours.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pytest

from bench import data, texts
from bench.baseline import quantizer as twin
from bench.conftest import by

N_NEIGHBORS = 10
JOBS = {
    "embeddings": (partial(data.embeddings, 100_000, 128), 16),
    "patches": (partial(data.patches, 50_000, 4), 12),
    "table": (partial(data.table, 200_000, 64, dtype=np.float32), 2),
    "sentences": (texts.sentence_embeddings, 48),
}


class Codec(NamedTuple):
    encode: Any
    decode: Any
    searcher: Any  # takes the codes, and returns a function of the queries


def ours(X, n_subspaces, rotate=False):
    from untaught import VectorQuantizer

    model = VectorQuantizer(256, n_subspaces=n_subspaces, rotate=rotate, random_state=0).fit(X)
    return Codec(
        model.transform,
        model.inverse_transform,
        lambda codes: partial(model.search, codes=codes, n_neighbors=N_NEIGHBORS),
    )


def numpy(X, n_subspaces):
    """The twin, with rows for words."""
    book = X[:256], np.arange(n_subspaces + 1) * X.shape[1] // n_subspaces
    return Codec(
        lambda rows: twin.encode(rows, *book), lambda codes: twin.decode(codes, *book), None
    )


def faiss(X, n_subspaces, rotate=False):
    layout = f"OPQ{n_subspaces}," * rotate + f"PQ{n_subspaces}np"
    index = pytest.importorskip("faiss").index_factory(X.shape[1], layout)
    index.train(X)

    def searcher(codes):
        index.reset()
        index.add_sa_codes(codes)
        return partial(index.search, k=N_NEIGHBORS)

    return Codec(index.sa_encode, index.sa_decode, searcher)


LIBRARIES = {"untaught": ours, "NumPy": numpy, "faiss": faiss}


@cache
def trained(library, job):
    load, n_subspaces = JOBS[job]
    return LIBRARIES[library](load(), n_subspaces)


def words(step, job):
    load, n_subspaces = JOBS[job]
    return f"Quantizer, {step}: {job} {len(load()):,} × {load().shape[1]}, {n_subspaces} subspaces"


@by("untaught", "faiss")
@pytest.mark.parametrize(("job", "rotate"), [*((job, False) for job in JOBS), ("patches", True)])
def test_train(measure, job, rotate, library):
    load, n_subspaces = JOBS[job]
    X = load()
    measure(
        words("train with a rotation" if rotate else "train", job),
        partial(LIBRARIES[library], X, n_subspaces, rotate),
        lambda codec: ((X - codec.decode(codec.encode(X))) ** 2).sum(axis=1).mean(),
    )


@by("untaught", "NumPy", "faiss")
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("step", ["encode", "encode 1 row", "decode"])
def test_coding(measure, step, job, library):
    X, codec = JOBS[job][0](), trained(library, job)
    if step == "decode":
        measure(words(step, job), partial(codec.decode, codec.encode(X)))
    else:
        measure(words(step, job), partial(codec.encode, X if step == "encode" else X[:1]))


@by("untaught", "faiss")
@pytest.mark.parametrize("job", ["embeddings", "sentences"])
@pytest.mark.parametrize("n_queries", [500, 1])
def test_search(measure, n_queries, job, library):
    X, codec = JOBS[job][0](), trained(library, job)
    search = partial(codec.searcher(codec.encode(X)), X[:n_queries])
    step = f"search {n_queries} {'queries' if n_queries > 1 else 'query'}"
    measure(words(step, job), search, lambda found: found[0].mean())


@by("untaught", "faiss")
@pytest.mark.parametrize("n_subspaces", [16, 48])
@pytest.mark.parametrize("rotate", [False, True])
def test_recall(measure, rotate, n_subspaces, library):
    """The quality is the share of each query's ten nearest rows that are among the ten found."""
    if rotate and library == "faiss":
        pytest.skip("it takes minutes")
    queries, X = np.split(texts.sentence_embeddings(), [1000])
    nearest = np.argsort(-queries @ X.T, axis=1)[:, :N_NEIGHBORS]

    def recall(codec):
        found = codec.searcher(codec.encode(X))(queries)[1]
        return (found[:, :, None] == nearest[:, None]).any(axis=2).mean()

    job = f"Quantizer, recall: sentences, {n_subspaces} subspaces{', rotated' * rotate}"
    measure(job, partial(LIBRARIES[library], X, n_subspaces, rotate), recall, budget=0)
