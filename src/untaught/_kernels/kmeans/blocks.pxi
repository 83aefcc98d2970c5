# Lloyd's algorithm on rows that come in blocks. Each block takes its own E step, wherever it is,
# and the solver takes the M step on the total of their reports. A report has a row for each
# cluster, in the solver's scale and without padding, since the two may differ in instruction set:
#
#     [ sum of w (x - c) | sum of w (x - c)² | sum of w, rows, rows that came or went ]
cimport cython
from libc.stdint cimport int32_t, uint32_t, uintptr_t
from libc.string cimport memcpy

import numpy as np


@cython.final
cdef class RowBlock(Means):
    """The labels, sums and perhaps bounds of a block. It holds the rows only during a step."""
    cdef bint started

    def __init__(self, X, centers, str route, bint remembers, Py_ssize_t spare_bytes,
                 int n_threads):
        Nearest.__init__(self, X, centers, n_threads)
        self.open_means(None)
        self.use_screen(route, remembers)
        if remembers:
            self.screen.use_spare(self.memory, spare_bytes)
        self.X = None

    def step(self, X, const double[::1] weights, const double[:, ::1] centers, double scale,
             bint afresh):
        """Assign the rows, which must be the same each time.

        Returns the report, a checksum of the labels, and whether the report's squares are stale.
        """
        cdef Table* table = &self.table
        if X.shape != (table.n_samples, table.n_features) or (X.itemsize == 4) != table.single:
            raise ValueError("A block of X changed its shape or type between two passes.")
        table.data, table.row_step = <const char*><uintptr_t>X.ctypes.data, X.strides[0]
        if weights is not None:
            table.weights = &weights[0]
        cdef Memory brief = Memory()
        self.sums.counted = <int32_t*>brief.take(4 * round_up(table.n_samples, 64))
        cdef bint running = self.started and not afresh
        cdef uint32_t checksum
        with nogil:
            self.place_centers(&centers[0, 0], table.n_features)
            if running:
                self.sums.note_labels()
                self.reassign()
            else:
                self.assign_afresh()
            checksum = self.checksum()
        self.started = True
        return self.report(scale / table.scale), checksum, running

    cdef uint32_t checksum(self) noexcept nogil:
        cdef const int32_t* labels = self.table.labels
        cdef uint32_t total = 0, key
        cdef Py_ssize_t row
        for row in range(self.table.n_samples):
            key = <uint32_t>row * 2654435769U
            key = (key ^ key >> 15) * 2246822519U
            total += (key ^ key >> 13 | 1U) * <uint32_t>labels[row]
        return total

    cdef object report(self, double factor):
        cdef Py_ssize_t n_features = self.table.n_features, c, j
        report = np.empty((self.table.n_clusters, 2 * n_features + 3))
        cdef double[:, ::1] view = report
        cdef double* tallies
        for c in range(self.table.n_clusters):
            tallies = self.sums.tallies_of(c)
            view[c, 2 * n_features + TRAFFIC], tallies[TRAFFIC] = tallies[TRAFFIC], 0
            if tallies[COUNT] == 0:  # all that is left is rounding
                self.sums.clear(c, 1)
            memcpy(&view[c, 2 * n_features], tallies, 8 * TRAFFIC)
            for j in range(n_features):
                view[c, j] = self.sums.offsets_of(c)[j] * factor
                view[c, n_features + j] = self.sums.squares_of(c)[j] * factor * factor
        return report


@cython.final
cdef class LloydOfBlocks(Lloyd):
    """Its own table has a row for each cluster, to hold the rows that may repair empty ones.

    ``step(centers, scale, afresh)`` adds up the blocks' steps, and ``farthest(centers)`` gives such
    rows, with their weights and labels.
    """
    cdef object step, farthest, checksums, row_weights
    cdef bint stale

    def __init__(self, step, farthest, dtype, centers, bint spherical, bint hurried,
                 Py_ssize_t max_iter, double tol, progress):
        self.step, self.farthest, self.row_weights = step, farthest, np.ones(len(centers))
        Lloyd.__init__(self, centers.astype(dtype), self.row_weights, centers, spherical, hurried,
                       max_iter, tol, "exact", 0, 1, progress)

    cdef int assign_afresh(self) except -1 nogil:
        with gil:
            self.take_step(True)
        return 0

    cdef int sum_afresh(self) except -1 nogil:
        return self.assign_afresh() if self.stale else 0

    cdef Py_ssize_t reassign(self, bint last=False) except -1 nogil:
        with gil:
            return self.take_step(last)

    cdef int take_step(self, bint afresh) except -1:
        """Returns whether any label changed."""
        cdef Py_ssize_t n_features = self.table.n_features, c
        cdef const double[:, ::1] report
        cdef double traffic
        self.poll()
        centers, earlier = self.copy_centers(), self.checksums
        report, self.checksums, self.stale = self.step(centers, self.table.scale, afresh)
        for c in range(self.table.n_clusters):
            traffic = self.sums.tallies_of(c)[TRAFFIC]
            memcpy(self.sums.offsets_of(c), &report[c, 0], 8 * n_features)
            memcpy(self.sums.squares_of(c), &report[c, n_features], 8 * n_features)
            memcpy(self.sums.tallies_of(c), &report[c, 2 * n_features], 8 * 3)
            self.sums.tallies_of(c)[TRAFFIC] += traffic
        return self.checksums != earlier

    cdef double repair_empty(self) except -1 nogil:
        with gil:
            self.X[:], self.row_weights[:], labels = self.farthest(self.copy_centers())
            for row, label in enumerate(labels):
                self.table.labels[<Py_ssize_t>row] = label
            self.checksums = None
        return Lloyd.repair_empty(self)
