"""Our NamedTuple behaves as the standard one does."""

import pickle
import typing

import pytest

import pysbx
from pysbx import _typing


@pytest.fixture(params=[typing.NamedTuple, _typing.NamedTuple], ids=["typing", "ours"])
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


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), ((1, 2, 3), {}), ((1,), {"x": 1}), ((1,), {"z": 1})]
)
def test_wrong_arguments(point, values, named):
    with pytest.raises(TypeError):
        point(*values, **named)


def test_pickling():
    denial = pickle.loads(pickle.dumps(pysbx.Denial("view", "read", "/a", None)))
    assert (type(denial), denial.target, denial.inferred) == (pysbx.Denial, "/a", False)
