"""Exact nearest-neighbor search: brute force, and the accelerators that narrow it down to a few candidates."""
