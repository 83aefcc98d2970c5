"""The hot loops as plain functions: arrays in, arrays out, and no scikit-learn."""

from untaught._runtime.threads import info
from untaught.backend._arma import arma_loglik
from untaught.backend._fuzzy import fuzzy_memberships
from untaught.backend._kmeans import assign, update_centers
from untaught.backend._rnn import rnn_backward, rnn_forward

__all__ = [
    "arma_loglik",
    "assign",
    "fuzzy_memberships",
    "info",
    "rnn_backward",
    "rnn_forward",
    "update_centers",
]
