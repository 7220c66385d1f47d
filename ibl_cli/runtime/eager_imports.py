"""Keep the numerical libraries working under `PYTHON_LAZY_IMPORTS=all`.

They import modules for their side effects, and read their own `globals()`. With lazy imports, pandas cannot create a
DataFrame, and `pyarrow.compute` cannot be imported.
"""

import sys

EAGER_PACKAGES = frozenset(
    {"dask", "distributed", "llvmlite", "numba", "numpy", "pandas", "pyarrow", "scipy", "sklearn"}
)


def install_eager_import_filter() -> None:
    """Make the imports inside EAGER_PACKAGES eager. For all others, the filter that was installed before decides."""
    previous_filter = sys.get_lazy_imports_filter()

    def is_lazy(importer_name: str | None, imported_name: str, from_list: tuple[str, ...] | None) -> bool:
        if (importer_name or "").partition(".")[0] in EAGER_PACKAGES:
            return False
        return previous_filter is None or previous_filter(importer_name, imported_name, from_list)

    sys.set_lazy_imports_filter(is_lazy)
