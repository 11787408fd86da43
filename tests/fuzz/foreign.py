"""Another sandbox's settings. They load or get a ProfileError, and what they deny stays denied."""

import json
import os
import sys
from pathlib import Path

import atheris
from mutators import between_quotes

with atheris.instrument_imports(include=["pysbx.policy"]):
    import pysbx.policy.domains
    import pysbx.policy.foreign.claude_code
    import pysbx.policy.foreign.codex_config
    import pysbx.policy.foreign.formats
    from pysbx.policy.load import load_profile

from pysbx.plan.files.build import plan_files

WORKSPACE = Path("ws").resolve()
for name in ("a/b/file", "a/key", "docs/page"):
    (WORKSPACE / name).parent.mkdir(parents=True, exist_ok=True)
    (WORKSPACE / name).touch()
NAMES = {"a", "a/b", "a/b/file", "a/key", "docs", "docs/page"}


def check_lists(profile, lists):
    """Whatever else the file says, these entries of sandbox-runtime's lists must hold."""
    if lists.get("disabled") or any(glob.base != str(WORKSPACE) for glob in profile.globs):
        return  # the second would scan the host
    policy = plan_files(profile, has_view=True)
    lifted = {
        os.path.normpath(WORKSPACE / text.rstrip("*")) for text in lists.get("allowRead") or ()
    }
    for name in NAMES.intersection(lists.get("denyRead") or ()):
        path = str(WORKSPACE / name)
        assert path in lifted or policy.access(path) in ("deny", "hidden", "private")
    for name in NAMES.intersection(lists.get("denyWrite") or ()):
        below = (each for each in NAMES if f"{each}/".startswith(f"{name}/"))
        assert all(policy.access(str(WORKSPACE / each)) != "write" for each in below)


def test_one_input(data):
    path = Path("settings.json" if data.startswith(b"{") else "config.toml")
    path.write_bytes(data)
    try:
        profile = load_profile(path, WORKSPACE)
        top = json.loads(data) if data.startswith(b"{") else {}
        if top.keys() == {"filesystem", "network"} and top["filesystem"]:
            check_lists(profile, top["filesystem"])
    except pysbx.ProfileError:
        pass


atheris.Setup(sys.argv, test_one_input, custom_mutator=between_quotes)
atheris.Fuzz()
