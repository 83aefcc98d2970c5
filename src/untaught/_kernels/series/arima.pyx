"""Regression with seasonal ARIMA errors: likelihood, fit, order search and forecasts.

    A(B) (Δ(B) (y - X β) - μ) = M(B) e,    e ~ N(0, σ²)

One series is a serial recursion, so the SIMD lanes hold different parameter vectors. Threads take
whole series, or whole candidates of a search. Each part included below opens with its own
formulas. Unlike other kernels these size their own working memory, which depends on the orders that
a search comes to.
"""
from cython.parallel cimport prange
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, M_PI, NAN, ceil, copysign, fabs, hypot, ilogb, isfinite, isnan
from libc.math cimport asin, ldexp
from libc.math cimport exp as exponential
from libc.math cimport log as logarithm
from libc.math cimport sin as scalar_sin
from libc.math cimport sqrt as root
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memmove, memset

from untaught._kernels.random cimport random_bits, random_uniform
from untaught._kernels.simd cimport (
    DOUBLE_LANES, absolute, any_lane, batch, fma, fnma, load, load_first, log, maximum, minimum,
    reduce_add, reduce_max, reduce_min, select, sqrt, store_first,
)

ctypedef batch[double] Lanes

cdef extern from "xsimd/xsimd.hpp" nogil:
    Lanes splat "xsimd::batch<double>" (double)
    Lanes sin "xsimd::sin" (Lanes)
    Lanes sign "xsimd::sign" (Lanes)

cdef extern from "pythread.h" nogil:
    unsigned long this_thread "PyThread_get_thread_ident" ()
    void add_atomically "__atomic_fetch_add" (Py_ssize_t*, Py_ssize_t, int)
    int RELAXED "__ATOMIC_RELAXED"

# Cython's own declaration would wrap every call in code that takes the GIL to report an error.
# Python checks the size of a request before it comes here.
cdef extern from "<vector>" namespace "std" nogil:
    cdef cppclass vector[T]:
        T& operator[](size_t)
        T* data()
        T& back()
        size_t size()
        bint empty()
        void assign(size_t, T)
        void assign(T*, T*)
        void resize(size_t)
        void reserve(size_t)
        void push_back(T)
        void pop_back()
        void clear()

include "watch.pxi"
include "polynomials.pxi"
include "series.pxi"
include "filter.pxi"
include "steps.pxi"
include "gaps.pxi"
include "likelihood.pxi"
include "optimiser.pxi"
include "estimate.pxi"
include "starts.pxi"
include "moments.pxi"
include "differencing.pxi"
include "search.pxi"
include "prediction.pxi"
include "autoregression.pxi"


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
    return p


cdef list as_list(const vector[double]* values):
    return [values[0][i] for i in range(values.size())]


def fit(plan, const double[::1] values, const double[:, ::1] X, int n_threads, callback):
    """Return the fields of an `Estimate`, or None if the series is too short."""
    cdef Plan c_plan = as_plan(plan)
    cdef list call = [callback]
    cdef Watch watch = watch_with(call)
    cdef int n_regressors = 0 if X is None else X.shape[1], k, n_betas
    cdef Raw raw = trimmed(&values[0], &X[0, 0] if n_regressors else NULL, values.shape[0],
                           n_regressors)
    cdef Filter f
    cdef Search search
    cdef Fit found
    cdef vector[double] curvature
    cdef bint fitted
    search.plan, search.watch, search.counts = &c_plan, &watch, True
    with nogil:
        fitted = fit_series(&f, &search, &raw, c_plan.order.period, &found, n_threads)
        if fitted and not f.series.exact:
            k, n_betas = count_coefs(&found.order), f.n_columns - 1
            curvature.resize(k * k + (k + n_betas) * k + n_betas * n_betas)
            write_regression_factor(&f, found.deviation, curvature.data() + (2 * k + n_betas) * k)
            probe_curvature(&f, &found, curvature.data(), curvature.data() + k * k)
        if not c_plan.search:
            count_finished(&watch)
    finish(&watch)
    if not fitted:
        return None
    tried = [(*from_order(&search.tried[i].order), search.tried[i].log_likelihood,
              search.tried[i].score, search.tried[i].penalty)
             for i in range(search.tried.size())]
    return (from_order(&found.order), as_list(&found.coefs), as_list(&found.betas),
            [j for j in range(n_regressors) if found.dropped[j]], found.log_likelihood,
            found.deviation, found.interval_deviation, found.drift_error, found.n_counted,
            found.n_iter, found.converged, as_list(&curvature), tried)


cdef struct Pass:  # of a known model over a series
    Model model
    Raw raw
    Series series
    Filter filter
    Watch watch


cdef begin(Pass* run, model, const double[::1] values, list call):
    cdef const double[::1] coefs = model.coefs
    cdef const double* first = &coefs[0] if coefs.shape[0] else NULL
    run.model.order, run.model.coefs, run.model.mean = as_order(model.order), first, model.mean
    run.model.deviation, run.model.mean_error = model.deviation, model.mean_error
    run.model.conditional = model.conditional
    run.raw, run.watch = trimmed(&values[0], NULL, values.shape[0], 0), watch_with(call)
    run.filter.watch = &run.watch


def innovations(model, values, double[::1] errors, double[::1] weights, callback):
    """Return the log-likelihood and its number of terms. Unless they are None, write each value's
    one-step error and the inverse of its relative variance, after the values that start the filter.
    """
    cdef Pass run
    cdef list call = [callback]
    begin(&run, model, values, call)
    cdef Order o = run.model.order
    cdef Py_ssize_t n = len(values), t
    cdef Py_ssize_t first = n - run.raw.length + o.d + o.D * o.period + o.p * run.model.conditional
    cdef bint keep = errors is not None and first < n
    cdef double* kept_errors = &errors[first] if keep else NULL
    cdef double* kept_weights = &weights[first] if keep else NULL
    with nogil:
        filter_past(&run.filter, &run.series, &run.raw, &run.model, 0, kept_errors, kept_weights)
        for t in range(run.series.n_steps if keep else 0):
            kept_errors[t] *= run.series.units[0]
    finish(&run.watch)
    cdef double loss = first_lane(profiled_loss(&run.filter))
    return log_likelihood(loss, run.filter.n_counted, run.series.units[0]), run.filter.n_counted


def predict(model, values, double[:, ::1] out, callback):
    """Write the means and the standard errors of the next points in the first two rows."""
    cdef Pass run
    cdef list call = [callback]
    begin(&run, model, values, call)
    with nogil:
        forget(&run.raw, &run.model)
        filter_past(&run.filter, &run.series, &run.raw, &run.model, out.shape[1], NULL, NULL)
        predict_from(&run.filter, &run.raw, &run.model, out.shape[1], &out[0, 0], &out[1, 0])
    finish(&run.watch)


def simulate(model, values, uint64_t seed, double[:, ::1] out, callback):
    """Write random forecast errors for innovations of variance 1: steps × paths."""
    cdef Pass run
    cdef list call = [callback]
    begin(&run, model, values, call)
    with nogil:
        forget(&run.raw, &run.model)
        filter_past(&run.filter, &run.series, &run.raw, &run.model, 1, NULL, NULL)
        simulate_from(&run.filter, seed, out.shape[0], out.shape[1], &out[0, 0])
    finish(&run.watch)


cdef bint fit_and_predict(const Plan* plan, Raw raw, int period, Py_ssize_t steps, double* out,
                          Watch* watch) noexcept nogil:
    cdef Filter f
    cdef Search search
    cdef Fit found
    cdef Series series
    search.plan, search.watch, search.counts = plan, watch, False
    if watch.stopped or raw.length == 0 or not fit_series(&f, &search, &raw, period, &found, 1):
        return False
    cdef Model model
    model.order, model.coefs, model.mean = found.order, found.coefs.data(), found.betas[0]
    model.deviation, model.mean_error = found.interval_deviation, found.drift_error
    model.conditional = False
    forget(&raw, &model)
    filter_past(&f, &series, &raw, &model, steps, NULL, NULL)
    predict_from(&f, &raw, &model, steps, out, out + steps)
    count_finished(watch)
    return found.converged


def forecast_each(plan, const double[::1] values, const int64_t[::1] starts,
                  const int64_t[::1] periods, const int64_t[::1] queue, double[:, :, ::1] out,
                  unsigned char[::1] done, int n_threads, callback):
    """`fit` and `predict` for the series values[starts[i]:starts[i + 1]], for each i in `queue`."""
    cdef Plan c_plan = as_plan(plan)
    cdef list call = [callback]
    cdef Watch watch = watch_with(call)
    cdef Py_ssize_t turn, i
    for turn in prange(queue.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        i = queue[turn]
        done[i] = fit_and_predict(
            &c_plan, trimmed(&values[starts[i]], NULL, starts[i + 1] - starts[i], 0), periods[i],
            out.shape[2], &out[i, 0, 0], &watch)
    finish(&watch)


def survey(const double[::1] values):
    """The least, the greatest, the mean and the number of the values that are not NaN."""
    cdef Survey found
    with nogil:
        found = survey_of(&values[0], values.shape[0])
    return found.low, found.high, found.mean, found.count


def rescale(const double[::1] values, double mean, double scale, double[::1] out):
    """Write (values - mean) × scale, and return its sum of squares, leaving out NaN."""
    cdef double squares
    with nogil:
        squares = write_rescaled(&values[0], values.shape[0], mean, scale, &out[0])
    return squares


def kpss_statistic(const double[::1] errors, Py_ssize_t lags):
    return kpss_of(&errors[0], errors.shape[0], lags)


def seasonal_strength(const double[::1] values, int period):
    return strength_of_season(&values[0], values.shape[0], period)


def lag_products(const double[::1] values, double[::1] out):
    with nogil:
        add_lag_products(&values[0], values.shape[0], out.shape[0], &out[0])


def lagged_gram(const double[::1] values, const double[:, ::1] others, double[:, ::1] out):
    """The Gram matrix of the rows of `others`, and then of the last values at lags 0, 1, ..."""
    with nogil:
        write_lagged_gram(&values[0], values.shape[0], &others[0, 0], others.shape[0],
                          others.shape[1], &out[0, 0])


def partials_of(const double[::1] correlations, double[::1] partials):
    with nogil:
        levinson(&correlations[0], partials.shape[0], &partials[0])


def burg_partials(double[::1] forward, double[::1] backward, double[::1] partials, callback):
    """`forward` and `backward` are copies of the series, and are overwritten."""
    cdef list call = [callback]
    cdef Watch watch = watch_with(call)
    cdef Py_ssize_t n = forward.shape[0], k
    with nogil:
        for k in range(partials.shape[0]):
            if keep_going(&watch, n):
                partials[k] = burg_step(&forward[k + 1], &backward[0], n - k - 1)
    finish(&watch)


def coefs_of(const double[::1] partials):
    cdef vector[Lanes] phi
    cdef int k
    for k in range(partials.shape[0]):
        phi.push_back(splat(partials[k]))
        reflect(phi.data(), k, -phi[k], splat(1))
    return [first_lane(phi[k]) for k in range(partials.shape[0])]
