# Passes over all the rows: the choice of screen, threads, and room for Ctrl-C.
#
# Uses table.pxi: Memory, Table, open_table, in_rows; each screen's class; sums.pxi: Sums.
from cython.parallel cimport prange, threadid

from untaught._kernels.common.columns cimport rows_in_cache
from untaught._kernels.interrupt cimport Interrupt, finish, interrupted, listen
from untaught._kernels.simd cimport HAS_VNNI

cdef enum Task:
    ASSIGN
    ASSIGN_AND_MEASURE
    MEASURE  # each row's exact d² to its centre
    ADD_ALL
    ADD_CHANGES

cdef dict SCREENS = {"exact": Screen, "floats": FloatScreen, "boxes": BoxScreen}


cdef class Nearest:
    """Rows, centres, and the nearest centre of each row."""
    cdef Memory memory
    cdef object X
    cdef const double[::1] weights
    cdef Table table
    cdef Screen screen
    cdef Sums sums
    cdef double* squares  # where MEASURE writes
    cdef char* rooms  # for each thread, a chunk of a table that is stored by columns
    cdef Py_ssize_t room_size
    cdef int n_threads
    cdef Py_ssize_t chunk, n_chunks
    cdef Interrupt interrupt
    cdef list notes  # the interrupt's

    def __init__(self, X, centers, int n_threads):
        self.memory, self.X, self.n_threads = Memory(), X, n_threads
        self.notes = listen(&self.interrupt, None)
        open_table(&self.table, self.memory, X, centers)
        if self.table.by_columns:
            self.room_size = min(rows_in_cache(self.table.row_bytes), self.table.n_samples)
            self.room_size = round_up(self.room_size * self.table.row_bytes, 4096)
            self.rooms = <char*>self.memory.take(n_threads * self.room_size)

    cdef int use_screen(self, str route, bint remembers) except -1:
        cdef ByteScreen byte_screen
        if route in ("bytes", "7-bit"):
            self.screen = byte_screen = BoundScreen() if remembers else ByteScreen()
            byte_screen.vnni = HAS_VNNI and route == "bytes"
        else:
            self.screen = SCREENS[route]()
        self.screen.table, self.screen.remembers = &self.table, remembers
        self.screen.open(self.memory, self.n_threads)
        cdef Py_ssize_t n_samples = self.table.n_samples, most = self.screen.most_rows()
        if self.table.by_columns:
            most = min(most, rows_in_cache(self.table.row_bytes))
        self.n_chunks = round_up((n_samples + most - 1) // most, self.n_threads)
        if self.n_threads > 1:
            self.n_chunks = max(self.n_chunks, 4 * self.n_threads)
        self.chunk = round_up((n_samples + self.n_chunks - 1) // self.n_chunks, 64)
        self.n_chunks = (n_samples + self.chunk - 1) // self.chunk
        return 0

    cdef int open_sums(self, const double[::1] weights) except -1:
        self.weights = weights
        if weights is not None:
            self.table.weights = &weights[0]
        self.sums = Sums()
        return self.sums.open(self.memory, &self.table, self.n_threads)

    cdef Py_ssize_t do(self, Task task, Py_ssize_t index, int thread) noexcept nogil:
        cdef char* room = self.rooms + thread * self.room_size
        if task == ADD_CHANGES:
            return self.sums.add_changes(index)
        if task == ADD_ALL:
            self.sums.add_all(index, room)
            return 0
        cdef Py_ssize_t start = index * self.chunk, row
        cdef Py_ssize_t stop = min(start + self.chunk, self.table.n_samples)
        cdef Table table = in_rows(&self.table, start, stop, room)
        if task != MEASURE:
            if index and interrupted(&self.interrupt):
                return 0
            self.screen.assign(&table, start, stop, thread)
        if task != ASSIGN:
            for row in range(start, stop):
                self.squares[row] = exact_distance(&table, row,
                                                   center_at(&table, table.labels[row]))
        return 0

    cdef Py_ssize_t do_each(self, Task task, Py_ssize_t count) noexcept nogil:
        """Do the task for each chunk or shard. Returns how many rows changed cluster."""
        cdef Py_ssize_t total = 0, index
        if self.n_threads == 1:  # even a team of one takes longer to form than a small pass
            for index in range(count):
                total += self.do(task, index, 0)
        else:
            # The same thread gets the same rows in each pass, whose state is then in its cache.
            for index in prange(count, schedule="static", num_threads=self.n_threads):
                total += self.do(task, index, threadid())
        return total

    cdef int stop_if_interrupted(self) except -1 nogil:
        if interrupted(&self.interrupt):
            with gil:
                finish(&self.interrupt, self.notes)
        return 0

    cdef int assign_rows(self, Task task=ASSIGN) except -1 nogil:
        cdef Py_ssize_t c
        self.screen.follow_centers()
        self.do_each(task, self.n_chunks)
        self.stop_if_interrupted()
        for c in range(self.table.n_clusters):
            self.table.drift[c] = 0
        return 0

    cdef void sum_rows(self) noexcept nogil:
        self.sums.clear(0, self.table.n_clusters)
        self.do_each(ADD_ALL, self.sums.n_shards * self.sums.n_spans)
        self.sums.merge()


def assign(X, centers, int32_t[::1] labels, double[::1] squares, str route, int n_threads):
    """Fill the labels, and the squared distances unless None. Returns whether all were finite."""
    cdef Nearest nearest = Nearest(X, centers, n_threads)
    cdef Py_ssize_t row
    cdef double unit = 1 / nearest.table.scale
    nearest.table.labels = &labels[0]
    nearest.use_screen(route, False)
    with nogil:
        if squares is None:
            nearest.assign_rows()
        else:
            nearest.squares = &squares[0]
            nearest.assign_rows(ASSIGN_AND_MEASURE)
            for row in range(squares.shape[0]):
                squares[row] = squares[row] * unit * unit
    return not nearest.screen.saw_non_finite


def update_centers(X, const int32_t[::1] labels, const double[::1] weights,
                   double[:, ::1] centers, double[::1] totals, int n_threads):
    """Fill `centers` and `totals`, which start as zeros, with each cluster's mean and weight."""
    cdef Nearest nearest = Nearest(X, centers, n_threads)
    cdef Table* table = &nearest.table
    cdef Py_ssize_t n_unseen = table.n_clusters, row = 0, c, j
    table.labels = <int32_t*>&labels[0]
    nearest.open_sums(weights)
    nearest.sums.means_only = True
    with nogil:
        # Each cluster is summed about one of its own rows, the heaviest.
        while row < table.n_samples and (n_unseen or table.weights):
            c = labels[row]
            if weight_of(table, row) > totals[c]:
                n_unseen -= totals[c] == 0
                totals[c] = 2 * weight_of(table, row)  # near enough, and seldom beaten
                for j in range(table.n_features):
                    center_at(table, c)[j] = cell(table, row, j)
            row += 1
        table.scale = 1
        nearest.sum_rows()
        for c in range(table.n_clusters):
            totals[c] = nearest.sums.tallies_of(c)[WEIGHT]
            for j in range(table.n_features):
                centers[c, j] = center_at(table, c)[j] + nearest.sums.offsets_of(c)[j] / (
                    totals[c] if totals[c] > 0 else 1
                )
