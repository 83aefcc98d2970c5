"""The missing cells of standardised rows z, given the known ones, under a centred Gaussian.

    by_factors     covariance W W' + noise I, where each loading of column j has the variance u_j.
                   With M = noise I + the sum over known j of (w_j w_j' + u_j I), the code has
                   mean h = M⁻¹ (sum of z_j w_j) and covariance noise M⁻¹
    by_precision   inverse covariance A. The gaps g have mean -A_gg⁻¹ A_g z and covariance A_gg⁻¹

Both write `filled` rows, and `logs` of the determinants of M or A_gg, unless those are None. Unless
`sums` is None, they add up what EM needs, in a layer for each shard. Rows without values add
nothing. All is float64, and rows of matrices are padded with zeros to whole vectors.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport log
from libc.string cimport memcpy, memset

from untaught._kernels.rows cimport shard_start
from untaught._kernels.simd cimport (
    DOUBLE_LANES, batch, fma, fnma, load, reduce_add, round_up, select,
)

ctypedef batch[double] vector

cdef double LANE[8]
LANE[:] = range(8)


cdef struct Model:
    Py_ssize_t n_features, size  # `size` is the length of the code
    Py_ssize_t wide, narrow  # those two, padded; the second has room for one more
    const double* terms  # rows of centres and of inverse scales
    const double* matrix  # W, or A
    const double* products  # M for a row without gaps
    const double* uncertainty  # u
    double noise


cdef inline Py_ssize_t read_row(
    const Model* model, const floating* x, double* z, Py_ssize_t* order,
) noexcept nogil:
    """Standardise a row, with 0 in its gaps, and count those. They come first in `order`."""
    cdef Py_ssize_t size = model.n_features, low = 0, high = size - 1, j
    cdef bint gap
    for j in range(size):
        z[j] = 0 if x[j] != x[j] else (x[j] - model.terms[j]) * model.terms[size + j]
    for j in range(size):
        gap = x[j] != x[j]
        order[low] = order[high] = j
        low, high = low + gap, high - (not gap)
    return low


cdef inline void add_rows(
    const double* weights, Py_ssize_t step, double sign, const double* rows, Py_ssize_t width,
    const Py_ssize_t* which, Py_ssize_t count, double* out,
) noexcept nogil:
    """out += sign * weights[j * step] * rows[j], for the j in `which`, or else the first ones."""
    cdef Py_ssize_t v, i, j
    cdef vector even, odd
    for v in range(width // DOUBLE_LANES):
        even = odd = vector(0)
        for i in range(count):
            j = which[i] if which else i
            even, odd = odd, fma(vector(weights[j * step]),
                                 load(rows + j * width + v * DOUBLE_LANES), even)
        fma(vector(sign), even + odd, load(out + v * DOUBLE_LANES)).store(out + v * DOUBLE_LANES)


cdef inline void add_scaled(
    double weight, const double* x, Py_ssize_t size, double* out,
) noexcept nogil:
    cdef Py_ssize_t v, j
    for v in range(size // DOUBLE_LANES):
        j = v * DOUBLE_LANES
        fma(vector(weight), load(x + j), load(out + j)).store(out + j)


cdef inline double dot(const double* a, const double* b, Py_ssize_t size) noexcept nogil:
    cdef vector total = vector(0)
    cdef Py_ssize_t v
    for v in range(size // DOUBLE_LANES):
        total = fma(load(a + v * DOUBLE_LANES), load(b + v * DOUBLE_LANES), total)
    return reduce_add(total)


cdef double invert(double* A, Py_ssize_t size, Py_ssize_t width) noexcept nogil:
    """Invert a positive definite matrix by Gauss-Jordan, and return its log determinant."""
    cdef double total = 0, factor
    cdef Py_ssize_t p, i, v
    cdef double* row
    cdef double* pivots
    for p in range(size):
        pivots = A + p * width
        total += log(pivots[p])
        factor = 1 / pivots[p]
        for v in range(width // DOUBLE_LANES):
            (replaced(pivots, v, p, 1) * vector(factor)).store(pivots + v * DOUBLE_LANES)
        for i in range(size):
            row = A + i * width
            factor = row[p]
            for v in range(width // DOUBLE_LANES if i != p else 0):
                fnma(vector(factor), load(pivots + v * DOUBLE_LANES),
                     replaced(row, v, p, 0)).store(row + v * DOUBLE_LANES)
    return total


cdef inline vector replaced(
    const double* row, Py_ssize_t v, Py_ssize_t column, double value,
) noexcept nogil:
    """A vector of a row, with `value` in one column of the row."""
    return select(load(&LANE[0]) == vector(column - v * DOUBLE_LANES), vector(value),
                  load(row + v * DOUBLE_LANES))


cdef double infer_code(
    const Model* model, double* z, const Py_ssize_t* order, Py_ssize_t n_gaps, double* sums,
) noexcept nogil:
    """Fill the gaps of z, or else add to `sums`, and return log det M. Scratch follows z.

    With a 1 appended to the code, `sums` has for each column the code's second moments, and then
    its products with the column. Whichever of the gaps and the known cells are fewer are visited:
    so two more entries hold what is to be added to every column, and the totals of all rows,
    which have the sum of z² in the place of products.
    """
    cdef Py_ssize_t k = model.size, width = model.narrow, d = model.n_features, a, i
    cdef Py_ssize_t n_moments = (k + 1) * width, step = n_moments + width
    cdef bint by_gaps = 2 * n_gaps < d
    cdef const Py_ssize_t* visited = order if by_gaps else order + n_gaps
    cdef Py_ssize_t n_visited = n_gaps if by_gaps else d - n_gaps
    cdef double sign = -1 if by_gaps else 1, uncertainty = 0, logs
    cdef double* M = z + model.wide
    cdef double* code = M + n_moments
    cdef double* pooled = code + width
    memset(M, 0, 8 * (n_moments + 2 * width))
    for i in range(n_visited):
        uncertainty += model.uncertainty[visited[i]]
    for a in range(k):
        M[a * width + a] = -uncertainty if by_gaps else model.noise + uncertainty
        if by_gaps:
            add_scaled(1, model.products + a * width, width, M + a * width)
        add_rows(model.matrix + a, width, sign, model.matrix, width, visited, n_visited,
                 M + a * width)
    add_rows(z, 1, 1, model.matrix, width, order + n_gaps, d - n_gaps, pooled)
    logs = invert(M, k, width)
    add_rows(pooled, 1, 1, M, width, NULL, k, code)
    for i in range(n_gaps if sums == NULL else 0):
        z[order[i]] = dot(model.matrix + order[i] * width, code, width)
    if sums == NULL or n_gaps == d:
        return logs
    sums[(d + 1) * step + n_moments] += dot(z, z, model.wide)
    code[k] = 1
    for i in range(n_moments):
        M[i] *= model.noise
    for a in range(k + 1):
        add_scaled(code[a], code, width, M + a * width)
    for i in range(n_visited):
        add_scaled(sign, M, n_moments, sums + visited[i] * step)
    for i in range(n_gaps, d):
        add_scaled(z[order[i]], code, width, sums + order[i] * step + n_moments)
    add_scaled(by_gaps, M, n_moments, sums + d * step)
    add_scaled(1, M, n_moments, sums + (d + 1) * step)
    return logs


cdef double infer_cells(
    const Model* model, double* z, const Py_ssize_t* order, Py_ssize_t n_gaps, double* sums,
) noexcept nogil:
    """Likewise for A_gg. `sums` is the sum of the gaps' covariances, with rows as wide as A's."""
    cdef Py_ssize_t width = round_up(n_gaps, DOUBLE_LANES), i, j
    cdef double* slopes = z + model.wide
    cdef double* inverse = slopes + model.wide
    cdef const double* row
    cdef double logs
    for i in range(n_gaps):
        row = model.matrix + order[i] * model.wide
        for j in range(width):
            inverse[i * width + j] = row[order[j]] if j < n_gaps else 0
        slopes[i] = dot(row, z, model.wide)
    logs = invert(inverse, n_gaps, width)
    for i in range(n_gaps):
        z[order[i]] = -dot(inverse + i * width, slopes, width)
        for j in range(n_gaps if sums != NULL and n_gaps < model.n_features else 0):
            sums[order[i] * model.wide + order[j]] += inverse[i * width + j]
    return logs


cdef void run(
    const Model* model, const floating[:, ::1] X, double[:, ::1] filled, double[::1] logs,
    double[:, ::1] scratch, double[:, :, ::1] sums,
) noexcept:
    cdef bint summing = sums is not None, filling = filled is not None
    cdef Py_ssize_t n_samples = X.shape[0], shard, i, n_gaps
    cdef Py_ssize_t n_shards = sums.shape[0] if summing else 8 * scratch.shape[0]
    cdef int n_threads = scratch.shape[0]
    cdef Py_ssize_t* order
    cdef double* z
    cdef double* totals
    cdef double result
    for shard in prange(n_shards, nogil=True, schedule="dynamic", num_threads=n_threads):
        order, z = <Py_ssize_t*>&scratch[threadid(), 0], &scratch[threadid(), model.wide]
        totals = &sums[shard, 0, 0] if summing else NULL
        for i in range(shard_start(shard, n_shards, n_samples),
                       shard_start(shard + 1, n_shards, n_samples)):
            n_gaps = read_row(model, &X[i, 0], z, order)
            if model.size:
                result = infer_code(model, z, order, n_gaps, totals)
            else:
                result = infer_cells(model, z, order, n_gaps, totals)
            if filling:
                memcpy(&filled[i, 0], z, 8 * model.n_features)
                logs[i] = result


def by_factors(
    const floating[:, ::1] X, const double[:, ::1] terms, const double[:, ::1] loadings,
    const double[:, ::1] products, const double[::1] uncertainty, double noise,
    double[:, ::1] filled, double[::1] logs, double[:, ::1] scratch, double[:, :, ::1] sums,
):
    """A row of `scratch` has room for two padded rows of X, and for three more rows than M has."""
    cdef Model model = Model(
        X.shape[1], products.shape[0], round_up(X.shape[1], DOUBLE_LANES), loadings.shape[1],
        &terms[0, 0], &loadings[0, 0], &products[0, 0], &uncertainty[0], noise)
    run(&model, X, filled, logs, scratch, sums)


def by_precision(
    const floating[:, ::1] X, const double[:, ::1] terms, const double[:, ::1] precision,
    double[:, ::1] filled, double[::1] logs, double[:, ::1] scratch, double[:, :, ::1] sums,
):
    """A row of `scratch` has room for three more rows than A has."""
    cdef Model model = Model(
        X.shape[1], 0, precision.shape[1], 0, &terms[0, 0], &precision[0, 0], NULL, NULL, 0)
    run(&model, X, filled, logs, scratch, sums)


cdef inline void add_known(
    const floating* x, const double* origin, Py_ssize_t size, double* sums,
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double z
    for j in range(size):
        z = x[j] - origin[j]
        sums[j] += z == z
        z = z if z == z else 0
        sums[size + j] += z
        sums[2 * size + j] += z * z


def known_sums(
    const floating[:, ::1] X, const double[::1] origin, double[:, ::1] scratch,
    double[:, :, ::1] sums,
):
    """Rows of counts, sums and sums of squares of x - origin, over each column's known cells."""
    cdef Py_ssize_t n_shards = sums.shape[0], shard, i
    cdef int n_threads = scratch.shape[0]
    for shard in prange(n_shards, nogil=True, schedule="dynamic", num_threads=n_threads):
        for i in range(shard_start(shard, n_shards, X.shape[0]),
                       shard_start(shard + 1, n_shards, X.shape[0])):
            add_known(&X[i, 0], &origin[0], X.shape[1], &sums[shard, 0, 0])
