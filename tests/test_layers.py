"""The rules of docs/architecture.md hold for the source: the order of the layers, and what each may know."""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from ibl_cli.settings.definitions import METHODS

pytestmark = pytest.mark.slow
PROJECT_ROOT = Path(__file__).parent.parent
# From the highest to the lowest. The top-level modules that are not entry points belong to the lowest.
LAYERS = re.findall(r"^\| `(\w+)/` \|", (PROJECT_ROOT / "docs" / "architecture.md").read_text(), re.M)
ENTRY_POINTS = ("__init__", "__main__", "sklearn")
PATH_BY_MODULE = {
    ".".join(path.relative_to(PROJECT_ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (PROJECT_ROOT / "ibl_cli").rglob("*.py")
}


@cache
def parse_module(module):
    return ast.parse(PATH_BY_MODULE[module].read_text())


@cache
def list_imports(module):
    """Return the names of all modules that `module` imports, including lazy and function-level imports."""
    imported = []
    for node in ast.walk(parse_module(module)):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                imported.append(submodule if submodule in PATH_BY_MODULE else node.module)
    return imported


def get_layer(module):
    """Return the name of the top-level package or module of ibl_cli that contains `module`."""
    return PATH_BY_MODULE[module].relative_to(PROJECT_ROOT / "ibl_cli").parts[0].removesuffix(".py")


def find_importers(package):
    """Return the modules that import `package` or one of its submodules."""
    return {
        module
        for module in PATH_BY_MODULE
        if any(f"{imported}.".startswith(f"{package}.") for imported in list_imports(module))
    }


def iter_method_agnostic_nodes():
    """Yield (module name, syntax node) for all code that must treat the prediction methods alike."""
    for module in PATH_BY_MODULE:
        if get_layer(module) not in ("methods", "settings") and not module.endswith(".migration"):
            for node in ast.walk(parse_module(module)):
                yield module, node


def test_every_package_is_a_documented_layer():
    assert set(LAYERS) == {path.parent.name for path in PROJECT_ROOT.glob("ibl_cli/*/__init__.py")}


def test_imports_point_down():
    violations = []
    for module in PATH_BY_MODULE:
        layer = get_layer(module)
        if layer in ENTRY_POINTS:
            continue
        higher_layers = LAYERS[: LAYERS.index(layer)] if layer in LAYERS else LAYERS[:-1]
        for imported in list_imports(module):
            if imported in PATH_BY_MODULE and get_layer(imported) in higher_layers:
                violations.append(f"{module} imports {imported}")
    assert violations == []


def test_imports_have_no_cycle():
    project_modules = PATH_BY_MODULE.keys() - {"ibl_cli"}
    graph = {module: set(list_imports(module)) & project_modules for module in PATH_BY_MODULE}
    assert len(list(TopologicalSorter(graph).static_order())) == len(PATH_BY_MODULE)


@pytest.mark.parametrize("library", ["typer", "rich"])
def test_only_cli_imports_terminal_libraries(library):
    assert {get_layer(module) for module in find_importers(library)} == {"cli"}


def test_only_jit_and_kernels_import_numba():
    importers = find_importers("numba") | find_importers("ibl_cli.jit.simd")
    assert {module for module in importers if get_layer(module) != "jit" and not module.endswith("_kernels")} == set()


def test_only_kernels_import_kernels():
    kernel_modules = {module for module in PATH_BY_MODULE if module.endswith("_kernels")}
    importers = {importer for module in kernel_modules for importer in find_importers(module)}
    assert importers - kernel_modules == set()


def test_subpackage_init_has_only_docstring():
    subpackages = [module for module, path in PATH_BY_MODULE.items() if path.stem == "__init__" and module != "ibl_cli"]
    assert [module for module in subpackages if len(parse_module(module).body) != 1] == []


def test_only_cbr_operations_import_cbr_method():
    allowed_packages = ("ibl_cli.methods.", "ibl_cli.operations.cbr.")
    importers = find_importers("ibl_cli.methods.cbr")
    assert {module for module in importers if not module.startswith(allowed_packages)} == set()


def test_method_names_are_not_compared():
    method_name = re.compile(rf"'({'|'.join(METHODS)})'")
    violations = []
    for module, node in iter_method_agnostic_nodes():
        if isinstance(node, ast.Compare | ast.Match):
            source = ast.unparse(node)
            if re.search(r"\bmethod\b", source) and method_name.search(source):
                violations.append(f"{module}: {source}")
    assert violations == []


def test_method_types_are_not_inspected():
    method_classes = {
        node.name
        for module in PATH_BY_MODULE
        if get_layer(module) == "methods"
        for node in parse_module(module).body
        if isinstance(node, ast.ClassDef)
    }
    violations = []
    for module, node in iter_method_agnostic_nodes():
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
            source = ast.unparse(node)
            if set(re.findall(r"\w+", source)) & {"predictor", "state", *method_classes}:
                violations.append(f"{module}: {source}")
    assert violations == []


def test_only_cli_spells_flags():
    flag_pattern = re.compile(r"(?<![\w-])--[a-z]")
    core_modules = [module for module in PATH_BY_MODULE if get_layer(module) not in ("cli", *ENTRY_POINTS)]
    assert [module for module in core_modules if flag_pattern.search(PATH_BY_MODULE[module].read_text())] == []
