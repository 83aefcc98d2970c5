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
def cluster_sums(
    X: ndarray, weights: ndarray | None, centers: ndarray, route: str, n_threads: int
) -> tuple[ndarray, ...]: ...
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
        hurried: bool,
        max_iter: int,
        tol: float,
        route: str,
        spare_bytes: int,
        n_threads: int,
        progress: Any,
    ) -> None: ...
    def run(self, centers: ndarray) -> tuple[float, int]: ...
    def search(self, n_swaps: int, seed: int) -> None: ...
    def results(self) -> tuple[ndarray, ndarray, tuple[ndarray, ...]]: ...

class RowBlock:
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
        self, X: ndarray, weights: ndarray | None, centers: ndarray, scale: float, afresh: bool
    ) -> tuple[ndarray, int, bool]: ...

class LloydOfBlocks(Lloyd):
    def __init__(
        self,
        step: Callable[[ndarray, float, bool], tuple[Any, ...]],
        farthest: Callable[[ndarray], tuple[ndarray, ndarray, ndarray]],
        dtype: dtype,
        centers: ndarray,
        spherical: bool,
        hurried: bool,
        max_iter: int,
        tol: float,
        progress: Any,
    ) -> None: ...

class Batch:
    def __init__(
        self,
        X: ndarray,
        weights: ndarray | None,
        centers: ndarray,
        route: str,
        spare_bytes: int,
        n_threads: int,
    ) -> None: ...
    def add_to(self, parts: Parts) -> float: ...
    def labels(self, centers: ndarray) -> ndarray: ...

class Parts:
    def __init__(
        self, weights: ndarray, means: ndarray, inertias: ndarray, column_inertias: ndarray
    ) -> None: ...
    def add_groups(
        self, labels: ndarray, weights: ndarray, means: ndarray, inertias: ndarray
    ) -> None: ...
    def add_sums(
        self, centers: ndarray, weights: ndarray, offsets: ndarray, squares: ndarray
    ) -> float: ...
    def find_centers(self, old: ndarray, spherical: bool, rounds: bool) -> tuple[ndarray, ...]: ...
