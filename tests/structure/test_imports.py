"""Imports point one way, between packages and between modules."""

import ast
import graphlib
import re

from support.install import REPOSITORY

# A package may import only from those before it. Names that start with _ come before all of them.
ORDER = ["paths", "policy", "git", "plan", "report", "store", "history", "net"]
ORDER += ["launch.events", "launch.channel", "launch.failures", "launch.leasing", "launch.setup"]
ORDER += ["launch.command", "launch.host", "launch.fallbacks", "launch.attempts"]
ORDER += ["gitwrite", "relay", "server", "api", "integrations", "cli"]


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
    _, package, *rest = module.split(".")
    name = f"launch.{rest[0]}" if package == "launch" else package
    return -1 if package.startswith("_") else ORDER.index(name)


def test_no_package_imports_from_one_above_it():
    graph = import_graph()
    assert "pysbx.launch.setup.instance" in graph["pysbx.launch.attempts"]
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


def test_setting_up_and_running_commands_never_plan():
    package = REPOSITORY / "pysbx/launch"
    planning = re.compile(r"\b(plan_launch|specify)\(|profile\._replace")
    assert planning.search((package / "attempts.py").read_text())
    below = [*(package / "setup").rglob("*.py"), *(package / "command").rglob("*.py")]
    assert [path for path in below if planning.search(path.read_text())] == []


def test_there_is_no_circle_in_c():
    """A source and its header count as one. Each program uses only itself and the core."""
    root, graph = REPOSITORY / "csrc", {}
    for path in root.rglob("*.[ch]"):
        unit = str(path.relative_to(root).with_suffix(""))
        included = re.findall(r'#include "(\w+/\w+)\.h"', path.read_text())
        graph.setdefault(unit, set()).update(set(included) - {unit})
        assert {each.split("/")[0] for each in included} <= {"core", unit.split("/")[0]}
    assert "stage_two/view" in graph["stage_two/mounts"]
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)
