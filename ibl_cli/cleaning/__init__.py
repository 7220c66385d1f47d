"""Imputation and error detection, by predicting each cell from the other cells of its row."""
