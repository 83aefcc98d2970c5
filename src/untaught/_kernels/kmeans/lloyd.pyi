from collections.abc import Callable
from typing import Any

from numpy import ndarray

def assign(
    X: ndarray,
    centers: ndarray | Packed,
    labels: ndarray,
    squares: ndarray | None,
    gaps: bool,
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

class Packed:
    def __init__(self, X: ndarray, centers: ndarray, route: str) -> None: ...
    def move(self, which: ndarray, centers: ndarray) -> None: ...

class Lloyd:
    has_rows: bool
    def __init__(
        self,
        X: ndarray,
        weights: ndarray | None,
        centers: ndarray,
        settings: Any,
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
        gaps: bool,
        route: str,
        spare_bytes: int,
        n_threads: int,
    ) -> None: ...
    def step(
        self, X: ndarray, weights: ndarray | None, centers: ndarray, afresh: bool
    ) -> tuple[ndarray, ndarray, ndarray, ndarray]: ...
    def labels(self, X: ndarray, centers: ndarray) -> ndarray: ...
    def checksum(self) -> int: ...

class LloydOfBlocks(Lloyd):
    def __init__(
        self,
        step: Callable[[ndarray, float, bool], tuple[Any, ...]],
        farthest: Callable[[ndarray], tuple[ndarray, ndarray, ndarray]],
        centers: ndarray,
        settings: Any,
        n_threads: int,
    ) -> None: ...
