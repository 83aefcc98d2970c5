# Gaps, as a correction of low rank to the filter for complete data.
#
# A missing value leaves the state a in doubt, with covariance Σ b b' over a few vectors b. Each
# gap adds one; each observation shrinks them all, by Potter's square-root update. They are dropped
# as they fade, and merged when they outnumber the elements of the state. So a step costs at most
# what a Kalman step does, and nothing extra far from the gaps.
#
# A gap among the values that differencing uses up has no distribution. It gets a vast variance,
# and the observation that first reveals it is not counted, just as the gap would not have been.

cdef double VAST = 1e4  # as a standard deviation, in units of the innovations'
cdef double REVEALING = 1e6  # a variance that can only come from a vast one
cdef double FADED = 1e-15


cdef inline Lanes* doubt(const Filter* f, int g) noexcept nogil:
    return f.doubts + <Py_ssize_t>g * (f.size + 1)


cdef void add_ar_times_delta(const Filter* f, Py_ssize_t first, double scale,
                             Lanes* out) noexcept nogil:
    """Add scale × A(B) × (the terms of Δ(B) from B^first on) / B^first."""
    cdef Py_ssize_t j, lag
    cdef Lanes term
    for j in range(first, <Py_ssize_t>f.series.delta.size()):
        if f.series.delta[j] != 0:
            term = splat(scale * f.series.delta[j])
            for lag in range(f.ar.degree + 1):
                out[j - first + lag] = fma(term, f.ar.terms[lag], out[j - first + lag])


cdef void integrate(Filter* f) noexcept nogil:
    cdef int i
    clear(f.integrated, f.size + 1)
    add_ar_times_delta(f, 0, -1, f.integrated)
    for i in range(f.size):
        f.integrated[i] = f.integrated[i + 1]


cdef void start_gaps(Filter* f) noexcept nogil:
    cdef const vector[Py_ssize_t]* gaps = &f.series.gaps
    f.n_doubts = f.next_gap = f.doubt_until = 0
    if gaps.size():
        integrate(f)
    while f.next_gap < <Py_ssize_t>gaps.size() and gaps[0][f.next_gap] < 0:
        add_ar_times_delta(f, -gaps[0][f.next_gap], VAST, new_doubt(f))
        f.next_gap += 1
        f.doubt_until = f.size
    f.n_diffuse = f.n_doubts


cdef inline bint gap_before(const Filter* f, Py_ssize_t stop) noexcept nogil:
    return f.next_gap < <Py_ssize_t>f.series.gaps.size() and f.series.gaps[f.next_gap] < stop


cdef void merge_doubts(Filter* f) noexcept nogil:
    """Householder reflections, which keep Σ b b', leave all but `size` of the vectors zero."""
    cdef Lanes* shares = f.scratch
    cdef Lanes* b
    cdef Lanes norm, lead, scale, entry
    cdef int row, g, i
    for row in range(f.size):
        norm = splat(0)
        for g in range(row, f.n_doubts):
            norm = fma(doubt(f, g)[row], doubt(f, g)[row], norm)
        lead = doubt(f, row)[row]
        norm = select(lead < splat(0), -sqrt(norm), sqrt(norm))
        doubt(f, row)[row] = lead + norm
        scale = splat(1) / fma(norm, lead + norm, splat(1e-200))
        clear(shares, f.size)
        for g in range(row, f.n_doubts):
            b = doubt(f, g)
            entry = b[row] * scale
            for i in range(row + 1, f.size):
                shares[i] = fma(entry, b[i], shares[i])
        for g in range(row, f.n_doubts):
            b = doubt(f, g)
            entry = b[row]
            for i in range(row + 1, f.size):
                b[i] = fnma(entry, shares[i], b[i])
            b[row] = splat(0)
        doubt(f, row)[row] = -norm
    f.n_doubts = f.size


cdef Lanes* new_doubt(Filter* f) noexcept nogil:
    if f.n_doubts == f.most_doubts:
        merge_doubts(f)
    f.n_doubts += 1
    clear(doubt(f, f.n_doubts - 1), f.size + 1)
    return doubt(f, f.n_doubts - 1)


cdef void drop_faded_doubts(Filter* f) noexcept nogil:
    cdef int g
    for g in range(f.n_doubts - 1, -1, -1):
        if not any_lane(sum_of_squares(doubt(f, g), f.size) > splat(FADED)):
            f.n_doubts -= 1
            memmove(<void*>doubt(f, g), doubt(f, f.n_doubts), f.size * sizeof(Lanes))


cdef inline Lanes doubt_variance(const Filter* f) noexcept nogil:
    cdef Lanes total = splat(0)
    cdef int g
    for g in range(f.n_doubts):
        total = fma(doubt(f, g)[0], doubt(f, g)[0], total)
    return total


cdef void coast(Filter* f, int t) noexcept nogil:
    """Move the states and doubts on by the model alone, without an observation."""
    cdef Lanes* state
    cdef int c, g
    for c in range(f.n_columns):
        state = f.states + c * (f.size + 1)
        f.errors[c * BLOCK + t] = f.errors[c * BLOCK + t] - state[0]
        shift_and_add(state, f.integrated, -f.errors[c * BLOCK + t], f.size)
    for g in range(f.n_doubts):
        shift_and_add(doubt(f, g), f.integrated, doubt(f, g)[0], f.size)


cdef void write_impulse(const Filter* f, Lanes* out) noexcept nogil:
    """The effect on the next state of an innovation of one standard deviation."""
    cdef Lanes deviation = sqrt(f.F), inverse = splat(1) / deviation
    cdef int i
    for i in range(f.size):
        out[i] = fma(f.integrated[i], deviation, f.K[i] * inverse)


cdef void observe(Filter* f, int t) noexcept nogil:
    cdef int size = f.size, c, g, i
    cdef Lanes* covariance = f.scratch  # of the state with its first element
    cdef Lanes* gain = covariance + size + 1
    cdef Lanes* b
    cdef Lanes lead, extra = doubt_variance(f), weight = splat(1) / (f.F + extra)
    cdef Lanes kept = sqrt(f.F * weight), potter = weight / (splat(1) + kept), direct = kept / f.F
    for i in range(size):
        covariance[i] = splat(0)
    for g in range(f.n_doubts):
        b = doubt(f, g)
        lead = b[0]
        for i in range(size):
            covariance[i] = fma(lead, b[i + 1], covariance[i])
    for i in range(size):
        gain[i] = covariance[i] + f.K[i]
        covariance[i] = fma(potter, covariance[i], direct * f.K[i])
    for c in range(f.n_columns):
        b = f.states + c * (size + 1)
        f.errors[c * BLOCK + t] = f.errors[c * BLOCK + t] - b[0]
        shift_and_add(b, gain, f.errors[c * BLOCK + t] * weight, size)
    for g in range(f.n_doubts):
        shift_and_add(doubt(f, g), covariance, -doubt(f, g)[0], size)
    f.weights[t] = weight
    if f.n_diffuse and first_lane(extra) > REVEALING:
        f.weights[t] = splat(0)
        f.n_diffuse -= 1


cdef void run_with_gaps(Filter* f, Py_ssize_t start, int count) noexcept nogil:
    cdef int t
    apply_ar(f, start, count)
    for t in range(count):
        if gap_before(f, start + t + 1):
            coast(f, t)
            write_impulse(f, new_doubt(f))
            f.weights[t] = splat(0)
            f.next_gap += 1
        else:
            observe(f, t)
        if not f.steady:
            advance_gains(f)
    # The states are longer than usual until the last correction has been shifted out of them.
    if f.n_doubts:
        f.doubt_until = start + count + max(f.size - f.ma.degree, 1)
        drop_faded_doubts(f)
