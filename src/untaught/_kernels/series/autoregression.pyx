"""Autoregressions by Yule-Walker, Burg or least squares, with their orders chosen by AIC.

The first two find the partial autocorrelations κ of the centred series, from which the model of
each order follows. Yule-Walker takes them from the autocorrelations. Burg's method takes the κ that
minimises the squares of the forward and backward errors,  f ← f - κ b  and  b ← b - κ f.

Under Burg's method and least squares, each gap spoils as many rows as the order. What a lag gains
is then judged on the rows that it has, and weighed by their number.

Least squares can follow a trend, but one jump can also make it explode. A fit that is not
stationary must therefore forecast its own series better than the mean does, or Burg's replaces it.
So it does where gaps leave too few rows for a regression.
"""
from cython.parallel cimport prange
from libc.float cimport DBL_MIN
from libc.math cimport NAN, ilogb, isfinite, isnan, ldexp, log, log10, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memset

from untaught._kernels.interrupt cimport Interrupt, count_done, finish, interrupted, listen
from untaught._kernels.series.lanes cimport Lanes, dot, first_lane, sin, splat, vector
from untaught._kernels.series.moments cimport (
    Survey, extend_coefs, survey_of, write_autocorrelations, write_lagged_gram, write_partials,
    write_rescaled,
)
from untaught._kernels.simd cimport DOUBLE_LANES, fma, fnma, load_first, reduce_add, select

include "polynomials.pxi"

cdef enum:
    YULE_WALKER, BURG, LEAST_SQUARES

cdef double PERFECT = 1e-13  # a smaller share of the variance is rounding, which no lag can explain
cdef Py_ssize_t CHECKED_STEPS = 10  # over which a false explosion shows
cdef double ROUNDING = 2e-15  # a series that varies by less than this share of its size is constant


cdef struct Problem:
    vector[double] z  # the series, with a mean of 0 and a variance of 1
    Py_ssize_t n  # observations
    int lowest, highest  # orders
    double* scores  # the AIC of each order, which is NaN for one that is not tried
    Interrupt* interrupt


cdef struct Solution:
    int order
    double* coefs
    double intercept, variance


cdef int best_order(Problem* problem) noexcept nogil:
    """Make the scores relative to the lowest, and return its order, or -1 if there is none."""
    cdef double* scores = problem.scores
    cdef int best = -1, k
    for k in range(problem.lowest, problem.highest + 1):
        if not isnan(scores[k]) and (best < 0 or scores[k] < scores[best]):
            best = k
    cdef double least = scores[max(best, 0)]
    for k in range(problem.highest + 1):
        scores[k] = scores[k] - least if k >= problem.lowest else NAN
    return best


cdef inline double log_ratio(double after, double before) noexcept nogil:
    return log(max(after, PERFECT) / max(before, PERFECT))


cdef double burg_step(double* forward, double* backward, Py_ssize_t count,
                      double* n_pairs) noexcept nogil:
    """Return the next κ and update the errors. Those that touch a gap are NaN, and are left out."""
    cdef Lanes cross = splat(0), squares = splat(0), spoiled = splat(0), f, b
    cdef Py_ssize_t t = 0
    cdef double partial, old
    while t < count:
        f = load_first(forward + t, min(count - t, <Py_ssize_t>DOUBLE_LANES))
        b = load_first(backward + t, min(count - t, <Py_ssize_t>DOUBLE_LANES))
        cross = cross + select(f * b == f * b, f * b, splat(0))
        squares = squares + select(f * b == f * b, fma(f, f, b * b), splat(0))
        spoiled = spoiled + select(f * b == f * b, splat(0), splat(1))
        t += DOUBLE_LANES
    n_pairs[0] = count - reduce_add(spoiled)
    partial = 2 * reduce_add(cross) / reduce_add(squares) if reduce_add(squares) > 0 else 0
    for t in range(count):
        old = forward[t]
        forward[t] = old - partial * backward[t]
        backward[t] -= partial * old
    return partial


cdef void solve_by_partials(Problem* problem, int method, Solution* out) noexcept nogil:
    cdef Py_ssize_t length = problem.z.size(), n = problem.n
    cdef vector[double] partials, variances, other
    cdef double n_pairs, weight = n
    cdef int k
    partials.resize(problem.highest)
    if method == YULE_WALKER:
        other.resize(problem.highest + 1)
        write_autocorrelations(problem.z.data(), length, n < length, other.size(), other.data())
        write_partials(other.data(), problem.highest, partials.data())
    else:
        other = problem.z
    variances.assign(problem.highest + 1, 1)
    problem.scores[0] = 0
    for k in range(1, problem.highest + 1):
        if method == BURG:
            partials[k - 1] = burg_step(problem.z.data() + k, other.data(), length - k, &n_pairs)
            weight = n * n_pairs / (n - k)
            if n_pairs <= (2 * k if k > problem.lowest else 1) or interrupted(problem.interrupt):
                break
        variances[k] = variances[k - 1] * (1 - partials[k - 1] ** 2)
        problem.scores[k] = (problem.scores[k - 1]
                             + weight * log_ratio(variances[k], variances[k - 1]) + 2)
    out.order = best_order(problem)
    out.variance = variances[max(out.order, 0)]
    for k in range(out.order):
        extend_coefs(out.coefs, k, partials[k])


cdef void add_row(const double* z, int order, double* gram, int size, double* row) noexcept nogil:
    """Add the products of 1, z[0] and its first `order` lags to the lower triangle."""
    cdef int i, j
    row[0] = 1
    for j in range(order + 1):
        row[j + 1] = z[-j]
    for i in range(order + 2):
        for j in range(i + 1):
            gram[i * size + j] += row[i] * row[j]


cdef double regress(const double* gram, int size, int order, double* factor, double* solution,
                    double* last_gain, Interrupt* interrupt) noexcept nogil:
    """Write the intercept and the coefficients, by Cholesky's method, and return the squares left.
    A lag that repeats the earlier ones gets 0. `last_gain` is what the last lag explains."""
    cdef int n = order + 1, i, j, a, b
    cdef double* row
    cdef double left = 0
    for i in range(n + 1):  # the intercept, the lags, and last the series
        a, row = 1 if i == n else i + (i > 0), factor + i * n
        if i % 64 == 63 and interrupted(interrupt):
            return NAN
        for j in range(i):
            b = j + (j > 0)
            left = gram[max(a, b) * size + min(a, b)] - dot(row, factor + j * n, j)
            row[j] = left / factor[j * n + j] if factor[j * n + j] else 0
        left = gram[a * size + a] - dot(row, row, i)
        if i < n:
            row[i] = sqrt(left) if left > PERFECT * gram[a * size + a] else 0
    for i in range(order, -1, -1):
        solution[i] = factor[n * n + i]
        for j in range(i + 1, n):
            solution[i] -= factor[j * n + i] * solution[j]
        solution[i] = solution[i] / factor[i * n + i] if factor[i * n + i] else 0
    last_gain[0] = factor[n * n + order] ** 2
    return left


cdef void solve_by_least_squares(Problem* problem, Solution* out) noexcept nogil:
    """From the highest order down, each on all of its own rows."""
    cdef const double* z = problem.z.data()
    cdef Py_ssize_t length = problem.z.size(), t
    cdef int highest = problem.highest, size = highest + 2, k, known
    cdef bint gaps = problem.n < length
    cdef vector[double] gram, factor, solutions, variances
    cdef double rows, gain = 0
    gram.resize(size * size)
    if not gaps:
        factor.assign(length - highest, 1)
        write_lagged_gram(z, length, factor.data(), 1, length - highest, gram.data())
    factor.resize(size * size)
    solutions.resize((highest - problem.lowest + 1) * size)
    variances.resize(highest + 1)
    for k in range(highest, problem.lowest - 1, -1):
        known = -1  # lags, at point t
        for t in range(length if gaps else highest):
            known = -1 if isnan(z[t]) else min(known + 1, highest)
            if known == k:
                add_row(z + t, k, gram.data(), size, factor.data())
        rows = gram[0]
        if interrupted(problem.interrupt):
            break
        if rows <= (k + 1 if k == problem.lowest else 2 * k):
            continue
        variances[k] = regress(gram.data(), size, k, factor.data(),
                               &solutions[(k - problem.lowest) * size], &gain,
                               problem.interrupt) / rows
        if gaps:  # the step from the order below
            problem.scores[k] = 2 + (rows - k - 1) * log_ratio(variances[k],
                                                               variances[k] + gain / rows)
        else:
            problem.scores[k] = 2 * k + problem.n * log_ratio(variances[k], 1)
    for k in range(problem.lowest + 1, highest + 1 if gaps else 0):
        problem.scores[k] += problem.scores[k - 1]
    out.order = best_order(problem)
    if out.order >= 0:
        t = (out.order - problem.lowest) * size
        out.intercept, out.variance = solutions[t], max(variances[out.order], 0.0)
        for k in range(out.order):
            out.coefs[k] = solutions[t + 1 + k]


cdef double pull_of(const Solution* found) noexcept nogil:
    """Towards the mean: 1 less the sum of the coefficients, or 0 if they are not stationary."""
    cdef vector[Lanes] phi
    cdef double pull = 1
    cdef int j
    for j in range(found.order):
        phi.push_back(splat(found.coefs[j]))
        pull -= found.coefs[j]
    return pull if pull > 1e-6 and isfinite(first_lane(to_partials(phi.data(), phi.size()))) else 0


cdef bint beats_the_mean(const Problem* problem, const Solution* found) noexcept nogil:
    """Whether the model does, when it forecasts the series itself several steps ahead."""
    cdef int p = found.order, steps = min(CHECKED_STEPS, problem.n // 4 + 1), h, j
    cdef const double* z = problem.z.data()
    cdef vector[double] path
    cdef double gain = 0, term
    cdef Py_ssize_t t
    path.resize(p + steps)
    for t in range(p, <Py_ssize_t>problem.z.size() - steps + 1):
        for j in range(p):
            path[j] = z[t - p + j]
        for h in range(p, p + steps):
            path[h] = found.intercept
            for j in range(p):
                path[h] += found.coefs[j] * path[h - 1 - j]
        term = z[t + steps - 1] ** 2 - (z[t + steps - 1] - path.back()) ** 2
        gain += 0 if isnan(term) else term
    return gain > 0


cdef void fit_one(const double* values, Py_ssize_t length, bint exact, int method, int order,
                  int max_order, double* coefs, double* scores, double* out,
                  Interrupt* interrupt) noexcept nogil:
    cdef Survey seen = survey_of(values, length)
    cdef Py_ssize_t n = seen.count
    cdef Problem problem
    cdef Solution found = Solution(max(order, 0), coefs, 0, 0)
    cdef int j
    if n < found.order + 2 or interrupted(interrupt):
        return
    problem.n, problem.scores, problem.interrupt = n, scores, interrupt
    problem.lowest = problem.highest = found.order
    if order < 0:
        problem.highest = min(<int>(10 * log10(n)) if max_order < 0 else max_order,
                              n - 2 if method == YULE_WALKER else (n - 1) // 3)
    problem.z.resize(length)
    cdef double* z = problem.z.data()
    cdef double unit = ldexp(1.0, ilogb(max(-seen.low, seen.high, DBL_MIN)))
    cdef double spread = sqrt(write_rescaled(values, length, seen.mean, 1 / unit, z) / n)
    if exact or spread <= ROUNDING:
        scores[found.order] = 0
    elif method == LEAST_SQUARES:
        write_rescaled(z, length, 0, 1 / spread, z)
        solve_by_least_squares(&problem, &found)
        if found.order < 0 or not (pull_of(&found) or beats_the_mean(&problem, &found)):
            for j in range(problem.highest + 1):
                scores[j] = NAN
            memset(coefs, 0, problem.highest * sizeof(double))
            found.intercept = 0
            solve_by_partials(&problem, BURG, &found)
    else:
        solve_by_partials(&problem, method, &found)
    if found.order < 0:
        return
    cdef double pull = pull_of(&found), intercept = unit * spread * found.intercept, total = 0
    for j in range(found.order):
        total += coefs[j]
    out[0], out[1], out[2] = found.order, n, pull == 0
    out[3] = seen.mean + intercept / pull if pull else (1 - total) * seen.mean + intercept
    out[4] = unit * spread * sqrt(found.variance)
    out[5] = n * pull**2 / max(found.variance, PERFECT)


def fit_each(const double[::1] values, const int64_t[::1] starts, const unsigned char[::1] exact,
             int method, int order, int max_order, double[:, ::1] coefs, double[:, ::1] scores,
             double[:, ::1] out, int n_threads, progress):
    """Fit each series, unless it is too short. An order of -1 is "auto". A row of `out` is the
    order, the number of observations, whether the model is conditional, its mean, its deviation,
    and the number of independent values that would give as good a mean. `scores` must start as NaN.
    A series that is marked `exact` has no noise.
    """
    cdef Interrupt interrupt
    cdef Py_ssize_t i
    notes = listen(&interrupt, progress)
    for i in prange(out.shape[0], nogil=True, schedule="guided", num_threads=n_threads):
        if starts[i] < starts[i + 1]:
            fit_one(&values[starts[i]], starts[i + 1] - starts[i], exact[i], method, order,
                    max_order, &coefs[i, 0], &scores[i, 0], &out[i, 0], &interrupt)
        count_done(&interrupt, 1)
    finish(&interrupt, notes)
