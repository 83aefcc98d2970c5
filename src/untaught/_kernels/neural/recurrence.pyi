import numpy as np

def encode(plan: dict[str, object], layers: list[dict[str, object]]) -> bytes: ...
def forward(
    encoded: bytes,
    weights: np.ndarray,
    X: np.ndarray,
    sequences: np.ndarray,
    pack_size: int,
    states: np.ndarray,
    outputs: np.ndarray,
    tapes: np.ndarray,
    scratches: np.ndarray,
    team_size: int,
) -> None: ...
def backward(
    encoded: bytes,
    transposes: np.ndarray,
    grad_outputs: np.ndarray,
    sequences: np.ndarray,
    pack_size: int,
    tapes: np.ndarray,
    grad_inputs: np.ndarray,
    gradients: np.ndarray,
    scratches: np.ndarray,
    team_size: int,
) -> None: ...
def predict(
    encoded: bytes,
    weights: np.ndarray,
    X: np.ndarray,
    units: object,
    sequences: np.ndarray,
    out: np.ndarray,
    out_units: object,
    pack_size: int,
    n_threads: int,
    team_size: int,
) -> bool: ...

class Learner:
    def __init__(
        self,
        plan: bytes,
        weights: np.ndarray,
        X: np.ndarray,
        sequences: np.ndarray,
        targets: np.ndarray,
        *,
        importance: np.ndarray | None,
        loss: int,
        levels: np.ndarray | None,
        scale: float,
        taped: int,
        pack_size: int,
        shard_size: int,
        parts: np.ndarray,
        transposes: np.ndarray,
        gradients: np.ndarray,
        memory: np.ndarray,
        team_size: int,
    ) -> None: ...
    def objective(self) -> object: ...
