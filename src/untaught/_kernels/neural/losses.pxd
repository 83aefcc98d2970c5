# The loss of one row of a network's scores, which are overwritten by `scale` times its gradient.
# Rows are padded with zeros to whole vectors, and stay so. A target that is NaN does not count.
from libc.math cimport logf

from untaught._kernels.simd cimport (
    FLOAT_LANES, batch, exp, fma, load, load_first, maximum, reduce_add, reduce_max, round_up,
    select, store_first,
)


cdef enum Loss:
    SQUARED_ERROR, CROSS_ENTROPY, PINBALL


cdef inline float squared_error(
    float* scores, const float* targets, Py_ssize_t size, float scale,
) noexcept nogil:
    """The sum of (score - target)²."""
    cdef batch[float] target, error, total = batch[float](0)
    cdef Py_ssize_t at = 0
    while at < size:
        target = load_first(targets + at, min(size - at, <int>FLOAT_LANES))
        error = select(target == target, load(scores + at) - target, batch[float](0))
        total = fma(error, error, total)
        (error * batch[float](2 * scale)).store(scores + at)
        at += FLOAT_LANES
    return reduce_add(total)


cdef inline float pinball(
    float* scores, const float* targets, Py_ssize_t size, float level, float scale,
) noexcept nogil:
    """The sum of (score - target) ([score > target] - level), least at that level's quantile.

    It touches only `size` scores, so that the next level's may follow them.
    """
    cdef batch[float] error, slope, zero = batch[float](0), total = zero
    cdef Py_ssize_t at = 0, n
    while at < size:
        n = min(size - at, <int>FLOAT_LANES)
        error = load_first(scores + at, n) - load_first(targets + at, n)
        error = select(error == error, error, zero)
        slope = select(error > zero, batch[float](1 - level), zero)
        slope = select(error < zero, batch[float](-level), slope)
        total = fma(error, slope, total)
        store_first(scores + at, n, slope * batch[float](scale))
        at += FLOAT_LANES
    return reduce_add(total)


cdef inline float cross_entropy(
    float* scores, Py_ssize_t label, Py_ssize_t size, float scale,
) noexcept nogil:
    """-log softmax(scores)[label]."""
    cdef Py_ssize_t n_vectors = round_up(size, FLOAT_LANES) // FLOAT_LANES, v
    cdef batch[float] top = batch[float](-1e30), total = batch[float](0), odds
    for v in range(size, n_vectors * FLOAT_LANES):
        scores[v] = -1e30
    for v in range(n_vectors):
        top = maximum(top, load(scores + v * FLOAT_LANES))
    cdef float highest = reduce_max(top), margin = highest - scores[label]
    for v in range(n_vectors):
        odds = exp(load(scores + v * FLOAT_LANES) - batch[float](highest))
        odds.store(scores + v * FLOAT_LANES)
        total = total + odds
    cdef float whole = reduce_add(total)
    for v in range(n_vectors):
        odds = load(scores + v * FLOAT_LANES) * batch[float](scale / whole)
        odds.store(scores + v * FLOAT_LANES)
    scores[label] -= scale
    return margin + logf(whole)
