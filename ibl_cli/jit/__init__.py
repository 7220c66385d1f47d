"""Compiles numba kernels, caches their object code, and runs them with llvmlite alone."""
