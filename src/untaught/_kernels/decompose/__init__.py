"""Kernels of PCA and ICA."""

from untaught._kernels import family

__getattr__ = family(__name__)
