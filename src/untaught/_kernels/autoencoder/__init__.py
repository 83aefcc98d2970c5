"""Kernels of the autoencoders."""

from untaught._kernels import family

__getattr__ = family(__name__)
