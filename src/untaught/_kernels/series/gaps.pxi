# Gaps, as a correction of low rank to the filter for complete data.
#
# A missing value adds Σ b b' / π to the covariance of the state a, over a few corrections b. Each
# gap adds one. An observation takes them in turn, each with the K and F that the last one left:
#
#     bᵢ ← bᵢ₊₁ - Kᵢ b₀ / F      Kᵢ ← Kᵢ + bᵢ₊₁ b₀ / π      F ← F + b₀² / π      π ← π + b₀² / F
#
# They are dropped as they fade, and merged when they outnumber the elements of the state. So a step
# costs at most what a Kalman step does, and nothing extra far from the gaps. Between blocks π is 1.
#
# A gap among the values that differencing uses up has no distribution. It gets a vast variance,
# and the observation that first reveals it is not counted, just as the gap would not have been.
#
# Uses Filter and apply_ar from filter.pxi, and advance_gains from steps.pxi.

cdef double VAST = 1e4  # as a standard deviation, in units of the innovations'
cdef double REVEALING = 1e6  # a variance that can only come from a vast one
cdef double FADED = 1e-15


cdef inline Lanes* correction(const Filter* f, int g) noexcept nogil:
    return f.corrections + <Py_ssize_t>g * (f.size + 1)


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
    f.n_corrections = f.n_passed = f.corrected_until = 0
    if f.series.gaps.size():
        integrate(f)
    while next_gap(f) < min(f.n_steps, 0):
        add_ar_times_delta(f, -next_gap(f), VAST, new_correction(f))
        f.n_passed += 1
        f.corrected_until = f.size
    f.n_diffuse = f.n_corrections


cdef inline Py_ssize_t next_gap(const Filter* f) noexcept nogil:
    """The step of the next gap, or else the end."""
    if f.n_passed == <Py_ssize_t>f.series.gaps.size():
        return f.n_steps
    return min(f.series.gaps[f.n_passed], f.n_steps)


cdef void absorb_precisions(Filter* f) noexcept nogil:
    cdef Lanes scale
    cdef int g, i
    for g in range(f.n_corrections):
        scale, f.precisions[g] = splat(1) / sqrt(f.precisions[g]), splat(1)
        for i in range(f.size):
            correction(f, g)[i] = correction(f, g)[i] * scale


cdef void merge_corrections(Filter* f) noexcept nogil:
    """Householder reflections, which keep Σ b b', leave all but `size` of the vectors zero."""
    cdef Lanes* shares = f.scratch
    cdef Lanes* b
    cdef Lanes norm, lead, scale, entry
    cdef int row, g, i
    absorb_precisions(f)
    for row in range(f.size):
        norm = splat(0)
        for g in range(row, f.n_corrections):
            norm = fma(correction(f, g)[row], correction(f, g)[row], norm)
        lead = correction(f, row)[row]
        norm = select(lead < splat(0), -sqrt(norm), sqrt(norm))
        correction(f, row)[row] = lead + norm
        scale = splat(1) / fma(norm, lead + norm, splat(1e-200))
        clear(shares, f.size)
        for g in range(row, f.n_corrections):
            b = correction(f, g)
            entry = b[row] * scale
            for i in range(row + 1, f.size):
                shares[i] = fma(entry, b[i], shares[i])
        for g in range(row, f.n_corrections):
            b = correction(f, g)
            entry = b[row]
            for i in range(row + 1, f.size):
                b[i] = fnma(entry, shares[i], b[i])
            b[row] = splat(0)
        correction(f, row)[row] = -norm
    f.n_corrections = f.size


cdef Lanes* new_correction(Filter* f) noexcept nogil:
    if f.n_corrections == f.most_corrections:
        merge_corrections(f)
    f.precisions[f.n_corrections] = splat(1)
    f.n_corrections += 1
    clear(correction(f, f.n_corrections - 1), f.size + 1)
    return correction(f, f.n_corrections - 1)


cdef void drop_faded_corrections(Filter* f) noexcept nogil:
    cdef int g
    for g in range(f.n_corrections - 1, -1, -1):
        if not any_lane(sum_of_squares(correction(f, g), f.size) > splat(FADED)):
            f.n_corrections -= 1
            memmove(<void*>correction(f, g), correction(f, f.n_corrections),
                    f.size * sizeof(Lanes))


cdef inline Lanes gap_variance(const Filter* f) noexcept nogil:
    cdef Lanes total = splat(0)
    cdef int g
    for g in range(f.n_corrections):
        total = fma(correction(f, g)[0], correction(f, g)[0], total)
    return total


cdef void coast(Filter* f, int t) noexcept nogil:
    """Move the states and corrections on by the model alone, without an observation."""
    cdef Lanes* state
    cdef int c, g
    for c in range(f.n_columns):
        state = f.states + c * (f.size + 1)
        f.errors[c * BLOCK + t] = f.errors[c * BLOCK + t] - state[0]
        shift_and_add(state, f.integrated, -f.errors[c * BLOCK + t], f.size)
    for g in range(f.n_corrections):
        shift_and_add(correction(f, g), f.integrated, correction(f, g)[0], f.size)


cdef void write_impulse(const Filter* f, Lanes* out) noexcept nogil:
    """The effect on the next state of an innovation of one standard deviation."""
    cdef Lanes deviation = sqrt(f.F), inverse = splat(1) / deviation
    cdef int i
    for i in range(f.size):
        out[i] = fma(f.integrated[i], deviation, f.K[i] * inverse)


cdef inline void observe(Filter* f, int t) noexcept nogil:
    cdef const Lanes* gain = f.K
    cdef Lanes* widened = f.scratch
    cdef Lanes* b
    cdef Lanes F = f.F, weight = splat(1) / F, lead, by, share, later, old
    cdef int size = f.size, c, g, i
    for g in range(f.n_corrections):
        b = correction(f, g)
        lead = b[0]
        by, share = lead * weight, lead / f.precisions[g]
        f.precisions[g] = fma(lead, by, f.precisions[g])
        for i in range(size):
            later, old = b[i + 1], gain[i]
            b[i], widened[i] = fnma(old, by, later), fma(share, later, old)
        gain, F = widened, fma(share, lead, F)
        weight = splat(1) / F
    for c in range(f.n_columns):
        b = f.states + c * (size + 1)
        lead = f.errors[c * BLOCK + t] - b[0]
        f.errors[c * BLOCK + t] = lead
        shift_and_add(b, gain, lead * weight, size)
    f.weights[t] = weight
    if f.n_diffuse and first_lane(F - f.F) > REVEALING:
        f.weights[t] = splat(0)
        f.n_diffuse -= 1


cdef void run_with_gaps(Filter* f, Py_ssize_t start, int count) noexcept nogil:
    cdef Py_ssize_t gap = next_gap(f)
    cdef int t
    apply_ar(f, start, count)
    for t in range(count):
        if start + t == gap:
            coast(f, t)
            write_impulse(f, new_correction(f))
            f.weights[t] = splat(0)
            f.n_passed += 1
            gap = next_gap(f)
        else:
            observe(f, t)
        if not f.steady:
            advance_gains(f)
    # The states are longer than usual until the last correction has been shifted out of them.
    if f.n_corrections:
        f.corrected_until = start + count + max(f.size - f.ma.degree, 1)
        absorb_precisions(f)
        drop_faded_corrections(f)
