"""Recognize a model file by its first bytes, without the imports that reading it takes."""

import os

CONFIG_MEMBER = "config.json"
ZIP_SIGNATURE = b"PK"
ZIP_HEADER_BYTES = 30  # The size of a member's local header, which the member's name follows.


def is_model_file(path: str) -> bool:
    """Return whether `path` is a readable ZIP file whose first member is the config. It may still be corrupt."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        header = file.read(ZIP_HEADER_BYTES + len(CONFIG_MEMBER))
    return header.startswith(ZIP_SIGNATURE) and header.endswith(CONFIG_MEMBER.encode())
