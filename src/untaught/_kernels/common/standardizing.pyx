"""Columns' means and standard deviations, and z = (x - mean) / scale, all in float64.

A narrow table is read as one whose rows are several of its own side by side, which gives the
compiler long loops to vectorise.
"""
from cython cimport floating
from libc.math cimport INFINITY, sqrt

from untaught._kernels.common.units cimport inverse_of, standard

import numpy as np

cdef enum:
    SPAN = 256  # values in a row, after narrow rows are put side by side


cdef Py_ssize_t span_of(Py_ssize_t n_features) noexcept nogil:
    return max(1, SPAN // n_features) * n_features


cdef void find_ranges(
    const floating* X, Py_ssize_t size, Py_ssize_t n_features, double* low, double* high,
) noexcept nogil:
    cdef Py_ssize_t span = span_of(n_features), row, j
    for j in range(span):
        low[j], high[j] = INFINITY, -INFINITY
    for row in range((size + span - 1) // span):
        for j in range(min(span, size - row * span)):
            low[j] = min(low[j], <double>X[row * span + j])
            high[j] = max(high[j], <double>X[row * span + j])
    for j in range(span - 1, n_features - 1, -1):
        low[j - n_features] = min(low[j - n_features], low[j])
        high[j - n_features] = max(high[j - n_features], high[j])


def moments(const floating[:, ::1] X, double[::1] means, double[::1] deviations):
    """Each column is first mapped onto [-1, 1], so that no offset or unit spoils its sums."""
    cdef Py_ssize_t n_samples = X.shape[0], n_features = X.shape[1], row, j
    cdef Py_ssize_t span = span_of(n_features), size = n_samples * n_features
    cdef double[:, ::1] work = np.zeros((6, span))
    cdef const floating* values = &X[0, 0]
    cdef double* low = &work[0, 0]
    cdef double* high = &work[1, 0]
    cdef double* middle = &work[2, 0]
    cdef double* inverse = &work[3, 0]
    cdef double* sums = &work[4, 0]
    cdef double* squares = &work[5, 0]
    cdef double z, radius
    with nogil:
        find_ranges(values, size, n_features, low, high)
        for j in range(span):
            radius = high[j % n_features] / 2 - low[j % n_features] / 2
            middle[j] = low[j % n_features] + radius
            inverse[j] = 1 / radius if radius > 1e-300 else 0
        for row in range((size + span - 1) // span):
            for j in range(min(span, size - row * span)):
                z = (values[row * span + j] - middle[j]) * inverse[j]
                sums[j] += z
                squares[j] += z * z
        for j in range(span - 1, n_features - 1, -1):
            sums[j - n_features] += sums[j]
            squares[j - n_features] += squares[j]
        for j in range(n_features):
            z, radius = sums[j] / n_samples, high[j] / 2 - low[j] / 2
            means[j] = middle[j] + radius * z
            deviations[j] = radius * sqrt(max(0.0, squares[j] / n_samples - z * z))


def apply(const floating[:, ::1] X, const double[::1] means, const double[::1] scales,
          float[:, ::1] out):
    cdef Py_ssize_t n_features = X.shape[1], size = X.shape[0] * n_features, row, j
    cdef Py_ssize_t span = span_of(n_features), block, left, width
    cdef double shift[SPAN]
    cdef double inverse[SPAN]
    cdef const floating* values
    cdef float* results
    with nogil:
        for block in range((span + SPAN - 1) // SPAN):
            left = block * SPAN
            width = min(<Py_ssize_t>SPAN, span - left, size)
            for j in range(width):
                shift[j] = means[(left + j) % n_features]
                inverse[j] = inverse_of(scales[(left + j) % n_features])
            for row in range((size + span - 1) // span):
                values, results = &X[0, 0] + row * span + left, &out[0, 0] + row * span + left
                for j in range(min(width, size - row * span)):
                    results[j] = standard(values[j], shift[j], inverse[j])
