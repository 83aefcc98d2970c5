"""Lloyd's algorithm and a local search around it.

E step: give each row its nearest centre. M step: move each centre to the mean of its rows.
The included files build up to it: the exact distance, screens that spare most of the exact
work, the sums of each cluster, the passes that run them on threads, and the M step.
The last one puts the same solver to work on rows that come in blocks.
"""
from libc.math cimport INFINITY, floor, log2
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy
from libcpp.algorithm cimport upper_bound

from untaught._kernels.interrupt cimport count_done, finish, interrupted, listen
from untaught._kernels.random cimport random_below, random_uniform
from untaught._kernels.simd cimport DOUBLE_LANES, batch, fma, load, reduce_add

import numpy as np

include "table.pxi"
include "screen.pxi"
include "float_screen.pxi"
include "box_screen.pxi"
include "rounding.pxi"
include "byte_screen.pxi"
include "bound_screen.pxi"
include "sums.pxi"
include "neighbors.pxi"
include "nearest.pxi"
include "means.pxi"

# `tol` is relative to the columns' variance, as in scikit-learn. Where outliers or distant groups
# make that this many times the variance within clusters, it would stop a fit at once, and the
# variance within clusters is used instead.
cdef double DISTANT = 1e4
# Over-relaxation: moving a centre by any multiple below 2 of its way to the mean lowers the
# inertia, and gets as far in about half the iterations. The last steps are always plain ones.
cdef double OVER_RELAXATION = 1.8
cdef double LOCAL_GAIN = 0.25  # local steps are cheap, and go on to this share of the least gain
cdef Py_ssize_t HARTIGAN_STEPS = 8  # no more, since rows that all move at once could cycle
cdef double GAIN = 1e-9  # the relative fall in inertia that is more than rounding
# A swap is given up after this many iterations, unless it is then within this share of one
# cluster's inertia of the best result.
cdef Py_ssize_t TRIAL_STEPS = 2
cdef double PROMISING = 0.1


cdef struct Ratings:  # of the best result so far
    double* chances  # the running total of w d² over the rows
    int32_t* labels
    double* inertias
    double* costs  # of losing each centre


cdef class Lloyd(Means):
    """One table's clustering, from any number of starts. Every weight must be positive."""
    cdef readonly bint has_rows  # and so keeps labels, and can `search`
    cdef object progress
    cdef Neighbors neighbors  # if most steps are local
    cdef bint over_relaxed, started, converged
    cdef Py_ssize_t max_iter
    cdef double tol, least_gain, least_movement, inertia

    def __init__(self, X, const double[::1] weights, centers, settings, str route,
                 Py_ssize_t spare_bytes, int n_threads):
        """`settings` has the fields of cluster.kmeans' `Settings`. Bounds need spare bytes."""
        Nearest.__init__(self, X, centers, settings.gaps, n_threads)
        self.has_rows, self.progress = True, settings.progress
        self.spherical, self.rounds = settings.spherical, settings.rounds
        self.over_relaxed, self.max_iter = settings.over_relaxed, settings.max_iter
        self.tol, self.least_gain = settings.tol, settings.least_gain
        self.open_means(weights)
        self.sums.counted = <int32_t*>self.memory.take(4 * round_up(self.table.n_samples, 64))
        self.squares = <double*>self.memory.take(8 * self.table.n_samples)
        self.kept = <double*>self.memory.take(8 * self.table.n_clusters * self.table.stride)
        self.use_screen(route, -1 if settings.local else spare_bytes)
        if settings.local:
            self.neighbors = Neighbors()
            self.neighbors.open(self.memory, &self.table, self.n_threads)

    def run(self, const double[:, ::1] centers):
        """Iterate from the given centres. Returns a rank and the number of iterations.

        Ranks order as inertias do, but are too coarse for rounding to decide between equals.
        """
        cdef Py_ssize_t n_iter
        self.notes = listen(&self.interrupt, self.progress)
        with nogil:
            self.place_centers(&centers[0, 0], self.table.n_features)
            n_iter = self.iterate(self.max_iter)
        finish(&self.interrupt, self.notes)
        return floor((log2(self.inertia) - 2 * log2(self.table.scale)) / GAIN), n_iter

    def search(self, Py_ssize_t n_swaps, uint64_t seed):
        """Move a spare centre to a badly served row and iterate; keep a better result.

        The first tries from any result are the likeliest moves, and later ones ever more random.
        """
        cdef Py_ssize_t size = self.table.n_clusters * self.table.stride, swap, n_tries = 0
        cdef double* best = <double*>self.memory.take(8 * size)
        cdef Ratings ratings = Ratings(
            <double*>self.memory.take(8 * self.table.n_samples),
            <int32_t*>self.memory.take(4 * self.table.n_samples),
            <double*>self.memory.take(8 * self.table.n_clusters),
            <double*>self.memory.take(8 * self.table.n_clusters),
        )
        cdef double least = INFINITY
        cdef bint converged = False
        self.notes = listen(&self.interrupt, self.progress)
        with nogil:
            for swap in range(n_swaps + 1):
                if self.inertia < least * (1 - GAIN):
                    least, converged, n_tries = self.inertia, self.converged, 0
                    memcpy(best, self.table.centers, 8 * size)
                    self.rate_rows(&ratings)
                    self.rate_centers(ratings.costs)
                self.place_centers(best, self.table.stride)
                if swap == n_swaps or not 0 < least < INFINITY:
                    break
                n_tries += 1
                self.take_row(self.draw_row(&ratings, n_tries, &seed))
                self.place_center(self.draw_center(ratings.costs, n_tries, &seed), self.point)
                if self.iterate(min(TRIAL_STEPS, self.max_iter)) == TRIAL_STEPS:
                    if self.inertia < least * (1 + PROMISING / self.table.n_clusters):
                        self.iterate(self.max_iter)
            self.iterate(0)
        self.converged = converged
        finish(&self.interrupt, self.notes)

    def results(self):
        """Centres, labels, the clusters' weights and sums of squares, and whether it converged."""
        tallies, _, squares, _ = self.sums.views()
        squares = squares / self.table.scale / self.table.scale
        weights = tallies[:, WEIGHT].copy()
        centers = self.copy_centers(np.empty_like(squares))
        labels = self.copy_labels() if self.has_rows else None
        return centers, labels, weights, squares, self.converged

    cdef object copy_centers(self, double[:, ::1] out):
        cdef Py_ssize_t c
        for c in range(self.table.n_clusters):
            memcpy(&out[c, 0], center_at(&self.table, c), 8 * self.table.n_features)
        return out.base

    cdef Py_ssize_t iterate(self, Py_ssize_t max_iter) except -1 nogil:
        """Leaves labels that are nearest to the centres, and fresh sums."""
        cdef Py_ssize_t n_iter = 0, n_changed = 1
        cdef bint over_relaxed = self.over_relaxed, local = self.neighbors is not None
        cdef Py_ssize_t plain_steps = HARTIGAN_STEPS if local else 2
        cdef bint settled = False, slow
        cdef double movement, relaxation, slack
        self.assign_afresh()
        if not self.started:
            self.least_movement = self.tol * self.column_variance()
            self.started = True
        self.can_repair = True
        cdef double least_gain = -1, spread = 0
        if self.least_gain:
            least_gain = self.least_gain * self.total_inertia()
            spread = self.total_inertia() + self.explained()
        while n_iter < max_iter and not settled:
            n_iter += 1
            count_done(&self.interrupt, 1)
            if n_changed == 0:  # counted, as in scikit-learn, though it would change nothing
                break
            relaxation = OVER_RELAXATION if over_relaxed and plain_steps < n_iter < max_iter else 1
            movement = self.move_centers(relaxation)
            slack = 4 * relaxation if relaxation > 1 else 1  # the plain steps begin sooner
            if self.gain <= relaxation * least_gain:  # which is a share of an earlier inertia
                least_gain = min(least_gain, self.least_gain * (spread - self.explained()))
            slow = (movement <= slack * self.least_movement
                    or self.gain <= relaxation * least_gain * (LOCAL_GAIN if local else 1))
            if local and n_iter < max_iter and (relaxation > 1 or not slow):
                self.reassign_locally(n_iter)
                over_relaxed &= relaxation == 1 or not slow
                n_changed = 1
                continue
            n_changed = self.reassign(n_iter == max_iter)
            if relaxation > 1 and (n_changed == 0 or slow):
                over_relaxed, n_changed = False, 1
            elif slow and not (local and self.next_gain() > least_gain):
                settled = not (self.can_repair and self.has_empty())
        self.converged = settled or n_changed == 0
        if max_iter > 0:
            self.mend_sums(n_changed == 0)
        self.inertia = self.total_inertia()
        return n_iter

    cdef int reassign_locally(self, Py_ssize_t n_iter) except -1 nogil:
        """A local E step. As centres move less, their neighbours are sought less often."""
        self.neighbors.unit = weight_of(&self.table, 0) if n_iter <= HARTIGAN_STEPS else 0
        self.do_each(FOLLOW)
        if n_iter & (n_iter - 1) == 0:
            self.do_each(PACK_TILE)
            self.do_each(FIND_LISTS)
            self.stop_if_interrupted()
        self.neighbors.sort_rows()
        self.do_each(ASSIGN_LOCALLY)
        self.follow_labels()
        return self.stop_if_interrupted()

    cdef void do_center(self, Task task, Py_ssize_t c, int thread) noexcept nogil:
        if task < FOLLOW:
            Means.do_center(self, task, c, thread)
        elif task == FOLLOW:
            self.neighbors.follow_center(c, self.sums.tallies_of(c)[WEIGHT])
        elif task == PACK_TILE and c % NEIGHBORS == 0:
            self.neighbors.pack_tile(c)
        elif task == FIND_LISTS and c % VISITORS == 0 and not interrupted(&self.interrupt):
            self.neighbors.find_lists(c, thread)
        elif task == ASSIGN_LOCALLY and not interrupted(&self.interrupt):
            self.neighbors.assign(c, thread)

    cdef double total_inertia(self) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t c
        for c in range(self.table.n_clusters):
            total += self.sums.inertia_of(c)
        return total

    cdef double explained(self) noexcept nogil:
        """The rows' squared distances from the shift, less the inertia. Running sums will do."""
        cdef const Table* table = &self.table
        cdef batch[double] total = batch[double](0), place, weights, twice = batch[double](2)
        cdef Py_ssize_t c, v, j
        for c in range(table.n_clusters):
            weights = batch[double](self.sums.tallies_of(c)[WEIGHT])
            for v in range(table.stride // DOUBLE_LANES):
                j = v * DOUBLE_LANES
                if table.gaps:
                    weights = load(self.sums.cell_weights_of(c) + j)
                place = offsets(FLOAT64, <const char*>center_at(table, c), table.shift, j,
                                DOUBLE_LANES, table.scale)
                total = fma(place, fma(weights, place, twice * load(self.sums.offsets_of(c) + j)),
                            total)
        return reduce_add(total)

    cdef double column_variance(self) noexcept nogil:
        """The columns' mean variance, scaled, from fresh sums. See DISTANT."""
        cdef const Table* table = &self.table
        cdef double* means = self.point
        cdef double within = self.total_inertia(), total = within + self.explained()
        cdef double total_weight = 0, weight, place
        cdef Py_ssize_t c, j
        for j in range(table.n_features):
            means[j] = 0
        for c in range(table.n_clusters):
            weight = self.sums.tallies_of(c)[WEIGHT]
            total_weight += weight
            for j in range(table.n_features):
                place = (center_at(table, c)[j] - table.shift[j]) * table.scale
                means[j] += place * (self.sums.cell_weights_of(c)[j] if table.gaps else weight)
                means[j] += self.sums.offsets_of(c)[j]
        for j in range(table.n_features):
            total -= means[j] * (means[j] / total_weight)
        return (total if total < DISTANT * within else within) / total_weight / table.n_features

    cdef void rate_rows(self, Ratings* ratings) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t row, c
        self.do_each(MEASURE)
        for row in range(self.table.n_samples):
            total += weight_of(&self.table, row) * self.squares[row]
            ratings.chances[row], ratings.labels[row] = total, self.table.labels[row]
        for c in range(self.table.n_clusters):
            ratings.inertias[c] = self.sums.inertia_of(c)

    cdef int rate_centers(self, double* costs) except -1 nogil:
        """What losing each centre would cost: the least rise in inertia from merging it."""
        cdef const Table* table = &self.table
        cdef double a, b, cost
        cdef Py_ssize_t c, other
        for c in range(table.n_clusters):
            costs[c], a = INFINITY, self.sums.tallies_of(c)[WEIGHT]
            for other in range(c):
                b = self.sums.tallies_of(other)[WEIGHT]
                cost = distance_between(table, center_at(table, c), center_at(table, other))
                cost *= a * (b / (a + b)) if a > 0 else 0
                costs[c], costs[other] = min(costs[c], cost), min(costs[other], cost)
            if c >= 64:
                self.stop_if_interrupted()
        return 0

    cdef Py_ssize_t draw_row(self, const Ratings* ratings, Py_ssize_t n_tries,
                             uint64_t* seed) noexcept nogil:
        """Of a few rows drawn by w d², the one whose cluster has the most inertia."""
        cdef double* chances = ratings.chances
        cdef double* last = chances + self.table.n_samples - 1
        cdef double most = -1, inertia
        cdef Py_ssize_t chosen = 0, _draw, row
        for _draw in range(max(6 // n_tries, 1)):
            row = upper_bound(chances, last, random_uniform(seed) * last[0]) - chances
            inertia = ratings.inertias[ratings.labels[row]]
            if inertia > most * (1 + GAIN):
                chosen, most = row, inertia
        return chosen

    cdef Py_ssize_t draw_center(self, const double* costs, Py_ssize_t n_tries,
                                uint64_t* seed) noexcept nogil:
        """The cheapest of some centres drawn at random."""
        cdef Py_ssize_t n_clusters = self.table.n_clusters, _draw, c
        cdef Py_ssize_t cheapest = random_below(seed, n_clusters)
        for _draw in range(max(4 * n_clusters // (n_tries * n_tries), n_clusters // 8)):
            c = random_below(seed, n_clusters)
            cheapest = c if costs[c] < costs[cheapest] * (1 - GAIN) else cheapest
        return cheapest


include "blocks.pxi"
