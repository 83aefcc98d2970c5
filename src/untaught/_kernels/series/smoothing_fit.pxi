# The fit of the smoothers: seasonal indices, and each lane's first level, slope and weight.
#
# Intermittent demand is so noisy that a trend, a weak season or a large α is nearly always chance.
# It gets no slope, a prior that favours a small α, and a season only if that is well above the
# noise.
#
# Uses Smoother, coast and as_input from smoothing.pyx, and indices.pxd.

cdef enum:
    FEWEST = 5  # observations
    LAUNCH_POINTS = 12  # the latest, whose zeros always count

cdef double INTERMITTENT_ZEROS = 0.25  # the share from which a series is intermittent
cdef double INTERMITTENT_ALPHA = 0.1  # the mean of an exponential prior
cdef double INTERMITTENT_CAUTION = 3  # times the noise, by which the indices shrink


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
        added = coast(&g, levels, slopes, 3, n_missed)
        alpha, beta, share = g.alpha, g.beta, splat(1)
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
        prior = select(g.beta > splat(0), splat(-INFINITY), g.alpha / splat(-INTERMITTENT_ALPHA))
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
    for t in range(length):  # the regression is centred, so that the series keeps its level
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
