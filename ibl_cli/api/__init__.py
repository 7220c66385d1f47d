"""The Python interface. Each option of a command is a keyword of the same name; docs/python.md has examples."""
