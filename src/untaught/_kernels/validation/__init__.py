"""Kernels that judge a clustering."""

from untaught._kernels import family

__getattr__ = family(__name__)
