"""The rules that drop, merge or rewrite data. Each needs evidence from the data, and yields to a declaration."""
