"""Prediction from nearest neighbors: the case index, neighborhoods, weighting, voting and prototype selection."""
