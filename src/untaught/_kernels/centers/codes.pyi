from numpy import ndarray

WORD_GROUP: int
SUBSPACE_COLUMNS: int
TILE_ROWS: int

class Encoder:
    def __init__(
        self,
        codebook: ndarray,
        edges: ndarray,
        shift: ndarray,
        single_shift: ndarray,
        scale: float,
        words: ndarray,
        bases: ndarray,
    ) -> None: ...
    def encode(self, X: ndarray, scratch: ndarray | None, codes: ndarray) -> bool: ...

def scratch_size(n_features: int) -> int: ...
def decode(
    codes: ndarray, codebook: ndarray, edges: ndarray, out: ndarray, n_threads: int
) -> None: ...
def measure(
    X: ndarray, codes: ndarray, codebook: ndarray, edges: ndarray, out: ndarray, n_threads: int
) -> None: ...
