"""Kernels that every model needs."""

from untaught._kernels import family

__getattr__ = family(__name__)
