# The M step: centres follow the running sums, empty clusters are repaired, and rounding that has
# built up in the sums is taken out.
#
# Uses table.pxi: Table and its accessors; sums.pxi: Sums and its tallies; nearest.pxi: Nearest.
from libc.math cimport fabs
from libc.math cimport sqrt as root
from libc.stdint cimport int32_t
from libc.string cimport memcmp, memcpy

import numpy as np

cdef double RESIDUE = 1e-24  # a mean's squared error, over its cluster's variance, worth mending


cdef inline void add_drift(Table* table, Py_ssize_t c, double squared_movement) noexcept nogil:
    if squared_movement != 0:
        table.drift[c] = (table.drift[c] + root(squared_movement)) * (1 + 4 * ROUNDING) + 1e-30


cdef class Means(Nearest):
    cdef bint spherical  # centres keep unit length
    cdef bint rounds  # centres are kept to float32
    cdef bint can_repair  # false once there are no more distinct rows to give to empty clusters
    cdef double* point  # a centre's next place
    cdef double* kept  # the running sums' mean offsets

    cdef int open_means(self, const double[::1] weights) except -1:
        self.table.labels = <int32_t*>self.memory.take(4 * round_up(self.table.n_samples, 64))
        self.point = <double*>self.memory.take(8 * self.table.stride)
        return self.open_sums(weights)

    cdef object copy_labels(self):
        cdef int32_t[::1] labels = np.empty(self.table.n_samples, np.int32)
        memcpy(&labels[0], self.table.labels, 4 * self.table.n_samples)
        return labels.base

    cdef int assign_afresh(self) except -1 nogil:
        self.assign_rows()
        self.sums.note_labels()
        return self.sum_afresh()

    cdef int sum_afresh(self) except -1 nogil:
        self.sum_rows()
        return 0

    cdef Py_ssize_t reassign(self, bint afresh=False) except -1 nogil:
        """The E step, with running sums. Returns 0 if no label changed.

        `afresh` says that fresh sums will be wanted next.
        """
        self.assign_rows()
        cdef Py_ssize_t n_changed = self.do_each(ADD_CHANGES, self.sums.n_shards * self.sums.n_spans)
        self.sums.merge()
        if self.sums.n_spans > 1:
            self.sums.note_labels()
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
        for c in range(self.table.n_clusters):
            tallies = self.sums.tallies_of(c)
            if tallies[COUNT] == 0:
                self.sums.clear(c, 1)
            elif tallies[TRAFFIC] > 0:
                tallies[TRAFFIC] = relaxation > 1
                self.mean_offset(c, self.point)
                movement += self.shift_center(c, relaxation)
        return movement

    cdef void mean_offset(self, Py_ssize_t c, double* out) noexcept nogil:
        cdef const double* offsets = self.sums.offsets_of(c)
        cdef double weight = self.sums.tallies_of(c)[WEIGHT]
        cdef Py_ssize_t j
        for j in range(self.table.stride):
            out[j] = offsets[j] / weight if weight > 0 else 0

    cdef double shift_center(self, Py_ssize_t c, double relaxation) noexcept nogil:
        """Move a centre `relaxation` times its way to the mean, whose offset is in `point`.

        On the sphere the way leads to the mean's direction: the mean itself lies far inside.
        """
        cdef const double* center = center_at(&self.table, c)
        cdef double* point = self.point
        cdef double unit = 1 / self.table.scale
        cdef Py_ssize_t j
        for j in range(self.table.stride):
            point[j] = center[j] + point[j] * unit
        self.project(center)
        if relaxation > 1 and self.is_beyond_rounding(center):
            for j in range(self.table.stride):
                point[j] += (relaxation - 1) * (point[j] - center[j])
            self.project(center)
        return self.place_center(c)

    cdef void project(self, const double* center) noexcept nogil:
        """Bring `point` to the unit sphere, if centres keep to that. Zero stays at the centre."""
        cdef double* point = self.point
        cdef double norm = 0
        cdef Py_ssize_t j
        if self.spherical:
            for j in range(self.table.stride):
                norm += point[j] * point[j]
            norm = root(norm)
            if fabs(norm - 1) < (4 * ROUNDING if self.table.single else 1e-15):
                norm = 1  # so that a centre which equals its rows stays equal to them
            for j in range(self.table.stride):
                point[j] = point[j] / norm if norm > 0 else center[j]

    cdef bint is_beyond_rounding(self, const double* center) noexcept nogil:
        """Whether the way to `point` dwarfs a centre's rounding, as over-relaxation needs."""
        cdef double scale = self.table.scale, excess = 0
        cdef double rounding = 10 * scale * (ROUNDING if self.table.single else 2e-16)
        cdef Py_ssize_t j
        for j in range(self.table.n_features):
            excess += ((self.point[j] - center[j]) * scale) ** 2 - (center[j] * rounding) ** 2
        return excess > 0

    cdef double place_center(self, Py_ssize_t c) noexcept nogil:
        """Put a centre at `point`, rounded if need be. Returns its squared movement."""
        cdef double* center = center_at(&self.table, c)
        cdef double* offsets = self.sums.offsets_of(c)
        cdef double* point = self.point
        cdef double weight = self.sums.tallies_of(c)[WEIGHT], scale = self.table.scale, movement
        cdef Py_ssize_t j
        if self.rounds:
            for j in range(self.table.stride):
                point[j] = <float>point[j]
        movement = distance_between(&self.table, point, center)
        for j in range(self.table.stride):
            offsets[j] -= weight * ((point[j] - center[j]) * scale)
            center[j] = point[j]
        add_drift(&self.table, c, movement)
        return movement

    cdef void place_centers(self, const double* centers, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t n_bytes = 8 * self.table.n_features, c
        for c in range(self.table.n_clusters):
            if memcmp(center_at(&self.table, c), centers + c * step, n_bytes):
                memcpy(self.point, centers + c * step, n_bytes)
                self.place_center(c)

    cdef void take_row(self, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.table.n_features):
            self.point[j] = cell(&self.table, row, j)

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
        self.do_each(MEASURE, self.n_chunks)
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
            movement += self.place_center(c)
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
                    displaced |= self.shift_center(c, 1) > 0
            if not displaced:
                return 0
            converged &= self.reassign() == 0
        return self.sum_afresh()
