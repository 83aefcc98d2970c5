# How often to difference: once by season if the seasonal pattern is strong, and then for as long
# as the KPSS test rejects a constant level.
#
# The strength is 1 - var(remainder) / var(remainder + seasonal), in the decomposition by loess of
# Cleveland, Cleveland, McRae and Terpenning (1990).

cdef int SEASONAL_WINDOW = 11  # cycles that shape the pattern of one
cdef double STRONG_SEASON = 0.64  # as in R's forecast package
# A needless second difference extrapolates the latest slope for ever, so it needs more evidence.
cdef double KPSS_10_PERCENT = 0.347, KPSS_5_PERCENT = 0.463, KPSS_1_PERCENT = 0.739
cdef int SHORT_SERIES = 40  # on fewer points the test has so little power that 10% serves better


cdef double loess_at(const double* y, Py_ssize_t n, Py_ssize_t at, Py_ssize_t window,
                     bint linear) noexcept nogil:
    """A mean or a line through the `window` points nearest to `at`, with tricube weights."""
    cdef Py_ssize_t left = max(min(at - window // 2, n - window), 0), stop = min(left + window, n)
    cdef double reach = max(at - left, stop - 1 - at) + max(window - n, 0) // 2
    cdef Lanes x, w, value, w0 = splat(0), w1 = splat(0), w2 = splat(0)
    cdef Lanes y0 = splat(0), y1 = splat(0)
    while left < stop:
        x = load(LANE_NUMBERS) + splat(left - at)
        w = absolute(x) * splat(1 / reach)
        w = maximum(fnma(w * w, w, splat(1)), splat(0))
        w = select(x < splat(stop - at), w * w * w, splat(0))
        value = w * load_first(y + left, min(stop - left, <Py_ssize_t>DOUBLE_LANES))
        w0, w1, w2, y0, y1 = w0 + w, fma(w, x, w1), fma(w * x, x, w2), y0 + value, fma(value, x, y1)
        left += DOUBLE_LANES
    cdef double total = reduce_add(w0), mean = reduce_add(y0) / total
    if not linear:
        return mean
    cdef double centre = reduce_add(w1) / total, spread = reduce_add(w2) / total - centre * centre
    if spread < 1e-9:
        return mean
    return mean - centre * (reduce_add(y1) / total - centre * mean) / spread


cdef void loess(const double* y, Py_ssize_t n, Py_ssize_t window, bint linear,
                double* out) noexcept nogil:
    """Smooth at every tenth of a window, and join those points by lines."""
    cdef Py_ssize_t jump = (window + 9) // 10, known = 0, at, t
    out[0] = loess_at(y, n, 0, window, linear)
    while known < n - 1:
        at = min(known + jump, n - 1)
        out[at] = loess_at(y, n, at, window, linear)
        for t in range(known + 1, at):
            out[t] = out[known] + (out[at] - out[known]) * (t - known) / (at - known)
        known = at


cdef void smooth_seasons(const double* y, Py_ssize_t n, int period, double* out,
                         double* scratch) noexcept nogil:
    """Smooth each season's own series, and extend it by one cycle at both ends."""
    cdef Py_ssize_t count, i
    cdef int season
    for season in range(period):
        count = (n - season + period - 1) // period
        for i in range(count):
            scratch[i] = y[season + i * period]
        loess(scratch, count, SEASONAL_WINDOW, False, scratch + count)
        for i in range(count):
            out[season + (i + 1) * period] = scratch[count + i]
        out[season] = loess_at(scratch, count, -1, SEASONAL_WINDOW, False)
        out[season + (count + 1) * period] = loess_at(scratch, count, count, SEASONAL_WINDOW, False)


cdef void moving_average(const double* y, Py_ssize_t n, int window, double* out) noexcept nogil:
    """The n - window + 1 means. `out` may be `y`."""
    cdef double total = 0, leaving
    cdef Py_ssize_t t
    for t in range(window - 1):
        total += y[t]
    for t in range(n - window + 1):
        total += y[t + window - 1]
        leaving = y[t]
        out[t] = total / window
        total -= leaving


cdef double centre(double* y, Py_ssize_t n) noexcept nogil:
    """Subtract the mean, and return the sum of squares that is left."""
    cdef double mean = 0
    cdef Py_ssize_t t
    for t in range(n):
        mean += y[t]
    mean /= n
    for t in range(n):
        y[t] -= mean
    return dot(y, y, n)


cdef double strength_of_season(const double* y, Py_ssize_t n, int period) noexcept nogil:
    cdef Py_ssize_t long = n + 2 * period, t
    cdef Py_ssize_t trend_window = <Py_ssize_t>ceil(1.5 * period / (1 - 1.5 / SEASONAL_WINDOW)) | 1
    cdef vector[double] memory
    memory.resize(5 * long)
    cdef double* trend = memory.data()
    cdef double* seasonal = trend + long
    cdef double* rest = seasonal + long
    cdef double* cycles = rest + long
    cdef double* scratch = cycles + long
    cdef int _
    for _ in range(2):
        for t in range(n):
            rest[t] = y[t] - trend[t]
        smooth_seasons(rest, n, period, cycles, scratch)
        moving_average(cycles, long, period, scratch)
        moving_average(scratch, n + period + 1, period, scratch)
        moving_average(scratch, n + 2, 3, scratch)
        loess(scratch, n, period | 1, True, rest)
        for t in range(n):
            seasonal[t] = cycles[period + t] - rest[t]
            rest[t] = y[t] - seasonal[t]
        loess(rest, n, trend_window, True, trend)
    for t in range(n):
        rest[t], scratch[t] = rest[t] - trend[t], y[t] - trend[t]
    cdef double detrended = centre(scratch, n)
    return max(1 - centre(rest, n) / detrended, 0.0) if detrended > 1e-20 * dot(y, y, n) else 0


cdef double kpss_of(const double* errors, Py_ssize_t n, Py_ssize_t lags) noexcept nogil:
    """Σ (partial sums)² / n², over the long-run variance with Bartlett's weights."""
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


cdef void difference(vector[double]* y, Py_ssize_t lag) noexcept nogil:
    cdef Py_ssize_t n = max(<Py_ssize_t>y.size() - lag, 0), t
    for t in range(n):
        y[0][t] = y[0][t + lag] - y[0][t]
    y.resize(n)


cdef double level_kpss(const vector[double]* y, double noise) noexcept nogil:
    """The statistic for the values that are not gaps; 0 if they vary by no more than `noise`."""
    cdef vector[double] known
    cdef Py_ssize_t n = 0, t
    known.resize(y.size())
    for t in range(<Py_ssize_t>y.size()):
        known[n] = y[0][t]
        n += not isnan(known[n])
    if n < 3 or centre(known.data(), n) <= n * noise * noise:
        return 0
    return kpss_of(known.data(), n, <Py_ssize_t>(3 * root(n) / 13))


cdef void choose_differences(Series* series, const Raw* raw, Order* order,
                             int most) noexcept nogil:
    """Set D and d where they are negative, from the errors of a plain regression."""
    cdef Order plain = Order(0, 0, 0, 0, 0, 0, 1, True)
    cdef vector[char] none
    cdef vector[double] errors
    cdef Py_ssize_t t
    none.resize(raw.n_regressors)
    prepare(series, raw, &plain, none.data())
    cdef int last = series.sources.size() - 1, m = order.period
    if series.exact:
        order.d, order.D = max(order.d, 0), max(order.D, 0)
        return
    errors.assign(column(series, last), column(series, last) + raw.length)
    if order.D < 0:
        order.D = (m > 1 and series.n_observed > 2 * m
                   and strength_of_season(errors.data(), raw.length, m) > STRONG_SEASON)
    if order.d >= 0:
        return
    for t in range(<Py_ssize_t>series.gaps.size()):
        errors[series.gaps[t]] = NAN
    for t in range(order.D):
        difference(&errors, m)
    cdef double noise = ROUNDING / triangle(series, last, last)
    cdef double critical = KPSS_10_PERCENT if series.n_observed < SHORT_SERIES else KPSS_5_PERCENT
    order.d = 0
    while order.d < most and level_kpss(&errors, noise) > critical:
        difference(&errors, 1)
        order.d, critical = order.d + 1, KPSS_1_PERCENT
