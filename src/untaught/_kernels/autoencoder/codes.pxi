# From the code to the latent and back: shrinking in a plain network, sampling in a variational one.
#
# Uses `Learning` and `deltas_of` of backpropagation.pyx, and what it imports from layers.pxd.
from libc.math cimport M_PI
from libc.stdint cimport int32_t

from untaught._kernels.random cimport random_bits
from untaught._kernels.simd cimport absolute, batch, exp, minimum, sqrt, to_float

cdef extern from "xsimd/xsimd.hpp" namespace "xsimd" nogil:
    batch[float] sin(batch[float])

cdef float MOST_LOG_VARIANCE = 20  # of a code: beyond it, the gradient would soon overflow


cdef void draw_normals(uint64_t* state, float* out, Py_ssize_t size) noexcept nogil:
    """Box and Muller's method, in whole vectors. The lanes past `size` are 0."""
    cdef int32_t bits[2][FLOAT_LANES]
    cdef vector radius, angle
    cdef uint64_t draw
    cdef Py_ssize_t j, i
    for j in range(size):
        draw, i = random_bits(state), j % FLOAT_LANES
        bits[0][i], bits[1][i] = (draw >> 40) + 1, <int32_t>draw
        if i + 1 == FLOAT_LANES or j + 1 == size:
            radius = sqrt(vector(-2) * log(to_float(load(&bits[0][0])) * vector(2.0 ** -24)))
            angle = to_float(load(&bits[1][0])) * vector(M_PI * 2.0 ** -32)
            (radius * sin(angle)).store(out + j - i)
            load_first(out + j - i, i + 1).store(out + j - i)


cdef double shrink_back(Learning* at, Py_ssize_t row, Py_ssize_t count) noexcept nogil:
    """Take deltas from the latent to a plain code, and return the penalty."""
    cdef const float* latent = values_of(&at.net, at.net.latent, row)
    cdef const float* deltas = deltas_of(at, at.net.latent, row)
    cdef float* out = deltas_of(at, at.net.code, row)
    cdef vector z, delta, push = vector(at.penalty), zero = vector(0), total = zero
    cdef bint sparse = at.penalty > 0
    cdef Py_ssize_t v
    for v in range(count * at.net.nodes[at.net.latent].stride // FLOAT_LANES):
        z, delta = load(latent + v * FLOAT_LANES), load(deltas + v * FLOAT_LANES)
        if sparse:
            delta = select(z > zero, delta + push, select(z < zero, delta - push, zero))
            total = total + absolute(z)
        delta.store(out + v * FLOAT_LANES)
    return at.penalty * reduce_add(total)


cdef double sample(Learning* at, Py_ssize_t row, Py_ssize_t count, uint64_t* state) noexcept nogil:
    """Draw the latent, and return the divergence from the prior. The code becomes [μ, σ²]."""
    cdef Py_ssize_t size = at.net.nodes[at.net.latent].size, i, v
    cdef Py_ssize_t half = at.net.nodes[at.net.code].size - size
    cdef vector mean, logs, deviation, total = vector(0)
    cdef float* code
    cdef float* latent
    for i in range(row, row + count):
        draw_normals(state, values_of(&at.net, at.net.latent, i), size)
        for v in range(width_of(&at.net, at.net.latent) // FLOAT_LANES):
            code = values_of(&at.net, at.net.code, i) + v * FLOAT_LANES
            latent = values_of(&at.net, at.net.latent, i) + v * FLOAT_LANES
            mean, logs = load(code), minimum(load(code + half), vector(MOST_LOG_VARIANCE))
            deviation = exp(logs * vector(0.5))
            fma(deviation, load(latent), mean).store(latent)
            (deviation * deviation).store(code + half)
            total = total + fma(mean, mean, load(code + half) - vector(1) - logs)
    return reduce_add(total) / 2


cdef void sample_back(Learning* at, Py_ssize_t row, Py_ssize_t count) noexcept nogil:
    """Take deltas from the latent to a variational code, with those of the divergence."""
    cdef Py_ssize_t half = at.net.nodes[at.net.code].size - at.net.nodes[at.net.latent].size
    cdef Py_ssize_t i, v, code, latent
    cdef vector mean, delta, excess
    for i in range(row, row + count):
        for v in range(width_of(&at.net, at.net.latent) // FLOAT_LANES):
            code = offset_of(&at.net, at.net.code, i) + v * FLOAT_LANES
            latent = offset_of(&at.net, at.net.latent, i) + v * FLOAT_LANES
            mean, delta = load(at.net.values + code), load(at.deltas + latent)
            excess = load(at.net.values + code + half) - vector(1)
            (delta + mean).store(at.deltas + code)
            delta = fma(delta, load(at.net.values + latent) - mean, excess)
            (delta * vector(0.5)).store(at.deltas + code + half)
