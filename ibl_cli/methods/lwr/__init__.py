"""Locally weighted regression (LWR): a weighted polynomial fit to the neighbors of each query."""
