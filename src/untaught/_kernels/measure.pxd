# Distances from a strip of rows to any number of points, by the register tile:
#
#     out[p, i] = sum over j of term(strip[j, i], points[p, j]),  or its square root
#
# A strip is VECTORS vectors of a tile of rows (see rows.pxd), whose columns are `strip_step` apart.
# Points are row-major, and the rows of `out` are `out_step` apart. Pass constants for `term` and
# `root`.
from cython cimport floating

from untaught._kernels.simd cimport batch, lanes_of, sqrt
from untaught._kernels.tile cimport SCALARS, VECTORS, Term, accumulate


cdef inline void measure_group(
    Term term, bint root, int size, const floating* strip, Py_ssize_t strip_step,
    const floating* points, Py_ssize_t n_features, floating* out, Py_ssize_t out_step,
) noexcept nogil:
    cdef batch[floating] sums[SCALARS * VECTORS]
    cdef batch[floating] total
    cdef int s, v
    for s in range(size * VECTORS):
        sums[s] = batch[floating](0)
    accumulate(term, size, VECTORS, n_features, points, n_features, 1, strip, strip_step, sums)
    for s in range(size):
        for v in range(VECTORS):
            total = sums[s * VECTORS + v]
            (sqrt(total) if root else total).store(out + s * out_step + v * lanes_of(strip))


cdef inline void measure_strip(
    Term term, bint root, const floating* strip, Py_ssize_t strip_step, const floating* points,
    Py_ssize_t n_points, Py_ssize_t n_features, floating* out, Py_ssize_t out_step,
) noexcept nogil:
    cdef Py_ssize_t p = 0
    while p + SCALARS <= n_points:
        measure_group(term, root, SCALARS, strip, strip_step, points + p * n_features, n_features,
                      out + p * out_step, out_step)
        p += SCALARS
    if p + 2 <= n_points:
        measure_group(term, root, 2, strip, strip_step, points + p * n_features, n_features,
                      out + p * out_step, out_step)
        p += 2
    if p < n_points:
        measure_group(term, root, 1, strip, strip_step, points + p * n_features, n_features,
                      out + p * out_step, out_step)
