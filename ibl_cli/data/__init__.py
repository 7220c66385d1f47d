"""Tables, column types, and the numeric encoding of cases and queries."""
