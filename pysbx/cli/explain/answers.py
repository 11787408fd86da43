"""What `explain` says about single paths, and what it warns of."""

import os
import sys

from pysbx import _native
from pysbx._errors import ProfileError
from pysbx._typing import NamedTuple
from pysbx.paths.resolve import resolve
from pysbx.paths.typed import absolute
from pysbx.plan.build import Plan
from pysbx.plan.files.policy import may_change
from pysbx.profile.model import Access


class Answer(NamedTuple):
    path: str
    real_path: str
    access: Access
    rule_path: str
    rule: str


def answer_for(plan: Plan, named: str) -> Answer:
    if not named:
        raise ProfileError("a path to explain is empty.")
    place = resolve(absolute(named, plan.profile.workspace, "the path to explain"))
    # A link that the view lacks leads nowhere, however readable its target is.
    for link, _ in place.links:
        if link not in plan.files.links and plan.files.access(link) not in ("read", "write"):
            rule_path, entry = plan.files.deciding(link)
            return Answer(named, place.path, entry.access, rule_path, entry.origin)
    rule_path, entry = plan.files.deciding(place.path)
    return Answer(named, place.path, entry.access, rule_path, entry.origin)


def warnings_for(plan: Plan) -> list[str]:
    """What runs outside the walls at the next launch, and could be changed from inside them."""
    if plan.files.unrestricted:
        return []
    places = {
        "the Python interpreter": os.path.realpath(sys.executable),
        "Python's library": os.path.realpath(os.path.dirname(os.__file__)),
        "the Python environment": os.path.realpath(sys.prefix),
        "the folder that pysbx is installed in": os.path.dirname(_native.PACKAGE),
    }
    return [
        f"{what} ({path}) is writable inside, so a command could change what the next launch "
        "runs outside. Install pysbx elsewhere, or add --read for that path."
        for what, path in places.items()
        if plan.files.worst_case.access(path) == "write" and may_change(path)
    ]
