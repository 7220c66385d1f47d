"""The CSV reader, and the escaping of spreadsheet formulas in CSV cells."""
