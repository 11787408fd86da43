"""Print a launch, as a tree or as JSON."""

import json

from pysbx.cli.explain.warnings import warnings_for
from pysbx.cli.output import JSON_VERSION, layers_as_json
from pysbx.launch.attempts import preview
from pysbx.plan.spec import LaunchSpec
from pysbx.policy.model import Profile
from pysbx.report.access import Answer, answer_for
from pysbx.report.walls import describe_walls
from pysbx.report.words import git_sentences, network_sentences


def explain(profile: Profile, paths: list[str], as_json: bool) -> int:
    spec = preview(profile)
    plan = spec.plan
    answers = [answer_for(plan, path) for path in paths]
    notes = [*network_sentences(plan), *plan.network.notes, *git_sentences(plan), *profile.notes]
    removed = plan.environment.secrets.names() if plan.environment.secrets else []
    if names := [name for name in removed if name not in plan.network.set_env]:
        notes.append(f"These secret variables are removed: {', '.join(names)}.")
    if as_json:
        print(json.dumps(_as_json(spec, answers, notes), indent=2))
    else:
        from pysbx.cli.explain.tree import draw

        draw(spec, answers, notes, warnings_for(plan))
    return 0


def _as_json(spec: LaunchSpec, answers: list[Answer], notes: list[str]) -> dict[str, object]:
    plan = spec.plan
    return {
        "version": JSON_VERSION,
        "workspace": plan.profile.workspace,
        "backend": plan.backend.name,
        "network": plan.profile.network.mode,
        "layers": layers_as_json(describe_walls(spec.walls, spec.gaps)),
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
        "plan": _plan_as_json(spec),
    }


def _plan_as_json(spec: LaunchSpec) -> dict[str, object]:
    plan, bwrap, view = spec.plan, spec.bwrap, spec.view
    environment = plan.profile.environment
    return {
        "unstable": True,
        "bwrap": bwrap and bwrap._asdict(),
        "bwrap_arguments": spec.arguments,
        "descriptors": spec.descriptors,
        "mounts": view
        and {
            "bwrap": [mount._asdict() for mount in view.by_bwrap],
            "stage_two": [mount._asdict() for mount in view.by_stage_two],
        },
        "placeholders": [each.path for each in spec.reservations.placeholders],
        "seccomp": spec.filter_mode and spec.filter_mode._asdict(),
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
