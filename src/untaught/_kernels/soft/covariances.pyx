"""A Gaussian mixture's M step: parameters from moments, and factors from covariances.

Covariances are shaped (n_components or 1, n_features, n_features), or (n_components, 1, n_features)
if they are diagonal. The factor W of a covariance S is the lower triangle with W S W' = I.
"""
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, NAN, isnan, pow, sqrt

from untaught._kernels.simd cimport DOUBLE_LANES, batch, load, round_up
from untaught._kernels.soft.moments cimport Moments, lay_out
from untaught._kernels.tile cimport SCALARS, VECTORS, multiply_add


cdef void subtract_shift(
    const double* first, double size, double total, double[:, ::1] covariance,
) noexcept nogil:
    """Turn a moment about a component's old mean into one about its new mean."""
    cdef Py_ssize_t i, j
    cdef double shift
    for i in range(covariance.shape[1]):
        shift = first[i] / size
        if covariance.shape[0] == 1:
            covariance[0, i] -= shift * (first[i] / total)
        else:
            for j in range(i + 1):
                covariance[i, j] -= shift * (first[j] / total)


cdef void read_second(
    const double* second, Py_ssize_t padded, double total, double[:, ::1] covariance,
    double* squares,
) noexcept nogil:
    cdef Py_ssize_t depth = covariance.shape[0], i, j
    for i in range(depth):
        for j in range(covariance.shape[1] if depth == 1 else i + 1):
            covariance[i, j] = second[i * padded + j] / total
    for j in range(covariance.shape[1]):
        squares[j] = covariance[min(j, depth - 1), j]


cdef void level_out(double* row, Py_ssize_t size) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(size):
        total += row[j]
    for j in range(size):
        row[j] = total / size


def estimate(
    const double[::1] sums, const double[::1] sizes, bint spherical, double ridge,
    double[:, ::1] means, double[:, :, ::1] covariances, double[:, ::1] squares,
):
    """Move `means`, about which `sums` were taken, and fill in the other parameters.

    `squares` are the variances about the old means, which set the rounding error. Return the
    largest of them.
    """
    cdef Py_ssize_t n_components = means.shape[0], n_features = means.shape[1], c, i, j
    cdef Py_ssize_t n_spreads = covariances.shape[0], depth = covariances.shape[1]
    cdef Moments at = lay_out(n_components, covariances.shape)
    cdef double total = 0, largest = 0, size, pooled
    with nogil:
        for c in range(n_components):
            total += sizes[c]
        for c in range(n_components):
            size, pooled = sizes[c], sizes[c] if n_spreads > 1 else total
            if c < n_spreads:
                read_second(&sums[at.second + c * at.step], at.padded, pooled, covariances[c],
                            &squares[c, 0])
            subtract_shift(&sums[c * at.padded], size, pooled,
                           covariances[min(c, n_spreads - 1)])
            for j in range(n_features):
                means[c, j] += sums[c * at.padded + j] / size
        for c in range(n_spreads):
            if spherical:
                level_out(&covariances[c, 0, 0], n_features)
                level_out(&squares[c, 0], n_features)
            for j in range(n_features):
                covariances[c, min(j, depth - 1), j] += ridge
                largest = INFINITY if isnan(squares[c, j]) else max(largest, squares[c, j])
                for i in range(j + 1, depth):
                    covariances[c, j, i] = covariances[c, i, j]
    return largest


cdef inline void eliminate_panel(
    int size, double* work, Py_ssize_t width, Py_ssize_t top, Py_ssize_t first, Py_ssize_t left,
) noexcept nogil:
    cdef batch[double] sums[SCALARS * VECTORS]
    cdef double* cell
    cdef int s, v
    for s in range(size * VECTORS):
        sums[s] = batch[double](0)
    multiply_add(size, VECTORS, top - first, <const double*>work + first * width + top, 1, width,
                 <const double*>work + first * width + left, width, sums)
    for s in range(size):
        for v in range(VECTORS):
            cell = work + (top + s) * width + left + v * DOUBLE_LANES
            (load(cell) - sums[s * VECTORS + v]).store(cell)


cdef inline void eliminate(
    int size, double* work, Py_ssize_t half, Py_ssize_t width, Py_ssize_t top, Py_ssize_t first,
) noexcept nogil:
    """From `size` rows at `top`, subtract their multiples of the finished rows from `first` on."""
    cdef Py_ssize_t panel = VECTORS * DOUBLE_LANES, p
    for p in range(top // panel, half // panel):
        eliminate_panel(size, work, width, top, first, p * panel)
    for p in range((top + panel - 1) // panel):
        eliminate_panel(size, work, width, top, max(first, p * panel), half + p * panel)


cdef bint factor_matrix(
    const double* matrix, Py_ssize_t size, double* work, double* factor,
) noexcept nogil:
    """Cholesky's elimination turns [S | I] into [W⁻¹' | W]. False if S is not positive definite."""
    cdef Py_ssize_t half = round_up(size, VECTORS * DOUBLE_LANES), width = work_width(size), i, j
    cdef double* row
    cdef double scale
    for i in range(size):
        row = work + i * width
        if i % SCALARS == 0:
            for j in range(SCALARS * width):
                row[j] = 0
            eliminate(SCALARS, work, half, width, i, 0)
        for j in range(i, size):
            row[j] += matrix[i * size + j]
        row[half + i] = 1
        eliminate(1, work, half, width, i, i - i % SCALARS)
        if not row[i] > 0:
            return False
        scale = 1 / sqrt(row[i])
        for j in range(i, half + i + 1):
            row[j] *= scale
        for j in range(size):
            factor[i * size + j] = row[half + j]
    return True


cdef inline Py_ssize_t work_width(Py_ssize_t size) noexcept nogil:
    """An odd number of cache lines, which spreads a column over all the cache's sets."""
    return 2 * round_up(size, VECTORS * DOUBLE_LANES) + 8


def work_size(Py_ssize_t depth):
    """The scratch that a thread of `factorize` needs for covariances of so many rows."""
    return round_up(depth, SCALARS) * work_width(depth)


cdef void factor_one(
    const double* covariance, Py_ssize_t depth, Py_ssize_t n_features, double* work,
    double* factor, double* precisions,
) noexcept nogil:
    cdef Py_ssize_t i, j
    if depth == 1:
        for j in range(n_features):
            factor[j] = sqrt(1 / covariance[j])
    elif not factor_matrix(covariance, n_features, work, factor):
        for j in range(depth * n_features):
            factor[j] = NAN
    for j in range(n_features):
        precisions[j] = 0
    for i in range(depth):
        for j in range(n_features):
            precisions[j] += factor[i * n_features + j] * factor[i * n_features + j]


def factorize(
    const double[:, :, ::1] covariances, const double[::1] floor, double resolution,
    double[:, ::1] scratch, double[:, :, ::1] factors, double[:, ::1] precisions,
):
    """Fill in factors and the inverses' diagonals: NaN where a matrix is not positive definite.

    Return whether every covariance is sure to be above `floor`, and above `resolution` times its
    own diagonal: the trace of floor @ precision bounds its largest eigenvalue.
    """
    cdef Py_ssize_t depth = covariances.shape[1], n_features = covariances.shape[2], c, j
    cdef int n_threads = scratch.shape[0]
    cdef double trace
    for c in prange(covariances.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        factor_one(&covariances[c, 0, 0], depth, n_features, &scratch[threadid(), 0],
                   &factors[c, 0, 0], &precisions[c, 0])
    for c in range(covariances.shape[0]):
        trace = 0
        for j in range(n_features):
            trace += precisions[c, j] * max(floor[j],
                                            resolution * covariances[c, min(j, depth - 1), j])
        if not trace <= 1:
            return False
    return True


def extrapolate(
    const double[:, :, ::1] earlier, const double[:, :, ::1] later, double share,
    double[:, :, ::1] factors,
):
    """Go on from `later` by a share of its step. A diagonal grows by a ratio, to stay positive."""
    cdef Py_ssize_t depth = later.shape[1], c, i, j
    cdef double before, now
    for c in range(later.shape[0]):
        for i in range(depth):
            for j in range(later.shape[2]):
                before, now = earlier[c, i, j], later[c, i, j]
                if i == j or depth == 1:
                    factors[c, i, j] = now * pow(min(now / before, 2), share)
                else:
                    factors[c, i, j] = now + share * (now - before)


def conditioning(
    const double[:, ::1] means, const double[:, ::1] squares, const double[:, ::1] precisions,
):
    """The greatest variance or precision, square × precision, and mean² × precision."""
    cdef double magnitude = 0, cancellation = 0, offset = 0, square, precision
    cdef Py_ssize_t last = squares.shape[0] - 1, c, j
    for c in range(means.shape[0]):
        for j in range(means.shape[1]):
            square, precision = squares[min(c, last), j], precisions[min(c, last), j]
            if isnan(precision):
                return INFINITY, INFINITY, INFINITY
            magnitude = max(magnitude, square, precision, 1 / precision)
            cancellation = max(cancellation, square * precision)
            offset = max(offset, means[c, j] * means[c, j] * precision)
    return magnitude, cancellation, offset
