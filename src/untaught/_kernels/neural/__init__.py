"""Kernels of the recurrent networks, the autoencoders and their trainer."""

from untaught._kernels import family

__getattr__ = family(__name__)
