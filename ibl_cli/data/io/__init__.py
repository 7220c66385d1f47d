"""Readers and writers for tables: CSV, Parquet, Excel, JSON Lines and pandas DataFrames."""
