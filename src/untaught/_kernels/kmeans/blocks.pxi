# Lloyd's algorithm on rows that come in blocks. Each block takes its own E step, wherever it is,
# and the solver takes the M step on the total of their sums.
#
# Uses table.pxi: Memory, point_at; sums.pxi: the tallies; means.pxi: Means; lloyd.pyx: Lloyd.
cimport cython
from libc.stdint cimport int32_t, uint32_t

from untaught._kernels.interrupt cimport listen

import numpy as np


@cython.final
cdef class RowBlock(Means):
    """The labels, sums and perhaps bounds of a block. It holds the rows only during a call."""
    cdef bint started
    cdef readonly double scale  # of its sums

    def __init__(self, X, centers, bint gaps, str route, Py_ssize_t spare_bytes, int n_threads):
        Nearest.__init__(self, X, centers, gaps, n_threads)
        self.open_means(None)
        self.use_screen(route, spare_bytes)
        self.X, self.scale = None, self.table.scale

    cdef int resume(self, X, const double[:, ::1] centers) except -1:
        cdef Table* table = &self.table
        if X.shape != (table.n_samples, table.n_features) or KINDS[X.dtype.char] != table.kind:
            raise ValueError("A block of X changed its shape or type between two passes.")
        point_at(table, X)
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
                self.do_each(NOTE_LABELS)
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

    ``step(centers, scale, afresh)`` returns the blocks' total `Sums.views`, in that scale, and
    the checksums of their labels. ``farthest(centers)`` returns a row for each cluster, with
    weights and labels. Those fill the solver's own table when it repairs empty clusters.
    """
    cdef object step, farthest, checksums, row_weights, sent
    cdef bint stale  # whether the sums of squares are

    def __init__(self, step, farthest, centers, settings, int n_threads):
        self.step, self.farthest, self.row_weights = step, farthest, np.ones(len(centers))
        self.sent = np.empty(centers.shape)
        Lloyd.__init__(self, centers.astype("f" if settings.rounds else "d"), self.row_weights,
                       centers, settings, "exact", -1, n_threads)
        self.has_rows = False

    cdef int assign_afresh(self) except -1 nogil:
        self.reassign(True)
        return 0

    cdef int sum_afresh(self) except -1 nogil:
        return self.assign_afresh() if self.stale else 0

    cdef Py_ssize_t reassign(self, bint afresh=False) except -1 nogil:
        self.stop_if_interrupted()
        with gil:
            tallies, offsets, squares, cell_weights = self.sums.views()
            earlier, self.stale = self.checksums, not afresh
            centers = self.copy_centers(self.sent)
            *sums, self.checksums = self.step(centers, self.table.scale, afresh)
            tallies[:, :TRAFFIC], offsets[:] = sums[0][:, :TRAFFIC], sums[1]
            tallies[:, TRAFFIC] += sums[0][:, TRAFFIC]
            if afresh:
                squares[:] = sums[2]
            if self.table.gaps:
                cell_weights[:] = sums[3]
            return self.checksums != earlier

    cdef double repair_empty(self) except -1 nogil:
        with gil:
            self.X[:], self.row_weights[:], labels = self.farthest(self.copy_centers(self.sent))
            for row, label in enumerate(labels):
                self.table.labels[<Py_ssize_t>row] = label
            self.checksums = None
        return Lloyd.repair_empty(self)
