"""Imports point one way, between packages and between modules."""

import ast
import graphlib

from support.install import REPOSITORY

# A package may import only from those before it. Names that start with _ come before all of them.
ORDER = ["paths", "profile", "plan", "report", "store", "net", "launch", "relay"]
ORDER += ["sessions", "sandbox", "integrations", "cli"]


def import_graph():
    """Every import counts, also one inside a function or only for type checkers."""
    files = {
        ".".join(path.relative_to(REPOSITORY).with_suffix("").parts): path
        for path in (REPOSITORY / "pysbx").rglob("*.py")
        if path.stem not in ("__init__", "__main__")
    }
    graph = {}
    for module, path in files.items():
        named = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                named |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                named |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        graph[module] = named & files.keys()
    return graph


def rank(module):
    package = module.split(".")[1]
    return -1 if package.startswith("_") else ORDER.index(package)


def test_no_package_imports_from_one_above_it():
    graph = import_graph()
    assert "pysbx.launch.session" in graph["pysbx.launch.choice"]
    assert [(one, other) for one in graph for other in graph[one] if rank(other) > rank(one)] == []


def test_there_is_no_circle():
    graph = import_graph()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_adapters_use_only_the_public_api():
    shared = "pysbx.integrations._support"
    graph = import_graph()
    adapters = [one for one in graph if rank(one) == rank(shared) and one != shared]
    assert [
        (one, other) for one in adapters for other in graph[one] if rank(other) < rank(one)
    ] == []
