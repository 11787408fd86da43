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
    kept_at: str | None = None  # where the host has a path that is private and lasts


def answer_for(plan: Plan, named: str) -> Answer:
    if not named:
        raise ProfileError("a path to explain is empty.")
    place = resolve(absolute(named, plan.profile.workspace, "the path to explain"))
    view = plan.profile.view
    for copy in view.home.copies if view.home else ():
        if copy.path in (place.path, *[link for link, _ in place.links]):
            access: Access = "private" if view.lasting_home else "read"
            return Answer(named, place.path, access, copy.path, "a copy without its secrets")
    # A link that the view lacks leads nowhere, however readable its target is.
    for link, _ in place.links:
        if link not in plan.files.links and plan.files.access(link) not in ("read", "write"):
            rule_path, entry = plan.files.deciding(link)
            return Answer(named, place.path, entry.access, rule_path, entry.origin)
    if (
        isinstance(plan.git, GitCopy)
        and is_within(place.path, plan.git.target)
        and not is_within(place.path, f"{plan.git.target}/hooks")
    ):
        return Answer(named, place.path, "private", plan.git.target, "--git-write")
    rule_path, entry = plan.files.deciding(place.path)
    folder = dict(view.kept_folders).get(rule_path) if entry.access == "private" else None
    kept_at = folder and folder + place.path[len(rule_path) :]
    return Answer(named, place.path, entry.access, rule_path, entry.origin, kept_at)
