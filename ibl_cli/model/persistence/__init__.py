"""The model file: a ZIP archive of config.json, the cases as Parquet, and NumPy arrays. Nothing in it is executable.

docs/model-format.md specifies the format.
"""
