"""Kernels of fuzzy c-means and the mixtures."""

from untaught._kernels import family

__getattr__ = family(__name__)
