"""Solvers for models with a quadratic form over single features. They need NumPy, SciPy and numba, not torch."""
