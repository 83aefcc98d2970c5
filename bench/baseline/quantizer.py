"""Product quantization in NumPy. Subspace s has the columns from edges[s] up to edges[s + 1]."""

from itertools import pairwise

import numpy as np
from scipy.spatial.distance import cdist


def tables(X, codebook, edges):
    return (cdist(X[:, a:b], codebook[:, a:b], "sqeuclidean") for a, b in pairwise(edges))


def encode(X, codebook, edges):
    return np.column_stack([table.argmin(axis=1) for table in tables(X, codebook, edges)])


def decode(codes, codebook, edges):
    return np.hstack([codebook[codes[:, s], a:b] for s, (a, b) in enumerate(pairwise(edges))])


def search(queries, codes, codebook, edges, n_neighbors):
    squares = sum(table[:, codes[:, s]] for s, table in enumerate(tables(queries, codebook, edges)))
    rows = squares.argsort(axis=1, kind="stable")[:, :n_neighbors]
    return np.take_along_axis(squares, rows, axis=1), rows
