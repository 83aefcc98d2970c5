# The loss of one row of a network's scores, which are overwritten by `scale` times its gradient.
# Rows are padded with zeros to whole vectors, and stay so.
from libc.math cimport logf

from untaught._kernels.simd cimport (
    FLOAT_LANES, batch, exp, fma, load, load_first, maximum, reduce_add, reduce_max, round_up,
)


cdef inline float squared_error(
    float* scores, const float* targets, Py_ssize_t size, float scale,
) noexcept nogil:
    """The sum of (score - target)²."""
    cdef batch[float] error, total = batch[float](0)
    cdef Py_ssize_t at = 0
    while at < size:
        error = load(scores + at) - load_first(targets + at, min(size - at, <int>FLOAT_LANES))
        total = fma(error, error, total)
        (error * batch[float](2 * scale)).store(scores + at)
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
