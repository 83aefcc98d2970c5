"""Product quantization: rows to codes, and back. Subspace s starts at the column edges[s].

A code is the word with the least sum of squared differences in float64; the lowest wins a tie.
A float32 screen works on shifted and scaled rows x and words c, and computes

    score(c) = (1 - 2 u) |c|² - 2 x·c,    u = (columns + 8) 2^-23

Rounding moves a score by less than u (|x|² + |c|²). So the best score is the answer if the next is
more than 3 u |c|² + 2 u |x|² above it. Any other row is measured against every word.

Many rows lie across the lanes of a tile. For a few rows the words do.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from untaught._kernels.centers.words cimport code, square_to_word
from untaught._kernels.rows cimport pack_rows
from untaught._kernels.simd cimport (
    FLOAT_LANES, all_lanes, batch, batch_bool, count_bits, fma, lanes_of, load, load_first,
    lowest_bit, maximum, minimum, reduce_min, select, store_first,
)
from untaught._kernels.tile cimport SCALARS, multiply_add

cdef enum:
    WIDTH = 2 * FLOAT_LANES  # rows in a tile
    GROUP = 16  # words that are stored together, on any instruction set
    MOST_COLUMNS = 64  # of a subspace

WORD_GROUP, SUBSPACE_COLUMNS, TILE_ROWS = GROUP, MOST_COLUMNS, WIDTH


def scratch_size(Py_ssize_t n_features):
    return n_features * WIDTH


cdef struct Book:
    Py_ssize_t n_codes, n_words, n_features, n_subspaces  # n_words counts the padding
    double scale
    const Py_ssize_t* edges
    const double* exact
    const double* shift
    const float* single_shift
    const float* words
    const float* bases


cdef struct Ranking:  # lane by lane
    batch[float] best, second, label


cdef inline Ranking no_ranking() noexcept nogil:
    return Ranking(batch[float](INFINITY), batch[float](INFINITY), batch[float](0))


cdef inline void rank(Ranking* ranks, batch[float] score, batch[float] label) noexcept nogil:
    ranks.label = select(score < ranks.best, label, ranks.label)
    ranks.second = minimum(ranks.second, maximum(ranks.best, score))
    ranks.best = minimum(ranks.best, score)


cdef inline batch_bool[float] is_decided(batch[float] best, batch[float] second,
                                         batch[float] square, Py_ssize_t n_columns) noexcept nogil:
    """`square` is |x|². The best word has |c|² <= 2 |x|² + 2 d², and d² is about |x|² + score."""
    cdef batch[float] error = fma(square, batch[float](16), best * batch[float](7))
    error = fma(error, batch[float]((n_columns + 8) / 8388608.0), batch[float](1e-36))
    return (second - best > error) & (square < batch[float](1e36))


cdef inline const float* words_from(const Book* book, Py_ssize_t s, Py_ssize_t c) noexcept nogil:
    cdef Py_ssize_t n_columns = book.edges[s + 1] - book.edges[s]
    return book.words + book.edges[s] * book.n_words + (c & -GROUP) * n_columns + (c & (GROUP - 1))


cdef Py_ssize_t nearest_word(const Book* book, const floating* x, Py_ssize_t s) noexcept nogil:
    """The code, or -1 if no distance is finite."""
    cdef Py_ssize_t first = book.edges[s], label = -1, c
    cdef double least = INFINITY, square
    for c in range(book.n_codes):
        square = square_to_word(x + first, book.exact + c * book.n_features + first,
                                book.edges[s + 1] - first, book.scale)
        if square < least:
            label, least = c, square
    return label


cdef inline Py_ssize_t encode_alone(const Book* book, const floating* x,
                                    Py_ssize_t s) noexcept nogil:
    cdef Py_ssize_t first = book.edges[s], n_columns = book.edges[s + 1] - first, v, j
    cdef Ranking ranks = no_ranking()
    cdef batch[float] score[1]
    cdef batch[float] best
    cdef float row[MOST_COLUMNS]
    cdef float labels[FLOAT_LANES]
    cdef float square = 0
    for j in range(n_columns):
        row[j] = <float>((x[first + j] - book.shift[first + j]) * book.scale)
        square += row[j] * row[j]
    for v in range(book.n_words // FLOAT_LANES):
        score[0] = load(book.bases + s * book.n_words + v * FLOAT_LANES)
        multiply_add(1, 1, n_columns, &row[0], 0, 1, words_from(book, s, v * FLOAT_LANES), GROUP,
                     score)
        rank(&ranks, score[0], batch[float](v))
    best = batch[float](reduce_min(ranks.best))
    cdef uint64_t winners = (ranks.best == best).mask()
    ranks.second = select(ranks.best == best, ranks.second, ranks.best)
    if count_bits(winners) != 1 or not all_lanes(
        is_decided(best, ranks.second, batch[float](square), n_columns)
    ):
        return nearest_word(book, x, s)
    ranks.label.store(labels)
    return <Py_ssize_t>labels[lowest_bit(winners)] * FLOAT_LANES + lowest_bit(winners)


cdef inline void screen_tile(const Book* book, const float* tile, Py_ssize_t s,
                             Ranking* out) noexcept nogil:
    cdef batch[float] scores[2 * SCALARS]
    cdef Ranking upper = no_ranking(), lower = upper
    cdef batch[float] label = batch[float](0)
    cdef Py_ssize_t n_columns = book.edges[s + 1] - book.edges[s], group, i
    cdef const float* bases = book.bases + s * book.n_words
    for group in range((book.n_codes + SCALARS - 1) // SCALARS):
        for i in range(2 * SCALARS):
            scores[i] = batch[float](bases[group * SCALARS + i // 2])
        multiply_add(SCALARS, 2, n_columns, words_from(book, s, group * SCALARS), 1, GROUP,
                     tile + book.edges[s] * WIDTH, WIDTH, scores)
        for i in range(SCALARS):
            rank(&upper, scores[2 * i], label)
            rank(&lower, scores[2 * i + 1], label)
            label = label + batch[float](1)
    out[0], out[1] = upper, lower


cdef bint encode_tile(const Book* book, const floating* X, Py_ssize_t count, float* tile,
                      code* codes) noexcept nogil:
    cdef Py_ssize_t s, v, j, i, label
    cdef Ranking ranks[2]
    cdef float labels[WIDTH]
    cdef batch[float] square, x
    cdef uint64_t decided
    cdef bint finite = True
    if floating is float:
        pack_rows(X, count, book.n_features, book.single_shift, <float>book.scale, tile, WIDTH)
    else:
        pack_rows(X, count, book.n_features, book.shift, book.scale, tile, WIDTH)
    for s in range(book.n_subspaces):
        screen_tile(book, tile, s, ranks)
        decided = 0
        for v in range(2):
            square = batch[float](0)
            for j in range(book.edges[s], book.edges[s + 1]):
                x = load(tile + j * WIDTH + v * FLOAT_LANES)
                square = fma(x, x, square)
            decided |= is_decided(ranks[v].best, ranks[v].second, square,
                                  book.edges[s + 1] - book.edges[s]).mask() << (v * FLOAT_LANES)
            ranks[v].label.store(&labels[v * FLOAT_LANES])
        for i in range(count):
            label = <Py_ssize_t>labels[i]
            if not decided >> i & 1:
                label = nearest_word(book, X + i * book.n_features, s)
                finite &= label >= 0
            codes[i * book.n_subspaces + s] = <code>label
    return finite


cdef class Encoder:
    """A packed codebook. Any number of threads may use it at once.

    With c = (word - shift) scale, which must be shorter than 1e18, bases[s] holds (1 - 2 u) |c|²,
    and infinity up to a whole group. `words` holds -2 c: subspace by subspace, group by group, and
    in a group column by column. Float32 must hold the shift and scale of float32 rows exactly.
    """
    cdef Book book
    cdef object arrays

    def __init__(self, const double[:, ::1] codebook, const Py_ssize_t[::1] edges,
                 const double[::1] shift, const float[::1] single_shift, double scale,
                 const float[::1] words, const float[:, ::1] bases):
        self.arrays = codebook, edges, shift, single_shift, words, bases
        self.book = Book(codebook.shape[0], bases.shape[1], codebook.shape[1], bases.shape[0],
                         scale, &edges[0], &codebook[0, 0], &shift[0], &single_shift[0], &words[0],
                         &bases[0, 0])

    def encode(self, const floating[:, ::1] X, float[:, ::1] scratch, code[:, ::1] codes):
        """Write the codes, and return whether all distances were finite.

        Without scratch, the rows go one by one.
        """
        cdef Py_ssize_t n_samples = X.shape[0], n_bad = 0, t, s, label
        if scratch is None:
            with nogil:
                for t in range(n_samples):
                    for s in range(self.book.n_subspaces):
                        label = encode_alone(&self.book, &X[t, 0], s)
                        codes[t, s], n_bad = <code>label, n_bad + (label < 0)
            return n_bad == 0
        cdef int n_threads = scratch.shape[0]
        for t in prange((n_samples + WIDTH - 1) // WIDTH, nogil=True, schedule="guided",
                        num_threads=n_threads):
            n_bad += not encode_tile(&self.book, &X[t * WIDTH, 0],
                                     min(<Py_ssize_t>WIDTH, n_samples - t * WIDTH),
                                     &scratch[threadid(), 0], &codes[t * WIDTH, 0])
        return n_bad == 0


cdef inline void decode_row(const code* codes, const floating* codebook, Py_ssize_t n_features,
                            const Py_ssize_t* edges, Py_ssize_t n_subspaces,
                            floating* out) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(out), s, j
    cdef const floating* word
    for s in range(n_subspaces):
        word, j = codebook + codes[s] * n_features, edges[s]
        while j < edges[s + 1] and j + lanes <= n_features:  # the next subspace overwrites the rest
            load(word + j).store(out + j)
            j += lanes
        if j < edges[s + 1]:
            store_first(out + j, n_features - j, load_first(word + j, n_features - j))


def decode(const code[:, ::1] codes, const floating[:, ::1] codebook, const Py_ssize_t[::1] edges,
           floating[:, ::1] out, int n_threads):
    """Write the rows that valid codes stand for."""
    cdef Py_ssize_t row
    for row in prange(out.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        decode_row(&codes[row, 0], &codebook[0, 0], out.shape[1], &edges[0], codes.shape[1],
                   &out[row, 0])


cdef inline double square_to_code(const floating* x, const code* codes,
                                  const double[:, ::1] codebook,
                                  const Py_ssize_t[::1] edges) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t s
    for s in range(edges.shape[0] - 1):
        total += square_to_word(x + edges[s], &codebook[codes[s], edges[s]],
                                edges[s + 1] - edges[s], 1)
    return total


def measure(const floating[:, ::1] X, const code[:, ::1] codes, const double[:, ::1] codebook,
            const Py_ssize_t[::1] edges, double[::1] out, int n_threads):
    """Write each row's squared distance to what its valid codes stand for."""
    cdef Py_ssize_t row
    for row in prange(X.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        out[row] = square_to_code(&X[row, 0], &codes[row, 0], codebook, edges)
