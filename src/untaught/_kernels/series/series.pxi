# A series as the filter reads it: gaps bridged, differenced, scaled, and beside its regressors.
#
# The columns are the constant, the regressors and, last, the series. Each has MARGIN zeros on
# both sides. What bridges a gap is arbitrary, since the filter treats it as unknown.
# A search may instead fill the gaps with care, and take the series as complete.
#
# Uses Order from polynomials.pxi, bridge from averages.pxd, and indices.pxd.

cdef enum:
    MARGIN = 8

cdef double FILL_DISCOUNT = 0.9  # of each older cycle
cdef double ROUNDING = 2e-15  # a column's variation is noise below this share of its size
cdef double COLLINEAR = 1e-6  # a regressor adds nothing below this share of its variation


cdef struct Raw:
    const double* values  # NaN at gaps
    const double* regressors  # length × n_regressors
    Py_ssize_t length
    int n_regressors


cdef struct Series:
    vector[double] delta  # the differencing polynomial
    Py_ssize_t n_steps, n_observed, stride  # after differencing
    vector[double] cells
    vector[int] sources  # of each column: the regressor's number, or CONSTANT or VALUES
    vector[double] units  # what each column was divided by
    vector[double] shares  # width × width: each column, in its unit, as a sum of orthonormal ones
    int width
    vector[Py_ssize_t] gaps  # as steps: those that differencing used up are negative
    double plain_variance  # of the last column as white noise; known only where there are gaps
    int fill_period  # of the season by which `prepare` fills the gaps, or 0 to keep them
    bint exact  # the regression leaves no error


cdef enum:
    CONSTANT = -1
    VALUES = -2


cdef inline double* column(const Series* series, int c) noexcept nogil:
    return <double*>series.cells.data() + c * series.stride + MARGIN


cdef inline double triangle(const Series* series, int i, int j) noexcept nogil:
    """The share of orthonormal column i in column j."""
    return series.shares[j * series.width + i]


cdef inline double error_unit(const Series* series) noexcept nogil:
    """The size, in the data's units, of 1 in the last column."""
    cdef int last = series.sources.size() - 1
    return series.units[last] * triangle(series, last, last)


cdef inline Raw part_of(const Raw* raw, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    return Raw(raw.values + start, raw.regressors + start * raw.n_regressors, stop - start,
               raw.n_regressors)


cdef Raw trimmed(Raw raw) noexcept nogil:
    """The series from its first observation on."""
    return part_of(&raw, first_known(raw.values, raw.length), raw.length)


cdef void set_differences(Series* series, int d, int D, int period) noexcept nogil:
    cdef int k, lag, j
    series.delta.assign(d + D * period + 1, 0)
    series.delta[0] = 1
    for k in range(d + D):
        lag = 1 if k < d else period
        for j in range(d + D * period, lag - 1, -1):
            series.delta[j] -= series.delta[j - lag]


cdef double rescale(double* levels, Py_ssize_t length) noexcept nogil:
    """Divide by a power of two near the largest value, and return it."""
    cdef Survey found = survey_of(levels, length)
    cdef double unit = ldexp(1.0, ilogb(max(-found.low, found.high, DBL_MIN)))
    write_rescaled(levels, length, 0, 1 / unit, levels)
    return unit


cdef void fill_by_season(double* levels, Py_ssize_t length, int period) noexcept nogil:
    """The indices are not shrunk, so that every column is filled by the same linear rule."""
    cdef vector[double] indices, gappy
    gappy.assign(levels, levels + length)
    indices.resize(period)
    find_indices(gappy.data(), length, period, True, False, FILL_DISCOUNT, 0, indices.data())
    fill_gaps(gappy.data(), length, period, indices.data(), False, levels)


cdef void apply_differences(const Series* series, double* values, Py_ssize_t count) noexcept nogil:
    """In place, from the levels. What follows the `count` differences becomes zero."""
    cdef Py_ssize_t used = series.delta.size() - 1, t = 0, lag
    cdef vector[Py_ssize_t] lags
    cdef Lanes total
    cdef size_t j
    for lag in range(1, used + 1):
        if series.delta[lag] != 0:
            lags.push_back(lag)
    while used and t < count:
        total = load(values + used + t)
        for j in range(lags.size()):
            total = fma(splat(series.delta[lags[j]]), load(values + used + t - lags[j]), total)
        total.store(values + t)
        t += DOUBLE_LANES
    memset(values + count, 0, (used + MARGIN) * sizeof(double))


cdef double* new_column(Series* series, int source) noexcept nogil:
    series.sources.push_back(source)
    series.units.push_back(1)
    series.cells.resize(series.sources.size() * series.stride)
    return column(series, series.sources.size() - 1)


cdef void add_column(Series* series, const Raw* raw, int source) noexcept nogil:
    cdef double* out = new_column(series, source)
    cdef Py_ssize_t t
    if source == CONSTANT:
        for t in range(series.n_steps):
            out[t] = 1
        return
    if source == VALUES:
        memmove(out, raw.values, raw.length * sizeof(double))
    else:
        for t in range(raw.length):
            out[t] = raw.regressors[t * raw.n_regressors + source]
    for t in range(<Py_ssize_t>series.gaps.size()):
        out[series.gaps[t] + series.delta.size() - 1] = NAN
    series.units[series.units.size() - 1] = rescale(out, raw.length)
    if series.fill_period:
        fill_by_season(out, raw.length, series.fill_period)
    elif series.gaps.size():
        bridge(out, raw.length)
    apply_differences(series, out, series.n_steps)


cdef void lay_out(Series* series, const Raw* raw, Py_ssize_t n_future) noexcept nogil:
    """Find the gaps and make room for columns. The differences must be set."""
    cdef Py_ssize_t used = series.delta.size() - 1, t = 0
    series.n_steps = raw.length - used
    series.stride = raw.length + n_future + 2 * MARGIN
    series.gaps.clear()
    while t < raw.length:
        if t + DOUBLE_LANES <= raw.length and not any_lane(
                load(raw.values + t) != load(raw.values + t)):
            t += DOUBLE_LANES
            continue
        if isnan(raw.values[t]):
            series.gaps.push_back(t - used)
        t += 1
    series.n_observed = series.n_steps - <Py_ssize_t>series.gaps.size()
    series.cells.clear()
    series.sources.clear()
    series.units.clear()


cdef double remove_share(double* new, const double* old, Py_ssize_t count) noexcept nogil:
    cdef double share = dot(new, old, count) / count
    cdef Py_ssize_t t
    for t in range(count):
        new[t] -= share * old[t]
    return share


cdef bint orthonormalise(Series* series) noexcept nogil:
    """Gram-Schmidt on the last column, to a mean square of 1. Return whether anything is left."""
    cdef int c = series.sources.size() - 1, j
    cdef Py_ssize_t n = series.n_steps, t
    cdef double* new = column(series, c)
    cdef double* shares = series.shares.data() + c * series.width
    cdef double size, explained = 0
    memset(shares, 0, series.width * sizeof(double))
    for j in range(2 * c):  # the second sweep removes the rounding errors of the first
        shares[j % c] += remove_share(new, column(series, j % c), n)
    size = shares[c] = root(dot(new, new, n) / n)
    for j in range(c):
        if series.sources[c] != VALUES and series.sources[j] != CONSTANT:
            explained += shares[j] * shares[j]
    if size <= ROUNDING or size <= COLLINEAR * root(explained):
        return False
    size = 1 / size
    for t in range(n):
        new[t] *= size
    return True


cdef void prepare(Series* series, const Raw* raw, const Order* order,
                  const char* dropped) noexcept nogil:
    """Build the columns for a fit, without the `dropped` regressors or those that add nothing."""
    cdef int source
    set_differences(series, order.d, order.D, order.period)
    lay_out(series, raw, 0)
    if series.n_observed < 1:
        return
    series.width = raw.n_regressors + 2
    series.cells.reserve(series.width * series.stride)
    series.shares.resize(series.width * series.width)
    for source in range(CONSTANT if order.constant else 0, raw.n_regressors):
        if source == CONSTANT or not dropped[source]:
            add_column(series, raw, source)
            if not orthonormalise(series):
                series.sources.pop_back()
                series.units.pop_back()
                series.cells.resize(series.sources.size() * series.stride)
    add_column(series, raw, VALUES)
    series.exact = not orthonormalise(series)
    if series.fill_period:
        series.gaps.clear()
        series.n_observed = series.n_steps
