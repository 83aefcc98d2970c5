from typing import Any

from numpy import ndarray

ROWS: int
ACTIVATIONS: dict[str, int]

def apply(layers: Any, encoding: bool, X: ndarray, values: ndarray, out: ndarray) -> bool: ...
