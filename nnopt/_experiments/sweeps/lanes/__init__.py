"""Runs that take their steps side by side, on NumPy, Numba or CUDA."""
