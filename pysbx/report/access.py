"""Answer what a command may do with one path, and by which rule."""

from typing import NamedTuple

from pysbx._errors import ProfileError
from pysbx.paths.resolve import is_within, resolve
from pysbx.paths.typed import absolute
from pysbx.plan.build import Plan
from pysbx.policy.git_write import GitCopy
from pysbx.policy.model import Access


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
    if isinstance(plan.git, GitCopy) and is_within(place.path, plan.git.target):
        return Answer(named, place.path, "private", plan.git.target, "--git-write")
    rule_path, entry = plan.files.deciding(place.path)
    return Answer(named, place.path, entry.access, rule_path, entry.origin)
