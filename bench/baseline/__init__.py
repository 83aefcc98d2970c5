"""The NumPy twin of each kernel: the baseline, the oracle and the plain statement."""
