"""Training on streamed rows, through a window that is filled with random pages of them."""

from collections.abc import Iterator

import numpy as np

from untaught._runtime import tuning
from untaught._runtime.scratch import aligned_empty
from untaught._tables.rows import Rows
from untaught.neural._training import Network, Recipe, Trainer

# A page is a run of rows, long enough to read well from a disk. A window holds so many that its
# shuffled rows make fair batches even if the table is sorted.
PAGE_BYTES, WINDOW_PAGES = 2**14, 1024


class Pages:
    """The pages of a stream, and the window that a network reads."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.length = max(
            1,
            min(
                PAGE_BYTES // (rows.n_features * rows.dtype.itemsize),
                rows.n_samples // WINDOW_PAGES,
            ),
        )
        self.count = -(-rows.n_samples // self.length)
        self.window = aligned_empty((WINDOW_PAGES * self.length, rows.n_features), rows.dtype)

    def n_rows(self, pages: np.ndarray) -> int:
        lacking = self.count * self.length - self.rows.n_samples
        return len(pages) * self.length - lacking * bool((pages == self.count - 1).any())

    def load(self, pages: np.ndarray) -> int:
        """Fill the start of the window, and return the number of rows."""
        which = (np.sort(pages)[:, None] * self.length + np.arange(self.length)).ravel()
        which = which[which < self.rows.n_samples]
        step = max(tuning.KEPT_BYTES // self.window[0].nbytes, 1)  # `take` makes a copy
        for start in range(0, len(which), step):
            part = which[start : start + step]
            self.window[start : start + len(part)] = self.rows.take(part).values
        return len(which)


class PagedTrainer(Trainer):
    """Its examples are the numbers of pages, and its network reads their window."""

    def __init__(
        self, network: Network, recipe: Recipe, rng: np.random.Generator, pages: Pages
    ) -> None:
        super().__init__(network, recipe, rng)
        self._pages = pages

    def _count(self, examples: np.ndarray) -> int:
        return self._pages.n_rows(examples)

    def _blocks(self, examples: np.ndarray, shuffled: bool) -> Iterator[np.ndarray]:
        if shuffled:
            self._shuffle(examples)
        for pages in np.array_split(examples, -(-len(examples) // WINDOW_PAGES)):
            yield from super()._blocks(np.arange(self._pages.load(pages)), shuffled)
