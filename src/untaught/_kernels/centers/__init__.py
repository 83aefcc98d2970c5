"""Nearest centres of sparse rows, and the codes of a quantizer."""

from untaught._kernels import family

__getattr__ = family(__name__)
