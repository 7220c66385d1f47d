"""Supervised metric learning: the learned distance, feature weights and feature selection."""
