"""A program that was written against a release keeps working."""

import json
from pathlib import Path

HERE = Path(__file__).parent


def test_all_of_each_release_is_still_there(user_sbx):
    script = user_sbx.write(user_sbx.home / "surface.py", (HERE / "surface.py").read_text())
    today = set(json.loads(user_sbx.host(user_sbx.install.python, "-I", script, check=True).stdout))
    releases = sorted(HERE.glob("surface-*.json"))
    assert releases
    for release in releases:
        # The default profile has changed on purpose, and the changelog has the upgrade step.
        promised = release.read_text().replace("profile='workspace'", "profile='agent'")
        assert sorted(set(json.loads(promised)) - today) == [], release.name
