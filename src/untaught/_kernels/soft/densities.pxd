# The log density of Gaussian components, for a tile of rows that lie across the lanes:
#
#     log p(x | c) = log(det W[c] / (2 pi)^(d / 2)) - |W[c] (x - means[c])|² / 2
#
# W[c] is factors[c]: a lower triangle, or a row that is a diagonal. One factor alone is shared by
# all components. The mean is subtracted first, so that neither offsets nor distant components cost
# precision.
from cython cimport floating
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport M_PI, log

from untaught._kernels.simd cimport batch, fma, fnma, lanes_of, load, select
from untaught._kernels.soft.deviations cimport TILE
from untaught._kernels.soft.kinds cimport Kind
from untaught._kernels.soft.moments cimport Moments, lay_out
from untaught._kernels.tile cimport SCALARS, VECTORS, multiply_add

cdef enum:
    CHAINS = 4  # independent sums that keep the diagonal form's arithmetic busy
    NEGLIGIBLE = 42  # exp(-42) of a row's weight is below the rounding of float64 sums

cdef struct Gaussians:
    Kind kind
    const void* X
    const void* means
    const void* factors
    double* constants  # the first term of each component's log density
    Py_ssize_t n_features, depth  # of a factor
    Py_ssize_t factor_step  # from one component's to the next's
    Moments at


cdef inline void describe(
    Gaussians* self, const floating[:, ::1] means, const floating[:, :, ::1] factors,
    double* constants,
) noexcept nogil:
    """Fill in all that follows from the parameters."""
    cdef Py_ssize_t n_features = means.shape[1], c, j
    cdef double logs, product
    self.means, self.factors, self.constants = &means[0, 0], &factors[0, 0, 0], constants
    self.n_features, self.depth = n_features, factors.shape[1]
    self.factor_step = self.depth * n_features if factors.shape[0] > 1 else 0
    self.at = lay_out(means.shape[0], factors.shape)
    self.kind.single, self.kind.cutoff = floating is float, NEGLIGIBLE
    self.kind.n_sums = self.at.size
    for c in range(means.shape[0]):
        logs, product = -n_features * log(2 * M_PI) / 2, 1
        for j in range(n_features):
            product *= factors[min(c, factors.shape[0] - 1), min(j, self.depth - 1), j]
            if not 1e-100 < product < 1e100:
                logs, product = logs + log(product), 1
        constants[c] = logs + log(product)


cdef inline void diagonal_strip(
    const floating* strip, Py_ssize_t n_features, const floating* mean, const floating* factor,
    floating* out,
) noexcept nogil:
    cdef batch[floating] squares[CHAINS]
    cdef batch[floating] z
    cdef Py_ssize_t j, v
    for v in range(CHAINS):
        squares[v] = batch[floating](0)
    for j in range(n_features):
        for v in range(CHAINS):
            z = load(strip + j * TILE + v * lanes_of(strip)) - batch[floating](mean[j])
            z = z * batch[floating](factor[j])
            squares[v] = fma(z, z, squares[v])
    for v in range(CHAINS):
        squares[v].store(out + v * lanes_of(out))


cdef inline void add_band(
    int size, int vectors, Py_ssize_t top, const floating* strip, const floating* mean,
    const floating* factor, Py_ssize_t row, floating* deviations, floating* out,
) noexcept nogil:
    """Add the squares of `size` whitened columns from `top` on, and note their deviations."""
    cdef batch[floating] z[SCALARS * VECTORS]
    cdef batch[floating] x
    cdef Py_ssize_t lanes = lanes_of(strip), j, s, v
    for s in range(size * vectors):
        z[s] = batch[floating](0)
    factor += top * row
    multiply_add(size, vectors, top, factor, row, 1, deviations, vectors * lanes, z)
    for j in range(size):  # the corner of the triangle
        for v in range(vectors):
            x = load(strip + (top + j) * TILE + v * lanes) - batch[floating](mean[top + j])
            x.store(deviations + ((top + j) * vectors + v) * lanes)
            for s in range(size):
                if s >= j:
                    z[s * vectors + v] = fma(batch[floating](factor[s * row + top + j]), x,
                                             z[s * vectors + v])
    for v in range(vectors):
        x = load(out + v * lanes)
        for s in range(size):
            x = fma(z[s * vectors + v], z[s * vectors + v], x)
        x.store(out + v * lanes)


cdef inline void triangular_strip(
    int vectors, const floating* strip, Py_ssize_t n_features, const floating* mean,
    const floating* factor, floating* deviations, floating* out,
) noexcept nogil:
    cdef Py_ssize_t rest = n_features % SCALARS, band, v
    for v in range(vectors):
        batch[floating](0).store(out + v * lanes_of(out))
    for band in range(rest):
        add_band(1, vectors, band, strip, mean, factor, n_features, deviations, out)
    for band in range(n_features // SCALARS):
        add_band(SCALARS, vectors, rest + band * SCALARS, strip, mean, factor, n_features,
                 deviations, out)


cdef inline void measure(
    const Gaussians* self, Py_ssize_t c, const floating* packed, Py_ssize_t count,
    floating* deviations, floating* squares,
) noexcept nogil:
    """The squared Mahalanobis distances from a packed tile to one component."""
    cdef Py_ssize_t n_features = self.n_features, lanes = lanes_of(packed), i = 0
    cdef const floating* mean = <const floating*>self.means + c * n_features
    cdef const floating* factor = <const floating*>self.factors + c * self.factor_step
    while i < count:
        if self.depth == 1:
            diagonal_strip(packed + i, n_features, mean, factor, squares + i)
            i += CHAINS * lanes
        elif count - i > lanes:
            triangular_strip(VECTORS, packed + i, n_features, mean, factor, deviations, squares + i)
            i += VECTORS * lanes
        else:
            triangular_strip(1, packed + i, n_features, mean, factor, deviations, squares + i)
            i += lanes


cdef inline void add_log_density(
    double constant, const floating* squares, Py_ssize_t count, floating* joint,
) noexcept nogil:
    cdef batch[floating] far = batch[floating](FLT_MAX if floating is float else DBL_MAX), square
    cdef Py_ssize_t lanes = lanes_of(joint), v
    for v in range((count + lanes - 1) // lanes):
        square = load(squares + v * lanes)
        square = select(square < far, square, far)  # overflow, even to NaN, counts as far
        fnma(batch[floating](0.5), square,
             load(joint + v * lanes) + batch[floating](<floating>constant)).store(joint + v * lanes)
