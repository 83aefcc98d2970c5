"""Mixtures, fitted by EM."""
