"""`pysbx explain`: the effective policy as data. pysbx.cli.explain_tree draws it."""

import json
import os
import sys

from pysbx import _native
from pysbx._errors import ProfileError
from pysbx._typing import NamedTuple
from pysbx.cli.output import JSON_VERSION, layers_as_json
from pysbx.launch.backends import Preview, preview
from pysbx.plan.launch import Plan
from pysbx.plan.policy import may_change
from pysbx.plan.words import network_sentences
from pysbx.profile.model import Access, Profile
from pysbx.profile.paths import absolute
from pysbx.profile.resolve import resolve


class Answer(NamedTuple):
    path: str
    real_path: str
    access: Access
    rule_path: str
    rule: str


def explain(profile: Profile, paths: list[str], as_json: bool) -> int:
    planned = preview(profile)
    plan = planned.plan
    answers = [_answer(plan, path) for path in paths]
    notes = [*network_sentences(plan), *plan.network.notes, *profile.notes]
    if as_json:
        print(json.dumps(_as_json(planned, answers, notes), indent=2))
    else:
        from pysbx.cli.explain_tree import draw

        draw(planned, answers, notes, _warnings(plan))
    return 0


def _answer(plan: Plan, named: str) -> Answer:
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


def _warnings(plan: Plan) -> list[str]:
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


def _as_json(planned: Preview, answers: list[Answer], notes: list[str]) -> dict[str, object]:
    plan = planned.plan
    return {
        "version": JSON_VERSION,
        "workspace": plan.profile.workspace,
        "backend": plan.backend,
        "network": plan.profile.network.mode,
        "layers": layers_as_json(planned.layers),
        "rules": [
            {"path": path, "access": entry.access, "rule": entry.origin}
            for path, entry in sorted(plan.files.entries.items())
        ],
        "skipped": [
            {"path": path, "rule": origin, "reason": reason}
            for path, origin, reason in plan.files.skipped
        ],
        "paths": [answer._asdict() for answer in answers],
        "notes": notes,
        "warnings": _warnings(plan),
        "plan": _plan_as_json(planned),
    }


def _plan_as_json(planned: Preview) -> dict[str, object]:
    plan, _, bwrap, view = planned
    environment = plan.profile.environment
    return {
        "unstable": True,
        "bwrap": bwrap and bwrap._asdict(),
        "bwrap_arguments": view and view.arguments,
        "descriptors": view and [source.path or os.devnull for source in view.sources],
        "stage_two": view and {"masks": view.masks, "pins": view.pins, "seals": view.seals},
        "placeholders": plan.files.placeholders(),
        "seccomp": plan.filter and plan.filter._asdict(),
        "landlock": plan.ruleset and plan.ruleset._asdict(),
        "network": plan.network.summary(),
        "environment": {
            "inherit": not environment.clear,
            "set": [name for name, _ in environment.set],
            "unset": environment.unset,
        },
        "limits": plan.profile.limits._asdict(),
        "directory": plan.directory,
    }
