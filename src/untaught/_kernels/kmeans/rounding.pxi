# Points rounded to bytes. A shifted and scaled point is split as
#
#     along * axis + step * levels + what rounding lost.
#
# `axis` is the direction in which the data spreads most, such as a photograph's brightness. Keeping
# that part in float32 leaves the bytes a much finer step. By the triangle inequality, the distance
# between two rounded points is within the sum of their `error`s of the true one.
#
# Uses table.pxi: Table, its probes, shift_point; screen.pxi: ROUNDING, TRUSTED.
from libc.math cimport INFINITY, fabsf, sqrtf
from libc.math cimport sqrt as root
from libc.stdint cimport int8_t, int32_t

from untaught._kernels.simd cimport (
    FLOAT_LANES, absolute, batch, fma, fnma, load, maximum, reduce_add, reduce_max, round_up,
    to_float, to_int,
)

# The float32 d² of two vectors of levels is off by at most 4 roundings of (|x| + |c|)², which is
# 2^-11 (|x| + |c|) in d. Each error includes a little more than its share of that.
cdef float EXPANSION_ERROR = 6e-4


cdef struct Code:
    float along, step, norm, error  # norm: the squared length of step * levels
    int32_t total  # of the levels


cdef inline float dot(const float* a, const float* b, Py_ssize_t n_vectors) noexcept nogil:
    cdef batch[float] total = batch[float](0)
    cdef Py_ssize_t v
    for v in range(n_vectors):
        total = fma(load(a + v * FLOAT_LANES), load(b + v * FLOAT_LANES), total)
    return reduce_add(total)


cdef float* find_axis(const Table* table, Memory memory) except NULL:
    """A few power iterations on the probed rows. Any unit vector is correct, and so is zero."""
    cdef Py_ssize_t size = round_up(table.n_features, FLOAT_LANES), step, i, j
    cdef float* axis = <float*>memory.take(4 * size * (N_PROBES + 1))
    cdef float* rows = axis + size
    cdef float along[N_PROBES]
    cdef double norm
    for i in range(N_PROBES):
        shift_point(table, probe_kind(table), table.probes[i], rows + i * size)
        along[i] = i % 3 - 0.9
    for step in range(5):
        for i in range(N_PROBES):
            for j in range(size):
                axis[j] = (axis[j] if i else 0) + along[i] * rows[i * size + j]
        norm = 0
        for j in range(size):
            norm += <double>axis[j] * axis[j]
        norm = 1 / root(norm) if 1e-30 < norm < 1e30 else 0
        for j in range(size):
            axis[j] = axis[j] * norm if norm else 0
        for i in range(N_PROBES if step < 4 else 0):
            along[i] = dot(axis, rows + i * size, size // FLOAT_LANES)
    return axis


cdef Code round_to_bytes(const Table* table, Kind kind, const char* point, const float* axis,
                         int most, float* values, int8_t* levels) noexcept nogil:
    """Write a point's levels, which lie within ±most. `values` is scratch."""
    cdef Py_ssize_t n_vectors = (table.n_features + FLOAT_LANES - 1) // FLOAT_LANES, v, i
    cdef batch[float] z, per_step, largest = batch[float](0), lost = largest
    cdef batch[int32_t] whole, total = batch[int32_t](0), norm = total
    cdef int32_t wide[FLOAT_LANES]
    cdef Code code
    batch[float](0).store(values + (n_vectors - 1) * FLOAT_LANES)
    shift_point(table, kind, point, values)
    code.along = dot(values, axis, n_vectors)
    for v in range(n_vectors):
        z = fnma(load(axis + v * FLOAT_LANES), batch[float](code.along),
                 load(values + v * FLOAT_LANES))
        z.store(values + v * FLOAT_LANES)
        largest = maximum(largest, absolute(z))
    code.step = max(reduce_max(largest) / most, <float>1e-30)
    per_step = batch[float](1 / code.step)
    for v in range(n_vectors):
        z = load(values + v * FLOAT_LANES)
        whole = to_int(z * per_step)
        z = fnma(to_float(whole), batch[float](code.step), z)
        lost = fma(z, z, lost)
        total = total + whole
        norm = norm + whole * whole
        whole.store(wide)
        for i in range(FLOAT_LANES):
            levels[v * FLOAT_LANES + i] = <int8_t>wide[i]
    code.total = reduce_add(total)
    code.norm = <double>code.step * code.step * reduce_add(norm)
    cdef float length = sqrtf(code.norm), loss = sqrtf(reduce_add(lost))
    cdef float size = fabsf(code.along) + length + loss
    # The last term covers shifting, the sum behind `along`, and the bounds' own few operations.
    code.error = loss + EXPANSION_ERROR * length + (2 * n_vectors + 64) * ROUNDING * size + 1e-15
    if not size * size < TRUSTED:  # then it is a candidate for everything
        code.along, code.step, code.norm, code.error = 0, 0, 0, INFINITY
    return code
