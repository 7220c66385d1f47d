"""Training a model: data checks, the fit with its error estimate, and retraining."""
