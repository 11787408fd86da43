"""What a launch does when the host changes a path under it."""

import json

import pytest

CHANGING = """
    from pysbx.launch import attempts
    real, plans = attempts.Instance, []
    def changing(spec, *rest):
        plans.append(spec.plan)
        if len(plans) <= {times}:
            raise pysbx.SandboxError("it changed", kind="changed")
        return real(spec, *rest)
    attempts.Instance = changing
    try:
        print(pysbx.run(["true"], "workspace").returncode, len(set(map(id, plans))))
    except pysbx.SandboxError as error:
        print(error.kind, len(plans))
"""


@pytest.mark.parametrize(("times", "outcome"), [(4, "0 5\n"), (5, "changed 5\n")])
def test_a_launch_is_planned_afresh_but_not_for_ever(user_sbx, times, outcome):
    assert user_sbx.api(CHANGING.format(times=times)).stdout == outcome


def test_a_lapse_is_said_at_once_and_only_once(user_sbx):
    secret, report = user_sbx.write("secret"), user_sbx.root / "report.json"
    script = "echo started; while [ ! -e done ]; do sleep 0.05; done"
    process = user_sbx.popen("-d", "secret", "--report", report, "--", "sh", "-c", script)
    assert process.stdout.readline() == "started\n"
    user_sbx.write("new").replace(secret)
    assert f"warning: {secret} was replaced" in process.stderr.readline()
    user_sbx.write("done")
    assert (process.stderr.read(), process.wait()) == ("", 0)
    assert [alert["kind"] for alert in json.loads(report.read_text())["alerts"]] == ["lapse"]
