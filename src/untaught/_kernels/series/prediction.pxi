# Forecasts and simulated paths: the filter runs to the end of the data, and then coasts.
#
# The variance h steps ahead needs no covariance matrix. From one horizon to the next it grows by
# kₕ² - lₕ², the responses of 1 / (A Δ) to the next innovation's impulse and to L / √F. Doubts left
# by gaps add their own squared responses, and so does an error in the mean.

cdef double FORGOTTEN = 48  # the logarithm of a weight that rounding hides, even at a repeated root


cdef struct Model:
    Order order
    const double* coefs
    double mean  # of the differenced series
    double deviation  # of the innovations
    double mean_error  # its standard error, where forecasts allow for it
    bint conditional  # on the first p values, as a pure AR model that is not stationary must be


cdef Py_ssize_t memory_of(const Model* model, Py_ssize_t most) noexcept nogil:
    """The consecutive points that settle the state, whatever came before; or `most` or more."""
    cdef const Order* o = &model.order
    cdef Py_ssize_t span = BLOCK + 2 * (o.q + o.Q * o.period), j
    cdef vector[Lanes] ma
    ma.resize(2 * (o.q + o.Q))
    for j in range(o.q + o.Q):
        ma[j] = splat(model.coefs[o.p + j + (o.P if j >= o.q else 0)])
    cdef Lanes* scratch = ma.data() + o.q + o.Q
    while span < most and not (
        roots_exceed(ma.data(), o.q, 1, exponential(FORGOTTEN / span), scratch)
        and roots_exceed(ma.data() + o.q, o.Q, 1, exponential(FORGOTTEN * o.period / span), scratch)
    ):
        span *= 2
    return span + o.p + o.d + o.q + (o.P + o.D + o.Q) * o.period


cdef void forget(Raw* raw, const Model* model) noexcept nogil:
    """Drop the part of the past that can have no effect on forecasts."""
    cdef Py_ssize_t needed = memory_of(model, raw.length), known = 0, t = raw.length
    while t > 0 and known < needed <= t + known:
        t -= 1
        known = 0 if isnan(raw.values[t]) else known + 1
    if known == needed:
        raw.values, raw.length = raw.values + t, raw.length - t


cdef void filter_past(Filter* f, Series* series, const Raw* raw, const Model* model,
                      Py_ssize_t steps, double* errors, double* weights) noexcept nogil:
    cdef Order order = model.order
    cdef Py_ssize_t t
    set_differences(series, order.d, order.D, order.period)
    if model.conditional:
        for t in range(order.p):
            series.delta.push_back(-model.coefs[t])
        order.p = 0
    lay_out(series, raw, steps)
    add_column(series, raw, VALUES, series.n_steps + steps)
    cdef double* w = column(series, 0)
    cdef double mean = model.mean / series.units[0]
    for t in range(series.n_steps + steps):
        w[t] -= mean
    if steps and model.mean_error:
        add_column(series, raw, CONSTANT, series.n_steps + steps)
    set_model(f, series, &order, steps > 0)
    set_coefs(f, model.coefs)
    run_filter(f, errors, weights)


cdef void predict_from(Filter* f, const Raw* raw, const Model* model, Py_ssize_t steps,
                       double* means, double* deviations) noexcept nogil:
    """Forecast after `filter_past`. This uses the filter up."""
    cdef Lanes* impulse = f.scratch
    cdef Lanes* change = f.L
    cdef double variance = first_lane(f.F), F = variance, unit = f.series.units[0]
    cdef Py_ssize_t last = raw.length - 1, h
    while isnan(raw.values[last]):
        last -= 1
    integrate(f)
    write_impulse(f, impulse)
    impulse[f.size] = splat(0)
    for h in range(steps):
        if h % BLOCK == 0:
            if not keep_going(f.watch, BLOCK * f.size * (3.0 + f.n_doubts)):
                return
            apply_ar(f, f.series.n_steps + h, min(steps - h, <Py_ssize_t>BLOCK))
        deviations[h] = model.deviation * root(max(variance, F) + first_lane(doubt_variance(f)))
        coast(f, h % BLOCK)
        means[h] = raw.values[last] - unit * first_lane(f.errors[h % BLOCK])
        if model.mean_error:
            deviations[h] = hypot(deviations[h],
                                  model.mean_error * first_lane(f.errors[BLOCK + h % BLOCK]))
        variance += first_lane(impulse[0]) ** 2 - first_lane(change[0]) ** 2 / F
        shift_and_add(impulse, f.integrated, impulse[0], f.size)
        shift_and_add(change, f.integrated, change[0], f.size)


cdef Lanes draw_normals(uint64_t seed, Py_ssize_t path, Py_ssize_t draw) noexcept nogil:
    """Box and Muller's method, with a stream for each path and draw."""
    cdef double[8] radii, turns
    cdef uint64_t state
    cdef int lane
    for lane in range(DOUBLE_LANES):
        state = seed + path + lane
        state = random_bits(&state) + draw
        state = random_bits(&state)
        radii[lane], turns[lane] = 1 - random_uniform(&state), random_uniform(&state)
    return sqrt(splat(-2) * log(load(radii))) * sin(splat(2 * M_PI) * load(turns))


cdef void simulate_from(Filter* f, uint64_t seed, Py_ssize_t steps, Py_ssize_t n_paths,
                        double* out) noexcept nogil:
    """Draw forecast errors for unit innovations, steps × paths, with a path in each lane."""
    cdef Py_ssize_t n_groups = (n_paths + DOUBLE_LANES - 1) // DOUBLE_LANES, group, path, h
    cdef vector[Lanes] states
    cdef Lanes* state
    cdef Lanes draw, lead
    cdef int g, i
    states.resize(n_groups * (f.size + 1))
    clear(states.data(), states.size())
    integrate(f)
    for group in range(n_groups):
        state = states.data() + group * (f.size + 1)
        for g in range(f.n_doubts):
            draw = draw_normals(seed, group * DOUBLE_LANES, -1 - g)
            for i in range(f.size):
                state[i] = fma(draw, doubt(f, g)[i], state[i])
    for h in range(steps):
        if not keep_going(f.watch, n_groups * (f.size + 100.0)):
            return
        write_impulse(f, f.scratch)
        for group in range(n_groups):
            state, path = states.data() + group * (f.size + 1), group * DOUBLE_LANES
            draw, lead = draw_normals(seed, path, h), state[0]
            store_first(out + h * n_paths + path, min(n_paths - path, <Py_ssize_t>DOUBLE_LANES),
                        fma(sqrt(f.F), draw, lead))
            for i in range(f.size):
                state[i] = fma(f.scratch[i], draw, fma(f.integrated[i], lead, state[i + 1]))
        advance_gains(f)
