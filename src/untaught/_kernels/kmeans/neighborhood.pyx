"""The batch update of a self-organizing map, from each unit's sums about its own centre:

    c[a] = sum over b of h(a, b) (offsets[b] + hits[b] c[b]) / sum over b of h(a, b) hits[b]

with h = exp(-(distance on the grid)² / 2 sigma²). It factors into a Gaussian down the columns and
one along the rows. On a hexagonal grid odd rows lie half a unit to the right, so odd and even rows
are smoothed apart.

With gaps, each column has hits of its own. A unit's moments are a row of `stride` numbers: the
numerators' terms, then the denominators'.
"""
from libc.math cimport exp

from untaught._kernels.simd cimport DOUBLE_LANES, batch, load, round_up
from untaught._kernels.tile cimport multiply_add

import numpy as np

cdef enum:
    OUTPUTS = 8  # places that are smoothed together

cdef double FAINTEST = -250  # the logarithm of a weight; beyond it, products would be subnormal


cdef void tabulate(double* weights, Py_ssize_t size, double shift, double sigma) noexcept nogil:
    """weights[size + k] is that between places k + shift apart."""
    cdef Py_ssize_t k
    cdef double exponent
    for k in range(-size, size + OUTPUTS):
        exponent = -0.5 * ((k + shift) / sigma) ** 2
        weights[size + k] = exp(exponent) if exponent > FAINTEST else 0


cdef void add_smoothed(const double* weights, Py_ssize_t size, Py_ssize_t first, Py_ssize_t step,
                       const double* source, Py_ssize_t length, double* out) noexcept nogil:
    """out[a] += sum over b = first, first + step, ... of the weight at a - b times source[b].

    Both have `size` rows of `length` numbers.
    """
    cdef batch[double] sums[OUTPUTS]
    cdef Py_ssize_t depth = (size - first + step - 1) // step, v, group, a, s
    cdef double* place
    for v in range(length // DOUBLE_LANES):
        for group in range((size + OUTPUTS - 1) // OUTPUTS):
            a = group * OUTPUTS
            for s in range(OUTPUTS):
                sums[s] = batch[double](0)
            multiply_add(OUTPUTS, 1, depth, weights + size + a - first, 1, -step,
                         source + first * length + v * DOUBLE_LANES, step * length, sums)
            for s in range(min(OUTPUTS, size - a)):
                place = out + (a + s) * length + v * DOUBLE_LANES
                (load(place) + sums[s]).store(place)


cdef void smooth(double[:, :, :, ::1] work, double* weights, bint hexagonal, double sigma,
                 double row_sigma) noexcept nogil:
    """work[2] is the smoothing of work[0]."""
    cdef Py_ssize_t n_rows = work.shape[1], n_columns = work.shape[2], stride = work.shape[3]
    cdef Py_ssize_t step = 1 + hexagonal, source, target, half, row
    for source in range(min(step, n_rows)):
        if source:
            work[1, :, :, :] = 0
        tabulate(weights, n_rows, 0, row_sigma)
        add_smoothed(weights, n_rows, source, step, &work[0, 0, 0, 0], n_columns * stride,
                     &work[1, 0, 0, 0])
        for target in range(step):
            tabulate(weights, n_columns, 0.5 * (target - source), sigma)
            for half in range((n_rows - target + step - 1) // step):
                row = target + half * step
                add_smoothed(weights, n_columns, 0, 1, &work[1, row, 0, 0], stride,
                             &work[2, row, 0, 0])


def move_units(double[:, ::1] centers, const double[:, :] hits, const double[:, :] offsets,
               Py_ssize_t n_columns, bint hexagonal, double sigma, double row_sigma):
    """Move the centres in place, and return the sum of their squared movements.

    `hits` has one column, or one for each of the centres'.
    A unit beyond the reach of every row stays put. `row_sigma` is sigma in rows of the grid.
    """
    cdef Py_ssize_t n_units = centers.shape[0], n_features = centers.shape[1], fullest = 0, u, j
    cdef Py_ssize_t n_rows = n_units // n_columns, n_hits = hits.shape[1], each = n_hits > 1
    cdef Py_ssize_t stride = round_up(n_features + n_hits, DOUBLE_LANES)
    cdef double[:, :, :, ::1] work = np.zeros((3, n_rows, n_columns, stride))
    cdef double[::1] weights = np.empty(2 * max(n_rows, n_columns) + OUTPUTS + n_features)
    cdef double* origin = &weights[weights.shape[0] - n_features]  # keeps the terms small
    cdef double* moments
    cdef double total = 0, movement = 0, place, share
    with nogil:
        for u in range(n_units):
            fullest = u if hits[u, 0] > hits[fullest, 0] else fullest
            for j in range(n_hits):
                total += hits[u, j]
        for j in range(n_features):
            origin[j] = centers[fullest, j]
        for u in range(n_units):
            moments = &work[0, 0, 0, 0] + u * stride
            for j in range(n_hits):
                moments[n_features + j] = hits[u, j] / total
            for j in range(n_features):
                share = moments[n_features + j * each]
                moments[j] = offsets[u, j] / total + share * (centers[u, j] - origin[j])
        smooth(work, &weights[0], hexagonal, sigma, row_sigma)
        for u in range(n_units):
            moments = &work[2, 0, 0, 0] + u * stride
            for j in range(n_features):
                share = moments[n_features + j * each]
                place = origin[j] + moments[j] / share if share > 0 else centers[u, j]
                movement += (place - centers[u, j]) ** 2
                centers[u, j] = place
    return movement
