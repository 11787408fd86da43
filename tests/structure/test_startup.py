"""The command line's importer gives pysbx's modules what Python's own would."""

import ast
import contextlib
import os
import typing

import pytest
from support.install import REPOSITORY

from pysbx import _startup


@pytest.fixture(params=[typing.NamedTuple, _startup._NamedTuple], ids=["typing", "ours"])
def point(request):
    class Point(request.param):
        x: int
        y: int = 2

    return Point


def test_fields(point):
    assert point(1) == point(1, 2) == point(y=2, x=1) == (1, 2)
    assert (point(1).x, point(1).y, point._fields) == (1, 2, ("x", "y"))
    assert point(1)._replace(y=3)._asdict() == {"x": 1, "y": 3}
    assert repr(point(1)) == "Point(x=1, y=2)"
    with pytest.raises(AttributeError):
        point(1).x = 2


def test_a_subclass_keeps_the_fields(point):
    class Labelled(point):
        y: int

    assert (Labelled(1, y=3).y, Labelled._fields) == (3, ("x", "y"))


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), ((1, 2, 3), {}), ((1,), {"x": 1}), ((1,), {"z": 1})]
)
def test_wrong_arguments(point, values, named):
    with pytest.raises(TypeError):
        point(*values, **named)


@pytest.mark.parametrize("suppress", [contextlib.suppress, _startup._Suppress])
def test_suppress(suppress):
    with suppress(KeyError, OSError):
        raise FileNotFoundError
    with pytest.raises(IndexError), suppress(KeyError):
        raise IndexError


def test_no_code_needs_more_than_a_stand_in_has_at_run_time():
    """The real module could not be imported for it once the command has started."""
    uses = {
        (node.value.id, node.attr)
        for path in (REPOSITORY / "pysbx").rglob("*.py")
        if "integrations" not in path.parts
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
        if _startup._STAND_INS.get(node.value.id)
    }
    assert ("signal", "SIGTERM") in uses
    assert {
        (module, name) for module, name in uses if name not in _startup._STAND_INS[module]
    } == set()


def test_a_compiled_file_is_used_only_while_it_is_current(tmp_path, monkeypatch):
    def value():
        exec(_startup._code("module", f"{tmp_path}/module"), namespace := {})
        return namespace["value"]

    monkeypatch.setattr("sys.dont_write_bytecode", False)
    source = tmp_path / "module.py"
    for content, seconds, expected in (("1", 1, 1), ("2", 1, 1), ("2", 2, 2), ("33", 2, 33)):
        source.write_text(f"value = {content}")
        os.utime(source, (seconds, seconds))
        assert value() == expected
    source.unlink()
    assert _startup._code("module", f"{tmp_path}/module") is None


def test_a_library_gets_the_real_modules(user_sbx):
    done = user_sbx.api("""
        import pickle, signal
        from pysbx import _startup
        pysbx.run("true", "workspace")
        denial = pickle.loads(pickle.dumps(pysbx.Denial._make(["view", "read", "/a", None, True])))
        print(_startup.is_in_use(), pysbx.launch.command.execution.signal is signal, denial)
    """)
    assert done.stdout.startswith("False True Denial(layer='view'")
