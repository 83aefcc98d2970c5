# The range, the mean and the lagged products of a series, and the statistics that follow from them.
#
# Folded into rows of one vector, the series gives its products as a Gram matrix: the sum over rows
# of value i times value j, where j may run on into later rows, belongs to lag j - i.
from libc.math cimport NAN, fabs, ilogb, isnan, ldexp
from libc.string cimport memset

from untaught._kernels.series.lanes cimport Lanes, dot, lane_numbers, splat, vector
from untaught._kernels.simd cimport (
    DOUBLE_LANES, fma, load, load_first, maximum, minimum, reduce_add, reduce_max, reduce_min,
    select, store_first,
)

cdef enum:
    STRETCH = 2048  # values, which fit the first cache
    FEW_LAGS = 8  # for which a dot product each is quicker


cdef struct Survey:
    double low, high, mean
    Py_ssize_t count


cdef inline Lanes load_padded(const double* values, Py_ssize_t left) noexcept nogil:
    """A vector, with NaN beyond the `left` values that there are."""
    if left >= DOUBLE_LANES:
        return load(values)
    return select(lane_numbers() < splat(left), load_first(values, max(left, 0)), splat(NAN))


cdef inline Py_ssize_t first_known(const double* values, Py_ssize_t n) noexcept nogil:
    """The position of the first value that is not a gap, or n."""
    cdef Py_ssize_t t = 0
    while t < n and isnan(values[t]):
        t += 1
    return t


cdef inline Survey survey_of(const double* values, Py_ssize_t n) noexcept nogil:
    """The sum is taken about the first value, and scaled so that it cannot overflow."""
    cdef Py_ssize_t t = first_known(values, n)
    if t == n:
        return Survey(NAN, NAN, NAN, 0)
    cdef double first = values[t], share = ldexp(0.25, -ilogb(<double>n))
    cdef Lanes low = splat(first), high = low, total = splat(0), count = total, a, b
    while t < n:
        a, b = load_padded(values + t, n - t), load_padded(values + t + DOUBLE_LANES,
                                                           n - t - DOUBLE_LANES)
        count = count + (select(a == a, splat(1), splat(0)) + select(b == b, splat(1), splat(0)))
        a, b = select(a == a, a, splat(first)), select(b == b, b, splat(first))
        low, high = minimum(low, minimum(a, b)), maximum(high, maximum(a, b))
        total = total + (fma(a, splat(share), splat(-first * share))
                         + fma(b, splat(share), splat(-first * share)))
        t += 2 * DOUBLE_LANES
    return Survey(reduce_min(low), reduce_max(high),
                  first + reduce_add(total) / reduce_add(count) / share,
                  <Py_ssize_t>reduce_add(count))


cdef inline double write_rescaled(const double* values, Py_ssize_t n, double mean, double scale,
                                  double* out) noexcept nogil:
    cdef Lanes squares = splat(0), z
    cdef Py_ssize_t t = 0
    while t < n:
        z = fma(load_padded(values + t, n - t), splat(scale), splat(-mean * scale))
        store_first(out + t, min(n - t, <Py_ssize_t>DOUBLE_LANES), z)
        squares = squares + select(z == z, z * z, splat(0))
        t += DOUBLE_LANES
    return reduce_add(squares)


cdef inline double remove_mean(double* y, Py_ssize_t n) noexcept nogil:
    """Return the sum of squares that is left. There must be no gaps."""
    return write_rescaled(y, n, survey_of(y, n).mean, 1, y)


cdef inline void add_gram_tile(const double* values, Py_ssize_t count, Py_ssize_t shift,
                               Py_ssize_t n_lags, double* out) noexcept nogil:
    """The products of whole rows with the two vectors that start `shift` values after each."""
    cdef Lanes[8] near, far
    cdef Lanes first, second
    cdef double[16] cells
    cdef Py_ssize_t t = 0, i, j
    for i in range(DOUBLE_LANES):
        near[i] = far[i] = splat(0)
    while t < count:
        first, second = load(values + t + shift), load(values + t + shift + DOUBLE_LANES)
        for i in range(DOUBLE_LANES):
            near[i] = fma(splat(values[t + i]), first, near[i])
            far[i] = fma(splat(values[t + i]), second, far[i])
        t += DOUBLE_LANES
    for i in range(DOUBLE_LANES):
        near[i].store(cells)
        far[i].store(&cells[DOUBLE_LANES])
        for j in range(max(i - shift, 0), min(n_lags + i - shift, <Py_ssize_t>2 * DOUBLE_LANES)):
            out[shift + j - i] += cells[j]


cdef inline void add_lag_products(const double* values, Py_ssize_t n, Py_ssize_t n_lags,
                                  double* out) noexcept nogil:
    """out[k] += Σ values[t] values[t + k], a stretch at a time, so that it is read only once."""
    cdef Py_ssize_t n_tiles = (n_lags + 3 * DOUBLE_LANES - 2) // (2 * DOUBLE_LANES), start = 0, k
    cdef Py_ssize_t n_rows = n // DOUBLE_LANES - 2 * n_tiles if n_lags > FEW_LAGS else 0, count
    while start < n_rows * DOUBLE_LANES:
        count = min(<Py_ssize_t>STRETCH, n_rows * DOUBLE_LANES - start)
        for k in range(n_tiles):
            add_gram_tile(values + start, count, 2 * k * DOUBLE_LANES, n_lags, out)
        start += count
    while start < n:
        for k in range(min(n_lags, n - start)):
            count = min(<Py_ssize_t>STRETCH, n - start - k)
            out[k] += dot(values + start, values + start + k, count)
        start += STRETCH


cdef inline void write_autocorrelations(const double* z, Py_ssize_t n, bint gaps, Py_ssize_t n_lags,
                                        double* out) noexcept nogil:
    """Of a centred series, from lag 0. As in R, a sum is divided by its pairs plus its lag."""
    cdef vector[double] filled, known, pairs
    cdef Py_ssize_t t
    pairs.assign(n_lags, 0 if gaps else 1)
    if gaps:
        filled.resize(n)
        known.resize(n)
        for t in range(n):
            filled[t], known[t] = 0 if isnan(z[t]) else z[t], not isnan(z[t])
        add_lag_products(known.data(), n, n_lags, pairs.data())
        z = filled.data()
    memset(out, 0, n_lags * sizeof(double))
    add_lag_products(z, n, n_lags, out)
    cdef double variance = out[0] / pairs[0]
    for t in range(n_lags):
        out[t] = max(-1.0, min(out[t] / (pairs[t] + t * gaps) / variance, 1.0))


cdef inline void extend_coefs(double* phi, int count, double partial) noexcept nogil:
    """Levinson's step, from the coefficients of an AR model to those of the next order."""
    cdef int j
    for j in range((count + 1) // 2):
        phi[j], phi[count - 1 - j] = (phi[j] - partial * phi[count - 1 - j],
                                      phi[count - 1 - j] - partial * phi[j])
    phi[count] = partial


cdef inline void write_partials(const double* correlations, int order,
                                double* partials) noexcept nogil:
    """From lag 1. They stay 0 from any lag at which gaps make the correlations inconsistent."""
    cdef vector[double] phi
    cdef double variance = 1, unexplained
    cdef int k, j
    phi.resize(order)
    for k in range(order):
        unexplained = correlations[k + 1]
        for j in range(k):
            unexplained -= phi[j] * correlations[k - j]
        if not fabs(unexplained) < variance:
            return
        partials[k] = unexplained / variance
        variance *= 1 - partials[k] * partials[k]
        extend_coefs(phi.data(), k, partials[k])


cdef inline void write_lagged_gram(const double* values, Py_ssize_t n, const double* others,
                                   Py_ssize_t n_others, Py_ssize_t n_rows,
                                   double* out) noexcept nogil:
    """Down a diagonal of the lags' block, each sum gains one product and loses one."""
    cdef Py_ssize_t lags = n - n_rows, size = n_others + lags + 1, start = 0, i, j
    cdef const double* row
    memset(out, 0, size * size * sizeof(double))
    while start < n_rows:
        for i in range(n_others + 1):
            row = others + i * n_rows if i < n_others else values + lags
            for j in range(i, size):
                out[i * size + j] += dot(
                    row + start,
                    (others + j * n_rows if j < n_others else values + size - 1 - j) + start,
                    min(<Py_ssize_t>STRETCH // 2, n_rows - start))
        start += STRETCH // 2
    for i in range(size):
        for j in range(i, size):
            if i > n_others:
                out[i * size + j] = (out[(i - 1) * size + j - 1]
                                     + values[size - 1 - i] * values[size - 1 - j]
                                     - values[n + n_others - i] * values[n + n_others - j])
            out[j * size + i] = out[i * size + j]


cdef inline double kpss_of(const double* errors, Py_ssize_t n, Py_ssize_t lags) noexcept nogil:
    """KPSS: Σ (partial sums)² / n², over the long-run variance with Bartlett's weights."""
    cdef double partial = 0, squares = 0
    cdef vector[double] products
    cdef Py_ssize_t t
    products.resize(lags + 1)
    add_lag_products(errors, n, lags + 1, products.data())
    cdef double variance = products[0]
    for t in range(n):
        partial += errors[t]
        squares += partial * partial
    for t in range(1, lags + 1):
        variance += 2 * (1 - t / (lags + 1.0)) * products[t]
    return squares / (n * variance)


cdef inline double modest_noise() noexcept nogil:
    """A variance of logarithms. Forecasts of logarithms or roots come back as medians, which have
    the least absolute error. Noise beyond this is added, or totals would be far too low."""
    return 0.15


cdef inline double recent_decay(double period) noexcept nogil:
    """In the size of the latest errors, each counts this much of the next: the last two seasons
    matter most, or the last 12 points."""
    return 1 - 1 / max(2 * period, 12.0)
