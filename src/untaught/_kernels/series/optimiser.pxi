# BFGS over the angles whose sines are the partial autocorrelations of the four factors.
#
# Every angle gives a stationary and invertible model, and for a lone factor the loss has a Hessian
# near the identity, which is where BFGS starts. The points of a finite-difference gradient fill
# the lanes, so each trial step yields its gradient too.
#
# Uses Filter from filter.pxi, and the loss from likelihood.pxi.

cdef double FORWARD_STEP = 1e-7, CENTRAL_STEP = 1e-5
cdef double PERSISTENT = 1e3  # an AR variance beyond which rounding makes the loss noisy
cdef double WIDE_STEP = 1e-3  # for central differences there
cdef double LONGEST_MOVE = 0.6  # radians: a longer one could jump to another fold of the sine
cdef double SUFFICIENT = 1e-4, FLATTER = 0.9  # Wolfe's conditions
cdef double SAME_OPTIMUM = 0.05  # radians, in every angle
cdef int MOST_TRIALS = 12


cdef struct Effort:
    bint central  # differences, which near unit roots are far more accurate than forward ones
    double tolerance  # in units of log-likelihood
    int max_iter


cdef struct Descent:
    vector[double] angles
    vector[double] inverse  # of the Hessian; empty where nothing is known of it
    double loss
    int n_iter


cdef struct Point:
    double* angles
    double* gradient
    double loss


cdef bint is_persistent(const Order* o, const double* angles) noexcept nogil:
    cdef double share = 1  # of the AR factors' variance that is new at each step
    cdef int j
    for j in range(o.p + o.P):
        share *= 1 - scalar_sin(angles[j if j < o.p else j + o.q]) ** 2
    return share * PERSISTENT < 1


cdef void evaluate(Filter* f, Point* point, bint central, double* losses) noexcept nogil:
    """The loss and its gradient. Probe j < k raises angle j, k is the point, k + 1 + j lowers j."""
    cdef int k = count_coefs(&f.order), first = 0, j
    cdef double step = FORWARD_STEP
    cdef Lanes probe
    if central:
        step = WIDE_STEP if is_persistent(&f.order, point.angles) else CENTRAL_STEP
    while first <= (2 * k if central else k):
        probe = lane_numbers() + splat(first)
        for j in range(k):
            f.coefs[j] = splat(point.angles[j]) + select(
                probe == splat(j), splat(step),
                select(probe == splat(k + 1 + j), splat(-step), splat(0)))
        ar_from_angles(f)
        ma_from_angles(f)
        loss_of_coefs(f).store(losses + first)
        first += DOUBLE_LANES
    point.loss = losses[k]
    for j in range(k):
        point.gradient[j] = ((losses[j] - losses[k + 1 + j]) / (2 * step) if central
                             else (losses[j] - losses[k]) / step)
    if not isfinite(point.loss + inner(point.gradient, point.gradient, k)):
        point.loss = INFINITY


cdef inline double inner(const double* a, const double* b, int k) noexcept nogil:
    cdef double total = 0
    cdef int j
    for j in range(k):
        total += a[j] * b[j]
    return total


cdef bint line_search(Filter* f, const Point* here, const double* direction, Point* found,
                      Point* trial, bint central, double* losses) noexcept nogil:
    """Find a sufficiently lower point along `direction`. Return whether there is one."""
    cdef int k = count_coefs(&f.order), j, _
    cdef double slope = inner(here.gradient, direction, k), longest = 0, step, excess
    cdef bint have = False, shrunk = False
    for j in range(k):
        longest = max(longest, fabs(direction[j]))
    longest = LONGEST_MOVE / longest
    step = min(1.0, longest)
    for _ in range(MOST_TRIALS):
        for j in range(k):
            trial.angles[j] = here.angles[j] + step * direction[j]
        evaluate(f, trial, central, losses)
        if trial.loss < (found.loss if have else here.loss + SUFFICIENT * step * slope):
            found[0], trial[0] = trial[0], found[0]
            have = True
            if shrunk or step == longest or inner(found.gradient, direction, k) > FLATTER * slope:
                break
            step = min(4 * step, longest)
        elif have:
            break
        else:
            excess = trial.loss - here.loss - step * slope  # to the minimum of a parabola
            step *= max(0.1, min(0.5, -0.5 * step * slope / excess))
            shrunk = True
    return have


cdef void update_inverse(double* inverse, const Point* old, const Point* new, double* scratch,
                         int k) noexcept nogil:
    cdef double* s = scratch
    cdef double* y = scratch + k
    cdef double* Hy = scratch + 2 * k
    cdef int i, j
    for j in range(k):
        s[j], y[j] = new.angles[j] - old.angles[j], new.gradient[j] - old.gradient[j]
    cdef double curvature = inner(s, y, k)
    if curvature <= 0:
        return
    for j in range(k):
        Hy[j] = inner(inverse + j * k, y, k) / curvature
    cdef double stretch = (1 + inner(y, Hy, k)) / curvature
    for i in range(k):
        for j in range(k):
            inverse[i * k + j] += (stretch * s[i] - Hy[i]) * s[j] - s[i] * Hy[j]


cdef inline void copy_numbers(double* out, const double* values, int count) noexcept nogil:
    """Unlike memmove, this may be given the null pointer of a model without coefficients."""
    cdef int j
    for j in range(count):
        out[j] = values[j]


cdef void set_identity(double* matrix, int k) noexcept nogil:
    cdef int j
    for j in range(k * k):
        matrix[j] = j % (k + 1) == 0


cdef bint are_close(const double* angles, const Descent* other) noexcept nogil:
    """On whichever fold of the sine each angle is."""
    cdef size_t j
    for j in range(other.angles.size()):
        if fabs(asin(scalar_sin(angles[j])) - asin(scalar_sin(other.angles[j]))) > SAME_OPTIMUM:
            return False
    return True


cdef void minimise(Filter* f, Descent* descent, Effort effort,
                   const Descent* known) noexcept nogil:
    """Move to a local minimum, or until the `known` one, if there is one, is all but reached."""
    cdef int k = count_coefs(&f.order), since_reset = 2, j, _
    cdef vector[double] memory
    memory.resize(12 * k + 1 + DOUBLE_LANES)
    if descent.inverse.empty():
        descent.inverse.resize(k * k)
        set_identity(descent.inverse.data(), k)
        since_reset = 0
    cdef double* inverse = descent.inverse.data()
    cdef double* direction = memory.data()
    cdef double* scratch = direction + 7 * k
    cdef double* losses = scratch + 3 * k
    cdef Point here = Point(direction + k, direction + 2 * k, 0)
    cdef Point found = Point(direction + 3 * k, direction + 4 * k, 0)
    cdef Point trial = Point(direction + 5 * k, direction + 6 * k, 0)
    cdef double tolerance, gained = INFINITY, promised
    copy_numbers(here.angles, descent.angles.data(), k)
    evaluate(f, &here, effort.central, losses)
    descent.n_iter, tolerance = 0, effort.tolerance / min(f.series.n_observed, f.n_steps)
    for _ in range(effort.max_iter if isfinite(here.loss) else 0):
        for j in range(k):
            direction[j] = -inner(inverse + j * k, here.gradient, k)
        promised = -0.5 * inner(direction, here.gradient, k)
        if promised <= 1e-3 * tolerance or (promised < tolerance and gained < 10 * tolerance):
            break
        if known and here.loss >= known.loss and are_close(here.angles, known):
            break
        descent.n_iter += 1
        if line_search(f, &here, direction, &found, &trial, effort.central, losses):
            update_inverse(inverse, &here, &found, scratch, k)
            gained = here.loss - found.loss
            here, found = found, here
            since_reset += 1
        elif since_reset > 1 and not interrupted(f.interrupt):
            set_identity(inverse, k)
            since_reset = 0
        else:
            break
    copy_numbers(descent.angles.data(), here.angles, k)
    descent.loss = here.loss
