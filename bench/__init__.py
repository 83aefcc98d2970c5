"""Benchmarks against NumPy and the peers. Run them with `python -m bench`."""
