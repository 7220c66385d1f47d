"""Measuring a model's error: splitters, cross-validation, metrics and the error estimate."""
