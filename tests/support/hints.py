"""Follows the hints of `pysbx run`, as a user who pastes them would."""

import json

_MAX_ROUNDS = 4


def follow_hints(run, report_path):
    """Repeat a run with the options of its first hint added, until it passes or none is offered.

    `run` takes a list of options for `pysbx run`. Return the last exit status, and each list of
    options that was followed.
    """
    followed = []
    while True:
        run(["--report", str(report_path), *(word for options in followed for word in options)])
        report = json.loads(report_path.read_text())
        assert report["error"] is None, f"after {followed}: {report['error']}"
        offers = [hint["options"] for hint in report["hints"] if hint["options"]]
        if not report["exit_status"] or not offers or len(followed) == _MAX_ROUNDS:
            return report["exit_status"], followed
        followed.append(offers[0])
