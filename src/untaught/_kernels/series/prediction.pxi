# Forecasts and simulated paths: the filter coasts on from its state at the end of the data.
#
# The variance h steps ahead needs no covariance matrix. From one horizon to the next it grows by
# kₕ² - lₕ², the responses of 1 / (A Δ) to the next innovation's impulse and to L / √F. The
# corrections left by gaps add their own squared responses. An error in the betas adds |C' g|²,
# where g is what the filter fails to foresee of the constant and of each regressor.
#
# Uses Run from state.pxi, coast and write_impulse from gaps.pxi, and advance_gains from steps.pxi.


cdef double estimation_variance(const Run* run, int t, double* effects) noexcept nogil:
    """|C' g|² in units of the innovations' variance. Unless it is NULL, keep C' g in `effects`."""
    cdef const Model* model = &run.model
    cdef double total = 0, effect
    cdef int i, j
    for j in range(model.n_uncertain):
        effect = 0
        for i in range(model.n_uncertain):
            effect += (model.beta_errors[i * (model.n_regressors + 1) + j]
                       * first_lane(run.filter.errors[(i + 1) * BLOCK + t]))
        total += (effect / model.deviation) ** 2
        if effects:
            effects[j] = effect
    return total


cdef double extrapolation(const Run* run, Py_ssize_t h, double level) noexcept nogil:
    """How far a differenced model has moved from the latest value, or from the latest cycle."""
    cdef const Order* o = &run.model.order
    cdef Py_ssize_t lag = o.period if o.D else 1
    return level - run.tails[run.n_tail - lag + h % lag] if o.d + o.D else 0


cdef void predict_from(Run* run, const Raw* future, double* out, Py_ssize_t stride,
                       double* effects) noexcept nogil:
    """Write an outlook's four rows, `stride` apart, after `resume`. This uses the filter up."""
    cdef Filter* f = &run.filter
    cdef Lanes* impulse = f.scratch
    cdef Lanes* change = f.L
    cdef double variance = first_lane(f.F), F = variance, last = run.tails[run.n_tail - 1]
    cdef double added, estimated, level
    cdef Py_ssize_t h
    write_impulse(f, impulse)
    impulse[f.size] = splat(0)
    for h in range(future.length):
        if h % BLOCK == 0:
            if not keep_going(f, BLOCK * f.size * (2.0 + f.n_columns + f.n_corrections)):
                return
            apply_ar(f, f.n_steps + h, min(future.length - h, <Py_ssize_t>BLOCK))
        added = first_lane(gap_variance(f))
        coast(f, h % BLOCK)
        estimated = estimation_variance(
            run, h % BLOCK, effects + h * (run.model.n_regressors + 1) if effects else effects)
        level = last - first_lane(f.errors[h % BLOCK])
        out[h] = level + explained(&run.model, future, h)
        out[stride + h] = run.model.deviation * root(max(variance, F) + added + estimated)
        out[2 * stride + h] = extrapolation(run, h, level)
        out[3 * stride + h] = run.model.deviation * root(estimated)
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
    for group in range(n_groups):
        state = states.data() + group * (f.size + 1)
        for g in range(f.n_corrections):
            draw = draw_normals(seed, group * DOUBLE_LANES, -1 - g)
            for i in range(f.size):
                state[i] = fma(draw, correction(f, g)[i], state[i])
    for h in range(steps):
        if not keep_going(f, n_groups * (f.size + 100.0)):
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
