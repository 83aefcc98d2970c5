# The maximum-likelihood fit of a given order: coefficients, regression and their curvature.
#
# Uses prepare from series.pxi, likelihood.pxi, and minimise from optimiser.pxi.

cdef double HESSIAN_STEP = 1e-4  # ten times more near unit roots, where the loss is noisy
cdef double VANISHED = 1e-7  # what is left, per step, of a column that the gaps explain


cdef struct Fit:
    Order order
    Descent optimum
    vector[double] coefs
    vector[double] betas  # the mean of the differenced series, then one for each regressor
    vector[char] dropped  # for each regressor
    double log_likelihood, deviation
    double interval_deviation  # the same, as forecasts take it
    vector[double] beta_errors  # a square root C of the betas' covariance C C', or empty
    Py_ssize_t n_counted
    int n_iter
    bint converged


cdef void prepare_checked(Filter* f, Series* series, const Raw* raw,
                          const Order* order) noexcept nogil:
    """`prepare`, where a column may also turn out to be nothing but what bridges its gaps."""
    cdef Order plain = Order(0, order.d, 0, 0, order.D, 0, order.period, order.constant)
    cdef vector[char] dropped
    cdef int c = 0, n
    dropped.resize(raw.n_regressors)
    while True:
        prepare(series, raw, order, dropped.data())
        if series.n_observed < 1 or series.gaps.empty():
            return
        set_model(f, series, &plain)
        loss_of_coefs(f)
        n = f.n_columns
        series.plain_variance = first_lane(f.products[n * n - 1]) / f.n_counted
        for c in range(order.constant, n):
            if not first_lane(f.products[c * n + c]) > VANISHED:
                break
        else:
            return
        if c == n - 1:
            series.exact = series.exact or not first_lane(f.products[c * n + c]) > 1e-15
            return
        dropped[series.sources[c]] = True


cdef inline bint can_fit(const Series* series, const Order* order) noexcept nogil:
    return series.n_observed >= max(count_coefs(order) + <int>series.sources.size(), 1)


cdef void solve_regression(Filter* f, Lanes* betas) noexcept nogil:
    """The coefficient of each column but the last, in the data's units, after `eliminate`."""
    cdef const Series* s = f.series
    cdef int n = f.n_columns, last = n - 1, i, j
    for i in range(last - 1, -1, -1):
        betas[i] = f.products[i * n + last]
        for j in range(i + 1, last):
            betas[i] = fnma(f.products[i * n + j], betas[j], betas[i])
    for i in range(last - 1, -1, -1):
        betas[i] = fma(betas[i], splat(triangle(s, last, last)), splat(triangle(s, i, last)))
        for j in range(i + 1, last):
            betas[i] = fnma(splat(triangle(s, i, j)), betas[j], betas[i])
        betas[i] = betas[i] / splat(triangle(s, i, i))
    for i in range(last):
        betas[i] = betas[i] * splat(s.units[last] / s.units[i])


cdef void conclude(Filter* f, Fit* fit, int n_regressors, Effort effort) noexcept nogil:
    """Refine the angles, and fill in the rest of the fit."""
    cdef const Series* series = f.series
    cdef int k = count_coefs(&f.order), j
    fit.order, fit.converged = f.order, True
    if k and not series.exact:
        minimise(f, &fit.optimum, effort, NULL)
        fit.n_iter += fit.optimum.n_iter
        fit.converged = fit.optimum.n_iter < effort.max_iter
    set_coefs(f, fit.optimum.angles.data())
    ar_from_angles(f)
    ma_from_angles(f)
    cdef double loss = first_lane(loss_of_coefs(f)), unit = error_unit(series)
    cdef double squares = first_lane(f.products[f.n_columns * f.n_columns - 1])
    fit.n_counted = f.n_counted
    fit.log_likelihood = INFINITY if series.exact else log_likelihood(loss, f.n_counted, unit)
    fit.deviation = 0 if series.exact else unit * root(squares / f.n_counted)
    fit.interval_deviation = fit.deviation
    fit.coefs.resize(k)
    for j in range(k):
        fit.coefs[j] = first_lane(f.coefs[j]) + 0.0  # no -0
    solve_regression(f, f.scratch)
    fit.betas.assign(n_regressors + 1, 0)
    fit.dropped.assign(n_regressors, True)
    for j in range(f.n_columns - 1):
        fit.betas[series.sources[j] + 1] = first_lane(f.scratch[j])
        if series.sources[j] != CONSTANT:
            fit.dropped[series.sources[j]] = False


cdef void write_regression_factor(const Filter* f, double deviation, double* out) noexcept nogil:
    """The triangle whose square is the information on the betas, with the ARMA terms held fixed."""
    cdef const Series* s = f.series
    cdef int n = f.n_columns, i, j, via
    cdef double total
    for i in range(n - 1):
        for j in range(i, n - 1):
            total = triangle(s, i, j)
            for via in range(i + 1, j + 1):
                total += first_lane(f.products[i * n + via]) * triangle(s, via, j)
            out[i * (n - 1) + j] = (
                total * root(first_lane(f.products[i * n + i])) * (s.units[j] / deviation))


cdef void allow_for_estimation(const Filter* f, Fit* fit) noexcept nogil:
    """Widen the intervals for the degrees of freedom used, and for the errors in the betas."""
    cdef int n = f.n_columns - 1, width = fit.betas.size(), i, j, via
    cdef const int* sources = f.series.sources.data()
    cdef double n_free = max(fit.n_counted - count_coefs(&fit.order) - n, 1)
    cdef vector[double] factor
    cdef double* row
    fit.interval_deviation = fit.deviation * root(fit.n_counted / n_free)
    if f.series.exact:
        return
    factor.resize(n * n)
    write_regression_factor(f, fit.interval_deviation, factor.data())
    fit.beta_errors.assign(width * width, 0)
    for i in range(n - 1, -1, -1):  # the inverse of the factor, by back substitution
        row = fit.beta_errors.data() + (sources[i] + 1) * width
        row[i] = 1
        for j in range(i, n):
            for via in range(i + 1, j + 1):
                row[j] -= factor[i * n + via] * fit.beta_errors[(sources[via] + 1) * width + j]
            row[j] /= factor[i * n + i]


cdef void probe_curvature(Filter* f, const Fit* fit, double* hessian,
                          double* slopes) noexcept nogil:
    """The Hessian of -log L, and the slopes of the coefficients and betas, by central differences.

    The axes are the AR angles, which stay stationary, and the MA coefficients themselves, which
    may cross the unit circle. Probes 2 n and 2 n + 1 move up and down along pair n of axes i ≥ j.
    """
    cdef const Order* o = &f.order
    cdef int k = count_coefs(o), n_out = k + f.n_columns - 1
    cdef int pair = 0, i = 0, j = 0, lane, c
    cdef int[8] axes
    cdef double* cells = <double*>f.coefs
    cdef double* out
    cdef double[8] losses
    cdef double step = HESSIAN_STEP * (10 if is_persistent(o, fit.optimum.angles.data()) else 1)
    cdef vector[double] centre = fit.coefs
    for c in range(k):
        if c < o.p or o.p + o.q <= c < k - o.Q:
            centre[c] = fit.optimum.angles[c]
    set_coefs(f, centre.data())
    ar_from_angles(f)
    cdef double middle = first_lane(loss_of_coefs(f))
    while i < k:
        set_coefs(f, centre.data())
        for pair in range(DOUBLE_LANES // 2):
            axes[2 * pair], axes[2 * pair + 1] = i, j
            for c in range(k if i < k else 0):
                if c == i or c == j:
                    cells[c * DOUBLE_LANES + 2 * pair] += step
                    cells[c * DOUBLE_LANES + 2 * pair + 1] -= step
            j += 1
            if j > i:
                i, j = i + 1, 0
        ar_from_angles(f)
        loss_of_coefs(f).store(losses)
        solve_regression(f, f.scratch)
        for pair in range(DOUBLE_LANES // 2):
            lane = 2 * pair
            if axes[lane] < k:
                hessian[axes[lane] * k + axes[lane + 1]] = (
                    (losses[lane] + losses[lane + 1] - 2 * middle) * fit.n_counted / step**2)
            for c in range(n_out if k > axes[lane] == axes[lane + 1] else 0):
                out = <double*>(f.coefs + c if c < k else f.scratch + c - k)
                slopes[c * k + axes[lane]] = (out[lane] - out[lane + 1]) / (2 * step)
    for i in range(k):
        for j in range(i):
            hessian[i * k + j] = hessian[j * k + i] = (
                hessian[i * k + j] - hessian[i * k + i] - hessian[j * k + j]) / 2
