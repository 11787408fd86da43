"""pysbx needs no framework, and each adapter says which extra it needs."""

import pkgutil
import subprocess
import sys

import pytest

import pysbx.integrations

ADAPTERS = [each.name for each in pkgutil.iter_modules(pysbx.integrations.__path__)]
WITHOUT_FRAMEWORKS = """
import sys
for name in ("agents", "anyio", "deepagents", "inspect_ai", "mcp", "pydantic", "pydantic_ai"):
    sys.modules[name] = None
"""


def without_frameworks(code):
    command = [sys.executable, "-c", WITHOUT_FRAMEWORKS + code]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_core_runs_without_them():
    done = without_frameworks("import pysbx.integrations; pysbx.run(['echo', 'hello'])")
    assert done.stdout == "hello\n", done.stderr


@pytest.mark.parametrize("name", [name for name in ADAPTERS if not name.startswith("_")])
def test_an_adapter_names_its_extra(name):
    done = without_frameworks(f"import pysbx.integrations.{name}")
    assert done.stderr.endswith(f"pip install 'pysbx[{name.replace('_', '-')}]'\n")
