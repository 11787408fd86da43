"""What a container must allow for pysbx to work fully inside it."""

from pysbx.plan.spec import LaunchSpec


def empty_proc_advice(spec: LaunchSpec) -> list[str]:
    """Return a hint for a command that failed where the host left it with an empty /proc.

    Programs that miss /proc rarely name it: java cannot find libjli.so, and go its GOROOT.
    """
    plan = spec.plan
    was_asked_for = not plan.profile.fresh_proc or plan.files.access("/proc") == "deny"
    if spec.view is None or spec.view.fresh_proc or was_asked_for:
        return []
    return [
        "java, cargo, go and others need /proc, which is empty because the host's is partly masked",
        "in Docker, start the container with --security-opt systempaths=unconfined",
    ]
