"""Kernels of k-means and of the models built on the nearest centre."""

from untaught._kernels import family

__getattr__ = family(__name__)
