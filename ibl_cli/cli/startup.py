"""Process-wide configuration of Arrow: its memory pool, and no implicit import of pandas.

Arrow imports pandas when it builds its first array, only to recognize pandas objects later. That takes a third of the
time of a small job. If the import fails, Arrow retries it only for `to_pandas` and `from_pandas`, so it is made to fail
once. ibl can still import pandas itself.
"""

import os
import sys
from collections.abc import Sequence

from ibl_cli.runtime.memory import get_memory_limit

MIN_MEMORY_FOR_ARROW_POOL = 8e9  # In bytes. Arrow's default pool reserves a gigabyte at a time.
ARROW_FREE_OPTIONS = ("-h", "--help", "--version")


class _PandasImportBlocker:
    """A `sys.meta_path` finder that makes `import pandas` fail."""

    @staticmethod
    def find_spec(module_name: str, *_: object) -> None:
        if module_name == "pandas":
            raise ModuleNotFoundError(module_name)


def initialize_arrow(arguments: Sequence[str]) -> None:
    """Configure Arrow for the command line `arguments`. The effect lasts for the rest of the process."""
    # The system allocator lets NumPy reuse the memory that Arrow frees. The exception is `fit`, which holds the text
    # of a whole file: Arrow's default pool allocates that much memory faster.
    uses_default_pool = "fit" in arguments[:1] and get_memory_limit() >= MIN_MEMORY_FOR_ARROW_POOL
    if not uses_default_pool:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    has_command_arguments = len(arguments) > 1
    if not has_command_arguments or any(option in arguments for option in ARROW_FREE_OPTIONS):
        return
    import pyarrow  # Here, because the pool must be chosen before the import.

    sys.meta_path.insert(0, _PandasImportBlocker)
    pyarrow.array([])
    sys.meta_path.remove(_PandasImportBlocker)
