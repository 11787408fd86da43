"""Print a launch, as a tree or as JSON."""

import json
import os

from pysbx.cli.explain.answers import Answer, answer_for, warnings_for
from pysbx.cli.output import JSON_VERSION, layers_as_json
from pysbx.launch.choice import Preview, preview
from pysbx.profile.model import Profile
from pysbx.report.words import network_sentences


def explain(profile: Profile, paths: list[str], as_json: bool) -> int:
    planned = preview(profile)
    plan = planned.plan
    answers = [answer_for(plan, path) for path in paths]
    notes = [*network_sentences(plan), *plan.network.notes, *profile.notes]
    if as_json:
        print(json.dumps(_as_json(planned, answers, notes), indent=2))
    else:
        from pysbx.cli.explain.tree import draw

        draw(planned, answers, notes, warnings_for(plan))
    return 0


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
        "warnings": warnings_for(plan),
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
