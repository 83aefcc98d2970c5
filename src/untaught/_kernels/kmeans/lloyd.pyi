from collections.abc import Callable
from typing import Any

from numpy import dtype, ndarray

LEAST_GAIN: float

def assign(
    X: ndarray,
    centers: ndarray,
    labels: ndarray,
    squares: ndarray | None,
    route: str,
    n_threads: int,
) -> bool: ...
def update_centers(
    X: ndarray,
    labels: ndarray,
    weights: ndarray | None,
    centers: ndarray,
    totals: ndarray,
    n_threads: int,
) -> None: ...

class Lloyd:
    def __init__(
        self,
        X: ndarray,
        weights: ndarray | None,
        centers: ndarray,
        spherical: bool,
        over_relaxed: bool,
        max_iter: int,
        tol: float,
        progress: Callable[[int], object],
        route: str,
        spare_bytes: int,
        n_threads: int,
    ) -> None: ...
    def run(self, centers: ndarray) -> tuple[float, int]: ...
    def search(self, n_swaps: int, seed: int) -> None: ...
    def results(self) -> tuple[ndarray, ndarray | None, ndarray, ndarray, bool]: ...

class RowBlock:
    scale: float
    def __init__(
        self,
        X: ndarray,
        centers: ndarray,
        route: str,
        remembers: bool,
        spare_bytes: int,
        n_threads: int,
    ) -> None: ...
    def step(
        self, X: ndarray, weights: ndarray | None, centers: ndarray, afresh: bool
    ) -> tuple[ndarray, ndarray, ndarray]: ...
    def labels(self, X: ndarray, centers: ndarray) -> ndarray: ...
    def checksum(self) -> int: ...

class LloydOfBlocks(Lloyd):
    def __init__(
        self,
        step: Callable[[ndarray, float, bool], tuple[Any, ...]],
        farthest: Callable[[ndarray], tuple[ndarray, ndarray, ndarray]],
        dtype: dtype,
        centers: ndarray,
        options: tuple[Any, ...],
    ) -> None: ...
