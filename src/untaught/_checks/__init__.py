"""Errors, warnings, and the checks that raise them."""
