"""Radial basis function (RBF) networks: a linear model on the activations of Gaussian units."""
