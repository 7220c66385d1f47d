"""Explanations: additive contributions, Shapley values, counterfactuals, comparables and the HTML report."""
