# Weighted sums of deviations and of their outer products, for one Gaussian component:
#
#     first[j]     += sum over i of share[i] (x[i, j] - mean[j])
#     second[j, l] += sum over i of share[i] (x[i, j] - mean[j]) (x[i, l] - mean[l]),  for l <= j
#
# Most rows have no share in most components. So each component queues the rows that do, and sums
# them when there are enough to be worth a sweep over its matrix. The lanes run across columns.
from cython cimport floating
from libc.stdint cimport uint64_t

from untaught._kernels.simd cimport add_to_doubles, batch, lanes_of, load, lowest_bit
from untaught._kernels.soft.deviations cimport TILE, load_part
from untaught._kernels.tile cimport multiply_add

cdef enum:
    QUEUE = 2 * TILE  # the rows that a queue can hold; it is emptied once it is half full
    BAND = 8  # rows of the matrix in registers at once

ctypedef struct Queue:
    Py_ssize_t length
    Py_ssize_t rows[QUEUE]
    double shares[QUEUE]


cdef inline void enqueue(
    Queue* queue, const floating* shares, Py_ssize_t start, Py_ssize_t count,
) noexcept nogil:
    """Queue those rows of a tile whose share is positive."""
    cdef Py_ssize_t lanes = lanes_of(shares), length = queue.length, v, i
    cdef uint64_t positive = 0
    for v in range((count + lanes - 1) // lanes):
        positive |= (load(shares + v * lanes) > batch[floating](0)).mask() << (v * lanes)
    while positive:
        i = lowest_bit(positive)
        positive &= positive - 1
        queue.rows[length], queue.shares[length] = start + i, shares[i]
        length += 1
    queue.length = length


cdef inline void add_scatter(
    Queue* queue, const floating* X, Py_ssize_t n_features, const floating* mean,
    floating* scratch, double* first, double* second, Py_ssize_t padded,
) noexcept nogil:
    """Empty a queue. Rows of `second` are `padded` long; `scratch` is QUEUE × (padded + lanes)."""
    cdef Py_ssize_t lanes = lanes_of(X), length = queue.length, v, j, i, top, s
    cdef floating* weighted = scratch + QUEUE * lanes
    cdef batch[floating] sums[BAND]
    cdef batch[floating] center, deviation, total
    # From the last vector of columns back: each is multiplied with itself and all later columns.
    for v in range((n_features - 1) // lanes, -1, -1):
        j = v * lanes
        center, total = load_part(mean + j, n_features - j), batch[floating](0)
        for i in range(length):
            deviation = load_part(X + queue.rows[i] * n_features + j, n_features - j) - center
            deviation.store(scratch + i * lanes)
            deviation = deviation * batch[floating](<floating>queue.shares[i])
            deviation.store(weighted + band_start(j, lanes) + i * max(lanes, <Py_ssize_t>BAND))
            total = total + deviation
        add_to_doubles(total, X, first + j)
        top = j // BAND * BAND
        while top < n_features:
            for s in range(BAND):
                sums[s] = batch[floating](0)
            multiply_add(BAND, 1, length, weighted + band_start(top, lanes), 1,
                         max(lanes, <Py_ssize_t>BAND), scratch, lanes, sums)
            for s in range(BAND):
                add_to_doubles(sums[s], X, second + (top + s) * padded + j)
            top += BAND
    queue.length = 0


cdef inline Py_ssize_t band_start(Py_ssize_t column, Py_ssize_t lanes) noexcept nogil:
    """Where a column begins in a buffer of contiguous panels, each a band or a vector wide."""
    cdef Py_ssize_t width = max(lanes, <Py_ssize_t>BAND)
    return column // width * width * QUEUE + column % width
