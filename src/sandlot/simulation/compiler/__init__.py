"""Compiles a world, hooks and tick together, with Numba."""
