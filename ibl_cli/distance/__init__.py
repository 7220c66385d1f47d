"""The distances between rows. Each metric is defined once, in float64 NumPy; docs/distances.md gives the formulas."""
