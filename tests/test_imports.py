"""No module of the package imports itself by way of others, not even inside a function or for typing."""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.conftest import ROOT


def import_graph(package):
    """For each module in the folder `package`, the modules of that package that it imports."""
    files = {
        ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): file
        for file in package.rglob("*.py")
    }
    graph = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names} & files.keys()
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{name} has a relative import"
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    graph[name] |= {submodule if submodule in files else node.module} & files.keys()
    return graph


def test_no_module_is_in_an_import_circle():
    graph = import_graph(ROOT / "ttfit")
    assert "ttfit.tensor.train" in graph["ttfit.model.model"]
    TopologicalSorter(graph).prepare()


def test_a_circle_hidden_in_a_function_is_found(write):
    write("package/first.py", "from package.second import name")
    second = write("package/second.py", "def name():\n    from package import first")
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(second.parent)).prepare()
