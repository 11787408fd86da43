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
        assert sorted(set(json.loads(release.read_text())) - today) == [], release.name
