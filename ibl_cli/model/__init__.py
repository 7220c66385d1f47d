"""The model: fitting it, adding and removing cases, its history, and its file format."""
