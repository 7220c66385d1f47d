"""The operations of case-based reasoning. No other package outside `methods` imports `methods.cbr`."""
