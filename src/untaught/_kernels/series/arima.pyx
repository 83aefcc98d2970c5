"""Regression with seasonal ARIMA errors: likelihood, fit, order search and forecasts.

    A(B) (Δ(B) (y - X β) - μ) = M(B) e,    e ~ N(0, σ²)

One series is a serial recursion, so the SIMD lanes hold different parameter vectors. Threads take
whole series, or whole candidates of a search. Series i of a batch runs from starts[i] up to
starts[i + 1]. Each part included below opens with its own formulas. Unlike other kernels these size
their own working memory, which depends on the orders that a search comes to.
"""
from cython.parallel cimport prange
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, M_PI, NAN, asin, copysign, fabs, ilogb, isfinite, isnan, ldexp
from libc.math cimport exp as exponential
from libc.math cimport log as logarithm
from libc.math cimport sin as scalar_sin
from libc.math cimport sqrt as root
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memmove, memset

from untaught._kernels.interrupt cimport Interrupt, count_done, finish, interrupted, listen
from untaught._kernels.random cimport random_bits, random_uniform
from untaught._kernels.series.averages cimport bridge
from untaught._kernels.series.indices cimport fill_gaps, find_indices
from untaught._kernels.series.lanes cimport (
    Lanes, dot, first_lane, lane_numbers, sign, sin, splat, vector,
)
from untaught._kernels.series.moments cimport (
    Survey, first_known, kpss_of, recent_decay, remove_mean, survey_of, write_rescaled,
)
from untaught._kernels.series.stl cimport strength_of_season
from untaught._kernels.simd cimport (
    DOUBLE_LANES, absolute, any_lane, fma, fnma, load, log, select, sqrt, store_first,
)

include "polynomials.pxi"
include "series.pxi"
include "filter.pxi"
include "steps.pxi"
include "gaps.pxi"
include "likelihood.pxi"
include "optimiser.pxi"
include "estimate.pxi"
include "starts.pxi"
include "differencing.pxi"
include "search.pxi"
include "state.pxi"
include "prediction.pxi"


cdef Order as_order(order):
    cdef Order o
    o.p, o.d, o.q, o.P, o.D, o.Q, o.period, o.constant = order
    return o


cdef tuple from_order(const Order* o):
    return o.p, o.d, o.q, o.P, o.D, o.Q, o.period, o.constant


cdef Plan as_plan(plan):
    cdef Plan p
    p.order, p.search, p.stepwise = as_order(plan.order), plan.search, plan.stepwise
    p.constant, p.max_d, p.max_order = plan.constant, plan.max_d, plan.max_order
    p.criterion, p.max_iter, p.tol = plan.criterion, plan.max_iter, plan.tol
    p.must_converge = plan.must_converge
    return p


cdef list as_list(const vector[double]* values):
    return [values[0][i] for i in range(values.size())]


cdef Raw as_raw(const double[::1] values, const double[:, ::1] X):
    cdef Raw raw = Raw(NULL, NULL, values.shape[0], 0)
    if raw.length:
        raw.values = &values[0]
        if X is not None and X.shape[1]:
            raw.regressors, raw.n_regressors = &X[0, 0], X.shape[1]
    return raw


def log_likelihood_of(order, const double[::1] coefs, double mean, bint conditional, values):
    """With the variance profiled out, and its number of terms."""
    cdef Order o = as_order(order)
    cdef const double* first = &coefs[0] if coefs.shape[0] else NULL
    cdef Raw raw = trimmed(as_raw(values, None))
    cdef Series series
    cdef Filter f
    cdef Interrupt interrupt
    cdef Py_ssize_t t
    cdef double loss
    if raw.length == 0:
        return NAN, 0
    notes = listen(&interrupt, None)
    with nogil:
        set_differences(&series, o.d, o.D, o.period)
        if conditional:
            condition_on_lags(&series, &o, first)
        lay_out(&series, &raw, 0)
        series.fill_period = 0
        add_column(&series, &raw, VALUES)
        for t in range(series.n_steps if mean else 0):
            column(&series, 0)[t] -= mean / series.units[0]
        attach(&f, &interrupt)
        set_model(&f, &series, &o)
        set_coefs(&f, first)
        loss = first_lane(loss_of_coefs(&f))
    finish(&interrupt, notes)
    return log_likelihood(loss, f.n_counted, series.units[0]), f.n_counted


def fit(plan, values, X, int n_threads, progress):
    """Return the fields of an `Estimate`, or None if the series is too short."""
    cdef Plan c_plan = as_plan(plan)
    cdef Raw raw = trimmed(as_raw(values, X))
    cdef Interrupt interrupt
    cdef Filter f
    cdef Search search
    cdef Fit found
    cdef vector[double] curvature
    cdef bint fitted
    cdef int k, n_betas
    notes = listen(&interrupt, progress)
    search.plan, search.interrupt, search.counts = &c_plan, &interrupt, True
    with nogil:
        fitted = fit_series(&f, &search, &raw, c_plan.order.period, &found, n_threads)
        if fitted and not f.series.exact:
            k, n_betas = count_coefs(&found.order), f.n_columns - 1
            curvature.resize(k * k + (k + n_betas) * k + n_betas * n_betas)
            write_regression_factor(&f, found.deviation, curvature.data() + (2 * k + n_betas) * k)
            if search.filled and search.filled.sources.size() == f.series.sources.size():
                set_model(&f, search.filled, &found.order)
            probe_curvature(&f, &found, curvature.data(), curvature.data() + k * k)
        count_done(&interrupt, not c_plan.search)
    finish(&interrupt, notes)
    if not fitted:
        return None
    tried = [(*from_order(&search.tried[i].order), search.tried[i].log_likelihood,
              search.tried[i].score, search.tried[i].penalty)
             for i in range(search.tried.size())]
    return (from_order(&found.order), as_list(&found.coefs), as_list(&found.betas),
            [j for j in range(raw.n_regressors) if found.dropped[j]], found.log_likelihood,
            found.deviation, found.interval_deviation, as_list(&found.beta_errors),
            found.n_counted, found.n_iter, found.converged, as_list(&curvature), tried)


cdef void fit_row(const Plan* plan, Raw raw, int period, const Models* out, Py_ssize_t i,
                  int n_threads, Interrupt* interrupt) noexcept nogil:
    cdef Filter f
    cdef Search search
    cdef Fit found
    cdef Py_ssize_t width = out.n_regressors + 1
    search.plan, search.interrupt, search.counts = plan, interrupt, False
    if (raw.length and not interrupted(interrupt)
            and fit_series(&f, &search, &raw, period, &found, n_threads)
            and (found.converged or not plan.must_converge)):
        out.orders[i], out.deviations[i] = found.order, found.interval_deviation
        out.counts[i] = found.n_counted
        copy_numbers(out.coefs + i * out.n_coefs, found.coefs.data(), found.coefs.size())
        copy_numbers(out.betas + i * width, found.betas.data(), width)
        copy_numbers(out.beta_errors + i * width * width, found.beta_errors.data(),
                     found.beta_errors.size())
    count_done(interrupt, 1)


def fit_each(plan, values, const int64_t[::1] starts, const int64_t[::1] periods, X,
             const int64_t[::1] queue, out, int n_threads, progress):
    """Write the row of `out` for each series in `queue`, unless its fit fails."""
    cdef Plan c_plan = as_plan(plan)
    cdef Raw raw = as_raw(values, X)
    cdef Models models = as_models(out)
    cdef Interrupt interrupt
    cdef Py_ssize_t turn, i
    notes = listen(&interrupt, progress)
    if queue.shape[0] == 1:  # its candidates take the threads
        with nogil:
            i = queue[0]
            fit_row(&c_plan, trimmed(part_of(&raw, starts[i], starts[i + 1])), periods[i], &models,
                    i, n_threads, &interrupt)
    else:
        for turn in prange(queue.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
            i = queue[turn]
            fit_row(&c_plan, trimmed(part_of(&raw, starts[i], starts[i + 1])), periods[i], &models,
                    i, 1, &interrupt)
    finish(&interrupt, notes)


cdef void advance_row(const Models* models, Py_ssize_t i, const double* state, Raw new,
                      double* errors, vector[double]* out, Interrupt* interrupt) noexcept nogil:
    cdef Run run
    if start_run(&run, models, i, interrupt) and resume(&run, state, new, NULL, errors):
        write_state(&run, out)


def advance(processes, list states, values, const int64_t[::1] starts, X, double[:, ::1] errors,
            int n_threads):
    """Return each filter's state after its part of the values; from the beginning if `states` is
    None. Unless `errors` is None, write each value's one-step error and relative variance in it.
    """
    cdef Models models = as_models(processes)
    cdef Raw raw = as_raw(values, X)
    cdef Py_ssize_t n = starts.shape[0] - 1, i
    cdef vector[State] before = as_states(states, n)
    cdef vector[vector[double]] after
    cdef double* kept = NULL
    cdef bint fresh = states is None
    cdef Interrupt interrupt
    notes = listen(&interrupt, None)
    after.resize(n)
    if errors is not None:
        kept = &errors[0, 0]
    for i in prange(n, nogil=True, schedule="guided", num_threads=n_threads):
        if fresh or before[i]:
            advance_row(&models, i, before[i], part_of(&raw, starts[i], starts[i + 1]),
                        kept + 2 * starts[i] if kept else kept, &after[i], &interrupt)
    finish(&interrupt, notes)
    return [(<char*>after[i].data())[:after[i].size() * sizeof(double)] for i in range(n)]


def are_states_valid(processes):
    cdef Models models = as_models(processes)
    cdef Run run
    cdef Py_ssize_t i
    for i, state in enumerate(processes.states):
        if state and not (start_run(&run, &models, i, NULL) and is_state_of(
                &run, <State><const char*>state, len(state) // sizeof(double))):
            return False
    return True


cdef double predict_row(const Models* models, Py_ssize_t i, const double* state, Raw future,
                        double* out, Py_ssize_t stride, double* effects,
                        Interrupt* interrupt) noexcept nogil:
    cdef Run run
    cdef Py_ssize_t h
    if not state or not start_run(&run, models, i, interrupt):
        for h in range(future.length):
            out[h] = out[stride + h] = NAN
        return NAN
    resume(&run, state, Raw(NULL, NULL, 0, 0), &future, NULL)
    predict_from(&run, &future, out, stride, effects)
    return root(run.recent_squares / run.recent_weight)


def predict(processes, const double[:, :, ::1] X, double[:, :, ::1] out, double[::1] recent,
            double[:, ::1] effects, int n_threads):
    """Write the means, standard errors, extrapolations and estimation errors, each series × steps,
    and the size of the latest errors. For a single series, `effects` may take each C' g.
    """
    cdef Models models = as_models(processes)
    cdef Py_ssize_t n = out.shape[1], steps = out.shape[2], i
    cdef vector[State] states = as_states(processes.states, n)
    cdef Raw future = Raw(NULL, NULL, n * steps, models.n_regressors)
    cdef double* kept = NULL
    cdef Interrupt interrupt
    if future.n_regressors:
        future.regressors = &X[0, 0, 0]
    if effects is not None:
        kept = &effects[0, 0]
    notes = listen(&interrupt, None)
    for i in prange(n, nogil=True, schedule="guided", num_threads=n_threads):
        recent[i] = predict_row(
            &models, i, states[i], part_of(&future, i * steps, (i + 1) * steps),
            &out[0, i, 0], n * steps, kept, &interrupt)
    finish(&interrupt, notes)


def simulate(processes, uint64_t seed, double[:, ::1] out):
    """Write random forecast errors of the first series, for unit innovations: steps × paths."""
    cdef Models models = as_models(processes)
    cdef vector[State] states = as_states(processes.states, 1)
    cdef Run run
    cdef Interrupt interrupt
    notes = listen(&interrupt, None)
    with nogil:
        if states[0] and start_run(&run, &models, 0, &interrupt):
            resume(&run, states[0], Raw(NULL, NULL, 0, 0), NULL, NULL)
            simulate_from(&run.filter, seed, out.shape[0], out.shape[1], &out[0, 0])
    finish(&interrupt, notes)
