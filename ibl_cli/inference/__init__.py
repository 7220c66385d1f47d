"""Additions at prediction time: intervals, extrapolation, novelty and submodels."""
