# The missing cells M of a Gaussian row, given its known cells, for a vector of components. With
# precisions P, and deviations y that are 0 in the missing cells:
#
#     covariance of M = inverse of P[M, M]
#     mean of M       = means[M] - covariance of M × (P y)[M]
#
# The components lie across the lanes: element j of the means, and (j, l) of the precisions, are
# vectors at j * width and (j * n_features + l) * width. Triangles are packed row by row.
from cython cimport floating
from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.stdint cimport int32_t

from untaught._kernels.powers cimport quick_log
from untaught._kernels.simd cimport batch, fma, fnma, lanes_of, load, maximum, select


cdef inline floating* element(floating* triangle, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    """Where the vector for row a and column b of a symmetric matrix is."""
    cdef Py_ssize_t row = max(a, b)
    return triangle + (row * (row + 1) // 2 + min(a, b)) * lanes_of(triangle)


cdef inline batch[floating] invert_block(
    bint with_log, const floating* precisions, Py_ssize_t n_features, Py_ssize_t width,
    const int32_t* missing, Py_ssize_t size, floating* triangle, floating* column,
) noexcept nogil:
    """Write minus the inverse of P[M, M], by sweeping. Return log det P[M, M] if asked."""
    cdef Py_ssize_t lanes = lanes_of(column), a, b, p
    cdef batch[floating] log_det = batch[floating](0), pivot, inverse, ratio
    cdef floating rounding = FLT_EPSILON if floating is float else DBL_EPSILON
    cdef floating* row
    for a in range(size):
        for b in range(a + 1):
            load(precisions + (missing[a] * n_features + missing[b]) * width).store(
                element(triangle, a, b))
    for p in range(size):
        pivot = load(precisions + missing[p] * (n_features + 1) * width) * batch[floating](rounding)
        pivot = maximum(load(element(triangle, p, p)), pivot)
        inverse = batch[floating](1) / pivot
        if with_log:
            log_det = log_det + quick_log(pivot, column)
        for a in range(size):
            load(element(triangle, a, p)).store(column + a * lanes)
        for a in range(size):
            ratio, row = load(column + a * lanes) * inverse, element(triangle, a, 0)
            for b in range(a + 1):
                fnma(ratio, load(column + b * lanes), load(row + b * lanes)).store(row + b * lanes)
        for a in range(size):
            (load(column + a * lanes) * inverse).store(element(triangle, a, p))
        (-inverse).store(element(triangle, p, p))
    return log_det


cdef inline void expect_cells(
    const floating* row, const floating* means, const floating* precisions, Py_ssize_t n_features,
    Py_ssize_t width, const int32_t* missing, Py_ssize_t size, floating* triangle, floating* slopes,
    floating* out,
) noexcept nogil:
    """Write the mean of each missing cell, `width` apart. `triangle` is that of `invert_block`."""
    cdef Py_ssize_t lanes = lanes_of(row), a, b, j
    cdef batch[floating] total, deviation
    cdef const floating* precision
    for a in range(size):
        total, precision = batch[floating](0), precisions + missing[a] * n_features * width
        for j in range(n_features):
            deviation = batch[floating](row[j]) - load(means + j * width)
            total = total + select(deviation == deviation, deviation * load(precision + j * width),
                                   batch[floating](0))
        total.store(slopes + a * lanes)
    for a in range(size):
        total = batch[floating](0)
        for b in range(size):
            total = fma(load(element(triangle, a, b)), load(slopes + b * lanes), total)
        (load(means + missing[a] * width) + total).store(out + a * width)
