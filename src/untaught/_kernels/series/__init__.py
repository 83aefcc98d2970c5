"""Kernels of the ARIMA family."""

from untaught._kernels import family

__getattr__ = family(__name__)
