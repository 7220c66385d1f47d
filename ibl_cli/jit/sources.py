"""Finds the source files that a kernel depends on, without importing any of them."""

import os
import time
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
lazy import ast

_PROJECT_PACKAGE = __name__.partition(".")[0]
_PACKAGE_FILE = "__init__.py"
_START_TIME = time.time()


@cache
def locate_source(module_name: str) -> str | None:
    """Return the path of the module's source file, or None. Unlike `find_spec`, this imports no parent package."""
    top_level_name, *submodule_names = module_name.split(".")
    spec = find_spec(top_level_name)
    if spec is None:
        return None
    if not submodule_names:
        return spec.origin
    for directory in spec.submodule_search_locations or ():
        stem = os.path.join(directory, *submodule_names)
        for path in (os.path.join(stem, _PACKAGE_FILE), f"{stem}.py"):
            if os.path.isfile(path):
                return path
    return None


@cache
def read_source(module_name: str) -> bytes:
    """Return the module's source, or no bytes if it has none. Each file is read once in a process."""
    path = locate_source(module_name)
    if path is None:
        return b""
    with open(path, "rb") as file:
        return file.read()


def is_modified_since_start(module_name: str) -> bool:
    """Return whether the module's file changed while this process ran, so that it may differ from the imported code."""
    path = locate_source(module_name)
    try:
        # A time in the future comes from another machine's clock, not from an edit.
        return path is not None and _START_TIME < os.path.getmtime(path) <= time.time()
    except OSError:
        return True


@cache
def find_dependencies(module_name: str) -> tuple[str, ...]:
    """Return the sorted names of `module_name` and of the project modules that it imports, transitively.

    Every import statement counts: absolute, relative, nested or lazy. The one exception keeps a kernel independent of
    most of the project: a module from which only literal constants are imported is listed, but its imports are not.
    """
    packages = {_PROJECT_PACKAGE, module_name.partition(".")[0]}
    dependencies = {module_name}
    visited = {module_name}
    pending = [module_name]
    while pending:
        for imported_module, imported_names in _iter_imports(pending.pop()):
            if imported_module.partition(".")[0] not in packages or locate_source(imported_module) is None:
                continue
            dependencies.add(imported_module)
            if imported_module not in visited and not _are_literal_constants(imported_module, imported_names):
                visited.add(imported_module)
                pending.append(imported_module)
    return tuple(sorted(dependencies))


def _iter_imports(module_name: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each module that `module_name` may import, with the names that it takes from it ("*" for any)."""
    is_package = os.path.basename(locate_source(module_name) or "") == _PACKAGE_FILE
    package = module_name if is_package else module_name.rpartition(".")[0]
    for node in ast.walk(ast.parse(read_source(module_name))):
        if isinstance(node, ast.Import):
            for alias in node.names:
                # `import a.b` gives access to the attributes of `a` as well.
                parts = alias.name.split(".")
                for part_count in range(1, len(parts) + 1):
                    yield ".".join(parts[:part_count]), ["*"]
        elif isinstance(node, ast.ImportFrom):
            imported_module = resolve_name("." * node.level + (node.module or ""), package)
            imported_names = [alias.name for alias in node.names]
            yield imported_module, imported_names
            for name in imported_names:  # Each may be a submodule.
                yield f"{imported_module}.{name}", ["*"]


def _are_literal_constants(module_name: str, names: Iterable[str]) -> bool:
    """Return whether the module binds each of `names` only once, by a top-level assignment of immutable literals."""
    tree = ast.parse(read_source(module_name))
    bound_names = list(_iter_bound_names(tree))
    constant_names = {
        name for statement in tree.body if _is_literal_assignment(statement) for name in _iter_bound_names(statement)
    }
    return "*" not in bound_names and all(name in constant_names and bound_names.count(name) == 1 for name in names)


def _is_literal_assignment(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return False
    literal_nodes = (ast.Constant, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.unaryop, ast.operator, ast.Load)
    return all(isinstance(node, literal_nodes) for node in ast.walk(statement.value))


def _iter_bound_names(tree: ast.AST) -> Iterator[str]:
    """Yield a name for each assignment, import and definition in `tree`, in any scope."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
