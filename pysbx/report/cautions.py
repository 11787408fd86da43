"""What `pysbx run` says of a launch, however its command ends."""

import os

from pysbx._text import as_option, printable
from pysbx.paths.resolve import is_within
from pysbx.plan.build import Plan
from pysbx.plan.spec import LaunchSpec
from pysbx.report.walls import SENTENCES

_TOLD = ("no-private-home", "no-lasting-tmp")


def cautions(spec: LaunchSpec, with_lacks: bool) -> list[str]:
    gaps = spec.gaps if with_lacks and spec.plan.profile.is_agent else ()
    lacks = [SENTENCES[gap.code].format(*gap.facts) for gap in gaps if gap.code in _TOLD]
    return [
        f"warning: {line}" for line in (*home_warning(spec.plan), *_idle_exceptions(spec.plan))
    ] + lacks


def home_warning(plan: Plan) -> list[str]:
    """Warn of a workspace that holds the home folder, unless its settings are protected anyway."""
    profile = plan.profile
    home = os.path.realpath(os.path.expanduser("~"))
    is_protected = profile.view.has_draft or (profile.is_agent and profile.protect_metadata)
    if is_protected or plan.files.unrestricted or not is_within(home, profile.workspace):
        return []
    if plan.files.host.access(os.path.join(home, ".bashrc")) != "write":
        return []
    danger = "the workspace holds your home folder, so a command can write .bashrc and .ssh."
    return [f"{danger} Start in a project's folder, or use -p agent."]


def _idle_exceptions(plan: Plan) -> list[str]:
    """Warn of each `--except` whose path is hidden by something else than a pattern."""
    lines = []
    for glob in (each for each in plan.profile.globs if each.effect == "except"):
        path = os.path.join(glob.base, glob.pattern)
        entry = plan.files.deciding(os.path.realpath(path))[1]
        is_hidden = entry.source in ("secret", "view") and entry.access not in ("read", "write")
        if is_hidden and os.path.exists(path):
            cause = (
                f"{glob.origin} spares only what patterns match, so {printable(path)} stays hidden"
            )
            lines.append(f"{cause}. To show it, pass {as_option('--read', path)}.")
    return lines
