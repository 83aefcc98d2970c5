# Known models, and the states from which their filters go on, so that new points cost the same
# however long the past is.
#
# A state is a row of doubles: the HEADER, then K, L, each column's a and the corrections, and last
# the tails, which are the latest levels of the columns, as many as A(B) Δ(B) reaches back. The
# columns are y - X β and, where forecasts allow for errors in the betas, the constant and the
# regressors. All are in the data's own units, so nothing depends on the size of a part of a series.
#
# Uses series.pxi, filter.pxi, start_gaps from gaps.pxi, and run_filter from likelihood.pxi.

ctypedef const double* State

cdef enum:
    HEADER = 9

cdef double NO_NOISE = 1e-5  # errors below this share of the values
cdef double CONTRADICTION = 1e4  # standard deviations
cdef double FORGOTTEN = 48  # the logarithm of a weight that rounding hides, even at a repeated root


cdef struct Models:  # the arrays of a `Processes`
    Order* orders
    double* coefs
    double* betas
    double* beta_errors
    double* deviations
    int64_t* counts
    unsigned char* conditional
    int n_coefs, n_regressors
    bint calibrated


cdef struct Model:
    Order order
    const double* coefs
    const double* betas  # the mean of the differenced series, then one for each regressor
    const double* beta_errors
    double deviation  # of the innovations
    int n_regressors, n_uncertain  # the second counts the leading betas that have errors
    double decay  # by which an error counts less at each step, or 0 if their size is not needed


cdef struct Run:
    Model model
    Series series
    Filter filter
    vector[double] tails
    Py_ssize_t n_tail
    double recent_squares, recent_weight  # discounted sums over the standardised errors


cdef Models as_models(processes):
    cdef const int[:, ::1] orders = processes.orders
    cdef const double[:, ::1] coefs = processes.coefs, betas = processes.betas
    cdef const double[:, :, ::1] beta_errors = processes.beta_errors
    cdef const double[::1] deviations = processes.deviations
    cdef const int64_t[::1] counts = processes.counts
    cdef const unsigned char[::1] conditional = processes.conditional
    cdef Models models
    models.orders = <Order*>&orders[0, 0]
    models.coefs = <double*>&coefs[0, 0] if coefs.shape[1] else NULL
    models.betas, models.beta_errors = <double*>&betas[0, 0], <double*>&beta_errors[0, 0, 0]
    models.deviations, models.counts = <double*>&deviations[0], <int64_t*>&counts[0]
    models.conditional, models.calibrated = <unsigned char*>&conditional[0], processes.calibrated
    models.n_coefs, models.n_regressors = coefs.shape[1], betas.shape[1] - 1
    return models


cdef vector[State] as_states(list states, Py_ssize_t n):
    """NULL for a series that has none."""
    cdef vector[State] pointers
    cdef Py_ssize_t i
    pointers.assign(n, <State>NULL)
    for i in range(0 if states is None else n):
        if states[i]:
            pointers[i] = <State><const char*>states[i]
    return pointers


cdef void condition_on_lags(Series* series, Order* order, const double* coefs) noexcept nogil:
    """Treat AR terms that are not stationary as differences, which use up the first values."""
    cdef int j
    for j in range(order.p):
        series.delta.push_back(-coefs[j])
    order.p = 0


cdef bint start_run(Run* run, const Models* models, Py_ssize_t i,
                    Interrupt* interrupt) noexcept nogil:
    """Return whether series i has a model."""
    cdef Model* model = &run.model
    cdef int width = models.n_regressors + 1, j
    if isnan(models.deviations[i]):
        return False
    model.order, model.deviation = models.orders[i], models.deviations[i]
    model.coefs, model.betas = models.coefs + i * models.n_coefs, models.betas + i * width
    model.beta_errors = models.beta_errors + i * width * width
    model.n_regressors, model.n_uncertain = models.n_regressors, 0
    for j in range(width * width):
        if model.beta_errors[j] != 0:
            model.n_uncertain = j // width + 1
    model.decay = recent_decay(model.order.period) if models.calibrated else 0
    set_differences(&run.series, model.order.d, model.order.D, model.order.period)
    if models.conditional[i]:
        condition_on_lags(&run.series, &model.order, model.coefs)
    attach(&run.filter, interrupt)
    return True


cdef inline double explained(const Model* model, const Raw* raw, Py_ssize_t t) noexcept nogil:
    return inner(raw.regressors + t * raw.n_regressors, model.betas + 1, raw.n_regressors)


cdef inline Py_ssize_t reach_of(const Run* run) noexcept nogil:
    """The length of a full tail."""
    return run.series.delta.size() + run.model.order.p + run.model.order.P * run.model.order.period


cdef Py_ssize_t memory_of(const Run* run, Py_ssize_t most) noexcept nogil:
    """The consecutive points that settle the state, whatever came before; or `most` or more."""
    cdef const Order* o = &run.model.order
    cdef Py_ssize_t span = 2 * (o.q + o.Q * o.period), j
    cdef vector[Lanes] ma
    ma.resize(2 * (o.q + o.Q))
    for j in range(o.q + o.Q):
        ma[j] = splat(run.model.coefs[o.p + j + (o.P if j >= o.q else 0)])
    cdef Lanes* scratch = ma.data() + o.q + o.Q
    while 0 < span < most and not (
        roots_exceed(ma.data(), o.q, 1, exponential(FORGOTTEN / span), scratch)
        and roots_exceed(ma.data() + o.q, o.Q, 1, exponential(FORGOTTEN * o.period / span), scratch)
    ):
        span *= 2
    if run.model.decay:
        span += <Py_ssize_t>(FORGOTTEN / (1 - run.model.decay))
    return span + reach_of(run)


cdef Raw last_known_run(Raw raw, Py_ssize_t needed) noexcept nogil:
    """From the last `needed` values without a gap on; or all, if there are none."""
    cdef Py_ssize_t known = 0, t = raw.length
    while t > 0 and known < needed:
        t -= 1
        known = 0 if isnan(raw.values[t]) else known + 1
    return part_of(&raw, t, raw.length)


cdef void close_column(Run* run, double* levels, Py_ssize_t length,
                       Py_ssize_t steps) noexcept nogil:
    """Keep the tail of a column of levels, and difference it."""
    cdef Py_ssize_t t
    for t in range(length - run.n_tail, length):
        run.tails.push_back(levels[t])
    apply_differences(&run.series, levels, run.series.n_steps + steps)


cdef void build_columns(Run* run, const double* tails, Py_ssize_t n_old, const Raw* new,
                        const Raw* future) noexcept nogil:
    """Join the old tails, the new points and the future, through which the series is held level.
    A gap repeats the last value or cycle, so that it does not depend on what comes later."""
    cdef Series* series = &run.series
    cdef Py_ssize_t length = n_old + new.length, steps = future.length if future else 0, t
    cdef Py_ssize_t lag = run.model.order.period if run.model.order.D else 1
    cdef vector[double] joined
    cdef size_t g
    cdef int j
    joined.resize(length)
    copy_numbers(joined.data(), tails, n_old)
    for t in range(new.length):
        joined[n_old + t] = new.values[t] - explained(&run.model, new, t)
    cdef Raw raw = Raw(joined.data(), NULL, length, 0)
    lay_out(series, &raw, steps)
    run.n_tail = min(length, reach_of(run))
    cdef double* out = new_column(series, VALUES)
    memmove(out, joined.data(), length * sizeof(double))
    for g in range(series.gaps.size()):
        t = series.gaps[g] + series.delta.size() - 1
        out[t] = out[t - lag if t >= lag else t - 1]
    for t in range(length, length + steps):
        out[t] = out[length - 1]
    close_column(run, out, length, steps)
    for t in range(series.n_steps + steps):
        out[t] -= run.model.betas[0]
    if run.model.n_uncertain:
        out = new_column(series, CONSTANT)
        for t in range(series.n_steps + steps):
            out[t] = 1
    for j in range(run.model.n_uncertain - 1):
        out = new_column(series, j)
        copy_numbers(out, tails + (j + 1) * n_old, n_old)
        for t in range(new.length):
            out[n_old + t] = new.regressors[t * new.n_regressors + j]
        for t in range(steps):
            out[length + t] = future.regressors[t * future.n_regressors + j]
        close_column(run, out, length, steps)


cdef inline Lanes* state_vector(const Filter* f, int v) noexcept nogil:
    """K, L, each column's a and each correction, in turn."""
    if v < 2 + f.n_columns:
        return f.K + v * (f.size + 1)
    return correction(f, v - 2 - f.n_columns)


cdef void write_state(const Run* run, vector[double]* out) noexcept nogil:
    cdef const Filter* f = &run.filter
    cdef int n_vectors = 2 + f.n_columns + f.n_corrections, v, i
    out.resize(HEADER + <size_t>n_vectors * f.size + run.tails.size())
    cdef double* cells = out.data()
    cells[0], cells[1], cells[2] = run.n_tail, f.n_corrections, f.n_diffuse
    cells[3], cells[4], cells[5] = f.active, f.steady, max(f.corrected_until - f.n_steps, 0)
    cells[6], cells[7], cells[8] = first_lane(f.F), run.recent_squares, run.recent_weight
    cells += HEADER
    for v in range(n_vectors):
        for i in range(f.size):
            cells[i] = first_lane(state_vector(f, v)[i])
        cells += f.size
    copy_numbers(cells, run.tails.data(), run.tails.size())


cdef void read_state(Run* run, State cells, Py_ssize_t start) noexcept nogil:
    """Set the filter as `write_state` found it, about to take step `start`."""
    cdef Filter* f = &run.filter
    cdef int v, i
    expand_factors(f)
    integrate(f)
    clear(f.K, f.errors - f.K)
    f.n_corrections, f.n_diffuse = <int>cells[1], <int>cells[2]
    f.active, f.steady, f.corrected_until = <int>cells[3], cells[4] > 0, start + <int>cells[5]
    f.F, run.recent_squares, run.recent_weight = splat(cells[6]), cells[7], cells[8]
    f.log_variances, f.n_counted, f.n_passed = splat(0), 0, 0
    cells += HEADER
    for v in range(2 + f.n_columns + f.n_corrections):
        for i in range(f.size):
            state_vector(f, v)[i] = splat(cells[i])
        state_vector(f, v)[f.size] = splat(0)
        cells += f.size
    for v in range(f.n_corrections):
        f.precisions[v] = splat(1)


cdef inline Py_ssize_t tails_at(const Run* run, State state) noexcept nogil:
    cdef Py_ssize_t size = state_size(&run.model.order, run.series.delta.size() - 1)
    return HEADER + (3 + run.model.n_uncertain + <Py_ssize_t>state[1]) * size


cdef bint is_state_of(const Run* run, State state, Py_ssize_t n_cells) noexcept nogil:
    """Whether the sizes in a state from a file are those of the model."""
    cdef const Order* o = &run.model.order
    cdef Py_ssize_t used = run.series.delta.size() - 1, size = state_size(o, used)
    return (n_cells > HEADER and max(used, 1) <= state[0] <= reach_of(run)
            and 0 <= state[1] <= size + size // 2 + 1 and 0 <= state[2] <= used
            and o.q + o.Q * o.period <= state[3] <= max(o.p + o.P * o.period, o.q + o.Q * o.period)
            and 0 <= state[5] <= size and n_cells == tails_at(run, state)
            + <Py_ssize_t>state[0] * max(run.model.n_uncertain, 1))


cdef double filter_new_points(Run* run, Py_ssize_t start, double* kept) noexcept nogil:
    """Unless `kept` is NULL, it ends where the steps do, with an error and a variance for each.
    Return the largest error, on the scale of the innovations, if the model is calibrated."""
    cdef Py_ssize_t n = run.filter.n_steps, t
    cdef double decay = run.model.decay, deviation = run.model.deviation, largest = 0
    cdef vector[double] errors, weights
    if not kept and not decay:
        run_filter(&run.filter, start, NULL, NULL)
        return 0
    errors.resize(n)
    weights.resize(n)
    run_filter(&run.filter, start, errors.data(), weights.data())
    for t in range(start, n):
        if weights[t] == 0:
            continue
        largest = max(largest, fabs(errors[t]) * root(weights[t]))
        if deviation > 0:
            run.recent_squares = (decay * run.recent_squares
                                  + (errors[t] / deviation) ** 2 * weights[t])
            run.recent_weight = decay * run.recent_weight + 1
        if kept:
            kept[2 * (t - n)], kept[2 * (t - n) + 1] = errors[t], 1 / weights[t]
    return largest if decay else 0


cdef bint resume(Run* run, State state, Raw new, const Raw* future, double* kept) noexcept nogil:
    """Filter the `new` points, from the beginning if `state` is NULL. Unless `kept` is NULL, write
    each one's error and relative variance in it. Return False if they are too few, or if they
    contradict a calibrated model that found no noise, and so has no scale for its errors.
    """
    cdef Filter* f = &run.filter
    cdef const Order* o = &run.model.order
    cdef Py_ssize_t used = run.series.delta.size() - 1, n_old = 0, n_carried = 0, n_cells = 0
    if kept:
        kept += 2 * new.length
    if state:
        n_old, n_carried = <Py_ssize_t>state[0], <Py_ssize_t>state[1]
        n_cells = tails_at(run, state)
    else:
        new = trimmed(new)
        if not kept:
            new = last_known_run(new, memory_of(run, new.length))
        if new.length < max(used, 1):
            return False
    build_columns(run, state + n_cells, n_old, &new, future)
    allocate(f, &run.series, o, True, run.series.gaps.size() + n_carried)
    set_coefs(f, run.model.coefs)
    if state:
        read_state(run, state, n_old - used)
    else:
        run.recent_squares = run.recent_weight = 1  # one error of the usual size, to begin with
        start_filter(f)
        start_gaps(f)
    cdef double largest = filter_new_points(run, max(n_old - used, 0), kept)
    if largest <= CONTRADICTION * run.model.deviation:
        return True
    cdef Survey seen = survey_of(new.values, new.length)
    cdef double negligible = NO_NOISE * max(-seen.low, seen.high, fabs(run.tails[0]))
    return largest <= negligible or run.model.deviation > negligible
