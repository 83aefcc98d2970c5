# The M step: centres follow the running sums, empty clusters are repaired, and rounding that has
# built up in the sums is taken out.
#
# Uses table.pxi: Table and its accessors; sums.pxi: Sums and its tallies; nearest.pxi: Nearest.
cimport cython
from libc.math cimport INFINITY, fabs
from libc.math cimport sqrt as root
from libc.stdint cimport int32_t
from libc.string cimport memcmp, memcpy, memset

from untaught._kernels.simd cimport DOUBLE_LANES, batch, fma, load, reduce_add

import numpy as np

cdef Py_ssize_t POINT_GAP = 512
cdef double UNKNOWN = 1e-12  # a cell weight below this share of its cluster's is only rounding
cdef double RESIDUE = 1e-24  # a mean's squared error, over its cluster's variance, worth mending


cdef inline void add_drift(Table* table, Py_ssize_t c, double squared_movement) noexcept nogil:
    if squared_movement != 0:
        table.drift[c] = (table.drift[c] + root(squared_movement)) * (1 + 4 * ROUNDING) + 1e-30


cdef inline double squared_length(const double* point, Py_ssize_t stride,
                                  double factor=1) noexcept nogil:
    cdef batch[double] total = batch[double](0), part
    cdef Py_ssize_t v
    for v in range(stride // DOUBLE_LANES):
        part = load(point + v * DOUBLE_LANES) * batch[double](factor)
        total = fma(part, part, total)
    return reduce_add(total)


cdef class Means(Nearest):
    cdef bint spherical  # centres keep unit length
    cdef bint rounds  # centres are kept to float32
    cdef bint can_repair  # false once there are no more distinct rows to give to empty clusters
    cdef double* point  # a centre's next place; each thread's is POINT_GAP beyond the last one's
    cdef double* movements  # each centre's last, squared
    cdef double relaxation, gain  # of the last M step. Its plain form would gain this much inertia
    cdef double* kept  # the running sums' mean offsets

    cdef int open_means(self, const double[::1] weights) except -1:
        self.table.labels = <int32_t*>self.memory.take(4 * round_up(self.table.n_samples, 64))
        self.point = <double*>self.memory.take(
            8 * (self.n_threads * (self.table.stride + POINT_GAP) - POINT_GAP)
        )
        self.movements = <double*>self.memory.take(8 * self.table.n_clusters)
        return self.open_sums(weights)

    cdef object copy_labels(self):
        cdef int32_t[::1] labels = np.empty(self.table.n_samples, np.int32)
        memcpy(&labels[0], self.table.labels, 4 * self.table.n_samples)
        return labels.base

    cdef int assign_afresh(self) except -1 nogil:
        self.assign_rows()
        self.do_each(NOTE_LABELS)
        return self.sum_afresh()

    cdef int sum_afresh(self) except -1 nogil:
        self.sum_rows()
        return 0

    cdef Py_ssize_t reassign(self, bint afresh=False) except -1 nogil:
        """The E step, with running sums. Returns 0 if no label changed.

        `afresh` says that fresh sums will be wanted next.
        """
        self.assign_rows()
        return self.follow_labels()

    cdef Py_ssize_t follow_labels(self) noexcept nogil:
        cdef Py_ssize_t n_changed = self.do_each(ADD_CHANGES)
        self.merge_shards()
        if self.sums.n_spans > 1:
            self.do_each(NOTE_LABELS)
        return n_changed

    cdef double move_centers(self, double relaxation) except -1 nogil:
        """The M step. Returns the sum of the centres' squared movements."""
        cdef double movement = 0
        cdef double* tallies
        cdef Py_ssize_t c
        for c in range(self.table.n_clusters):
            tallies = self.sums.tallies_of(c)
            if tallies[COUNT] > 0 and tallies[WEIGHT] <= 0:  # a huge weight came and went
                self.sum_afresh()
        if self.can_repair and self.has_empty():
            movement = self.repair_empty()
        self.relaxation, self.gain = relaxation, INFINITY if movement else 0  # repairs gain more
        self.do_each(MOVE)
        for c in range(self.table.n_clusters):
            movement += self.movements[c]
            self.gain += self.sums.tallies_of(c)[WEIGHT] * self.movements[c]
        self.gain /= relaxation * relaxation
        return movement

    cdef void do_center(self, Task task, Py_ssize_t c, int thread) noexcept nogil:
        if task != MOVE:
            Nearest.do_center(self, task, c, thread)
            return
        cdef double* point = self.point + thread * (self.table.stride + POINT_GAP)
        cdef double* tallies = self.sums.tallies_of(c)
        self.movements[c] = 0
        if tallies[COUNT] == 0:
            self.sums.clear(c, 1)
        elif tallies[TRAFFIC] > 0:
            tallies[TRAFFIC] = self.relaxation > 1
            self.mean_offset(c, point)
            self.movements[c] = self.shift_center(c, point, self.relaxation)

    cdef double next_gain(self) noexcept nogil:
        """The inertia that an M step would gain now."""
        cdef double total = 0
        cdef Py_ssize_t c
        for c in range(self.table.n_clusters):
            self.mean_offset(c, self.point)
            self.aim(c, self.point)
            total += self.sums.tallies_of(c)[WEIGHT] * distance_between(
                &self.table, self.point, center_at(&self.table, c)
            )
        return total

    @cython.final
    cdef void mean_offset(self, Py_ssize_t c, double* out) noexcept nogil:
        """It is zero in a column without known cells, where the centre then stays."""
        cdef const double* offsets = self.sums.offsets_of(c)
        cdef const double* cell_weights = self.sums.cell_weights_of(c)
        cdef double weight = self.sums.tallies_of(c)[WEIGHT], least = UNKNOWN * weight
        cdef Py_ssize_t stride = self.table.stride, j
        if not weight > 0:
            memset(out, 0, 8 * stride)
        elif self.table.gaps:
            for j in range(stride):
                out[j] = offsets[j] / cell_weights[j] if cell_weights[j] > least else 0
        else:
            for j in range(stride):
                out[j] = offsets[j] / weight

    @cython.final
    cdef void aim(self, Py_ssize_t c, double* point) noexcept nogil:
        """Turn a mean's offset into the best place for its centre: on the sphere, its direction."""
        cdef const double* center = center_at(&self.table, c)
        cdef double unit = 1 / self.table.scale
        cdef Py_ssize_t stride = self.table.stride, j
        for j in range(stride):
            point[j] = center[j] + point[j] * unit
        self.project(point, center)

    @cython.final
    cdef double shift_center(self, Py_ssize_t c, double* point, double relaxation) noexcept nogil:
        """Move a centre `relaxation` times its way to the best place. `point` has the offset."""
        cdef const double* center = center_at(&self.table, c)
        cdef Py_ssize_t stride = self.table.stride, j
        self.aim(c, point)
        if relaxation > 1 and self.is_beyond_rounding(point, center):
            for j in range(stride):
                point[j] += (relaxation - 1) * (point[j] - center[j])
            self.project(point, center)
        return self.place_center(c, point)

    @cython.final
    cdef void project(self, double* point, const double* center) noexcept nogil:
        """Bring a point to the unit sphere, if centres keep to that. Zero stays at the centre."""
        cdef Py_ssize_t stride = self.table.stride, j
        if not self.spherical:
            return
        cdef double length = root(squared_length(point, stride))
        if length == 0:
            memcpy(point, center, 8 * stride)
        elif fabs(length - 1) >= (4 * ROUNDING if self.rounds else 1e-15):
            for j in range(stride):  # a centre that equals its rows is left equal to them
                point[j] /= length

    cdef bint is_beyond_rounding(self, const double* point, const double* center) noexcept nogil:
        """Whether the way to a point dwarfs a centre's rounding, as over-relaxation needs."""
        cdef double rounding = 10 * self.table.scale * (ROUNDING if self.rounds else 2e-16)
        cdef double blur = squared_length(center, self.table.stride, rounding)
        return distance_between(&self.table, point, center) > blur

    @cython.final
    cdef double place_center(self, Py_ssize_t c, double* point) noexcept nogil:
        """Put a centre at a point, rounded if need be. Returns its squared movement."""
        cdef double* center = center_at(&self.table, c)
        cdef double* offsets = self.sums.offsets_of(c)
        cdef const double* cell_weights = self.sums.cell_weights_of(c)
        cdef double weight = self.sums.tallies_of(c)[WEIGHT], scale = self.table.scale, movement
        cdef Py_ssize_t stride = self.table.stride, j
        cdef bint gaps = self.table.gaps
        if self.rounds:
            for j in range(stride):
                point[j] = <float>point[j]
        movement = distance_between(&self.table, point, center)
        for j in range(stride):
            offsets[j] -= (cell_weights[j] if gaps else weight) * ((point[j] - center[j]) * scale)
            center[j] = point[j]
        add_drift(&self.table, c, movement)
        return movement

    cdef void place_centers(self, const double* centers, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t n_bytes = 8 * self.table.n_features, c
        for c in range(self.table.n_clusters):
            if memcmp(center_at(&self.table, c), centers + c * step, n_bytes):
                memcpy(self.point, centers + c * step, n_bytes)
                self.place_center(c, self.point)

    cdef void take_row(self, Py_ssize_t row) noexcept nogil:
        """Copy a row to `point`. Its centre fills its gaps."""
        cdef const double* center = center_at(&self.table, self.table.labels[row])
        cdef Py_ssize_t j
        for j in range(self.table.n_features):
            self.point[j] = cell_or(&self.table, row, j, center)

    cdef bint has_empty(self) noexcept nogil:
        cdef Py_ssize_t c
        for c in range(self.table.n_clusters):
            if self.sums.tallies_of(c)[COUNT] == 0:
                return True
        return False

    cdef double repair_empty(self) except -1 nogil:
        """Give each empty cluster the row that is farthest from its own centre."""
        cdef int32_t* labels = self.table.labels
        cdef double movement = 0
        cdef Py_ssize_t row, c
        self.do_each(MEASURE)
        for c in range(self.table.n_clusters):
            if self.sums.tallies_of(c)[COUNT] > 0:
                continue
            row = self.claim_farthest()
            if row < 0:
                self.can_repair = False
                break
            self.sums.move_row(row, labels[row], -1, self.sums.values)
            self.sums.clear(c, 1)
            self.take_row(row)
            movement += self.place_center(c, self.point)
            self.sums.move_row(row, c, 1, self.sums.values)
            labels[row] = self.sums.counted[row] = c
            self.screen.forget(row)
            self.stop_if_interrupted()
        return movement

    cdef Py_ssize_t claim_farthest(self) noexcept nogil:
        """The farthest row that its cluster can spare, or -1. Its copies are struck off too."""
        cdef double* squares = self.squares
        cdef double largest = 0
        cdef Py_ssize_t farthest = -1, row
        for row in range(self.table.n_samples):
            if squares[row] > largest and self.sums.tallies_of(self.table.labels[row])[COUNT] > 1:
                largest, farthest = squares[row], row
        if farthest >= 0:
            self.take_row(farthest)
            for row in range(farthest, self.table.n_samples):
                if squares[row] == largest and exact_distance(&self.table, row, self.point) == 0:
                    squares[row] = 0
        return farthest

    cdef int mend_sums(self, bint converged) except -1 nogil:
        """Sum afresh, and correct any centre that rounding in the running sums has displaced.

        A distant row that passes through a cluster leaves such a residue.
        """
        cdef Py_ssize_t stride = self.table.stride, _attempt, c, j
        cdef double error
        cdef double* running
        cdef bint displaced
        for _attempt in range(4):
            for c in range(self.table.n_clusters):
                self.mean_offset(c, self.kept + c * stride)
            self.sum_afresh()
            displaced = False
            for c in range(self.table.n_clusters):
                running, error = self.kept + c * stride, 0
                self.mean_offset(c, self.point)
                for j in range(stride):
                    error += (self.point[j] - running[j]) * (self.point[j] - running[j])
                    self.point[j] -= 0 if converged else running[j]
                if error * self.sums.tallies_of(c)[WEIGHT] > RESIDUE * self.sums.inertia_of(c):
                    displaced |= self.shift_center(c, self.point, 1) > 0
            if not displaced:
                return 0
            converged &= self.reassign() == 0
        return self.sum_afresh()
