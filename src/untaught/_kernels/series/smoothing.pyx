"""Exponential smoothing with a damped trend, for a grid of parameters at once: one in each lane.

    b ← φ b      l ← l + b      e = z - l      l ← l + α e      b ← b + β e

z is the series less its regression and its seasonal indices. The grid has two members. The first,
with β = 0 and φ = 1, has a fixed drift. The second smooths the logarithm of a positive series. There
is no optimiser: the first level and slope come from least squares, since e is linear in them, and a
member's forecast is the mean of its lanes' forecasts, weighted by their likelihoods.

After gaps, the level has gained a variance c. The next error then counts 1 / (1 + c), and moves the
level by (α + c) / (1 + c) and the slope by β / (1 + c).

Intermittent demand is so noisy that a trend, a weak season or a large α is nearly always chance. It
gets no slope, a prior that favours a small α, and a season only if that is well above the noise.
"""
cimport cython
from cython.parallel cimport prange
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, NAN, ilogb, isnan, ldexp
from libc.math cimport exp as exponential
from libc.math cimport log as logarithm
from libc.math cimport sqrt as root
from libc.stdint cimport int64_t

from untaught._kernels.interrupt cimport Interrupt, finish, interrupted, listen
from untaught._kernels.series.indices cimport find_indices, in_season, out_of_season
from untaught._kernels.series.lanes cimport Lanes, dot, splat, vector
from untaught._kernels.series.moments cimport Survey, first_known, recent_decay, survey_of
from untaught._kernels.simd cimport (
    DOUBLE_LANES, absolute, fma, fnma, load, log, maximum, reduce_add, select,
)

cdef enum:
    DRIFT, DAMPED
cdef enum:
    FEWEST = 5  # observations
    LAUNCH_POINTS = 12
cdef enum:  # the rows of `fitted`, and then of `states`
    WEIGHT, VARIANCE, SLOPE_VARIANCE, FIRST_LEVEL, FIRST_SLOPE, LEVEL, SLOPE

cdef double FADED = 1e-60  # a smaller response is set to 0, before it can become subnormal
cdef double INTERMITTENT_ZEROS = 0.25  # the share from which a series is intermittent
cdef double INTERMITTENT_ALPHA = 0.1  # the mean of an exponential prior
cdef double INTERMITTENT_CAUTION = 3  # times the noise, by which the indices shrink
cdef double LARGEST_LOG = 100  # of a forecast, in units near the largest value


cdef struct Scale:  # z = (y - X β + offset) / unit
    double offset, unit
    double floor  # if the series is positive, half of its least z, and else 0
    double intermittent  # 1 or 0
    double usual[2]  # each member's mean squared error in the fit


cdef struct Record:  # of a member's one-step errors
    double squares, products, last, recent_squares


cdef struct Tally:
    double n_points, n_observed, n_missed, recent_weight  # missed: since the last observation
    Record records[2]


cdef struct Smoother:  # of one series, or of the first of a batch
    const double* grid  # rows of α, β and φ
    int edges[3]  # of the members' lanes
    int period, most_indices, n_regressors
    const double* betas
    double* indices
    double* fitted
    double* states
    Scale* scale
    Tally* tally


cdef struct Points:
    const double* values
    const double* regressors
    Py_ssize_t length


cdef struct Gains:
    Lanes alpha, beta, phi


cdef inline double* row(const Smoother* s, int which) noexcept nogil:
    return s.fitted + which * s.edges[2] if which < LEVEL else (
        s.states + (which - LEVEL) * s.edges[2])


cdef inline Gains gains_at(const Smoother* s, int lane) noexcept nogil:
    cdef Gains g
    g.alpha, g.beta = load(s.grid + lane), load(s.grid + s.edges[2] + lane)
    g.phi = load(s.grid + 2 * s.edges[2] + lane)
    return g


cdef inline double explained(const Smoother* s, const Points* points, Py_ssize_t t) noexcept nogil:
    cdef double total = 0
    cdef int j
    for j in range(s.n_regressors):
        total += points.regressors[t * s.n_regressors + j] * s.betas[j]
    return total - s.scale.offset


cdef inline bint takes_logs(const Smoother* s, int member) noexcept nogil:
    return member == DAMPED and s.scale.floor > 0


cdef inline double as_input(const Smoother* s, int member, double z) noexcept nogil:
    """A later value may be below the floor, where the logarithm is held."""
    return logarithm(max(s.scale.floor, z)) if takes_logs(s, member) and not isnan(z) else z


cdef inline Lanes coast(const Gains* g, Lanes* levels, Lanes* slopes, int count,
                        Py_ssize_t n_missed) noexcept nogil:
    """Move on past the gaps to the next point, and return the variance c that they add."""
    cdef Lanes added = splat(0), response = g.alpha, damped = g.beta
    cdef Py_ssize_t t
    cdef int i
    for t in range(n_missed + 1):
        for i in range(count):
            slopes[i] = slopes[i] * g.phi
            levels[i] = levels[i] + slopes[i]
        if t < n_missed:
            damped = damped * g.phi
            response = response + damped
            added = fma(response, response, added)
    return added


cdef inline Lanes flushed(Lanes x) noexcept nogil:
    return select(absolute(x) < splat(FADED), splat(0), x)


cdef void fit_lanes(Smoother* s, int member, int lane, const double* z, Py_ssize_t length,
                    double n) noexcept nogil:
    """Follow the responses to the data, to a unit first level and to a unit first slope. The weight
    is left as a logarithm."""
    cdef Gains g = gains_at(s, lane)
    cdef Lanes[3] levels, slopes, errors
    cdef Lanes[3][3] S
    cdef Lanes log_variances = splat(0), alpha, beta, share, added
    cdef Py_ssize_t n_missed = 0, t
    cdef int i, j
    for i in range(3):
        levels[i], slopes[i] = splat(z[0] if i == 0 else i == 1), splat(i == 2)
        S[i][0] = S[i][1] = S[i][2] = splat(0)
    for t in range(length):
        if isnan(z[t]):
            n_missed += 1
            continue
        added, alpha, beta, share = coast(&g, levels, slopes, 3, n_missed), g.alpha, g.beta, splat(1)
        if n_missed:
            share, n_missed = splat(1) / (splat(1) + added), 0
            alpha, beta = (alpha + added) * share, beta * share
            log_variances = log_variances - log(share)
        for i in range(3):
            errors[i] = splat(z[t] if i == 0 else 0) - levels[i]
            levels[i], slopes[i] = fma(alpha, errors[i], levels[i]), fma(beta, errors[i], slopes[i])
            for j in range(i + 1):
                S[i][j] = fma(errors[i] * share, errors[j], S[i][j])
        for i in range(3 if t % 16 == 0 else 0):
            levels[i], slopes[i] = flushed(levels[i]), flushed(slopes[i])
    cdef Lanes prior = splat(0)
    if s.scale.intermittent:
        S[2][2] = splat(1e30)
        prior = select(g.beta > splat(0), splat(-INFINITY), g.alpha * splat(-1 / INTERMITTENT_ALPHA))
    cdef Lanes determinant = fnma(S[2][1], S[2][1], S[1][1] * S[2][2])
    cdef Lanes level = fnma(S[2][2], S[1][0], S[2][1] * S[2][0]) / determinant
    cdef Lanes slope = fnma(S[1][1], S[2][0], S[2][1] * S[1][0]) / determinant
    cdef Lanes squares = maximum(fma(level, S[1][0], fma(slope, S[2][0], S[0][0])),
                                 fma(splat(1e-14), S[0][0], splat(1e-40)))
    cdef Lanes variance = squares / splat(n - 2 - member)
    (level + splat(z[0])).store(row(s, FIRST_LEVEL) + lane)
    slope.store(row(s, FIRST_SLOPE) + lane)
    variance.store(row(s, VARIANCE) + lane)
    if member == DRIFT:  # the first level and slope are integrated out
        (variance * S[1][1] / determinant).store(row(s, SLOPE_VARIANCE) + lane)
        log_variances, n = log_variances + log(determinant), n - 2
    fnma(splat(0.5), fma(splat(n), log(squares), log_variances), prior).store(row(s, WEIGHT) + lane)


cdef void normalise(double* weights, int count) noexcept nogil:
    """From logarithms to shares."""
    cdef double most = weights[0], total = 0
    cdef int i
    for i in range(count):
        most = max(most, weights[i])
    for i in range(count):
        weights[i] = exponential(max(weights[i] - most, -100.0))
        total += weights[i]
    for i in range(count):
        weights[i] /= total


cdef bint is_intermittent(const double* values, Py_ssize_t length) noexcept nogil:
    """The zeros before a product's launch do not count, once it has some history."""
    cdef Py_ssize_t start = 0, n_zeros = 0, n = 0, t
    while start < length - LAUNCH_POINTS and not values[start] > 0:
        start += 1
    for t in range(start, length):
        n_zeros, n = n_zeros + (values[t] == 0), n + (not isnan(values[t]))
    return n_zeros > 0 and n_zeros >= INTERMITTENT_ZEROS * n


cdef void fit_one(Smoother s, Points points, bint nonnegative, double discount) noexcept nogil:
    cdef Py_ssize_t length = points.length, n_zeros = 0, t
    cdef vector[double] z, inputs
    cdef int member, lane
    cdef double mean = 0
    z.resize(length)
    for t in range(length):
        z[t] = explained(&s, &points, t)
        mean, n_zeros = mean + z[t] / length, n_zeros + (points.values[t] == 0)
    for t in range(length):  # less the regression about its mean, so that the series keeps its level
        z[t] = points.values[t] - (z[t] - mean)
    cdef Survey seen = survey_of(z.data(), length)
    if seen.count < FEWEST:
        return
    cdef double unit = ldexp(1.0, ilogb(max(-seen.low, seen.high, DBL_MIN)))
    cdef bint positive = nonnegative and seen.low > 0 and not n_zeros
    cdef bint intermittent = nonnegative and is_intermittent(points.values, length)
    for t in range(length):
        z[t] /= unit
    find_indices(z.data(), length, s.period, seen.count < length, positive, discount,
                 INTERMITTENT_CAUTION if intermittent else 1, s.indices)
    for t in range(length):
        z[t] = out_of_season(z[t], s.indices[t % s.period], positive)
    s.scale.offset, s.scale.unit, s.scale.intermittent = mean, unit, intermittent
    s.scale.floor = survey_of(z.data(), length).low / 2 if positive else 0
    for t in range(first_known(z.data(), length), length):
        inputs.push_back(z[t])
    for member in range(2):
        for t in range(<Py_ssize_t>inputs.size()):
            inputs[t] = as_input(&s, member, inputs[t])
        for lane in range(s.edges[member] // DOUBLE_LANES, s.edges[member + 1] // DOUBLE_LANES):
            fit_lanes(&s, member, lane * DOUBLE_LANES, inputs.data(), inputs.size(), seen.count)
        normalise(row(&s, WEIGHT) + s.edges[member], s.edges[member + 1] - s.edges[member])


cdef inline double smooth(Smoother* s, int member, double z, double* variance) noexcept nogil:
    """Take in a value. Return the member's error, and write its variance over the usual one."""
    cdef Lanes[1] level, slope
    cdef Lanes error, share, weight, added, total = splat(0), shares = splat(0)
    cdef Py_ssize_t n_missed = <Py_ssize_t>s.tally.n_missed
    cdef Gains g
    cdef int lane = s.edges[member]
    while lane < s.edges[member + 1]:
        g, weight = gains_at(s, lane), load(row(s, WEIGHT) + lane)
        level[0], slope[0] = load(row(s, LEVEL) + lane), load(row(s, SLOPE) + lane)
        added = coast(&g, level, slope, 1, n_missed)
        error = splat(z) - level[0]
        total, shares = fma(weight, error, total), fma(weight, added, shares)
        if n_missed:
            share = splat(1) / (splat(1) + added)
            g.alpha, g.beta = (g.alpha + added) * share, g.beta * share
        flushed(fma(g.alpha, error, level[0])).store(row(s, LEVEL) + lane)
        flushed(fma(g.beta, error, slope[0])).store(row(s, SLOPE) + lane)
        lane += DOUBLE_LANES
    variance[0] = 1 + reduce_add(shares)
    return reduce_add(total)


cdef void advance_one(Smoother s, Points points, double* errors) noexcept nogil:
    """Unless `errors` is NULL, write both members' one-step errors at each observation."""
    cdef double decay = recent_decay(s.period), index, z, smoothed, error, variance
    cdef bint positive = s.scale.floor > 0
    cdef Tally* tally = s.tally
    cdef Record* record
    cdef Py_ssize_t t
    cdef int member
    if not s.scale.unit:
        tally.n_points += points.length
        return
    for t in range(points.length):
        index = s.indices[<Py_ssize_t>tally.n_points % s.period]
        tally.n_points += 1
        if isnan(points.values[t]):
            tally.n_missed += tally.n_observed > 0
            continue
        z = (points.values[t] - explained(&s, &points, t)) / s.scale.unit
        z = out_of_season(z, index, positive)
        for member in range(2):
            smoothed, record = as_input(&s, member, z), &tally.records[member]
            error = smooth(&s, member, smoothed, &variance)
            if errors:
                smoothed = exponential(smoothed - error) if takes_logs(&s, member) else z - error
                errors[2 * t + member] = (z - smoothed) * s.scale.unit * (1 + positive * index)
            error /= root(variance)
            record.squares += error * error
            record.products += error * record.last
            record.recent_squares, record.last = decay * record.recent_squares + error * error, error
        tally.n_observed, tally.n_missed = tally.n_observed + 1, 0
        tally.recent_weight = decay * tally.recent_weight + 1


cdef void add_lanes(const Smoother* s, int lane, Py_ssize_t steps, double centre, double* sums,
                    double* squares) noexcept nogil:
    """Add the weighted forecasts about `centre`, and their weighted mean squares."""
    cdef Gains g = gains_at(s, lane)
    cdef Lanes weight = load(row(s, WEIGHT) + lane), slope = load(row(s, SLOPE) + lane)
    cdef Lanes variance = load(row(s, VARIANCE) + lane)
    cdef Lanes slope_variance = load(row(s, SLOPE_VARIANCE) + lane)
    cdef Lanes level = load(row(s, LEVEL) + lane) - splat(centre), mean
    cdef Lanes reach = splat(0), power = splat(1), growth = splat(1), response
    cdef Py_ssize_t h
    slope = slope * (slope * slope / (fma(slope, slope, slope_variance) + splat(DBL_MIN)))
    for h in range(-<Py_ssize_t>s.tally.n_missed, steps):
        power = flushed(power * g.phi)
        reach = reach + power
        if h >= 0:
            mean = fma(slope, reach, level)
            sums[h] += reduce_add(weight * mean)
            squares[h] += reduce_add(
                weight * fma(mean, mean, fma(variance, growth, slope_variance * reach * reach)))
        response = fma(g.beta, reach, g.alpha)
        growth = fma(response, response, growth)


cdef double predict_one(Smoother s, int member, Points future, double* out,
                        Py_ssize_t stride) noexcept nogil:
    """Write means, standard errors and extrapolations, `stride` apart, over zeros. Return the size
    of the latest errors over the usual one."""
    cdef int first = s.edges[member], lane
    cdef double level = dot(row(&s, WEIGHT) + first, row(&s, LEVEL) + first,
                            s.edges[member + 1] - first)
    cdef double start = level, mean, deviation, index, factor
    cdef bint positive = s.scale.floor > 0
    cdef const Record* record = &s.tally.records[member]
    cdef Py_ssize_t h
    for lane in range(first // DOUBLE_LANES, s.edges[member + 1] // DOUBLE_LANES):
        add_lanes(&s, lane * DOUBLE_LANES, future.length, level, out, out + stride)
    if takes_logs(&s, member):
        start = exponential(min(level, LARGEST_LOG))
    for h in range(future.length):
        mean, deviation = level + out[h], root(max(out[stride + h] - out[h] ** 2, 0.0))
        if takes_logs(&s, member):
            mean = exponential(min(mean, LARGEST_LOG))
            deviation *= mean
        index = s.indices[(<Py_ssize_t>s.tally.n_points + h) % s.period]
        factor = (1 + positive * index) * s.scale.unit
        out[h] = in_season(mean, index, positive) * s.scale.unit + explained(&s, &future, h)
        out[stride + h] = deviation * factor if s.scale.unit else NAN
        out[2 * stride + h] = (mean - start) * factor
    if not s.scale.usual[member]:
        return 1
    return root(record.recent_squares / s.tally.recent_weight / s.scale.usual[member])


@cython.final
@cython.internal
cdef class Batch:
    """The arrays of a `Smoothers`, which the methods write to, and some points of its series."""
    cdef Smoother first
    cdef const int64_t[::1] periods, starts
    cdef Points points
    cdef object owners

    def __cinit__(self, smoothers, const double[::1] values, starts, const double[:, ::1] X):
        cdef const double[:, ::1] grid = smoothers.grid, betas = smoothers.betas
        cdef const double[:, ::1] indices = smoothers.indices, scales = smoothers.scales
        cdef const double[:, ::1] tallies = smoothers.tallies
        cdef const double[:, :, ::1] fitted = smoothers.fitted, states = smoothers.states
        cdef Smoother* s = &self.first
        s.grid, s.edges[0], s.edges[1], s.edges[2] = &grid[0, 0], 0, smoothers.n_drift, grid.shape[1]
        s.most_indices, s.n_regressors = indices.shape[1], betas.shape[1]
        s.indices = <double*>&indices[0, 0]
        s.fitted, s.states = <double*>&fitted[0, 0, 0], <double*>&states[0, 0, 0]
        s.scale, s.tally = <Scale*>&scales[0, 0], <Tally*>&tallies[0, 0]
        self.periods, self.starts, self.owners = smoothers.periods, starts, (smoothers, values, X)
        if values is not None and values.shape[0]:
            self.points.values = &values[0]
        if s.n_regressors and X.shape[0]:
            s.betas, self.points.regressors = &betas[0, 0], &X[0, 0]

    cdef Smoother smoother(self, Py_ssize_t i) noexcept nogil:
        cdef Smoother s = self.first
        s.period, s.betas = self.periods[i], s.betas + i * s.n_regressors
        s.fitted, s.states = s.fitted + i * LEVEL * s.edges[2], s.states + i * 2 * s.edges[2]
        s.indices, s.scale, s.tally = s.indices + i * s.most_indices, s.scale + i, s.tally + i
        return s

    cdef Points part(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t start = self.starts[i]
        return Points(self.points.values + start,
                      self.points.regressors + start * self.first.n_regressors,
                      self.starts[i + 1] - start)


def fit(smoothers, values, starts, X, const unsigned char[::1] nonnegative, double discount,
        int n_threads):
    """Fill in arrays of zeros. The unit stays 0 for a series that is too short."""
    cdef Batch batch = Batch(smoothers, values, starts, X)
    cdef Interrupt interrupt
    cdef Py_ssize_t i
    notes = listen(&interrupt, None)
    for i in prange(nonnegative.shape[0], nogil=True, schedule="guided", num_threads=n_threads):
        if not interrupted(&interrupt):
            fit_one(batch.smoother(i), batch.part(i), nonnegative[i], discount)
    finish(&interrupt, notes)


def advance(smoothers, values, starts, X, double[:, ::1] errors, int n_threads):
    """Move the levels, slopes and tallies on. For a single series, `errors` may take the errors."""
    cdef Batch batch = Batch(smoothers, values, starts, X)
    cdef double* kept = NULL
    cdef Interrupt interrupt
    cdef Py_ssize_t i
    notes = listen(&interrupt, None)
    if errors is not None:
        kept = &errors[0, 0]
    for i in prange(batch.periods.shape[0], nogil=True, schedule="guided", num_threads=n_threads):
        if not interrupted(&interrupt):
            advance_one(batch.smoother(i), batch.part(i), kept)
    finish(&interrupt, notes)


def predict(smoothers, starts, X, double[:, :, :, ::1] out, double[:, ::1] recent, int n_threads):
    """`out` is members × 4 × series × steps, and `recent` is members × series."""
    cdef Batch batch = Batch(smoothers, None, starts, X)
    cdef Py_ssize_t n = out.shape[2], i
    cdef int member
    for i in prange(n, nogil=True, schedule="guided", num_threads=n_threads):
        for member in range(2):
            recent[member, i] = predict_one(batch.smoother(i), member, batch.part(i),
                                            &out[member, 0, i, 0], n * out.shape[3])
