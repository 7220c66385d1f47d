"""Figures. Only this package uses matplotlib, which is an optional dependency."""
