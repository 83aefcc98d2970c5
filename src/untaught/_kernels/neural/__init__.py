"""Kernels of the recurrent networks, and the trainer that all networks share."""

from untaught._kernels import family

__getattr__ = family(__name__)
