# Passes over all the rows: the choice of screen, threads, and room for Ctrl-C.
#
# Uses table.pxi: Memory, Table, open_table, in_rows; each screen's class; sums.pxi: Sums;
# neighbors.pxi: NEIGHBORS.
cimport cython
from cython.parallel cimport prange, threadid
from libc.string cimport memcpy, memset

from untaught._kernels.common.columns cimport rows_in_cache
from untaught._kernels.interrupt cimport Interrupt, finish, interrupted, listen
from untaught._kernels.simd cimport HAS_VNNI

cdef enum Task:
    ASSIGN  # for each chunk of rows
    ASSIGN_AND_MEASURE
    MEASURE  # each row's exact d² to its centre
    NOTE_LABELS
    ADD_ALL  # for each shard and span of the sums
    ADD_CHANGES
    PACK  # for each centre
    CLEAR
    MERGE
    MOVE
    FOLLOW  # the steps of `Neighbors`
    PACK_TILE
    FIND_LISTS
    ASSIGN_LOCALLY

cdef enum:
    TASK_CENTERS = 16  # centres in one task: as many as share a cache line of a screen
    TEAM_CELLS = 1 << 15  # work on fewer numbers than this is done before a team could form

cdef dict SCREENS = {"exact": Screen, "floats": FloatScreen, "boxes": BoxScreen}


cdef class Nearest:
    """Rows, centres, and the nearest centre of each row."""
    cdef Memory memory
    cdef object X
    cdef const double[::1] weights
    cdef Table table
    cdef Screen screen
    cdef void** scratch  # the screen's, for each thread
    cdef bint overflowed
    cdef Sums sums
    cdef double* squares  # where MEASURE writes
    cdef char* rooms  # for each thread, a chunk of a table that is stored by columns
    cdef Py_ssize_t room_size
    cdef int n_threads
    cdef Py_ssize_t chunk, n_chunks
    cdef Interrupt interrupt
    cdef list notes  # the interrupt's

    def __init__(self, X, centers, bint gaps, int n_threads):
        """`centers` is a float64 array, or a `Nearest` whose centres this one shares."""
        cdef bint shares = isinstance(centers, Nearest)
        self.memory, self.X, self.n_threads = Memory(), X, n_threads
        self.notes = listen(&self.interrupt, None)
        if shares:
            self.table = (<Nearest>centers).table
        self.table.gaps, self.table.overflowed = gaps, &self.overflowed
        point_at(&self.table, X)
        if not shares:
            open_table(&self.table, self.memory, centers)
        if self.table.by_columns:
            self.room_size = min(rows_in_cache(self.table.row_bytes), self.table.n_samples)
            self.room_size = round_up(self.room_size * self.table.row_bytes, 4096)
            self.rooms = <char*>self.memory.take(n_threads * self.room_size)

    cdef int use_screen(self, str route, Py_ssize_t spare_bytes=-1) except -1:
        """With spare memory, the screen remembers bounds from one assignment to the next."""
        cdef bint remembers = spare_bytes >= 0
        cdef ByteScreen byte_screen
        if route in ("bytes", "7-bit"):
            self.screen = byte_screen = BoundScreen() if remembers else ByteScreen()
            byte_screen.vnni = HAS_VNNI and route == "bytes"
        else:
            self.screen = SCREENS[route]()
        self.screen.table, self.screen.remembers = &self.table, remembers
        self.screen.open(self.memory)
        if remembers:
            self.screen.use_spare(self.memory, spare_bytes)
        return self.open_chunks()

    cdef int open_chunks(self) except -1:
        cdef Py_ssize_t n_samples = self.table.n_samples, most = self.screen.most_rows(), thread
        self.scratch = <void**>self.memory.take(self.n_threads * sizeof(void*))
        for thread in range(self.n_threads):
            self.scratch[thread] = self.screen.take_scratch(self.memory, n_samples)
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
        cdef Py_ssize_t first = index * TASK_CENTERS, c
        if task == ADD_CHANGES:
            return self.sums.add_changes(index)
        if task == CLEAR:
            self.sums.clear(first, min(self.table.n_clusters - first, TASK_CENTERS))
        elif task == ADD_ALL:
            self.sums.add_all(index, self.rooms + thread * self.room_size)
        elif task < ADD_ALL:
            self.do_chunk(task, index * self.chunk, thread)
        else:
            for c in range(first, min(first + TASK_CENTERS, self.table.n_clusters)):
                if task != PACK or self.table.drift[c] > 0:
                    self.do_center(task, c, thread)
        return 0

    cdef void do_chunk(self, Task task, Py_ssize_t start, int thread) noexcept nogil:
        cdef Py_ssize_t stop = min(start + self.chunk, self.table.n_samples), row
        if task == NOTE_LABELS:
            memcpy(self.sums.counted + start, self.table.labels + start, 4 * (stop - start))
            return
        cdef Table table = in_rows(&self.table, start, stop, self.rooms + thread * self.room_size)
        if task != MEASURE:
            if start and (interrupted(&self.interrupt) or self.overflowed and self.sums is None):
                return
            self.screen.assign(&table, start, stop, self.scratch[thread])
        if task != ASSIGN:
            for row in range(start, stop):
                self.squares[row] = exact_distance(&table, row,
                                                   center_at(&table, table.labels[row]))

    cdef void do_center(self, Task task, Py_ssize_t c, int thread) noexcept nogil:
        if task == MERGE:
            self.sums.merge(c)
        else:
            self.screen.pack_center(c, self.scratch[thread])

    cdef Py_ssize_t do_each(self, Task task) noexcept nogil:
        """Do the task with the whole team or one thread. Returns how many rows changed cluster."""
        cdef Py_ssize_t count = self.n_chunks, n_cells = TEAM_CELLS, total = 0, index
        if task >= PACK:
            count = (self.table.n_clusters + TASK_CENTERS - 1) // TASK_CENTERS
            n_cells = self.table.n_clusters * self.table.stride
            if task == MERGE or task >= FIND_LISTS:
                n_cells *= self.sums.n_shards - 1 if task == MERGE else NEIGHBORS
        elif task >= ADD_ALL:
            count = self.sums.n_shards * self.sums.n_spans
        elif task == NOTE_LABELS:
            n_cells = self.table.n_samples // 4
        if self.n_threads == 1 or n_cells < TEAM_CELLS:
            for index in range(count):
                total += self.do(task, index, 0)
        elif task >= FIND_LISTS:  # clusters differ in size
            for index in prange(count, schedule="dynamic", num_threads=self.n_threads):
                total += self.do(task, index, threadid())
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

    cdef void pack_centers(self) noexcept nogil:
        self.do_each(PACK)
        self.screen.follow_centers()

    cdef void forget_drift(self) noexcept nogil:
        memset(self.table.drift, 0, 4 * self.table.n_clusters)

    cdef int assign_rows(self, Task task=ASSIGN) except -1 nogil:
        self.pack_centers()
        self.do_each(task)
        self.forget_drift()
        return self.stop_if_interrupted()

    cdef void merge_shards(self) noexcept nogil:
        if self.sums.n_shards > 1:
            self.do_each(MERGE)

    cdef void sum_rows(self) noexcept nogil:
        self.do_each(CLEAR)
        self.do_each(ADD_ALL)
        self.merge_shards()


@cython.final
cdef class Packed(Nearest):
    """Centres in a screen's form. They also stand for the rows in choosing the shift and scale."""

    def __init__(self, X, centers, str route):
        Nearest.__init__(self, X, centers, False, 1)
        self.use_screen(route)
        self.X = None
        with nogil:
            self.pack_centers()
            self.forget_drift()

    def move(self, const Py_ssize_t[::1] which, const double[:, ::1] centers):
        """Replace some centres. Nobody else may be using them."""
        cdef Py_ssize_t i
        with nogil:
            for i in range(which.shape[0]):
                memcpy(center_at(&self.table, which[i]), &centers[i, 0], 8 * self.table.n_features)
                self.table.drift[which[i]] = INFINITY
            self.pack_centers()
            self.forget_drift()


def assign(X, centers, int32_t[::1] labels, double[::1] squares, bint gaps, str route,
           int n_threads):
    """Fill the labels, and the squared distances unless None. Returns whether all were finite.

    `centers` may be `Packed`. Any route but "exact" then means their screen, and X must be float64
    if they are.
    """
    cdef Nearest nearest = Nearest(X, centers, gaps, n_threads)
    cdef bint packed = isinstance(centers, Packed)
    cdef Py_ssize_t row
    cdef double unit = 1 / nearest.table.scale
    nearest.table.labels = &labels[0]
    if packed and route != "exact":
        nearest.screen = (<Packed>centers).screen
        nearest.open_chunks()
    else:
        nearest.use_screen(route)
    with nogil:
        if not packed:
            nearest.pack_centers()
        if squares is None:
            nearest.do_each(ASSIGN)
        else:
            nearest.squares = &squares[0]
            nearest.do_each(ASSIGN_AND_MEASURE)
            for row in range(squares.shape[0]):
                squares[row] = squares[row] * unit * unit
        nearest.stop_if_interrupted()
    return not nearest.overflowed


def update_centers(X, const int32_t[::1] labels, const double[::1] weights,
                   double[:, ::1] centers, double[::1] totals, int n_threads):
    """Fill `centers` and `totals`, which start as zeros, with each cluster's mean and weight."""
    cdef Nearest nearest = Nearest(X, centers, False, n_threads)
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
