"""Parsers for the text of cells (numbers, dates, ranges and categories), and inference of column types."""
