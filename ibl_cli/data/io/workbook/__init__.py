"""The reader of Excel workbooks: cell values, number formats, merged cells and formulas."""
