"""The plugin's imports run one way, and use only the framework's public names."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import dyntunnel
import dyntunnel_kmeans

PACKAGE_DIRECTORY = Path(dyntunnel_kmeans.__file__).parent
#: A layer may import only itself and earlier ones. "top" holds the modules in no subpackage.
LAYERS = ["kernels", "rows", "search", "constraints", "top", "command"]


@pytest.fixture(scope="module")
def imports_by_module():
    """For each module, the dotted names that it imports or reads from `dyntunnel`."""
    imports = {}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
        package, names = ".".join(parts[:-1]), set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.Import():
                    names |= {alias.name for alias in node.names}
                case ast.ImportFrom():
                    source = resolve_name("." * node.level + (node.module or ""), package)
                    names |= {source} | {f"{source}.{alias.name}" for alias in node.names}
                case ast.Attribute(value=ast.Name(id="dyntunnel")):
                    names.add(f"dyntunnel.{node.attr}")
        imports[".".join(parts)] = names
    return imports


def get_layer_index(module):
    subpackage = module.split(".")[1]
    return LAYERS.index(subpackage if subpackage in LAYERS else "top")


def test_no_module_imports_a_later_layer(imports_by_module):
    violations = [
        (module, imported)
        for module, names in imports_by_module.items()
        for imported in names & imports_by_module.keys()
        if get_layer_index(imported) > get_layer_index(module)
    ]
    assert violations == []


def test_imports_have_no_cycle(imports_by_module):
    graph = {
        module: names & imports_by_module.keys() for module, names in imports_by_module.items()
    }
    assert set(TopologicalSorter(graph).static_order()) == graph.keys()


def test_only_public_framework_names_are_used(imports_by_module):
    used_names = {
        name.removeprefix("dyntunnel.")
        for names in imports_by_module.values()
        for name in names
        if name.startswith("dyntunnel.")
    }
    assert "minimize" in used_names
    assert used_names <= set(dyntunnel.__all__)
