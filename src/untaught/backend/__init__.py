"""The hot loops as plain functions: arrays in, arrays out, and no scikit-learn."""

from importlib import import_module
from typing import Any

_HOMES = {
    "assign": "_kmeans",
    "update_centers": "_kmeans",
    "fuzzy_memberships": "_fuzzy",
    "rnn_forward": "_rnn",
    "rnn_backward": "_rnn",
    "arma_loglik": "_arma",
    "info": "_threads",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]
