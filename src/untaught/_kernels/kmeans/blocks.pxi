# Lloyd's algorithm on rows that come in blocks. Each block takes its own E step, wherever it is,
# and the solver takes the M step on the total of their sums.
#
# Uses table.pxi: Memory, first_cell; sums.pxi: the tallies; means.pxi: Means; lloyd.pyx: Lloyd.
cimport cython
from libc.stdint cimport int32_t, uint32_t

from untaught._kernels.interrupt cimport listen

import numpy as np


@cython.final
cdef class RowBlock(Means):
    """The labels, sums and perhaps bounds of a block. It holds the rows only during a call."""
    cdef bint started
    cdef readonly double scale  # of its sums

    def __init__(self, X, centers, str route, bint remembers, Py_ssize_t spare_bytes,
                 int n_threads):
        Nearest.__init__(self, X, centers, n_threads)
        self.open_means(None)
        self.use_screen(route, remembers)
        if remembers:
            self.screen.use_spare(self.memory, spare_bytes)
        self.X, self.scale = None, self.table.scale

    cdef int resume(self, X, const double[:, ::1] centers) except -1:
        cdef Table* table = &self.table
        if X.shape != (table.n_samples, table.n_features) or (X.itemsize == 4) != table.single:
            raise ValueError("A block of X changed its shape or type between two passes.")
        table.data, table.row_step = first_cell(X), X.strides[0]
        self.notes = listen(&self.interrupt, None)
        self.place_centers(&centers[0, 0], table.n_features)
        return 0

    def step(self, X, const double[::1] weights, centers, bint afresh):
        """Assign the rows, which must be the same each time. Returns `Sums.views`.

        The sums of squares hold only after the first step, or one that is taken `afresh`.
        """
        cdef Memory brief = Memory()
        cdef double* tallies
        cdef Py_ssize_t c
        self.resume(X, centers)
        self.sums.counted = <int32_t*>brief.take(4 * round_up(self.table.n_samples, 64))
        if weights is not None:
            self.table.weights = &weights[0]
        with nogil:
            if self.started and not afresh:
                for c in range(self.table.n_clusters):
                    self.sums.tallies_of(c)[TRAFFIC] = 0
                self.sums.note_labels()
                self.reassign()
                for c in range(self.table.n_clusters):
                    tallies = self.sums.tallies_of(c)
                    if tallies[COUNT] == 0 and tallies[TRAFFIC] > 0:  # only rounding is left
                        self.sums.clear(c, 1)
                        tallies[TRAFFIC] = 1
            else:
                self.assign_afresh()
        self.started = True
        return self.sums.views()

    def labels(self, X, centers):
        """The nearest centres, after the last step. No step may follow."""
        self.resume(X, centers)
        with nogil:
            self.assign_rows()
        return self.copy_labels()

    def checksum(self):
        """A number that changes when the labels do."""
        cdef const int32_t* labels = self.table.labels
        cdef uint32_t total = 0, key
        cdef Py_ssize_t row
        with nogil:
            for row in range(self.table.n_samples):
                key = <uint32_t>row * 2654435769U
                key = (key ^ key >> 15) * 2246822519U
                total += (key ^ key >> 13 | 1U) * <uint32_t>labels[row]
        return total


@cython.final
cdef class LloydOfBlocks(Lloyd):
    """The solver, with two functions in place of rows.

    ``step(centers, scale, afresh)`` returns the blocks' total tallies, offsets and squares, in that
    scale, and the checksums of their labels. ``farthest(centers)`` returns a row for each cluster,
    with weights and labels. Those fill the solver's own table when it repairs empty clusters.
    """
    cdef object step, farthest, checksums, row_weights
    cdef bint stale  # whether the sums of squares are

    def __init__(self, step, farthest, dtype, centers, tuple options):
        self.step, self.farthest, self.row_weights = step, farthest, np.ones(len(centers))
        Lloyd.__init__(self, centers.astype(dtype), self.row_weights, centers, *options, "exact",
                       0, 1)

    cdef object copy_labels(self):
        return None

    cdef int assign_afresh(self) except -1 nogil:
        self.reassign(True)
        return 0

    cdef int sum_afresh(self) except -1 nogil:
        return self.assign_afresh() if self.stale else 0

    cdef Py_ssize_t reassign(self, bint afresh=False) except -1 nogil:
        self.stop_if_interrupted()
        with gil:
            tallies, offsets, squares = self.sums.views()
            earlier, self.stale = self.checksums, not afresh
            *sums, self.checksums = self.step(self.copy_centers(), self.table.scale, afresh)
            tallies[:, :TRAFFIC], offsets[:] = sums[0][:, :TRAFFIC], sums[1]
            tallies[:, TRAFFIC] += sums[0][:, TRAFFIC]
            if afresh:
                squares[:] = sums[2]
            return self.checksums != earlier

    cdef double repair_empty(self) except -1 nogil:
        with gil:
            self.X[:], self.row_weights[:], labels = self.farthest(self.copy_centers())
            for row, label in enumerate(labels):
                self.table.labels[<Py_ssize_t>row] = label
            self.checksums = None
        return Lloyd.repair_empty(self)
