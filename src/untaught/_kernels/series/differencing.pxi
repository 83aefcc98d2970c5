# How often to difference: once by season if the seasonal pattern is strong, and then for as long
# as the KPSS test rejects a constant level.
#
# Uses prepare from series.pxi, stl.pxd, and kpss_of from moments.pxd.

cdef double STRONG_SEASON = 0.64  # as in R's forecast package
# A needless second difference extrapolates the latest slope for ever, so it needs more evidence.
cdef double KPSS_10_PERCENT = 0.347, KPSS_5_PERCENT = 0.463, KPSS_1_PERCENT = 0.739
cdef int SHORT_SERIES = 40  # on fewer points the test has so little power that 10% serves better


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
    if n < 3 or remove_mean(known.data(), n) <= n * noise * noise:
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
        order.D = (m > 1 and raw.length >= 2 * m and series.n_observed > 1.5 * m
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
