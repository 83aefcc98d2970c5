# The search for an order, by an information criterion.
#
# The stepwise search fits a few small models, and then the neighbours of the best so far until
# none is better. The exhaustive one fits every order within the limits. Both work in rounds whose
# candidates are independent, so the number of threads cannot change the outcome.
#
# Gaps can make a seasonal filter a hundred times as slow. Where they are few, or the observations
# many, the candidates are ranked on a filled series, and only the best is fitted to the true one.
#
# Uses differencing.pxi, estimate.pxi, explore from starts.pxi, and minimise from optimiser.pxi.

cdef enum:
    AIC, AICC, BIC

# On a short series the likelihood often peaks on the unit circle by chance, and such fits forecast
# badly, so they need strong evidence. A seasonal MA root there only means a fixed pattern.
cdef double UNIT_ROOT_PENALTY = 12
cdef double WIDEST_MARGIN = 0.01  # around the circle; for n points it is no more than 1 / n
cdef double MOST_INFLATION = 4  # of the variance that a model implies, over that of the data
cdef int LONG_SERIES = 120  # on a shorter one, a start from a large model mostly fits noise
cdef int OBSERVED_PER_GAP = 9, MANY_OBSERVED = 1000  # with either, the gaps are filled
cdef Effort REFIT = Effort(False, 0.2, 2)  # quasi-Newton steps, from an optimum that is very near
cdef int[8][2] MOVES = [[-1, 0], [0, -1], [1, 0], [0, 1], [-1, -1], [-1, 1], [1, -1], [1, 1]]


cdef struct Plan:
    Order order  # given; or for a search the limits, with d and D negative if they are to be chosen
    bint search, stepwise, must_converge
    int constant  # in a search: 0, 1, or -1 to choose
    int max_d, max_order, criterion
    int max_iter
    double tol


cdef struct Candidate:
    Order order
    vector[double] angles
    double log_likelihood, score, penalty
    int n_iter


cdef struct Search:
    const Plan* plan
    Order limits
    Series series[2]  # without and with the constant
    Series unfilled
    const Series* filled  # the one that was searched, if its gaps were filled; or NULL
    bint allowed[2]
    vector[Candidate] tried
    Py_ssize_t n_fitted, best
    Interrupt* interrupt
    bint counts  # its candidates as finished items


cdef double criterion_of(int criterion, double log_likelihood, int k, double n) noexcept nogil:
    """For k parameters, the variance among them."""
    if criterion == BIC:
        return k * logarithm(n) - 2 * log_likelihood
    if criterion == AIC:
        return 2 * k - 2 * log_likelihood
    return 2 * k * n / (n - k - 1) - 2 * log_likelihood if n > k + 1 else INFINITY


cdef double root_penalty(Filter* f, const double* angles) noexcept nogil:
    """What is added to the criterion for roots that the data cannot tell from unit roots."""
    cdef const Order* o = &f.order
    cdef double margin = 1 + min(WIDEST_MARGIN, 1.0 / f.n_counted)
    set_coefs(f, angles)
    ar_from_angles(f)
    ma_from_angles(f)
    return 0 if (
        roots_exceed(f.coefs, o.p, -1, margin, f.scratch)
        and roots_exceed(f.coefs + o.p, o.q, 1, margin, f.scratch)
        and roots_exceed(f.coefs + o.p + o.q, o.P, -1, margin, f.scratch)
    ) else UNIT_ROOT_PENALTY


cdef bint hides_in_gaps(Filter* f) noexcept nogil:
    """Whether the model in `coefs` implies a far wider spread than the data have.

    Such a model is hardly surprised by any jump across a gap, so it can have the best likelihood,
    and it goes on to amplify the jump. Gaps make the differences look smaller than they are.
    """
    cdef const Series* s = f.series
    if s.gaps.empty() or s.exact:
        return False
    loss_of_coefs(f)
    cdef double variance = first_lane(f.products[f.n_columns * f.n_columns - 1]) / f.n_counted
    cdef double allowance = (<double>s.n_steps / s.n_observed) ** (2 * (f.order.d + f.order.D))
    start_filter(f)
    return variance * first_lane(f.F) > MOST_INFLATION * allowance * s.plain_variance


cdef void try_candidate(Filter* f, const Search* search, Candidate* model) noexcept nogil:
    cdef const Series* series = &search.series[model.order.constant]
    cdef int k = count_coefs(&model.order)
    set_model(f, series, &model.order)
    cdef Descent descent
    descent.angles.resize(k)
    minimise(f, &descent, ROUGH, NULL)
    model.angles, model.n_iter = descent.angles, descent.n_iter
    model.log_likelihood = log_likelihood(descent.loss, f.n_counted, error_unit(series))
    model.score = criterion_of(search.plan.criterion, model.log_likelihood, k + f.n_columns,
                               f.n_counted)
    model.penalty = root_penalty(f, model.angles.data())
    if hides_in_gaps(f):
        model.penalty = INFINITY
    if search.counts:
        count_done(search.interrupt, 1)


cdef void try_alone(const Search* search, Candidate* model) noexcept nogil:
    cdef Filter f
    attach(&f, search.interrupt)
    try_candidate(&f, search, model)


cdef void propose(Search* search, int p, int q, int P, int Q, bint constant) noexcept nogil:
    """Queue an order, unless it is beyond the limits or has been seen."""
    cdef const Order* most = &search.limits
    cdef Candidate model
    cdef const Order* seen
    cdef size_t i
    if not (0 <= p <= most.p and 0 <= q <= most.q and 0 <= P <= most.P and 0 <= Q <= most.Q):
        return
    model.order, model.n_iter = Order(p, most.d, q, P, most.D, Q, most.period, constant), 0
    if not search.allowed[constant] or not can_fit(&search.series[constant], &model.order):
        return
    for i in range(search.tried.size()):
        seen = &search.tried[i].order
        if (seen.p == p and seen.q == q and seen.P == P and seen.Q == Q
                and seen.constant == constant):
            return
    search.tried.push_back(model)


cdef inline double merit(const Candidate* model) noexcept nogil:
    return model.score + model.penalty


cdef bint run_round(Filter* f, Search* search, int n_threads) noexcept nogil:
    """Fit the queued candidates. Return whether one is the best so far."""
    cdef Py_ssize_t first = search.n_fitted, stop = search.tried.size(), before = search.best, i
    if n_threads == 1:
        for i in range(first, stop):
            try_candidate(f, search, &search.tried[i])
    else:
        for i in prange(first, stop, schedule="dynamic", num_threads=n_threads):
            try_alone(search, &search.tried[first + stop - 1 - i])  # the largest first
    for i in range(first, stop):
        if merit(&search.tried[i]) < merit(&search.tried[search.best]):
            search.best = i
    search.n_fitted = stop
    return search.best != before and not interrupted(search.interrupt)


cdef void propose_moves(Search* search, Order o, bint seasonal, int first) noexcept nogil:
    cdef int i
    for i in range(first, first + 4):
        if seasonal:
            propose(search, o.p, o.q, o.P + MOVES[i][0], o.Q + MOVES[i][1], o.constant)
        else:
            propose(search, o.p + MOVES[i][0], o.q + MOVES[i][1], o.P, o.Q, o.constant)


cdef bint improve(Filter* f, Search* search, int n_threads) noexcept nogil:
    """Try the best model's neighbours, nearest first, up to the first round that helps."""
    cdef Order o = search.tried[search.best].order
    cdef int round
    for round in range(4):
        propose_moves(search, o, round % 2 == 0, 4 * (round // 2))
        if run_round(f, search, n_threads):
            return True
        if round == 1:
            propose(search, o.p, o.q, o.P, o.Q, not o.constant)
            if run_round(f, search, n_threads):
                return True
    return False


cdef void search_stepwise(Filter* f, Search* search, int n_threads) noexcept nogil:
    cdef Order most = search.limits
    cdef bint constant = search.allowed[1]
    propose(search, min(1, most.p), 0, min(1, most.P), 0, constant)
    propose(search, 0, min(1, most.q), 0, min(1, most.Q), constant)
    if search.series[constant].n_observed >= LONG_SERIES:
        propose(search, min(2, most.p), min(2, most.q), min(1, most.P), min(1, most.Q), constant)
        propose(search, min(2, most.p), min(2, most.q), min(1, most.P), min(1, most.Q), False)
    run_round(f, search, n_threads)
    while improve(f, search, n_threads):
        pass


cdef void search_exhaustively(Filter* f, Search* search, int n_threads) noexcept nogil:
    cdef Order most = search.limits
    cdef int p, q, P, Q, constant
    for Q in range(most.Q + 1):
        for P in range(most.P + 1):
            for q in range(most.q + 1):
                for p in range(min(most.p, search.plan.max_order - q - P - Q) + 1):
                    for constant in range(2):
                        propose(search, p, q, P, Q, constant)
    run_round(f, search, n_threads)


cdef void set_limits(Filter* f, Search* search, const Raw* raw, int period) noexcept nogil:
    """Choose the differences, and prepare the series for the constants that they allow."""
    cdef const Plan* plan = search.plan
    cdef Order* most = &search.limits
    cdef Py_ssize_t n = raw.length
    cdef int constant
    most[0] = plan.order
    most.period = period
    if most.d < 0 or most.D < 0:
        choose_differences(&search.series[0], raw, most, plan.max_d)
    most.P = min(most.P, n // (3 * period)) if period > 1 else 0
    most.Q = min(most.Q, n // (3 * period)) if period > 1 else 0
    most.p = min(most.p, n // 3, period - 1 if most.P else n)
    most.q = min(most.q, n // 3, period - 1 if most.Q else n)
    # Without differences the mean always stays, so that the origin of the scale does not matter.
    search.allowed[1] = plan.constant != 0 and most.d + most.D < 2
    search.allowed[0] = not search.allowed[1] or (plan.constant < 0 and most.d + most.D == 1)
    for constant in range(2):
        if search.allowed[constant]:
            most.constant = constant
            prepare_checked(f, &search.series[constant], raw, most)
    if search.allowed[0] and search.allowed[1] and (
            search.series[0].exact
            or search.series[1].sources.size() == search.series[0].sources.size()):
        search.allowed[1] = False  # there is no drift, or the regressors hold it


cdef bint should_fill(const Raw* raw, int period) noexcept nogil:
    cdef Py_ssize_t n = survey_of(raw.values, raw.length).count if period > 1 else raw.length
    return 2 * period < n < raw.length and (n >= OBSERVED_PER_GAP * (raw.length - n)
                                            or n >= MANY_OBSERVED)


cdef bint refit_with_gaps(Filter* f, Search* search, const Raw* raw, Fit* fit) noexcept nogil:
    """Go on from the optimum of the filled series, and from its curvature."""
    cdef bint converged = fit.converged
    search.filled, search.unfilled.fill_period = f.series, 0
    prepare_checked(f, &search.unfilled, raw, &fit.order)
    if not can_fit(&search.unfilled, &fit.order):
        return False
    set_model(f, &search.unfilled, &fit.order)
    conclude(f, fit, raw.n_regressors, REFIT)
    fit.converged = converged
    return True


cdef bint fit_series(Filter* f, Search* search, const Raw* raw, int period, Fit* fit,
                     int n_threads) noexcept nogil:
    """Carry out the plan. Return whether the series is long enough for it."""
    cdef const Plan* plan = search.plan
    cdef Order order = plan.order
    cdef Py_ssize_t i
    order.period, fit.n_iter = period, 0
    attach(f, search.interrupt)
    cdef bint fills = plan.search and should_fill(raw, period)
    search.filled = NULL
    search.series[0].fill_period = search.series[1].fill_period = period if fills else 0
    if plan.search:
        search.n_fitted = search.best = 0
        set_limits(f, search, raw, period)
        propose(search, 0, 0, 0, 0, False)
        propose(search, 0, 0, 0, 0, True)
        if search.tried.empty():
            return False
        if search.series[search.tried.back().order.constant].exact:
            run_round(f, search, 1)
            search.best = search.tried.size() - 1
        elif plan.stepwise:
            search_stepwise(f, search, n_threads)
        else:
            search_exhaustively(f, search, n_threads)
        order = search.tried[search.best].order
        fit.optimum.angles = search.tried[search.best].angles
        fit.n_iter = search.tried[search.best].n_iter
        set_model(f, &search.series[order.constant], &order)
    else:
        prepare_checked(f, &search.series[0], raw, &order)
        if not can_fit(&search.series[0], &order):
            return False
        set_model(f, &search.series[0], &order)
        fit.optimum.angles.assign(count_coefs(&order), 0)
        if count_coefs(&order) and not search.series[0].exact:
            explore(f, fit, ROUGH, n_threads)
            if is_persistent(&order, fit.optimum.angles.data()):
                explore(f, fit, CAREFUL, n_threads)
    conclude(f, fit, raw.n_regressors, Effort(True, plan.tol, plan.max_iter))
    if fills and not refit_with_gaps(f, search, raw, fit):
        return False
    if plan.search:
        allow_for_estimation(f, fit)
    return True
